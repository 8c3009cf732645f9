"""Python's values as arrays and groups, each with a marker that names its type. docs/checkpoints.md is the format."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import pathlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError, RefusedContentError, StorageError

TYPE, KEY, METADATA = "slabwise_type", "slabwise_key", "slabwise_metadata"
MERGING = (None, "ordereddict", "counter")  # a group of any other type is one value
ORDERED = ("dataframe", "series", "ordereddict", "counter")  # the order of the members is a part of the value
_VERSION = "v1"
_FOLD = "[fold=1]"  # the second time that clocks show this time, after they are set back
_MOST_NAME_CHARACTERS = 200
_NUMBERS: tuple[type, ...] = (bool, int, float, complex)
_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"ordereddict": OrderedDict, "counter": Counter}
_PURE_PATHS: dict[str, type] = {
    "purepath": type(pathlib.PurePath()),
    "windowspath": pathlib.PureWindowsPath,
    "posixpath": pathlib.PurePosixPath,
}
_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
PYTHON_ONLY: tuple[type, ...] = (type(None), set, frozenset, pathlib.PurePath, datetime.timedelta, *_TIMES.values())


class Members(NamedTuple):
    """The keys and values of something that is stored as a group."""

    pairs: Iterable[tuple[Any, Any]]


class IndexLevel(NamedTuple):
    """The key of a table's member that is not a column."""

    name: Any


def marker_for(kind: str) -> np.bytes_:
    return np.bytes_(f"{_VERSION}:{kind}")


def _parsed(marker: Any) -> tuple[str, str]:
    version, _, kind = (marker.decode(errors="replace") if isinstance(marker, bytes) else str(marker)).partition(":")
    return version, kind


def stated_kind(marker: Any) -> str | None:
    """The type in a marker of any version, for a copy, which need not understand it."""
    return _parsed(marker)[1] or None


def kind_of(marker: Any, label: str) -> str | None:
    if marker is None:
        return None
    version, kind = _parsed(marker)
    if version != _VERSION:
        raise _too_new(label, f"the format {version!r:.40}")
    return kind


def _too_new(label: str, what: str) -> RefusedContentError:
    return RefusedContentError(f"{label} was saved with {what}, which this slabwise does not know. Upgrade it.")


def is_text(value: str | bytes) -> bool:
    """Whether it survives as an HDF5 string, which ends at a NUL and reads invalid UTF-8 as surrogates."""
    if isinstance(value, bytes):
        return b"\0" not in value
    try:
        same = value.isascii() or value.encode(errors="surrogateescape").decode(errors="surrogateescape") == value
    except UnicodeError:
        return False
    return same and "\0" not in value


def encoded(value: Any) -> tuple[str | None, Any]:
    """The type name for the marker (if one is needed), and what to store: Members, an array-like, or None."""
    if value is None:
        return "none", None
    if isinstance(value, np.ndarray | np.generic):
        return "ndarray" if isinstance(value, np.ndarray) and not value.ndim else None, value
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "int", hex(value)
    if isinstance(value, _NUMBERS):
        return "number", next(kind for kind in _NUMBERS if isinstance(value, kind))(value)
    if isinstance(value, str):
        return (None, value) if is_text(value) else ("str", bytearray(value.encode(errors="surrogatepass")))
    if isinstance(value, bytes | bytearray):
        return "bytes" if isinstance(value, bytes) else "bytearray", value
    if isinstance(value, Mapping):
        return _name_in(_MAPPINGS, value), Members(value.items())
    if name := _name_in(_SEQUENCES, value):
        items = list(value)
        return name, items if _is_uniform(items) else Members((str(at), item) for at, item in enumerate(items))
    if isinstance(value, deque):
        return "deque", Members([("items", list(value)), ("maxlen", value.maxlen)])
    if isinstance(value, range):
        if not _is_uniform(numbers := [value.start, value.stop, value.step]):
            raise BadValueError(f"{value!r:.80} cannot be saved, since its numbers do not fit in 64 bits.")
        return "range", numbers
    if isinstance(value, pathlib.PurePath):
        return "path" if isinstance(value, pathlib.Path) else _name_in(_PURE_PATHS, value), os.fspath(value)
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # pandas' Timestamp or Timedelta
        return None, value  # stored as NumPy's type, which keeps nanoseconds but no zone
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if name := _name_in(_TIMES, value):
        zone = getattr(getattr(value, "tzinfo", None), "key", None)
        has_fold = getattr(value, "fold", 0) and value.utcoffset() is None  # otherwise the offset tells
        return name, value.isoformat() + (f"[{zone}]" if zone else "") + (_FOLD if has_fold else "")
    return None, value


def _name_in(types: Mapping[str, type], value: Any) -> str | None:
    return next((name for name, kind in types.items() if isinstance(value, kind)), None)


def _is_uniform(items: list[Any]) -> bool:
    """Whether the items survive a round trip through one array and `tolist`."""
    for _ in range(8):
        kinds = set(map(type, items))
        if kinds != {list} or len(set(map(len, items))) > 1:
            break
        items = list(itertools.chain.from_iterable(items))
    if kinds == {int}:
        return bool(min(items) >= -(2**63) and max(items) < 2**63)
    return all(map(is_text, items)) if kinds == {str} else kinds in ({bool}, {float}, {complex})


def named(members: Members, label: str) -> Iterator[tuple[str, str | None, Any]]:
    """Each member's name in the group, its key as JSON if the name does not say it, and its value."""
    pairs = list(members.pairs)
    own = {key for key, _ in pairs if _is_name(key)}
    taken, repeats = set(own), Counter[str]()
    for key, value in pairs:
        if _is_name(key) and key in own:
            own.remove(key)  # a table may have two columns of one name
            yield key, None, value
            continue
        text = json.dumps(_key_as_json(key, label))
        shown = str((key.name or "index") if isinstance(key, IndexLevel) else key)[:_MOST_NAME_CHARACTERS]
        name = stem = "".join(c if c.isprintable() and c != "/" else "_" for c in shown) if shown.strip(".") else "_"
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}~{repeats[stem]}"
        taken.add(name)
        yield name, text, value


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key not in ("", ".") and "/" not in key and is_text(key)


def _key_as_json(key: Any, label: str) -> Any:
    if isinstance(key, IndexLevel):
        return {"index": _key_as_json(key.name, label)}
    if isinstance(key, tuple):
        return [_key_as_json(part, label) for part in key]
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    plain = key.item() if isinstance(key, np.generic) and key.dtype.kind in "biuf" else key
    if not isinstance(plain, str | int | float | None):
        raise BadTypeError(f"{label}: the key {key!r:.60} is not a string, a number, None or a tuple of those.")
    return plain


def key_from(text: Any, label: str) -> Any:
    def restored(part: Any) -> Any:
        if isinstance(part, dict):
            return IndexLevel(restored(part["index"])) if "index" in part else bytes.fromhex(part["bytes"])
        return tuple(map(restored, part)) if isinstance(part, list) else part

    try:
        return restored(json.loads(text))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise StorageError(f"{label} is damaged: its {KEY} is {text!r:.60}.") from None


def metadata_of(mapping: Any, label: str) -> dict[str, str]:
    """An attribute with a torch state_dict's module versions. Without them, torch assumes the oldest."""
    if not isinstance(mapping, OrderedDict) or (metadata := getattr(mapping, "_metadata", None)) is None:
        return {}
    with suppress(TypeError, ValueError):
        if json.loads(text := json.dumps(metadata)) == metadata:
            return {METADATA: text}
    raise BadTypeError(f"{label}: its _metadata holds more than numbers, text, lists and dicts with string keys.")


def with_metadata(mapping: Any, text: Any, label: str) -> Any:
    try:
        restored: Any = OrderedDict(mapping)
        restored._metadata = OrderedDict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise StorageError(f"{label} is damaged: its {METADATA} is {text!r:.60}.") from None
    return restored


def _as_bytes(stored: Any) -> bytes:
    """HDF5 stores bytes as text or uint8, and Zarr has a type of its own for them."""
    if isinstance(stored, str):
        return stored.encode(errors="surrogateescape")
    return bytes(stored if isinstance(stored, bytes) else stored.tobytes())


def _clock_time(kind: Any, text: str) -> Any:
    import zoneinfo

    moment, _, zone = text.removesuffix(_FOLD).removesuffix("]").partition("[")
    parsed = kind.fromisoformat(moment).replace(fold=text.endswith(_FOLD))
    if not zone:
        return parsed
    local = parsed.replace(tzinfo=zoneinfo.ZoneInfo(zone))
    return local if local.utcoffset() == parsed.utcoffset() else local.replace(fold=1)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "none": lambda _: None,
    "ndarray": np.asarray,
    "number": lambda stored: stored.item(),
    "int": lambda text: int(text, 16),
    "str": lambda stored: _as_bytes(stored).decode(errors="surrogatepass"),
    "bytes": _as_bytes,
    "bytearray": lambda stored: bytearray(_as_bytes(stored)),
    "range": lambda stored: range(*stored.tolist()),
    "deque": lambda stored: deque(dict(stored.pairs)["items"], dict(stored.pairs)["maxlen"]),
    "path": pathlib.Path,
    **_PURE_PATHS,
    "timedelta": lambda stored: datetime.timedelta(*stored.tolist()),
    "datetime": partial(_clock_time, datetime.datetime),
    "date": datetime.date.fromisoformat,
    "time": partial(_clock_time, datetime.time),
}


def decoded(kind: str, stored: Any, label: str) -> Any:
    """The inverse of `encoded`. `stored` is the Members of a group, or an array in which text is `str`."""
    if kind not in (*_DECODERS, *_SEQUENCES, *_MAPPINGS):
        raise _too_new(label, f"the type {kind!r:.40}")
    try:
        if kind in _DECODERS:
            return _DECODERS[kind](stored)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(stored.pairs))
        if not isinstance(stored, Members):
            return _SEQUENCES[kind](stored.tolist())
        members = dict(stored.pairs)
        names = list(map(str, range(len(members))))
        return _SEQUENCES[kind](members[name] for name in names) if members.keys() == set(names) else members
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, OSError) as error:
        raise StorageError(f"{label} is marked as a {kind}, but holds none: {error!s:.200}.") from None
