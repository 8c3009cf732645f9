"""A copy of one HDF5 dataset. Its elements pass through as stored bytes, so that a type of any kind stays as it is."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from h5py import h5d, h5f, h5s

from slabwise._base.errors import NoSuchFileError, RefusedContentError
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.external import RawFiles
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.regions import Region
from slabwise._formats.info import NOTHING_WRITTEN, ArrayInfo, Chunks
from slabwise._formats.properties import fill_value_of
from slabwise._stores.snapshot import FAULTS
from slabwise._write.hdf5.creation import NewArray, as_fill_value, creation_list, new_dataset
from slabwise._write.hdf5.datatypes import memory_type_for
from slabwise._write.hdf5.dimensions import is_unlimited
from slabwise._write.hdf5.fill import Target, fill
from slabwise._write.hdf5.pointers import StoredElements
from slabwise._write.hdf5.references import select
from slabwise._write.hdf5.storage import Storage, lacks_a_filter, storage_of
from slabwise._write.hdf5.stored_chunks import copy_chunks, is_stored_alike
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values import sources
from slabwise._write.values.array import Values
from slabwise._write.values.storage import AS_STORED, StorageRequest

_SELECTIONS: tuple[Any, ...] = ("none", "all", "regular", "blocks")  # as native/hdf5/dataset.h numbers them


class Replica:
    def __init__(
        self,
        node: Hdf5Node,
        elements: StoredElements,
        requested: StorageRequest,
        label: str,
        maxshape: Any,
        keeps_mappings: bool,
    ) -> None:
        """A virtual dataset is copied by value, unless a source is missing or it `keeps_mappings` to its own file."""
        self._node, self._elements, self._label = node, elements, label
        self._info = info = node.describe()
        _, stored_shape, _, _, _, _, self._fill_bytes, raw_files, self._mappings = node.header()
        self._raw_files = raw_files if requested.keeps_storage and _lacks_a_raw_file(info) else ()
        self.shape = info.outer_shape or ()
        sources_here = (
            keeps_mappings and requested == AS_STORED and all(each[0] == b"." for each in self._mappings or ())
        )
        if self._mappings is not None and (sources_here or (requested.keeps_storage and self._lacks_a_source())):
            self.shape = stored_shape or ()
            self._storage = Storage(self.shape, None, None, maxshape=node.maxshape())
        elif self._raw_files:
            self._storage = Storage(self.shape, None, None)
        else:
            self._mappings = None
            if scales.is_only_a_dimension(node):
                requested = AS_STORED
                self.shape = (0,) if maxshape else self.shape  # an unlimited dimension takes its length from its users
            is_attached, dtype = any(node.dims()), np.dtype(object) if elements.has_pointers else elements.dtype
            growing = is_attached and is_unlimited(node)
            self._storage = storage_of(
                requested,
                self.shape,
                dtype,
                node,
                label,
                growing=growing,
                is_fixed=scales.is_scale(node),
                maxshape=maxshape,
            )
        self.maxshape = self._storage.largest
        self._keeps_fill = True

    def _lacks_a_source(self) -> bool:
        hdf5 = self._node.hdf5
        for file, path, *_ in self._mappings or ():
            file, path = (text.replace("%b", "0").replace("%%", "%") for text in (os.fsdecode(file), path))
            try:
                home = hdf5 if file == "." else hdf5.linked_file(file, "HDF5_VDS_PREFIX")
                if home is None or Hdf5Node.root(home).find(path).kind != "dataset":
                    return True
            except KeyError:
                return True
        return False

    def create(self, writer: Writer, target: bytes, stored_type: Any) -> None:
        info, fill_value = self._info, None
        if self._fill_bytes:
            with suppress(RefusedContentError):
                element = np.array(fill_value_of(info), info.dtype).view(info.dtype)
                fill_value = as_fill_value(element, stored_type)
            self._keeps_fill = fill_value is not None or not any(self._fill_bytes)
        values = self._values() if self._storage.compression else None  # sampled, to decide whether to shuffle
        array = NewArray(self._storage, self._dtype(), stored_type, values, None, fill_value, orders_attributes=True)
        creation, space = creation_list(array), h5s.create(h5s.NULL) if info.is_null else self._storage.space()
        if self._mappings is not None:
            creation.set_layout(h5d.VIRTUAL)
        for name, offset, size in self._raw_files:
            creation.set_external(name, offset, h5f.UNLIMITED if size < 0 else size)
        for file, path, source, place in self._mappings or ():
            here = _space(space.copy(), place)
            is_all = source[0] == 1 and not _is_endless(place)
            there = h5s.create_simple((here.get_select_npoints(),)) if is_all else _source_space(source, place)
            creation.set_virtual(here, file, encode(path), there)
        new_dataset(writer, target, stored_type, space, creation)

    def _is_stored_here(self) -> bool:
        return isinstance(self._info.storage, Chunks)

    def _dtype(self) -> np.dtype[Any]:
        return self._elements.dtype if self._is_stored_here() or self._info.subarray_axes else self._info.exact_dtype

    def _values(self) -> Values:
        info = self._info
        if self._is_stored_here():
            stored = sources.whole(sources.as_bytes(info, self._elements.dtype))
            if not self._elements.has_pointers:
                return stored
            return replace(stored, weigh=lambda where: self._elements.weights(stored.read(where)))
        values = sources.whole(info)
        if not info.subarray_axes:
            return values
        if (
            info.dtype.hasobject
            or info.dtype.itemsize * np.prod(info.shape[len(self.shape) :]) != self._dtype().itemsize
        ):
            raise RefusedContentError(f"{info.label} is virtual and has arrays of a converted type as its elements.")
        inner = tuple(slice(0, side) for side in info.shape[len(self.shape) :])

        def read(where: tuple[slice, ...]) -> Any:
            block = np.ascontiguousarray(values.read(where + inner))
            return block.reshape(-1).view(self._dtype()).reshape(block.shape[: len(self.shape)])

        return Values(self.shape, self._dtype(), read)

    def fill(self, writer: Writer, target: bytes) -> None:
        info, elements = self._info, self._elements
        is_blank = isinstance(info.storage, Chunks) and info.storage.addresses is NOTHING_WRITTEN and self._keeps_fill
        if info.is_null or is_blank or self._mappings is not None or self._raw_files or not all(self.shape):
            return
        dataset = h5d.open(writer.handle, target)
        if self._storage.filters and self._is_stored_here() and not elements.has_pointers:
            stored, is_undecodable = sources.as_bytes(info, elements.dtype), lacks_a_filter(info)
            if is_undecodable and stored.chunk_shape != self._storage.chunks:
                raise RefusedContentError(
                    f"{info.label} needs a filter that is not installed, and its chunks exceed it."
                )
            if is_undecodable or (self._keeps_fill and is_stored_alike(stored, dataset)):
                copy_chunks(writer, dataset, stored, self._label)
                return
        values = self._values()
        if self._is_stored_here() or info.subarray_axes:
            into = Target(dataset, values.dtype, elements.new_type(), is_raw=not elements.has_pointers, is_new=True)
            into.pack = elements.packed if elements.has_pointers else None
        elif elements.has_references:
            raise RefusedContentError(f"{info.label} is virtual and holds references, which cannot be copied.")
        else:
            into = Target(dataset, values.dtype, *memory_type_for(elements.new_type(), values.dtype), is_new=True)
        into.blank = self._fill_bytes if self._keeps_fill and self._is_stored_here() else None
        fill(writer, into, [range(size) for size in self.shape], values, self._label)


def _lacks_a_raw_file(info: ArrayInfo) -> bool:
    if (
        not isinstance(info.storage, Chunks)
        or not isinstance(source := info.storage.source, RawFiles)
        or not source.size
    ):
        return False
    try:
        source.read(0, 1), source.read(source.size - 1, 1)
    except NoSuchFileError:
        return True
    except FAULTS:  # reading it says why
        pass
    return False


def _region(stored: Any) -> Region:
    kind, rank, numbers = stored
    return Region(_SELECTIONS[kind], np.array(numbers, np.int64).reshape(-1, 4 if kind == 2 else max(rank, 1)))


def _is_endless(stored: Any) -> bool:
    return min(stored[2], default=0) < 0


def _space(space: Any, stored: Any) -> Any:
    select(space, _region(stored))
    return space


def _source_space(source: Any, place: Any) -> Any:
    """Only the selection is stored, so any extent that holds it will do."""
    if source[0] == 1:  # all of each file of a pattern fills one block
        return h5s.create_simple(tuple(max(count, 1) * block for _, _, count, block in _region(place).numbers.tolist()))
    rank = max(source[1], 1)
    return _space(h5s.create_simple((2 ** (60 // rank),) * rank, (h5s.UNLIMITED,) * rank), source)
