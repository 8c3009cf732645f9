"""What a format says of one array. Nothing here knows a format, and nothing above here needs to."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.shapes import Shape
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._selection.indexers import Column, Range
from slabwise._stores.objects import ObjectGrid, Objects
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.store import Checksum

NOTHING_WRITTEN = _native.one_location(-1, 0)
# Takes a chunk, and a mask with a bit for each filter that was skipped.
Decoder: TypeAlias = Callable[[bytes, int], NDArray[np.uint8] | bytes]


def addressable_sides(shape: Shape, item_bytes: int) -> Shape:
    """The shape of one chunk that holds the whole array. It raises if 64-bit offsets could not address that."""
    sides = tuple(max(size, 1) for size in shape)
    if math.prod(sides) * item_bytes >= 2**63:
        raise Damage(f"has the shape {shape}, which is too large to address")
    return sides


class Items(NamedTuple):
    """For elements of varying size, such as strings, that lie in the chunks themselves."""

    decode: Callable[[bytes], NDArray[Any]]  # gives objects in the shape of a chunk
    fill: object


class Chunks(NamedTuple):
    """Elements that are stored in a grid of chunks. An array without chunks counts as one."""

    source: Snapshot  # the addresses are offsets into it
    addresses: _native.ChunkIndex
    codecs: tuple[Filter, ...] | Decoder = ()  # filters for the core, or one function that undoes them all
    fill: bytes = b""  # one stored element; empty for zeros
    checksum: Checksum | None = None
    objects: Objects | None = None  # read in place of `source`; an ObjectGrid also replaces `addresses`
    items: Items | None = None  # used in place of `codecs` and `fill`
    is_swapped: bool = False  # stored in the other byte order than the dtype and the fill value have
    trimmed_axis: int = -1  # along it, the last chunks may be stored without their padding
    is_reentrant: bool = False  # several threads may call the decoder at once


class Conversion(NamedTuple):
    """For elements that are not stored as NumPy holds them."""

    stored: np.dtype[Any]
    convert: Callable[[NDArray[Any]], NDArray[Any]]  # may overwrite the contiguous block that it is given


class Scatter(NamedTuple):
    """Axes of a composite that map to axes of its source jointly and not one by one, as in a reshape."""

    axes: tuple[int, ...]
    source_axes: tuple[int, ...]
    # From a column for each of `axes`, and their length: which of those points the source holds, and where.
    find: Callable[[Sequence[Column], int], tuple[NDArray[np.bool_], Sequence[Column]]]


class Placement(NamedTuple):
    """How a part's box lies in its source. An axis of the box that is named nowhere has one index."""

    box: tuple[range, ...]  # what the source holds of it
    axes: dict[int, Range]  # for an axis of the box, the source's axis and its indices there
    fixed: list[Range]  # the source's axes on which it takes one index
    scatter: Scatter | None = None
    conversion: Conversion | None = None  # from the source's dtype


class Part(NamedTuple):
    box: tuple[range, ...]  # ascending, and not empty
    source: Hashable
    place: Callable[[ArrayInfo], Placement]
    is_partial: bool = False  # the source may hold only some of the box


class PartsOnDemand(Sequence[Part]):
    """For parts that are too many to make before they are needed."""

    @abstractmethod
    def part(self, number: int) -> Part: ...

    @overload
    def __getitem__(self, number: int) -> Part: ...
    @overload
    def __getitem__(self, number: slice) -> list[Part]: ...

    def __getitem__(self, number: int | slice) -> Part | list[Part]:
        numbers = range(len(self))
        return list(map(self.part, numbers[number])) if isinstance(number, slice) else self.part(numbers[number])


class Series(NamedTuple):
    """Parts that lie end to end: part n should be a whole array in a local file, at `starts[n]` along the axis."""

    axis: int
    starts: Column  # with the end of the last
    paths: Callable[[Sequence[int]], list[str] | None]  # of those parts' files, if that is certain
    finder: Callable[[_native.Layout, ArrayInfo], _native.Finder | None]  # for the parts that are like this one


class Parts(NamedTuple):
    """Elements that lie in other arrays. A later part covers an earlier one."""

    parts: Sequence[Part]
    open: Callable[[Any], ArrayInfo]  # takes a part's source
    fill: NDArray[Any]  # for the elements in no part; it has an axis for each of the type's own
    watched: Sequence[int] | None = None  # the parts that a writer may be at work on; None for any
    is_growing: bool = False  # a source that decided the shape is under a SWMR writer
    series: Series | None = None
    is_divisible: bool = False  # a part of a chunk costs only its share, in every part


class Calculated(NamedTuple):
    """Elements that are calculated from those of other arrays."""

    array: Callable[[ArrayInfo], Any]  # makes the Array that does so
    is_divisible: bool  # a part of a chunk costs only its share
    is_sequential: bool


@dataclass(slots=True, eq=False)
class ArrayInfo:
    """The axes of a subarray dtype count as axes of the array, as in NumPy."""

    file: Snapshot
    name: str
    address: int  # tells the array from the others in its file, and is not negative
    shape: Shape
    dtype: np.dtype[Any]
    chunk_shape: Shape  # the unit of reading, which an array that is not `chunked` has too
    chunked: bool
    storage: Chunks | Parts | Calculated
    conversion: Conversion | None = None
    fortran: bool = False

    # The rest is for those who show the array, or copy it.
    filters: tuple[StoredFilter, ...] = ()
    subarray_dtype: np.dtype[Any] | None = None  # where the last axes belong to the type
    subarray_axes: int = 0
    narrow_dtype: np.dtype[Any] | None = None  # as stored, where h5py gives a wider one
    is_null: bool = False  # HDF5's null dataspace, which has the shape (0,) here
    is_unlimited: bool = False  # along axis 0
    is_trimmed: bool = False  # it ends before the rows that its writer has counted and not written
    delegation: str | None = None  # why another library takes part in reading it
    delegate: str = "h5py"  # that library
    refusal: str | None = None  # why it cannot be read; its dtype then gives only the size of an element

    @property
    def label(self) -> str:
        return f"{self.file.path}: {self.name}"

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * (self.conversion.stored if self.conversion else self.dtype).itemsize

    @property
    def shard_shape(self) -> Shape | None:
        objects = self.storage.objects if isinstance(self.storage, Chunks) else None
        if not isinstance(objects, ObjectGrid) or not objects.table_bytes:
            return None
        return tuple(side * count for side, count in zip(self.chunk_shape, objects.chunks, strict=True))

    @property
    def is_elsewhere(self) -> bool:
        """Whether its data lies in other files, whose versions its own does not cover."""
        storage = self.storage
        return not isinstance(storage, Chunks) or bool(storage.objects) or storage.source.version != self.file.version

    @property
    def is_growing(self) -> bool:
        return self.file.is_growing or (isinstance(self.storage, Parts) and self.storage.is_growing)

    @property
    def is_sequential(self) -> bool:
        storage = self.storage
        return (
            not isinstance(storage, Parts)
            and (storage.source if isinstance(storage, Chunks) else storage).is_sequential
        )

    @property
    def exact_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.narrow_dtype is None else self.narrow_dtype

    # As h5py presents them, with the axes of a subarray dtype in that dtype.

    @property
    def outer_shape(self) -> Shape | None:
        return None if self.is_null else self.shape[: len(self.shape) - self.subarray_axes]

    @property
    def outer_chunks(self) -> Shape | None:
        return self.chunk_shape[: len(self.shape) - self.subarray_axes] if self.chunked else None

    @property
    def outer_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.subarray_dtype is None else self.subarray_dtype
