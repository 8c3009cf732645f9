"""An array in a file, or a slice of one, together with its attributes and the same slice of its coordinates."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from collections.abc import Hashable, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.indices import as_slice
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read
from slabwise._base.cached import cached_property
from slabwise._base.errors import NoSuchNameError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._conventions import nexus, nodes
from slabwise._conventions.encoding import UNITS, Coordinate, Encoding
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._conventions.transforms import Transform, Unpacked
from slabwise._conventions.units import parse_units
from slabwise._formats.flat import FlatRoot
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._selection.selection import Selection, Where


class Joined(FlatRoot):
    """The root of an array whose coordinates are joined as it is."""

    dims_of_array: tuple[str | None, ...]  # with a name for the new axis of a stack, along which those may lie

    @abstractmethod
    def companions(self, *, is_strict: bool) -> dict[str, Variable]: ...


class Variable:
    """An array or a slice, with its encoding and coordinates. Slices share the whole array's cached lookups."""

    transform: Transform | None = None
    part: Selection | None = None  # of ranges; None for all of it
    _whole: Variable | None = None  # from which it was made

    def __init__(self, root: Node, path: str, node: Node, stored: Array | None = None) -> None:
        self.root, self.path, self.node, self.name = root, path, node, posixpath.basename(path)
        if stored is not None:
            self.stored = stored

    def viewed(self, transform: Transform | None, part: Selection | None) -> Variable:
        if transform == self.transform and (part == self.part or (self.part is None and part == self.selection)):
            return self
        other = Variable(self.root, self.path, self.node, self.stored)
        other.transform, other.part, other._whole = transform, part, self._whole or self
        return other

    @cached_property
    def stored(self) -> Array:
        return array_for(self.node.describe())

    @cached_property
    def array(self) -> Array:
        return self.stored if self.transform is None else self.transform(self.stored, self.node)

    @cached_property
    def selection(self) -> Selection:
        return self.part or Selection.everything(self.array.info.shape)

    @property
    def shape(self) -> Shape:
        return self.selection.shape

    @cached_property
    def is_cut(self) -> bool:
        return self.part is not None and self.part != Selection.everything(self.array.info.shape)

    @cached_property
    def stored_dims(self) -> tuple[str | None, ...]:
        if self._whole:
            return self._whole.stored_dims
        dims = self.root.dims_of_array if isinstance(self.root, Joined) else self.node.dims()
        return dims + (None,) * self.stored.info.subarray_axes

    @cached_property
    def dims(self) -> tuple[str | None, ...]:
        return tuple(None if axis is None else self.stored_dims[axis] for axis in self.selection.axes)

    def read(self, where: Where = ()) -> NDArray[Any]:
        return np.asarray(read(self.array, self.selection.select(where, self.array.info.label), Operation()))

    def cut(self, key: tuple[Any, ...]) -> Variable:
        return self.viewed(self.transform, self.selection.select(key, self.path))

    @cached_property
    def owner(self) -> Variable | None:
        """For a bounds variable, the coordinate from which it inherits its units or calendar."""
        if self._whole:
            return self._whole.owner
        is_pairs = self.stored.info.shape[-1:] == (2,)
        own = nodes.encoding_of(self.node, self.stored, UNITS).units if is_pairs else None
        may_be = own is not None and (not own.text or (own.is_date and not own.calendar)) and all(self.stored_dims)
        found = nodes.owner_of_bounds(self.root, self.path) if may_be else None
        return None if found is None else Variable(self.root, *found)

    @cached_property
    def encoding(self) -> Encoding:
        return replace(self.encoding_of_values, dims=self.dims, coordinates=self._coordinates)

    @cached_property
    def encoding_of_values(self) -> Encoding:
        """The encoding without dimensions and coordinates, which is quick to find and can be pickled."""
        encoding = self._whole.encoding_of_values if self._whole else nodes.encoding_of(self.node, self.stored)
        if not (self._whole or isinstance(self.node, nodes.Derived)) and (owner := self.owner) is not None:
            theirs = nodes.encoding_of(owner.node, owner.stored).units
            encoding = replace(encoding, units=parse_units(encoding.units.text or theirs.text, theirs.calendar))
        if self.array.dtype != self.stored.dtype or isinstance(self.transform, Unpacked):
            encoding = encoding.with_packing(self.array.dtype)
        if encoding.attrs.keys().isdisjoint(OF_THE_WHOLE) or not self.is_cut:
            return encoding
        return encoding.without(OF_THE_WHOLE)

    def companions(self, *, is_strict: bool = True) -> dict[str, Variable]:
        """Its coordinate variables by name, sliced as it is. With `is_strict`, one that cannot be joined raises."""
        if is_strict and isinstance(self.root, Joined):
            self.root.companions(is_strict=True)
        return self._companions

    @cached_property
    def _companions(self) -> dict[str, Variable]:
        cut = {name: self._cut_alike(each, each.dims) for name, each in (self._whole or self)._named.items()}
        return {name: each for name, each in cut.items() if each is not None}

    @cached_property
    def _named(self) -> dict[str, Variable]:
        if isinstance(self.root, Joined):
            return self.root.companions(is_strict=False)
        pairs = nodes.companions(self.root, self.path, self.node, self.stored_dims)
        found = (Variable(self.root, *pair) for pair in pairs if not scales.is_only_a_dimension(pair[1]))
        return {each.name: each for each in found if each.node.identity != self.node.identity}

    def all_companions(self) -> dict[str, Variable]:
        """Its companions and, recursively, theirs, such as the bounds of its coordinates."""
        found, waiting = {}, [self]
        for variable in waiting:
            for name, each in variable.companions().items():
                if name not in found and (each.path != self.path or each.root is not self.root):
                    found[name] = each
                    waiting.append(each)
        return found

    def _cut_alike(self, other: Variable, dims: tuple[str | None, ...]) -> Variable | None:
        """Apply this slice to a coordinate; None if it does not fit. An integer drops the axis, as in xarray."""
        if other.stored.info.is_null or other.stored.info.refusal:
            return None
        key: list[Any] = []
        ranges, whole = self.selection.ranges, self.array.info.shape
        for name, length in zip(dims, other.shape, strict=True):
            if name is None and self.is_cut:
                return None
            if name is None or name not in self.stored_dims:
                key.append(slice(None))
                continue
            axis = self.stored_dims.index(name)
            span = ranges[axis]
            if span == range(length) and length == whole[axis] and axis in self.selection.axes:
                key.append(slice(None))
                continue
            if length < whole[axis] or (length > whole[axis] and (other.node.maxshape() or (0,))[0] is not None):
                return None
            if axis in self.selection.axes:
                key.append(as_slice(span) if span else slice(0))
            else:
                key.append(span[0])
        return other if key.count(slice(None)) == len(key) else other.cut(tuple(key))

    @cached_property
    def _equals(self) -> set[Hashable]:
        return set()

    def as_coordinate(self, axes: tuple[int, ...] = (), *, is_index: bool = False) -> Coordinate:
        is_pinned = not self.stored.info.is_elsewhere  # or its values could change while its file's version stays
        key = (self.node.identity, self.node.file.version, self.part, self.transform) if is_pinned else None
        return Coordinate(self.name, axes, is_index, self.shape, self.encoding_of_values, self.read, key, self._equals)

    @cached_property
    def labels(self) -> list[tuple[Variable, tuple[int, ...], bool]]:
        """Each coordinate with the axes that it lies along, and whether it is the index of its axis."""
        found = []
        for name, each in self.companions(is_strict=False).items() if any(self.stored_dims) else ():
            axes = tuple(self.dims.index(dim) for dim in each.dims if dim and dim in self.dims)
            if axes or not each.shape:
                found.append((each, axes, each.dims[:1] == (name,)))
        indexed = {axes for _, axes, is_index in found if is_index}
        for axis, other in (self._whole or self)._other_axes:
            if axis in self.selection.axes and (place := (self.selection.axes.index(axis),)) not in indexed:
                span, whole = self.selection.ranges[axis], self.array.info.shape[axis]
                is_longer = len(other.shape) == 1 and other.shape[0] > whole and self._is_filled_with(other, axis)
                if (other.shape == (whole,) or is_longer) and span:
                    other = other.cut((as_slice(span),))
                if other.shape == (len(span),) or (span == range(whole) and other.shape == (whole + 1,)):  # bin edges
                    found.append((other, place, True))
        return found

    def index_of(self, axis: int) -> tuple[Variable, bool] | None:
        """The unsliced coordinate of a stored axis, and whether it holds the edges of bins.

        If not, it is aligned with the axis at index 0, and its length may differ while the file is being written.
        """
        whole, name = self._whole or self, self.stored_dims[axis]
        size, named = self.stored.info.shape[axis], whole._named.get(name or "")
        others = [each for along, each in reversed(whole._other_axes) if along == axis]
        for each in others + ([named] if named and named.dims[:1] == (name,) else []):
            info = each.stored.info
            if len(each.shape) != 1 + (info.dtype == "S1" and len(each.shape) == 2) or info.is_null or info.refusal:
                continue
            if each.shape[0] == size or self._is_filled_with(each, axis):
                return each, False
            if each.shape[0] == size + 1:
                return each, True
        return None

    def _is_filled_with(self, other: Variable, axis: int) -> bool:
        """Whether this array and `other` grow together a record at a time, so that their lengths may differ."""
        info, length = self.stored.info, other.shape[0]
        if isinstance(self.node, nodes.Derived) or axis >= len(limits := self.node.maxshape() or ()):
            return False
        can_grow = (other.node.maxshape() or (0,))[0] != length
        if other.name == self.stored_dims[axis] and (can_grow or not isinstance(self.node, Hdf5Node)):
            return True  # netCDF and Zarr keep the edges of bins elsewhere
        if length != (size := info.shape[axis]) + 1:
            return can_grow or (length > size and limits[axis] != size)
        growing = [each for each, limit in enumerate(limits) if limit != info.shape[each]]
        was_written_whole = (info.chunk_shape[axis], other.stored.info.chunk_shape[0]) == (size, length) and size > 1
        is_ahead = (can_grow and not was_written_whole) or limits[axis] == length or info.file.is_live
        return growing[:1] == [axis] and is_ahead

    @cached_property
    def _other_axes(self) -> list[tuple[int, Variable]]:
        """Coordinates that CF's names miss: NeXus's axes, and HDF5's dimension scales in other groups."""
        node, ndim, found = self.node, len(self.stored_dims), []
        if isinstance(self.root, FlatRoot):
            return []
        if isinstance(node, Hdf5Node):
            own = Hdf5Node.root(node.hdf5)
            for axis, attached in enumerate(scales.attached_scales(node, ndim)):
                is_elsewhere = attached and self.stored_dims[axis] not in (None, *self._named)
                if is_elsewhere and not scales.is_only_a_dimension(attached[-1]):
                    found.append((axis, Variable(own, own.path_of(attached[-1]), attached[-1])))
        for axis, name in enumerate(nexus.axes_of(self.root, self.path, node, ndim)):
            if name:
                path = posixpath.join(posixpath.dirname(self.path), name)
                with suppress(NoSuchNameError):
                    if (other := self.root.find(path)).kind == "dataset":
                        found.append((axis, Variable(self.root, path, other)))
        return [(axis, each) for axis, each in found if not each.stored.info.refusal]

    def _coordinates(self, axes: Set[int]) -> list[Coordinate]:
        labels = (label for label in self.labels if axes >= set(label[1]))
        return [each.as_coordinate(along, is_index=is_index) for each, along, is_index in labels]
