"""The HDF5 datatype that holds a dtype, and which of them are stored exactly as NumPy holds them."""

from __future__ import annotations

from typing import Any

import h5py
import numpy as np
from h5py import h5t

from slabwise._base import small_floats
from slabwise._base.errors import BadTypeError, RefusedContentError, StorageError
from slabwise._base.limits import MOST_DTYPE_DEPTH
from slabwise._formats.dtypes import UTF8_BYTES_PER_CHARACTER
from slabwise._formats.type_text import check_type_text

_COMPLEX = getattr(h5t, "COMPLEX", None)  # since HDF5 2.0
_number_types: dict[np.dtype[Any], Any] = {}


def _check_type(stored: Any, label: str, depth: int = 0) -> None:
    """Refuse a type that is unsafe for h5py, which converts by recursion and gives opaque tags to NumPy's parser."""
    if depth > MOST_DTYPE_DEPTH:
        raise StorageError(f"{label} has a type that is nested past the limit of {MOST_DTYPE_DEPTH} levels.")
    kind = stored.get_class()
    if kind == h5t.COMPOUND:
        for member in range(stored.get_nmembers()):
            _check_type(stored.get_member_type(member), label, depth + 1)
    elif kind in (h5t.ARRAY, h5t.VLEN):
        _check_type(stored.get_super(), label, depth + 1)
    elif kind == h5t.OPAQUE and (tag := stored.get_tag()).startswith(b"NUMPY:"):
        check_type_text(text := tag.decode("latin-1"))
        if small_floats.is_float8(text.removeprefix("NUMPY:")):
            small_floats.register()


def exact_dtype(stored: Any, label: str) -> np.dtype[Any]:
    """The dtype that h5py gives, except that bfloat16 is not widened to float32."""
    _check_type(stored, label)
    is_bfloat16 = stored.get_size() == 2 and stored.get_class() == h5t.FLOAT and stored.equal(bfloat16_type())
    if is_bfloat16 and (narrow := small_floats.named("bfloat16")) is not None:
        return narrow
    try:
        dtype: np.dtype[Any] = stored.dtype
    except (TypeError, ValueError, KeyError, SyntaxError, Warning) as error:
        cause = "an unknown byte order" if isinstance(error, KeyError) else error
        raise RefusedContentError(f"{label} has a type that NumPy cannot hold ({cause}).") from None
    return dtype


def has_numpy_bytes(stored: Any, dtype: np.dtype[Any]) -> bool:
    """False where libhdf5 converts on reading: odd precisions, padded strings, and anything of variable length."""
    if dtype.hasobject or stored.get_size() != dtype.itemsize:
        return False
    kind = stored.get_class()
    if kind == h5t.ARRAY:
        inner = stored.get_super()
        return has_numpy_bytes(inner, inner.dtype)
    if kind == h5t.COMPOUND and dtype.names and dtype.fields:
        return all(
            stored.get_member_name(member) == name.encode(errors="surrogateescape")
            and stored.get_member_offset(member) == dtype.fields[name][1]
            and has_numpy_bytes(stored.get_member_type(member), dtype[name])
            for member, name in enumerate(dtype.names)
        )
    if kind == _COMPLEX:
        return has_numpy_bytes(stored.get_super(), np.empty(0, dtype).real.dtype)
    if kind == h5t.ENUM and dtype.kind != "b":
        return has_numpy_bytes(stored.get_super(), np.dtype(dtype.str))
    if kind == h5t.INTEGER:
        return bool(stored.get_precision() == 8 * dtype.itemsize)
    if kind == h5t.STRING:
        return bool(stored.get_strpad() == h5t.STR_NULLPAD)
    return kind in (h5t.OPAQUE, h5t.BITFIELD) or bool(stored.equal(h5t.py_create(dtype, logical=True)))


def memory_type_for(stored: Any, dtype: np.dtype[Any]) -> tuple[Any, bool]:
    """The type in which libhdf5 is given that dtype, and whether it stores those very bytes."""
    # netCDF declares its single characters as ending in a NUL, and fills them all the same.
    is_character = dtype == "S1" and stored.get_strpad() == h5t.STR_NULLTERM
    if small_floats.is_bfloat16(dtype) or is_character or has_numpy_bytes(stored, dtype):
        return stored, True
    return h5t.py_create(dtype), False


def float8_type(dtype: np.dtype[Any]) -> Any:
    """An opaque type, as h5py uses for what HDF5 lacks. HDF5's floats have infinities, and most float8s do not."""
    stored = h5t.create(h5t.OPAQUE, 1)
    stored.set_tag(f"NUMPY:{dtype.name}".encode())
    return stored


def bfloat16_type() -> Any:
    """The layout that HDF5 2.0 calls H5T_FLOAT_BFLOAT16LE. Older versions read it too."""
    stored = h5t.IEEE_F32LE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_precision(16)
    stored.set_size(2)
    return stored


def has_text_fields(dtype: np.dtype[Any]) -> bool:
    """Whether it has fields of `str`, which would be read back as bytes."""
    fields = (dtype[name].base for name in dtype.names or ())
    return any(each.kind == "U" or (each.kind == "O" and not each.metadata) or has_text_fields(each) for each in fields)


def storage_for(dtype: np.dtype[Any], label: str) -> tuple[np.dtype[Any], Any]:
    """The dtype of the bytes to write, and their HDF5 type."""
    if dtype.kind not in "biufc" or dtype.metadata:  # not cached, since dtype equality ignores metadata
        return _storage_for(dtype, label)
    if dtype not in _number_types:
        _number_types[dtype] = _storage_for(dtype, label)[1]
    return dtype, _number_types[dtype]


def _storage_for(dtype: np.dtype[Any], label: str) -> tuple[np.dtype[Any], Any]:
    if small_floats.is_bfloat16(dtype):
        return dtype, bfloat16_type()
    if small_floats.is_float8(small_floats.name_of(dtype)):
        return dtype, float8_type(dtype)
    dtype = _stored_dtype(dtype)
    try:
        if _is_foreign(dtype):
            raise TypeError
        return dtype, h5t.py_create(dtype, logical=True)
    except (TypeError, ValueError):
        raise BadTypeError(f"{label}: the dtype {dtype} cannot be stored in HDF5.") from None


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    stored = dtype
    if dtype.names:
        fields = [(name, _stored_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names]
        if any(field is not dtype[name].base for name, field, _ in fields):
            stored = np.dtype(fields)
    elif dtype.kind == "U":  # room for any such string, so that `load` can tell the dtype
        stored = h5py.string_dtype("utf-8", max(dtype.itemsize // 4, 1) * UTF8_BYTES_PER_CHARACTER)
    elif dtype.kind in "mM":
        stored = h5py.opaque_dtype(dtype)
    elif dtype.kind == "T" or (dtype.kind == "O" and not dtype.metadata):
        stored = h5py.string_dtype()
    return stored


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Types that h5py would store as bare bytes, and references, which mean nothing in another file."""
    if dtype.names:
        return any(_is_foreign(dtype[name].base) for name in dtype.names)
    if isinstance(inner := h5py.check_vlen_dtype(dtype), np.dtype):
        return _is_foreign(inner)
    return bool(small_floats.name_of(dtype)) or h5py.check_ref_dtype(dtype) is not None
