"""Units as CF and UDUNITS spell them. Only units of time are converted. Others are just compared."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

_SECOND, _DAY = 10**9, 86_400 * 10**9
_STEPS = {  # in nanoseconds, each with its short forms
    "days": (_DAY, "d"),
    "hours": (3600 * _SECOND, "h hr hrs"),
    "minutes": (60 * _SECOND, "min mins"),
    "seconds": (_SECOND, "s sec secs"),
    "milliseconds": (10**6, "ms msec msecs millisec millisecs"),
    "microseconds": (10**3, "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s usec microsec microsecs"),
    "nanoseconds": (1, "ns nsec"),
}
_STEP_OF = {word: step for name, (step, short) in _STEPS.items() for word in (name, name[:-1], *short.split())}
_SYMBOLS = {
    "K": "kelvin kelvins degk deg_k degree_k degrees_k",
    "degC": "degc deg_c celsius degree_c degrees_c degree_celsius degrees_celsius \N{DEGREE SIGN}c",
    "degrees_north": "degree_north degree_n degrees_n degreen degreesn",
    "degrees_east": "degree_east degree_e degrees_e degreee degreese",
    "degrees": "degree deg \N{DEGREE SIGN}",
    "m": "meter meters metre metres",
    "um": "micron microns micrometer micrometre \N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m",
    "hPa": "hpa mbar millibar millibars",
    "%": "percent",
    "counts": "count cts",
    "1": "none unitless dimensionless",
}
_SYMBOL_OF = {word: symbol for symbol, words in _SYMBOLS.items() for word in words.split()}
# Their M is mega or molar, so in lower case they would be other units.
_CAPITALS = ("Mbar", "Msec", "Msecs", "\N{MICRO SIGN}M", "\N{GREEK SMALL LETTER MU}M")
_CALENDARS = {"": "standard", "gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_REAL = ("standard", "proleptic_gregorian")  # they differ only in how they name the days before October 1582
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_LONGEST = 200
_DATE = re.compile(
    r"([+-]?\d{1,9})(?:-(\d\d?)(?:-(\d\d?))?)?"
    r"(?:(?:t| +)(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?)?"
    r" *(?:z|utc|gmt)? *(?:([+-])(\d\d?):?(\d\d)?|0?0:00)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Units:
    """Two are equal if they give a number the same meaning."""

    text: str = field(default="", compare=False)  # empty where the file does not say
    calendar: str = field(default="", compare=False)
    quantity: str = ""  # the same for units that can be converted into each other
    step: int = 1  # in nanoseconds, for a time
    origin: int | None = None  # for a date: nanoseconds from the start of its calendar's count of days

    def __str__(self) -> str:
        return repr(self.text) + (f" in the calendar {self.calendar!r}" if self.calendar and self.is_date else "")

    @property
    def is_date(self) -> bool:
        return " since " in self.text.lower()

    def into(self, target: Units) -> tuple[Fraction, Fraction]:
        """The factor and the shift that convert a number in these units to `target`."""
        return Fraction(self.step, target.step), Fraction((self.origin or 0) - (target.origin or 0), target.step)


@lru_cache(256)
def parse_units(text: str, calendar: str = "") -> Units:
    spaced, named = " ".join(text.split()), _CALENDARS.get(calendar.lower(), calendar.lower())
    unit, since, date = spaced.lower().partition(" since ")
    if not since:
        step = _step_of(spaced)
        return Units(spaced, "", "duration", step) if step else Units(spaced, "", _product(spaced))
    step = 30 * _DAY if unit in ("month", "months") and named == "360_day" else _STEP_OF.get(unit)
    origin, family = _origin(date, named) if len(date) < _LONGEST else None, "standard" if named in _REAL else named
    if step is None or origin is None:
        return Units(spaced, calendar, f"{unit.removesuffix('s')} since {date if origin is None else origin} {family}")
    return Units(spaced, calendar, f"{family} date", step, origin)


def units_of_dtype(dtype: np.dtype[Any]) -> Units:
    """The units of datetime64 or timedelta64, in days or finer, viewed as integers."""
    unit = np.datetime_data(dtype)[0]
    name = {"D": "days", "m": "minutes"}.get(unit, unit)
    return parse_units(name if dtype.kind == "m" else f"{name} since 1970-01-01", "proleptic_gregorian")


def common_units(all_units: Sequence[Units], longest_ns: int = 0) -> Units:
    """The coarsest unit of time, from the first one's origin, in which integers in all of these stay integers."""
    first = all_units[0]
    step = math.gcd(
        longest_ns,
        *(each.step for each in all_units),
        *((each.origin or 0) - (first.origin or 0) for each in all_units),
    )
    name = next(name for name, (length, _) in _STEPS.items() if step % length == 0)
    since = first.text.lower().find(" since ")
    return parse_units(name + first.text[since:] * first.is_date, first.calendar)


def _step_of(word: str) -> int | None:
    """A unit of time in nanoseconds, or None. Symbols are case-sensitive: S is siemens, and Ms a megasecond."""
    return _STEP_OF.get(_without_case(word) if len(word) > 2 else word)


def _without_case(word: str) -> str:
    return word if word in _CAPITALS else word.lower()


def _product(text: str) -> str:
    """One spelling for m/s, m s-1 and m.s**-1."""
    if len(text) > _LONGEST or "(" in text:
        return text
    powers: Counter[str] = Counter()
    plain = text.replace("**", "").replace("^", "")
    for divides, factor in re.findall(r"(/?) *((?:\d\.\d|[^ .*/])+)", plain):
        found = re.fullmatch(r"(\D+?)([+-]?[0-9]+)", factor)
        word, power = (found[1], int(found[2])) if found else (factor, 1)
        is_word = len(word) > 4 and word[0] != "M"  # which is mega, and not milli
        symbol = _step_of(word) or _SYMBOL_OF.get(_without_case(word), word.lower() if is_word else word)
        powers[f"{symbol} ns" if isinstance(symbol, int) else symbol] += -power if divides else power
    factors = sorted((symbol, power) for symbol, power in powers.items() if power and symbol != "1")
    return repr(factors) if text else ""


def _origin(date: str, calendar: str) -> int | None:
    if (found := _DATE.fullmatch(date)) is None:
        return None
    year, month, day = (int(each or 1) for each in found.group(1, 2, 3))
    hour, minute, second, zone_hours, zone_minutes = (int(each or 0) for each in found.group(4, 5, 6, 9, 10))
    is_compact = not found[2] and len(found[1]) > 4  # 20200101 is no year
    if is_compact or hour > 24 or max(minute, second) > 60 or (days := _day_number(year, month, day, calendar)) is None:
        return None
    minute -= (zone_hours * 60 + zone_minutes) * (-1 if found[8] == "-" else 1)
    return days * _DAY + (hour * 3600 + minute * 60 + second) * _SECOND + int((found[7] or "").ljust(9, "0")[:9])


def _day_number(year: int, month: int, day: int, calendar: str) -> int | None:
    """The day's ordinal, or None if the calendar lacks it. Julian and Gregorian dates share one count."""
    if calendar in ("standard", "julian"):
        if year == 0 or (calendar == "standard" and (1582, 10, 4) < (year, month, day) < (1582, 10, 15)):
            return None
        is_julian = calendar == "julian" or (year, month, day) < (1582, 10, 15)
        calendar, year = "julian" if is_julian else "proleptic_gregorian", year + (year < 0)

    def days_before(year: int) -> int:
        past = year - 1
        gregorian = past // 4 - past // 100 + past // 400
        leaps = {"proleptic_gregorian": gregorian, "julian": past // 4 - 2, "all_leap": past}.get(calendar, 0)
        return past * 360 if calendar == "360_day" else past * 365 + leaps

    if calendar not in ("proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"):
        return None
    months = [30] * 12 if calendar == "360_day" else list(_MONTH_DAYS)
    months[1] += days_before(year + 1) - days_before(year) == 366
    if not 1 <= month <= 12 or not 1 <= day <= months[month - 1]:
        return None
    return days_before(year) + sum(months[: month - 1]) + day
