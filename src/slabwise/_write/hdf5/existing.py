"""A dataset that is about to change, as the writer's own handle sees it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5z
from numpy.typing import NDArray

from slabwise._base import config
from slabwise._base.errors import BadTypeError, BadValueError, StorageError
from slabwise._base.shapes import Shape
from slabwise._conventions.variables import Variable
from slabwise._formats.hdf5.file import decode, encode
from slabwise._write.hdf5.datatypes import exact_dtype, memory_type_for, storage_for
from slabwise._write.hdf5.fill import Target
from slabwise._write.hdf5.fits import check_for
from slabwise._write.hdf5.library import filters_of
from slabwise._write.hdf5.names import label_of, own_member
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.reconciling import ExistingArray
from slabwise._write.values.array import Values
from slabwise._write.values.casts import as_stored
from slabwise._write.values.fits import Check, check_values

_MOST_OPEN = 64


@dataclass
class ExistingDataset(ExistingArray):
    writer: Writer  # a weak proxy, since dropping the writer commits it
    path: bytes  # through hard links only
    target: Target  # bfloat16 is not widened to float32 here
    chunks: Shape | None
    maxshape: tuple[int | None, ...]
    check: Check | None
    is_attached: bool  # to dimension scales
    free_axes: set[int] = field(default_factory=set)  # whose dimensions are known to be unlimited
    cached_bytes: int = 0  # an upper bound on what its chunk cache holds

    @property
    def shape(self) -> Shape:
        shape: Shape = self.target.dataset.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.target.dtype

    def variable(self) -> Variable:
        root, path = self.writer.root(), decode(self.path)
        return Variable(root, path, root.find(path))

    def stores_as(self, dtype: np.dtype[Any], label: str) -> bool:
        return storage_for(dtype, label)[0] == self.dtype

    def has_attribute(self, name: str) -> bool:
        return bool(h5a.exists(self.target.dataset, encode(name)))

    def labels(self, path: str, rows: slice) -> NDArray[Any] | None:
        stored = existing_array(self.writer, path)
        is_there = len(stored.shape) == 1 and rows.start < stored.shape[0]
        return h5py.Dataset(stored.target.dataset)[rows] if is_there else None

    def checked(self, values: Values, label: str) -> Values:
        if values.size:
            check_values(values, self.target.dtype, label, self.check)
        if values.dask is None or (check := self.check) is None:
            return values
        return values.mapped(self.dtype, partial(_checked_block, self.dtype, check, label))

    def fields(self, names: list[str]) -> ExistingDataset:
        """The same dataset, for writing only these fields. libhdf5 leaves the others as they are."""
        whole, dtype = self.target, np.dtype([(name, self.target.dtype[name]) for name in names])
        stored = whole.dataset.get_type()
        target = Target(whole.dataset, dtype, *memory_type_for(stored, dtype))
        return replace(self, target=target, check=check_for(stored, dtype))


def _checked_block(dtype: np.dtype[Any], check: Check, label: str, block: NDArray[Any]) -> NDArray[Any]:
    check(block := as_stored(block, dtype, label), label)
    return block


def existing_array(writer: Writer, path: str) -> ExistingDataset:
    """Open a dataset to change it in place. It stays open, so that writing row by row encodes each chunk once."""
    if (array := writer.open_arrays.get(path)) is None:
        if len(writer.open_arrays) == _MOST_OPEN:
            writer.open_arrays.clear()
        array = writer.open_arrays[path] = _open(writer, path)
    return array


def will_cache(writer: Writer, array: ExistingDataset, elements: int) -> None:
    """Count what a write adds to the dataset's chunk cache, and close the other datasets if the total is too much."""
    if array.chunks is None:
        return
    most = 2 * config.current().buffer_bytes
    band = 0 if array.cached_bytes else array.chunks[0] * math.prod(map(max, array.shape[1:], array.chunks[1:]))
    array.cached_bytes += (elements + band) * array.target.dtype.itemsize
    others = writer.open_arrays
    if len(others) > 1 and sum(each.cached_bytes for each in others.values()) > most:
        writer.open_arrays = {path: each for path, each in others.items() if each is array}


def _open(writer: Writer, path: str) -> ExistingDataset:
    member = own_member(writer, path)
    label = label_of(writer, decode(member.path))
    if member.kind != "dataset":
        raise BadTypeError(f"{label} is a {member.kind}, not an array.")
    with writer.asking(path):
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(10_007, 2 * config.current().buffer_bytes, 1.0)
        dataset = h5d.open(writer.handle, member.path, access)
        creation = dataset.get_create_plist()
        layout = creation.get_layout()
        if layout == h5d.VIRTUAL or creation.get_external_count():  # asking for its shape would open its sources
            raise _only_replaceable(writer, path, "is virtual or has external raw files")
        space, stored = dataset.get_space(), dataset.get_type()
        dtype = exact_dtype(stored, label)
        if dtype.shape or space.get_simple_extent_type() == h5s.NULL:
            raise _only_replaceable(writer, path, "has an array type or a null dataspace")
        shape, chunks = space.shape, creation.get_chunk() if layout == h5d.CHUNKED else None
        if max(shape, default=0) >= 2**63 or (chunks is not None and (len(chunks) != len(shape) or 0 in chunks)):
            raise StorageError(f"{label} is damaged: it has the shape {shape} and the chunks {chunks}.")
        largest = space.get_simple_extent_dims(maxdims=True) if chunks else shape
        target = Target(dataset, dtype, *memory_type_for(stored, dtype))
        target.has_plain_edges = member.path in writer.known.made or not creation.get_nfilters()
        for number, parameters, _ in filters_of(creation):
            if (
                number == h5z.FILTER_SCALEOFFSET
                and parameters[:1] == (h5z.SO_INT,)
                and 0 < parameters[1] < 8 * dtype.itemsize
            ):
                target.packed_bits = parameters[1]
        if dtype.hasobject and all(shape):
            # libhdf5 adds strings only to the heaps that it has read since opening, and otherwise starts a new one.
            h5py.Dataset(dataset)[(-1,) * len(shape)]
        is_attached = h5a.exists(dataset, b"DIMENSION_LIST")
        maxshape = tuple(None if size == h5s.UNLIMITED else size for size in largest)
        return ExistingDataset(
            writer.proxy, member.path, target, chunks, maxshape, check_for(stored, dtype), is_attached
        )


def _only_replaceable(writer: Writer, path: str, why: str) -> BadValueError:
    return BadValueError(f"{label_of(writer, path)} {why}, so it can only be replaced, with overwrite=True.")
