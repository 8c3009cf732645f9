"""Letting h5py's own Datasets read through the core, where that is faster and certain to give the same."""

from __future__ import annotations

import functools
import importlib
import math
import os
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.chunked import READ_FAULTS, ChunkedArray
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read, read_into
from slabwise._base import config
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._codecs.filters import StoredFilter
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.h5py_files import descriptor_of, identity_of
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._selection.keys import outer_selection
from slabwise._selection.selection import Selection
from slabwise._stores.local import ScratchFile
from slabwise._stores.recent import Recent

_READER = "_slabwise_reader"  # in the `__dict__` of h5py's Dataset
_BYTES_FOR_A_CALL = 2**12  # h5py's overhead for one call, as the bytes that it reads in that time
_INTEGERS = (int, np.int32, np.int64, np.uint32, np.uint64)
_FAULTS = (Error, *READ_FAULTS)
_readers: Recent[_Reader] = Recent(256)  # programs such as anndata make a new Dataset for each read
_wrapped: dict[str, tuple[Any, Any]] = {}  # by name, h5py's method and ours
_least_bytes: int | None = None  # None while it is off


class _Reader:
    """Reads one dataset of one open file. A read returns None to leave the work, and any error, to h5py."""

    def __init__(self, shape: tuple[int, ...], item_bytes: int) -> None:
        self._shape, self._item_bytes, self._spent_bytes, self.is_refused = shape, item_bytes, 0, not item_bytes
        self._array: ChunkedArray | None = None
        self._chunk_elements: int | None = None

    def _opened(self, dataset: Any, key: Any) -> ChunkedArray | None:
        """Opening costs as much as some small reads, so it waits until h5py has done that much work."""
        if self._chunk_elements is None:
            creation = dataset.id.get_create_plist() if dataset.id.get_offset() is None else None
            self._chunk_elements = math.prod(creation.get_chunk()) if creation and creation.get_nfilters() else 0
        self._spent_bytes += max(self._size_of(key), self._chunk_elements) * self._item_bytes + _BYTES_FOR_A_CALL
        if self._spent_bytes >= (_least_bytes or 0):
            with suppress(*_FAULTS):
                if (descriptor := descriptor_of(dataset)) is not None:
                    self._descriptor, self._stamp = descriptor, _native.stamp_of(descriptor)
                    self._shape, self._array = dataset.shape, _array_of(dataset, descriptor)
            self.is_refused = self._array is None
        return self._array

    def _size_of(self, key: Any) -> int:
        """Estimate how many elements a key selects, far more quickly than a Selection can."""
        size = math.prod(self._shape)
        for part, length in zip(key if type(key) is tuple else (key,), self._shape, strict=False):
            if part is Ellipsis:
                return selection.size if (selection := self._selection(key)) else 0
            size //= max(length, 1)
            if type(part) is not int:
                with suppress(TypeError, ValueError, OverflowError):
                    size *= len(range(length)[part] if type(part) is slice else part)
        return size

    def _selection(self, key: Any) -> Selection | None:
        """None for a key that h5py refuses. It takes positive steps and one ascending list, whose axis stays put."""
        parts = [*key] if type(key) is tuple else [key]
        takes_list = len(parts) <= len(self._shape)  # h5py's two ways to read differ on a needless ellipsis
        for place, part in enumerate(parts):
            if type(part) is list and all(type(each) is int for each in part):
                parts[place] = part = np.array(part)
            if type(part) is np.ndarray and part.ndim == 1 and len(part) and takes_list:
                takes_list = False
                if part.dtype.kind != "b" and not (part.dtype.kind in "iu" and part[0] >= 0 and _rises(part)):
                    return None
            elif not _is_plain(part):
                return None
        with suppress(Error):
            selection = outer_selection(tuple(parts), self._shape, "")
            return selection if selection.size else None
        return None

    def read(self, dataset: Any, key: Any, out: NDArray[Any] | None = None) -> Any:
        if not dataset.id.valid or (array := self._array or self._opened(dataset, key)) is None:
            return None
        result = None
        try:
            for part in key if type(key) is tuple else (key,):
                if type(part) is not int and not _is_plain(part):
                    break
            else:
                result = None if out is not None else _native.read_key(array.layout, key, array.dtype, config.current())
            if result is None and (selection := self._selection(key)):
                if out is None:
                    result = read(array, selection, Operation())
                elif out.shape == selection.shape and out.dtype == array.dtype and out.flags.c_contiguous:
                    read_into(array, selection, result := out, Operation())
            # This also detects a descriptor that was reused after another thread closed the file.
            if _native.stamp_of(self._descriptor) == self._stamp:
                return result[()] if type(result) is np.ndarray and not result.ndim and out is None else result
            self._array = None
        except _FAULTS:
            self.is_refused = True
        return None


def _is_plain(part: Any) -> bool:
    if type(part) is slice:
        return part.step is None or (type(part.step) is int and 0 < part.step < 2**62)
    return type(part) in _INTEGERS or part is Ellipsis


def _rises(indices: NDArray[Any]) -> bool:
    return bool((indices[1:] > indices[:-1]).all())


def _array_of(dataset: Any, descriptor: int) -> ChunkedArray | None:
    """None unless h5py would copy the stored elements as they are, from this file, with filters that both have."""
    h5py, dtype, creation = importlib.import_module("h5py"), dataset.dtype, dataset.id.get_create_plist()
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    if dtype.hasobject or dtype.shape or dataset.is_virtual or dataset.external:
        return None
    for number, _, parameters, _ in filters:
        if not h5py.h5z.filter_avail(number) or isinstance(StoredFilter(number, parameters, "").for_core(), str):
            return None
    if dataset.id.get_type() != h5py.h5t.py_create(dtype):
        return None
    if (hdf5 := Hdf5File.open(ScratchFile(descriptor, is_borrowed=True), None)) is None or hdf5.file.is_unfinished:
        return None
    array = array_for(Hdf5Node(hdf5, "", hdf5.core.base + identity_of(dataset)[1]).describe())
    is_same = (array.info.shape, array.dtype) == (dataset.shape, dtype) and not array.info.refusal
    if not is_same or not isinstance(array, ChunkedArray):
        return None
    array.dtype = dtype  # which has h5py's metadata
    return array


def _reader_for(dataset: Any) -> _Reader | None:
    if not dataset.id.valid:
        return None
    shape, item_bytes, reader = dataset.id.shape, dataset.id.get_type().get_size(), _NONE
    if shape and 0 < math.prod(shape) * item_bytes >= (_least_bytes or 0):
        reader = _readers.get(identity := identity_of(dataset)) or _readers.put(identity, _Reader(shape, item_bytes))
    vars(dataset)[_READER] = reader
    return reader


_NONE = _Reader((), 0)


def _getitem_over(original: Any) -> Any:
    def __getitem__(self: Any, args: Any, new_dtype: Any = None) -> Any:
        if _least_bytes is not None and new_dtype is None:
            reader = self.__dict__.get(_READER) or _reader_for(self)
            if reader and not reader.is_refused and (result := reader.read(self, args)) is not None:
                return result
        return original(self, args, new_dtype)

    return __getitem__


def _read_direct_over(original: Any) -> Any:
    def read_direct(self: Any, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> Any:
        if _least_bytes is not None and type(dest) is np.ndarray and dest.flags.c_contiguous and dest.flags.writeable:
            reader, out = self.__dict__.get(_READER) or _reader_for(self), _part_of(dest, dest_sel)
            key = ... if source_sel is None else source_sel
            if reader and not reader.is_refused and out is not None and reader.read(self, key, out) is not None:
                return None
        return original(self, dest, source_sel, dest_sel)

    return read_direct


def _part_of(dest: NDArray[Any], key: Any) -> NDArray[Any] | None:
    parts: Any = () if key is None else key if type(key) is tuple else (key,)
    with suppress(IndexError, TypeError):
        if all(map(_is_plain, parts)) and type(part := dest[parts]) is np.ndarray:
            return part
    return None


def _switch(least_bytes: int | None) -> None:
    global _least_bytes
    _least_bytes = least_bytes
    datasets = importlib.import_module("h5py").Dataset
    for name, over in (("__getitem__", _getitem_over), ("read_direct", _read_direct_over)):
        present = getattr(datasets, name)
        if least_bytes is not None and name not in _wrapped:
            _wrapped[name] = present, functools.wraps(present)(over(present))
            setattr(datasets, name, _wrapped[name][1])
        elif least_bytes is None and name in _wrapped and present is _wrapped[name][1]:  # unless it was patched again
            setattr(datasets, name, _wrapped.pop(name)[0])
    if least_bytes is None:
        _readers.clear()


class accelerate_h5py:
    """Make h5py's own Datasets read through slabwise, and so speed up every package that is built on h5py.

    It applies to the whole process, and a second call is harmless. A `with` statement ends it with the block. Only
    reads that are certain to give the same result change hands: those of numbers, fixed-length text and records, in
    their stored dtype, from a local file that h5py has open for reading. On Windows, all reads stay h5py's.

    Args:
        min_bytes: A dataset stays h5py's until its reads have taken about this many bytes, since slabwise has to open
            it first. It is a number, or text such as `"1MB"`.

    Raises:
        ValueError: `min_bytes` is not a size.
    """

    def __init__(self, *, min_bytes: int | str = 2**18) -> None:
        self._before, least_bytes = _least_bytes, config.size_in_bytes(min_bytes, "min_bytes", least=0)
        if os.name != "nt":  # there, any read moves the file position on which h5py relies
            _switch(least_bytes)

    def undo(self) -> None:
        """Leave all reads to h5py again."""
        _switch(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _switch(self._before)
