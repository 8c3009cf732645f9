import datetime

import cftime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slabwise._conventions.units import common_units, parse_units

CALENDARS = ["standard", "gregorian", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "360_day"]
dates = st.tuples(st.integers(1, 3000) | st.just(1582), st.integers(1, 12), st.integers(1, 31), st.integers(0, 23))


@given(dates, dates, st.sampled_from(CALENDARS))
def test_origins_lie_as_far_apart_as_cftime_says(one, other, calendar):
    units = [parse_units("hours since {}-{}-{} {}:00".format(*date), calendar) for date in (one, other)]
    try:
        first, second = (cftime.datetime(*date, calendar=calendar) for date in (one, other))
    except ValueError:
        assert None in (units[0].origin, units[1].origin)
        return
    assert units[1].into(units[0]) == (1, (second - first) // datetime.timedelta(hours=1))


@pytest.mark.parametrize(
    "spellings",
    [
        ["K", "kelvin", " Kelvin ", "degK"],
        ["m/s", "m s-1", "m s**-1", "m.s^-1", "meters / second"],
        ["kg m-2 s-1", "kg/m2/s", "kg s**-1 m**-2"],
        ["1", "none", "Dimensionless"],
        ["degrees_north", "degree_N"],
        ["h", "hours", "Hour"],
        [
            "hours since 2020-01-01",
            "Hours since 2020-1-1 0:0:0",
            "hour  since 2020-01-01T00:00:00.000Z",
            "h since 2020-01-01 06:00 +06:00",
            "hrs since 2019-12-31 18:30-0530",
            "hours since 2020-01-01 00 UTC",
            "hours since 2020-01-01 00:00:0.0 0:00",
        ],
        ["months since 2020-01-01", "month since 2020-1-1 00:00"],
    ],
)
def test_spellings_of_one_unit_are_equal(spellings):
    assert len({parse_units(text) for text in spellings}) == 1


@pytest.mark.parametrize(
    "pair",
    [
        *[("K", "degC"), ("mK", "MK"), ("s", "S"), ("m/s", "m s"), ("Pa", "hPa"), ("1e-3", "1e3"), ("0.1 K", "0.01 K")],
        *[("W/(m2 sr)", "W/m2 sr"), ("10 m", "m"), ("1e-3 m", "1e-6 m"), ("mwatt", "Mwatt"), ("mg/m3", "Mg/m3")],
        *[("months since 2020-01-01", "months since 2020-02-01"), ("days since 20200101", "days since 20200102")],
        *[("mbar", "Mbar"), ("hPa", "Mbar"), ("msec", "Msec"), ("\N{MICRO SIGN}m", "\N{MICRO SIGN}M")],
        ("days", "days since 2020-01-01"),
    ],
)
def test_units_that_nothing_converts_are_of_different_quantities(pair):
    assert len({parse_units(text).quantity for text in pair}) == 2


def test_the_common_step_keeps_whole_numbers_whole():
    texts = ["days since 2020-01-01", "days since 2020-01-01 06:00", "seconds since 2020-01-01 00:00:00.000000007"]
    units = list(map(parse_units, texts))
    assert [common_units(units[:count]).text.split()[0] for count in (1, 2, 3)] == ["days", "hours", "nanoseconds"]


PIECES = [
    "days",
    " since ",
    "2020",
    "-",
    "0",
    "13",
    ":",
    "T",
    " ",
    ".",
    "+",
    "/",
    "m",
    "**",
    "9" * 40,
    "²",
    "٣",
    "\0",
    "İ",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14), st.sampled_from([*CALENDARS, "", "none"]))
def test_any_text_is_a_unit_that_equals_itself(pieces, calendar):
    units = parse_units(text := "".join(pieces), calendar)
    assert units == parse_units(f" {text} ", calendar.upper())
    if units.origin is not None:
        assert common_units([units, units]).into(units) == (1, 0)
