"""One field of a batch, read from files, from the rows of a dataset, or from memory."""

from __future__ import annotations

import contextlib
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._api.opening import dataset
from slabwise._api.view import View
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Boxes, Reader
from slabwise._arrays.chunked import ChunkedArray, raise_first
from slabwise._arrays.concatenated import ConcatenatedArray
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.decoding import refuse_to_decode
from slabwise._arrays.indices import indices_at
from slabwise._arrays.read import read_into
from slabwise._arrays.to_device import Delivery, fill_anywhere, read_boxes_anywhere, read_to_regions
from slabwise._base import casting
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, slab_shape
from slabwise._conventions.comparison import compare
from slabwise._conventions.encoding import UNITS, Encoding
from slabwise._conventions.likeness import likeness_of
from slabwise._conventions.packing import SCALING
from slabwise._devices.region import Region
from slabwise._formats.finders import finder_for
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._joins.file_order import natural_ranks
from slabwise._joins.files import Files
from slabwise._loader.crops import Crop, CropPlaces, slices
from slabwise._loader.grouping import Groups, groups_of
from slabwise._loader.row_cache import RowCache
from slabwise._loader.uneven import UnevenBatch, fill_value
from slabwise._loader.windows import Windows
from slabwise._selection.indexers import Column, Points
from slabwise._selection.selection import Selection
from slabwise._stores.recent import Recent

Values: TypeAlias = NDArray[Any] | list[NDArray[Any]]
PROBED_ELEMENTS = 4096
_MOST_MAPPED_SAMPLE_BYTES = 2**13
_UNBOUNDED = 2**62  # a length so large that any crop fits


@dataclass(frozen=True)
class BatchRequest:
    """One batch's request to a field, and the resources for reading it."""

    indices: Column
    places: CropPlaces
    operation: Operation
    share: Operation  # for each of the reads that run `in_parallel`
    allocate: Callable[[Shape, np.dtype[Any]], Any]  # gives a Region only to a field that `can_send`
    in_parallel: Callable[[Callable[[int], Any], Iterable[int]], list[Any]]
    shapes: dict[str, Column]  # a padded field adds the shapes of its samples here


@dataclass(frozen=True, kw_only=True)
class Field(ABC):
    name: str
    crop: Crop = Crop()  # noqa: RUF009
    dtype: np.dtype[Any] | None = None
    ragged: bool = False
    pad: Any = None
    samples_at_once: ClassVar[int] = 2**14  # the most that small batches read together

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, order: BatchRequest) -> Values: ...

    @abstractmethod
    def _sample(self, index: int) -> View | NDArray[Any]: ...

    def _names(self) -> Iterable[str]:
        return ()

    @property
    def is_uneven(self) -> bool:
        """Whether its samples may differ in shape."""
        return self.ragged or self.pad is not None

    def groups(self) -> Groups | None:
        """Which samples share compressed chunks, or None if none do."""
        return None

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def has_own_chunks(self) -> bool:
        """Whether no two samples lie in one chunk that has to be decoded."""
        return True

    def can_send(self, decode: str) -> bool:
        """Whether to read it straight onto a device, without a batch on the host."""
        return False

    def release(self) -> None:  # noqa: B027
        """Give up the memory that it holds between batches."""

    def fingerprint(self) -> str:
        """A digest that identifies the data in a saved state, and still matches after a move to another folder."""
        digest = hashlib.blake2b(digest_size=8)
        for name in self._names():
            digest.update(os.fsencode(name) + b"/")
        for sample in (self._sample(0), self._sample(len(self) - 1)):
            key: Any = (*map(slice, slab_shape(sample.shape, PROBED_ELEMENTS)), ...)
            corner = np.asarray(sample[key])
            digest.update(f"{sample.shape}{sample.dtype.str}".encode())
            digest.update(b"" if corner.dtype.hasobject or corner.dtype.names else corner.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True, kw_only=True)
class FileField(Field):
    """The first file sets the shape and dtype that the others must have."""

    files: Files
    same_shape: bool = False  # even before cropping
    samples_at_once: ClassVar[int] = 2**8  # opening files outweighs the hand-over much sooner

    def __len__(self) -> int:
        return len(self.files)

    def _names(self) -> Iterable[str]:
        return map(os.path.basename, self.files)

    @property
    def is_remote(self) -> bool:
        return self.files._is_remote

    def _sample(self, index: int) -> View:
        return dataset(self.files[index], self.files._member).lazy[...]

    @cached_property
    def _first(self) -> tuple[Shape, np.dtype[Any], Reader | None, Encoding]:
        """What the first file holds, and a Reader for the files that are stored like it."""
        sample, member = self._sample(0), self.files._member
        found = sample._tracker.ask(lambda found: found)
        array, variable, reader = found.array(), found.variable(sample._tracker.name), None
        if isinstance(array, ChunkedArray):
            name, layout = sample._tracker.name, array.layout
            finder = finder_for(found.root, name, array.info, layout, is_only=member is None, for_samples=True)
            if finder and isinstance(found.node, Hdf5Node):
                likeness = likeness_of(variable, array.layout)
                finder = finder.only_like(likeness) if likeness else None
            reader = Reader(array.layout, array.dtype, finder) if finder else None
        encoding = scaling_of(sample)
        found.root.release()
        return sample.shape, sample.dtype, reader, encoding

    def can_send(self, decode: str) -> bool:
        _, stored, reader, _ = self._first
        if not reader or self.is_uneven or not reader.casts_to(stored if self.dtype is None else self.dtype):
            return False
        if decode == "device" and reader.model.kernel is None:
            raise refuse_to_decode(self.files[0], "there is no kernel for its codec")
        return True

    @cached_property
    def _paths(self) -> _native.Paths:
        return self.files._for_core()

    def read(self, order: BatchRequest) -> Values:
        (shape, stored, reader, _), indices = self._first, order.indices
        dtype = stored if self.dtype is None else self.dtype
        casting.check_castable(stored, dtype, self.files[0])
        reader = reader if reader and reader.casts_to(dtype) else None
        if self.is_uneven:
            return self._read_uneven(order, reader, dtype)
        window = self.crop.window(shape, self.files[0])
        out = order.allocate((len(indices), *window), dtype)
        left: Iterable[int] = range(len(indices))
        if reader and out.size:
            boxes = Boxes(order.places.corners(self.name, self.crop, shape), (1,) * len(shape), out)
            table = boxes.table(indices)
            left, faults = reader.read(self._paths, table, boxes.steps, out, order.operation)
            raise_first(faults, partial(self._explained, order, dtype))
        order.in_parallel(lambda slot: self._read_one(slot, out[slot, ...], order), left)
        return cast(Values, out)

    def _explained(self, order: BatchRequest, dtype: np.dtype[Any], slot: int, fault: Exception) -> Error:
        return self._sample(int(order.indices[slot]))._tracker.current().explained(fault, dtype)

    def _read_uneven(self, order: BatchRequest, reader: Reader | None, dtype: np.dtype[Any]) -> Values:
        """The files are opened first, so that the batch can be made to fit them."""
        (first, stored, _, _), indices, operation = self._first, order.indices, order.operation
        shared, left = (operation.settings, operation.check, operation.team), list(range(len(indices)))
        if self.ragged and not reader:
            return order.in_parallel(lambda slot: self._read_one(slot, None, order), left)
        fill = np.zeros((), dtype) if self.ragged else fill_value(self.pad, dtype, self.name)
        found = np.zeros((len(indices), 1 + len(first)), np.int64)
        if reader and reader.finder:
            samples = _native.Samples(reader.model, self._paths, reader.finder, indices, *shared)
            found[...] = samples.shapes()
        shapes, others = found[:, 1:], np.flatnonzero(found[:, 0] == 0).tolist()
        opened = dict(zip(others, order.in_parallel(partial(self._opened, order), others), strict=True))
        for slot, sample in opened.items():
            if not self.ragged and sample.ndim != len(first):
                raise BadValueError(
                    f"{self.files[int(indices[slot])]} has shape {sample.shape}, but {self.files[0]} has {first}. "
                    "Samples are padded only if they have equally many axes. Pass ragged=True."
                )
            shapes[slot] = _UNBOUNDED if self.ragged else sample.shape
        windows = self.crop.windows(shapes, lambda slot: self.files[int(indices[slot])])
        windows[others * self.ragged] = 0  # ragged samples that Python opens are allocated separately
        batch = UnevenBatch(windows, dtype, order.allocate, is_padded=not self.ragged)
        if reader and batch.block.size:
            table = batch.table(order.places.corners_of_each(self.name, self.crop, shapes))
            types = None if dtype == stored else (stored.str, dtype.str)
            left, faults = samples.read(table, batch.block.reshape(-1).view(np.uint8), fill.tobytes(), types, *shared)
            raise_first(faults, partial(self._explained, order, dtype))
        else:
            batch.block[...] = fill
        outs = batch.samples() if left or self.ragged else []

        def read(slot: int) -> None:
            outs[slot] = self._read_one(slot, None if self.ragged else outs[slot], order, opened.get(slot))

        order.in_parallel(read, left)
        if self.ragged:
            return outs
        order.shapes[self.name] = windows
        return batch.block

    def _opened(self, order: BatchRequest, slot: int) -> View:
        order.operation.check()
        return self._sample(int(order.indices[slot]))

    def _read_one(self, slot: int, out: Any, order: BatchRequest, sample: View | None = None) -> Any:
        (shape, dtype, _, encoding), path = self._first, self.files[int(order.indices[slot])]
        sample = self._opened(order, slot) if sample is None else sample
        with contextlib.closing(sample._tracker.handle):
            window = self.crop.window(sample.shape, path)
            if self.dtype is None and sample.dtype != dtype:
                raise BadValueError(f"{path} has dtype {sample.dtype}, but {self.files[0]} has {dtype}. Pass a dtype.")
            if (out is not None and window != out.shape) or (self.same_shape and sample.shape != shape):
                if self.pad is not None:
                    raise sample._tracker.current().info.file.changed_error()
                way_out = "dense=False" if self.same_shape else "pad, a crop, or ragged=True"
                raise BadValueError(
                    f"{path} has shape {sample.shape}, but {self.files[0]} has {shape}. Pass {way_out}."
                )
            way_out = "Pass slabwise.stack(files) as the source, which converts or compares them."
            check_scaling(encoding, sample, way_out)
            out = order.allocate(window, dtype if self.dtype is None else self.dtype) if out is None else out
            corner = order.places.corners(self.name, self.crop, sample.shape, range(slot, slot + 1))[0]
            selection = sample._selection.select_parts(slices(corner, out.shape))
            if isinstance(out, Region):
                sample._tracker.run(lambda array: read_to_regions([Delivery(array, selection, out)], order.share))
            else:
                sample._tracker.run(lambda array: read_into(array, selection, out, order.share))
            return out


def check_scaling(first: Encoding, sample: View, way_out: str) -> None:
    """A batch holds stored numbers, so all samples must have the same scale, offset and units."""
    own = scaling_of(sample)
    is_same, conflict = compare(first, own, axes=())
    if not is_same:
        cause = conflict or f"{own.label} has another scale, offset or origin than {first.label}."
        raise BadValueError(f"{cause} {way_out}")


def check_pairing(fields: Sequence[Field], *, has_other_rows: bool) -> None:
    """Refuse an ambiguous order of files, unless they are paired only with files that are numbered alike."""
    listed = [each.files for each in fields if isinstance(each, FileField)]
    has_other_rows |= len(listed) < len(fields)
    for files in listed if has_other_rows or len(listed) > 1 else ():
        try:
            files._check_order()
        except BadValueError:
            if has_other_rows or len({tuple(natural_ranks(each._names)) for each in listed}) > 1:
                raise
            return


def scaling_of(sample: View) -> Encoding:
    """The scaling and units of a sample. Its coordinates and fill values are left out, since they may differ."""
    tracker = sample._tracker
    own = tracker.ask(lambda found: found.variable(tracker.name, tracker.transform).encoding)
    kept = {name: value for name, value in own.attrs.items() if name in (*SCALING, *UNITS)}
    return replace(Encoding.of(own.label, own.packing.stored, kept), dims=own.dims)


@dataclass(frozen=True, kw_only=True)
class WindowField(Field):
    """Rows, windows or tiles of one array."""

    windows: Windows

    def __len__(self) -> int:
        return len(self.windows)

    def _sample(self, index: int) -> View | NDArray[Any]:
        return self.windows[index]

    def _names(self) -> Iterable[str]:
        return () if self.windows._are_rows else [repr(self.windows._strides)]

    def groups(self) -> Groups | None:
        return groups_of(self.windows)

    @property
    def _label(self) -> str:
        return self.name

    @cached_property
    def _shapes(self) -> tuple[Shape, Shape, np.dtype[Any]]:
        """The shape of a sample, the shape of its crop, and the batch's dtype."""
        shape, dtype = self.windows.shape[1:], self.windows.dtype if self.dtype is None else self.dtype
        casting.check_castable(self.windows.dtype, dtype, self._label)
        return shape, self.crop.window(shape, self._label), dtype

    def read(self, order: BatchRequest) -> Values:
        shape, window, dtype = self._shapes
        out = order.allocate((len(order.indices), *window), dtype)
        if self.windows._are_rows and window == shape:
            self._read_rows(order, out)
        else:
            corners = self.windows._corners(order.indices)
            if window != shape:
                corners[:, -len(shape) :] += order.places.corners(self.name, self.crop, shape)
            self._read_boxes(order, corners, out[:, None] if self.windows._are_rows else out)
        if self.pad is not None:
            order.shapes[self.name] = np.full((len(out), len(window)), window, np.int64)
        return [out[slot, ...] for slot in range(len(out))] if self.ragged else out

    @abstractmethod
    def _read_rows(self, order: BatchRequest, out: NDArray[Any]) -> None: ...

    @abstractmethod
    def _read_boxes(self, order: BatchRequest, corners: Column, out: NDArray[Any]) -> None:
        """`out[n]` has an axis for each of the data's, and starts at `corners[n]` in that."""


@dataclass(frozen=True, kw_only=True)
class StoredField(WindowField):
    view: View
    row_cache: RowCache | None = None

    def release(self) -> None:
        if self.row_cache:
            self.row_cache.clear()
        self._mapped.clear()

    def can_send(self, decode: str) -> bool:
        is_in_core = isinstance(self.view._tracker.current(), ChunkedArray | ConcatenatedArray)
        is_fixed = not self.is_uneven and not self._shapes[2].hasobject
        return is_fixed and (decode == "device" or (is_in_core and self.row_cache is None))

    @cached_property
    def _mapped(self) -> Recent[Array]:
        return Recent(1)

    def _for_samples(self, array: Array, out: NDArray[Any]) -> Array:
        if out.nbytes > _MOST_MAPPED_SAMPLE_BYTES * len(out):
            return array
        return self._mapped.get(array) or self._mapped.put(array, array.mapped())

    @property
    def is_remote(self) -> bool:
        return self.view._tracker.current().info.file.is_remote

    @property
    def has_own_chunks(self) -> bool:
        return not self.view._tracker.current().info.filters and self._is_joined

    @property
    def _label(self) -> str:
        return self.view._tracker.label

    def _names(self) -> Iterable[str]:
        return [*super()._names(), *self.view._tracker.handle.source.part_names()]

    def _read_rows(self, order: BatchRequest, out: NDArray[Any]) -> None:
        """Read all rows as one selection of points, so that a chunk is decoded once for all of them."""
        selection = self.view._selection
        if (axis := selection.axes[0]) is None or self._is_joined:
            self._read_boxes(order, self.windows._corners(order.indices), out[:, None])
            return
        rows = Points((axis,), (indices_at(selection.ranges[axis], order.indices),))
        indexers = tuple(rows if each[0] == axis else each for each in selection.indexers)  # type: ignore[index]

        def read(array: Array) -> None:
            row_cache = None if isinstance(out, Region) else self.row_cache
            held = row_cache.values(array, len(out), order.operation) if row_cache else None
            if held is None:
                fill_anywhere(self._for_samples(array, out), Selection(indexers, out.shape), out, order.operation)
            else:
                casting.cast_into(out, held.take(order.indices, axis=0), self._label)

        self._run(read, out)

    @cached_property
    def _is_joined(self) -> bool:
        array = self.view._tracker.current()
        while isinstance(array, ConvertedArray):
            array = array.stored
        return isinstance(array, ConcatenatedArray)

    @cached_property
    def _first_box(self) -> tuple[Selection, Column]:
        """The box at the view's origin, and a matrix that turns a shift in the view into one in the array."""
        selection = self.view._selection
        steps = np.zeros((len(selection.shape), len(spans := selection.ranges)), np.int64)
        for ours, axis in enumerate(selection.axes):
            if axis is not None:
                steps[ours, axis] = spans[axis].step
        sides = (1,) * self.windows._are_rows + self._shapes[1]
        return selection.select_parts([slice(side) for side in sides]), steps

    def _read_boxes(self, order: BatchRequest, corners: Column, out: NDArray[Any]) -> None:
        box, steps = self._first_box

        def read(array: Array) -> None:
            read_boxes_anywhere(self._for_samples(array, out), Boxes.of(box, corners @ steps, out), order.operation)

        self._run(read, out)

    def _run(self, read: Callable[[Array], None], out: NDArray[Any]) -> None:
        def work(array: Array) -> None:
            array.begin(out.size)
            if out.size:
                read(array)

        self.view._tracker.run(work)


@dataclass(frozen=True, kw_only=True)
class MemoryField(WindowField):
    array: NDArray[Any]

    def _read_rows(self, order: BatchRequest, out: NDArray[Any]) -> None:
        casting.cast_into(out, self.array[order.indices], self.name)

    def _read_boxes(self, order: BatchRequest, corners: Column, out: NDArray[Any]) -> None:
        every_box = np.lib.stride_tricks.sliding_window_view(self.array, out.shape[1:])
        casting.cast_into(out, every_box[tuple(corners.T)], self.name)
