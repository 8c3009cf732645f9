"""What can be written, as something to read block by block, and the HDF5 type that holds it."""

from __future__ import annotations

import datetime
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from slabwise._base import casting, small_floats
from slabwise._base.errors import BadTypeError, BadValueError, Error
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape, weigh
from slabwise._devices import transfer
from slabwise._devices.intake import as_region
from slabwise._formats.checkpoint import is_text
from slabwise._formats.dtypes import UTF8_BYTES_PER_CHARACTER
from slabwise._selection.parts import part_of
from slabwise._stores.snapshot import Snapshot
from slabwise._write.datatypes import bfloat16_type, float8_type
from slabwise._write.objects import text_array, time_array

Where = tuple[slice, ...]
MOST_HDF5_AXES = 32
_NUMBERS = "biufc"
_number_types: dict[np.dtype[Any], Any] = {}


@dataclass(frozen=True)
class Stored:
    """Values that lie in a file."""

    file: Snapshot
    sides: Shape | None  # of the least part that is worth reading, such as a chunk, counted in selected elements
    set_aside: Callable[[str], AbstractContextManager[Values]]  # as an unfiltered temporary file in a folder
    is_unwritten: Callable[[Where], bool]  # whether a block is known to be all fill value


@dataclass(frozen=True)
class Values:
    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Where], NDArray[Any]]
    stored: Stored | None = None
    may_fail: bool = False  # reading casts them, so they are tried before anything is written
    weigh: Callable[[Where], NDArray[np.int64]] | None = None  # gives `weights` without reading the values

    @classmethod
    def of(cls, array: NDArray[Any]) -> Values:
        return cls(array.shape, array.dtype, lambda where: part_of(array, where))

    def _as_values(self) -> Values:
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole(self) -> Where:
        return tuple([slice(0, size) for size in self.shape])

    def everything(self) -> NDArray[Any]:
        return self.read(self.whole)

    @property
    def vary_in_size(self) -> bool:
        return self.dtype.hasobject or self.weigh is not None

    def weights(self, where: Where) -> NDArray[np.int64]:
        """About how many bytes of memory it takes to read each element."""
        if self.weigh is not None:
            return self.weigh(where)
        if self.dtype.hasobject:
            return weigh(self.read(where))
        return np.full([part.stop - part.start for part in where], self.dtype.itemsize, np.int64)

    def as_dtype(self, dtype: np.dtype[Any], label: str) -> Values:
        """For a dtype that was asked for, so that an integer may round into a float."""
        if dtype.kind in "SU" and not dtype.itemsize:
            is_bytes = dtype.kind == "S" and self.dtype.kind == "S"
            dtype = self.dtype if is_bytes else h5py.string_dtype("ascii" if dtype.kind == "S" else "utf-8")
        if dtype.shape:
            if self.shape[len(self.shape) - len(dtype.shape) :] != dtype.shape:
                raise BadValueError(f"{label}: a value of shape {self.shape} does not end as the dtype {dtype} does.")
            dtype = dtype.base
        if self.size:
            check_fits(self.dtype, dtype, label)

        cast = self.mapped(dtype, partial(as_stored, dtype=dtype, label=label, exact=False))
        return replace(cast, may_fail=self.may_fail or self.dtype != dtype)

    def mapped(self, dtype: np.dtype[Any], function: Callable[[NDArray[Any]], NDArray[Any]]) -> Values:
        """Element by element, by a function that may refuse a value."""

        def read(where: Where) -> NDArray[Any]:
            block = self.read(where)
            return function(block) if block.size else np.empty(block.shape, dtype)

        @contextmanager
        def set_aside(folder: str) -> Iterator[Values]:
            assert self.stored is not None
            with self.stored.set_aside(folder) as values:
                yield values.mapped(dtype, function)

        stored = self.stored and Stored(self.stored.file, self.stored.sides, set_aside, lambda _: False)
        weights = self.weights if self.vary_in_size or dtype.hasobject else None
        return Values(self.shape, dtype, read, stored, may_fail=True, weigh=weights)


class TemporaryCopies:
    """Of values that lie in the very file that is about to change. They last until it is left."""

    def __init__(self, path: str, is_same_file: Callable[[Snapshot], bool]) -> None:
        self._path, self._is_same_file = path, is_same_file
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __call__(self, values: Values) -> Values:
        if values.stored is None or not self._is_same_file(values.stored.file):
            return values
        self._stack = self._stack or ExitStack()
        return self._stack.enter_context(values.stored.set_aside(os.path.dirname(self._path)))

    def __exit__(self, *details: Any) -> None:
        if self._stack is not None:
            self._stack.__exit__(*details)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{label}: {error}") from None


def as_values(value: Any, label: str, *, like: np.dtype[Any] | None = None) -> Values:
    """Datasets and Views offer `_as_values`. The dtype that they will have says what tuples, rows and bytes are."""
    if hasattr(type(value), "_as_values"):
        own: Values = value._as_values()
        return own
    if type(value) is np.ndarray and value.dtype.kind in _NUMBERS:
        return Values.of(value.view())
    if type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63) or isinstance(value, np.number):
        return Values.of(np.asarray(value))
    if isinstance(value, Mapping):
        raise BadTypeError(f"{label}: a dict becomes a group, so it can be given only to write() or save().")
    if is_instance(value, "torch", "Tensor") and _has_numpy_memory(value):  # a checkpoint has thousands
        return Values.of(value.detach().numpy())
    if is_instance(value, "pandas", "DataFrame"):
        value = value.to_records(index=False).view(np.ndarray) if like is None or like.names else value.to_numpy()
    if is_instance(value, "pandas", "Series"):
        value = value.to_numpy()
    with labelled(label):
        if (array := _not_plain(value, like)) is not None:
            return Values.of(array)
        region = as_region(value, None, None, None)
    return Values(region.shape, region.dtype, lambda where: transfer.to_numpy(region.part(where)))


def _has_numpy_memory(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout is torch.strided
    is_usual = tensor.dtype in (torch.float32, torch.float16, torch.float64, torch.int64)
    return bool(is_plain and is_usual and not (tensor.is_nested or tensor.is_neg()))


def _not_plain(value: Any, like: np.dtype[Any] | None) -> NDArray[Any] | None:
    """Records, ragged rows, dates, and text of any length."""
    if like is not None and like.names and isinstance(value, list | tuple):
        return _records(value, like)
    own = value.dtype if isinstance(value, np.ndarray | np.void) and not np.ma.is_masked(value) else None
    if own is not None and own.names and own.hasobject:
        return _records(np.asarray(value), own)
    for dtype in (like, own):
        if dtype is not None and not h5py.check_string_dtype(dtype) and (item := h5py.check_vlen_dtype(dtype)):
            return _ragged(value, dtype, np.dtype(item))
    first, depth = value, 0
    while isinstance(first, list | tuple) and first and (depth := depth + 1) < 64:
        first = first[0]
    if own is not None and own.hasobject and value.size:
        first = value.flat[0]
    if isinstance(first, datetime.date | datetime.timedelta):
        return time_array(np.array(value, object))
    if type(value) is bytes and (like is None or like.kind in "OSUT"):
        return text_array(value) if is_text(value) else np.array(value) if like and not value.endswith(b"\0") else None
    if (
        isinstance(first, bytes)
        and depth
        and any(item.endswith(b"\0") for item in np.array(value, object).flat if isinstance(item, bytes))
    ):
        raise BadValueError("A string in the value ends in a NUL, which an array of strings would drop.")
    if isinstance(value, np.bytes_):
        return np.array(value)
    return text_array(value) if isinstance(first, str) or (own is not None and own.hasobject) else None


def _records(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Tuples are records, as in NumPy. It only splits them into fields, since its own casts would cut values."""
    try:
        fields = (
            value if isinstance(value, np.ndarray) else np.array(value, [(name, object) for name in dtype.names or ()])
        )
    except (TypeError, ValueError) as error:
        raise BadValueError(f"The value does not fit {dtype}: {error}.") from None
    columns = {}
    for name in dtype.names or () if fields.size else ():
        field, label = dtype[name], f"the field {name!r}"
        values = as_values(fields[name] if fields is value else fields[name].tolist(), label, like=field.base)
        if values.shape != fields.shape + field.shape:
            raise BadValueError(f"The field {name!r} needs the shape {fields.shape + field.shape}, not {values.shape}.")
        wanted = values.dtype if field.base.kind == "O" and not field.base.metadata else field.base
        check_fits(values.dtype, wanted, label)
        columns[name] = as_stored(values.everything(), wanted, label)
    if any(column.dtype != dtype[name].base for name, column in columns.items()):  # its objects were dates
        dtype = np.dtype([(name, column.dtype, dtype[name].shape) for name, column in columns.items()])
    records = np.zeros(fields.shape, dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def _ragged(value: Any, dtype: np.dtype[Any], item: np.dtype[Any]) -> NDArray[Any]:
    """Rows of any length, or a single one. h5py would cast each without a check."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        given = value
    elif (
        hasattr(value, "__len__")
        and len(value)
        and np.iterable(value[0])
        and not (item.names and type(value[0]) is tuple)
    ):
        given = np.fromiter(value, object, len(value))
    else:
        given = np.fromiter([value], object, 1).reshape(())
    rows = np.empty(given.shape, dtype)
    for at, row in np.ndenumerate(given):
        values = as_values(row, label := "a ragged row", like=item.base)
        if values.size:
            check_fits(values.dtype, item.base, label)
        if len(values.shape) != 1 + len(item.shape):
            raise BadValueError(f"A ragged row has one axis, not the shape {values.shape}.")
        rows[at] = as_stored(values.everything(), item.base, label) if values.size else np.empty(0, item)
    return rows


def has_text_fields(dtype: np.dtype[Any]) -> bool:
    """Those that were `str`, and would come back as bytes."""
    fields = (dtype[name].base for name in dtype.names or ())
    return any(each.kind == "U" or (each.kind == "O" and not each.metadata) or has_text_fields(each) for each in fields)


def storage_for(dtype: np.dtype[Any], label: str) -> tuple[np.dtype[Any], Any]:
    """The dtype of the bytes to write, and their HDF5 type."""
    if dtype.kind not in _NUMBERS or dtype.metadata:  # which equality ignores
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


def check_fits(source: np.dtype[Any], target: np.dtype[Any], label: str) -> None:
    if source.names and target.names:
        if set(source.names) != set(target.names) or any(
            source[name].shape != target[name].shape for name in target.names
        ):
            raise BadTypeError(f"{label}: cannot cast {source} to {target}, whose fields have other names or shapes.")
        for name in target.names:
            check_fits(source[name].base, target[name].base, label)
        return
    if target.hasobject and (h5py.check_string_dtype(target) or not target.metadata):
        target = np.dtype("T")
    elif target.hasobject and (source != target or h5py.check_vlen_dtype(source) != h5py.check_vlen_dtype(target)):
        raise BadTypeError(f"{label}: ragged data takes only rows, and references cannot be written.")
    casting.check_castable(source, target, label)


def as_stored(block: NDArray[Any], dtype: np.dtype[Any], label: str, *, exact: bool = True) -> NDArray[Any]:
    """For a pair that passed `check_fits`."""
    if block.dtype == dtype:
        return block
    if dtype.hasobject and not dtype.names:
        with labelled(label):
            return text_array(block)
    result = np.zeros(block.shape, dtype)
    for name in dtype.names or ():
        result[name] = as_stored(block[name], dtype[name].base, label, exact=exact)
    if not dtype.names:
        casting.cast_into(result, block, label, exact=exact)
    return result
