"""Zarr's data types and fill values, to and from NumPy's."""

from __future__ import annotations

import base64
import math
import re
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import small_floats
from slabwise._base.limits import MOST_DTYPE_DEPTH
from slabwise._formats.json_text import as_object, as_shape, invalid
from slabwise._formats.type_text import check_type_text
from slabwise._stores.snapshot import Damage

TEXT, BYTES = np.dtype("T"), np.dtype(object)
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_SMALL_FLOATS = re.compile(r"bfloat16|float8_e[0-9]m[0-9][a-z0-9]*")
_NUMPY_TEXT = re.compile(r"[<>|=]?[biufcmMSUV][0-9]+(\[[0-9]*[a-zA-Zμ]+\])?")
_BY_LENGTH = {"fixed_length_utf32": "U", "null_terminated_bytes": "S", "raw_bytes": "V"}
_TIMES = {"numpy.datetime64": "M8", "numpy.timedelta64": "m8"}
_SPECIAL_FLOATS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_MOST_ITEM_BYTES = 2**26


class Unknown(Exception):
    """A feature that may be valid but is not supported. The text continues a sentence about the array."""


def extension(value: Any, what: str) -> tuple[str, dict[str, Any]]:
    """The name and configuration of a codec, a type or a grid."""
    if isinstance(value, str):
        return value, {}
    if not isinstance(name := as_object(value, what).get("name"), str):
        raise invalid(what, value)
    return name, as_object(value.get("configuration") or {}, f"{what}'s configuration")


def numpy_dtype(text: Any, depth: int = 0) -> np.dtype[Any]:
    """The dtype for a version 2 data type."""
    if isinstance(text, list):
        _check_depth(depth)
        if not all(isinstance(field, list) and len(field) in (2, 3) for field in text):
            raise invalid("data type", text)
        return _made(
            [(name, numpy_dtype(kind, depth + 1), *(as_shape(s, "shape") for s in more)) for name, kind, *more in text]
        )
    if not isinstance(text, str):
        raise invalid("data type", text)
    if _SMALL_FLOATS.fullmatch(text):
        return _small_float(text)
    if not _NUMPY_TEXT.fullmatch(text):
        raise _unknown(text)
    check_type_text(text)
    return _made(text)


def named_dtype(value: Any, depth: int = 0) -> np.dtype[Any]:
    """The dtype for a version 3 data type, in this machine's byte order."""
    name, settings = extension(value, "data type")
    if _NUMBERS.fullmatch(name):
        return np.dtype(name)
    if _SMALL_FLOATS.fullmatch(name):
        return _small_float(name)
    if name in ("string", "bytes", "variable_length_bytes") and not depth:
        return TEXT if name == "string" else BYTES
    if (bits := re.fullmatch("r([0-9]{1,9})", name)) and int(bits[1]) % 8 == 0:
        return _made(f"V{int(bits[1]) // 8}")
    if name in _TIMES:
        unit = f"[{settings.get('scale_factor', 1)}{settings.get('unit')}]".replace("[1generic]", "")
        return numpy_dtype(f"={_TIMES[name]}{unit}")
    if name in _BY_LENGTH:
        length, unit_bytes = settings.get("length_bytes"), 4 if _BY_LENGTH[name] == "U" else 1
        if type(length) is not int or length % unit_bytes:
            raise invalid("data type", value)
        return _made(f"{_BY_LENGTH[name]}{length // unit_bytes}")
    if name not in ("structured", "struct") or not isinstance(fields := settings.get("fields"), list):
        raise _unknown(name)
    _check_depth(depth)
    pairs = [[each.get("name"), each.get("data_type")] if isinstance(each, dict) else each for each in fields]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise invalid("data type", value)
    return _made([(field, named_dtype(kind, depth + 1)) for field, kind in pairs])


def _check_depth(depth: int) -> None:
    if depth > MOST_DTYPE_DEPTH:
        raise Damage(f"has a type that is nested past the limit of {MOST_DTYPE_DEPTH} levels")


def _unknown(name: str) -> Unknown:
    return Unknown(f"has the data type {name!r:.80}, which slabwise does not know")


def _small_float(name: str) -> np.dtype[Any]:
    try:
        return small_floats.named(name)
    except TypeError:
        raise _unknown(name) from None


def _made(description: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(description)
    except (TypeError, ValueError, OverflowError):
        raise invalid("data type", description) from None
    if not 0 < dtype.itemsize <= _MOST_ITEM_BYTES:
        raise Damage(f"has elements of {dtype.itemsize:,} bytes; the limits are 1 and {_MOST_ITEM_BYTES:,}")
    return dtype


def name_of(dtype: np.dtype[Any]) -> Any:
    """The version 3 data type for a dtype, or None if there is none."""
    if dtype.kind == "T" or dtype == BYTES:
        return "string" if dtype.kind == "T" else "variable_length_bytes"
    if _NUMBERS.fullmatch(dtype.name) or _SMALL_FLOATS.fullmatch(dtype.name):
        return dtype.name
    if dtype.names:
        fields = [[name, None if dtype[name].hasobject else name_of(dtype[name])] for name in dtype.names]
        return {"name": "structured", "configuration": {"fields": fields}} if all(kind for _, kind in fields) else None
    if dtype.kind in "mM":
        unit, scale = np.datetime_data(dtype)
        return {"name": f"numpy.{dtype.type.__name__}", "configuration": {"unit": unit, "scale_factor": scale}}
    name = next((name for name, kind in _BY_LENGTH.items() if kind == dtype.kind), None)
    is_plain = name and dtype.itemsize and not dtype.shape and not small_floats.name_of(dtype)
    return {"name": name, "configuration": {"length_bytes": dtype.itemsize}} if is_plain else None


def fill_from_json(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The fill value as a 0-d array. Version 2 allows null, which reads as it does in zarr-python."""
    fill = np.zeros((), dtype)
    try:
        with np.errstate(over="ignore"):
            fill[()] = _scalar(value, dtype)
    except (TypeError, ValueError, OverflowError, LookupError):
        raise invalid("fill value", value) from None
    return fill


def _scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    kind = "f" if small_floats.name_of(dtype) else dtype.kind
    if kind in "mM":
        return np.array(-(2**63) if value in (None, "NaT") else _whole(value), "i8").astype(dtype)
    if value is None or (value == 0 and kind in "OSV"):
        return b"" if kind == "O" else np.zeros((), dtype)
    if kind in "TU":
        return value if isinstance(value, str) else str(_whole(value))
    if kind == "c":
        real, imaginary = value if isinstance(value, list) else (value, 0)
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return np.array([_scalar(real, part), _scalar(imaginary, part)], part).view(dtype.newbyteorder("="))[0]
    if kind == "f" and isinstance(value, str) and value.startswith("0x"):  # its bits
        return np.frombuffer(int(value, 16).to_bytes(dtype.itemsize, "little"), dtype.newbyteorder("="))[0]
    if kind == "f":
        return _SPECIAL_FLOATS[value] if isinstance(value, str) else float(value)
    if kind in "biu":
        return _whole(value)
    if isinstance(value, dict) and dtype.names:
        return tuple(_scalar(value[name], dtype[name]) for name in dtype.names)
    data = bytes(value) if isinstance(value, list) else base64.b64decode(value, validate=True)
    return np.frombuffer(data or bytes(dtype.itemsize), dtype).reshape(()) if kind == "V" else data


def _whole(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError
    return int(value)


def fill_as_json(fill: NDArray[Any]) -> Any:
    kind = "f" if small_floats.name_of(fill.dtype) else fill.dtype.kind
    if kind == "c":
        return [fill_as_json(fill.real), fill_as_json(fill.imag)]
    if kind == "f":
        number = float(fill)
        return number if math.isfinite(number) else "NaN" if number != number else "-" * (number < 0) + "Infinity"
    if kind in "OSV":
        return base64.b64encode(fill.tobytes() if kind == "V" else fill.item()).decode()
    return int(fill.astype("i8")) if kind in "mM" else fill.item()


def mask_from_json(value: Any, dtype: np.dtype[Any]) -> Any:
    """The attribute _FillValue, whose floats and bytes xarray stores in base64, since JSON has no NaN."""
    try:
        if dtype.kind == "c" and isinstance(value, list):
            return complex(*(mask_from_json(part, np.dtype("f8")) for part in value))
        if isinstance(value, str) and dtype.kind in "fS":
            data = base64.b64decode(value, validate=True)
            return data if dtype.kind == "S" else struct.unpack("<d", data)[0]
    except (ValueError, TypeError, struct.error):
        pass  # another writer's, which is shown as it is
    return value


def mask_as_json(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c" and isinstance(value, complex | float | int):
        return [mask_as_json(part, np.dtype("f8")) for part in (value.real, value.imag)]
    if dtype.kind == "f" and isinstance(value, float | int):
        return base64.b64encode(struct.pack("<d", value)).decode()
    return base64.b64encode(value).decode() if dtype.kind == "S" and isinstance(value, bytes) else value


def numpy_text(dtype: np.dtype[Any]) -> Any:
    """The version 2 data type for a dtype, or None if there is none."""
    if dtype.hasobject:
        return "|O"
    text: Any = [[name, dtype[name].str] for name in dtype.names] if dtype.names else dtype.str
    with suppress(Unknown):
        if name_of(dtype) is not None and numpy_dtype(text) == dtype:
            return text
    return None
