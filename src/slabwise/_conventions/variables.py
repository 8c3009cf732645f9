"""An array in a file, or a slice of one, together with its attributes and the same slice of its coordinates."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read
from slabwise._conventions import nodes
from slabwise._conventions.encoding import Coordinate, Encoding
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._conventions.meanings import Meaning, Unpacked
from slabwise._errors import NoSuchNameError
from slabwise._formats.flat import FlatRoot
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._operation import Operation
from slabwise._selection.selection import Selection, Where
from slabwise._shapes import Shape


class Joined(FlatRoot):
    """The root of an array whose coordinates are joined as it is."""

    @abstractmethod
    def companions(self, *, is_strict: bool) -> dict[str, Variable]: ...


@dataclass(frozen=True, eq=False)
class Variable:
    root: Node
    path: str
    node: Node
    meaning: Meaning | None = None
    part: Selection | None = None  # of ranges; None for all of it
    opened: Array | None = field(default=None, repr=False)  # with its stored values, if that is at hand

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @cached_property
    def stored(self) -> Array:
        return self.opened or array_for(self.node.describe())

    @cached_property
    def array(self) -> Array:
        return self.stored if self.meaning is None else self.meaning(self.stored, self.node)

    @cached_property
    def selection(self) -> Selection:
        return self.part or Selection.everything(self.array.info.shape)

    @property
    def shape(self) -> Shape:
        return self.selection.shape

    @property
    def is_cut(self) -> bool:
        return self.part is not None and self.part != Selection.everything(self.array.info.shape)

    @cached_property
    def stored_dims(self) -> tuple[str | None, ...]:
        return self.node.dims() + (None,) * self.stored.info.subarray_axes

    @cached_property
    def dims(self) -> tuple[str | None, ...]:
        return tuple(None if axis is None else self.stored_dims[axis] for axis in self.selection.axes)

    def read(self, where: Where = ()) -> NDArray[Any]:
        return np.asarray(read(self.array, self.selection.select(where, self.array.info.label), Operation()))

    def cut(self, key: tuple[Any, ...]) -> Variable:
        return replace(self, part=self.selection.select(key, self.path), opened=self.stored)

    @cached_property
    def owner(self) -> Variable | None:
        """The coordinate whose units it has, if it is the bounds of that."""
        dims, shape = self.stored_dims, self.stored.info.shape
        may_be = shape[-1:] == (2,) and all(dims) and "units" not in self.node.attribute_names()
        found = nodes.owner_of_bounds(self.root, self.path) if may_be else None
        return None if found is None else Variable(self.root, *found)

    @cached_property
    def encoding(self) -> Encoding:
        encoding = nodes.encoding_of(self.node, self.stored)
        if not isinstance(self.node, nodes.Derived) and (owner := self.owner) is not None:
            encoding = replace(encoding, units=nodes.encoding_of(owner.node, owner.stored).units)
        if self.array is not self.stored or isinstance(self.meaning, Unpacked):
            keeps = not isinstance(self.meaning, Unpacked) and self.array.dtype == self.stored.dtype
            encoding = encoding if keeps else encoding.with_packing(self.array.dtype)
        attrs = {name: each for name, each in encoding.attrs.items() if name not in OF_THE_WHOLE or not self.is_cut}
        return replace(encoding, attrs=attrs, dims=self.dims, find_coordinates=self._coordinates)

    def companions(self, *, is_strict: bool = True) -> dict[str, Variable]:
        """By name, each cut as this is. Only with `is_strict` does one raise that cannot be joined."""
        if isinstance(self.root, Joined):
            whole = self.root.companions(is_strict=is_strict)
        else:
            pairs = nodes.companions(self.root, self.path, self.node, self.stored_dims)
            found = (Variable(self.root, *pair) for pair in pairs if not scales.is_only_a_dimension(pair[1]))
            whole = {each.name: each for each in found if each.node.identity != self.node.identity}
        cut = {name: self._cut_alike(each, each.dims) for name, each in whole.items()}
        return {name: each for name, each in cut.items() if each is not None}

    def all_companions(self) -> dict[str, Variable]:
        """With theirs too, such as the bounds of its coordinates."""
        found, waiting = {}, [self]
        for variable in waiting:
            for name, each in variable.companions().items():
                if name not in found and (each.path != self.path or each.root is not self.root):
                    found[name] = each
                    waiting.append(each)
        return found

    def _cut_alike(self, other: Variable, dims: tuple[str | None, ...]) -> Variable | None:
        """None if it does not reach that far. One that an integer picks from becomes a single value, as in xarray."""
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
            if length < whole[axis] or (length > whole[axis] and (other.node.maxshape() or (0,))[0] is not None):
                return None
            is_kept = axis in self.selection.axes
            key.append(slice(span.start, None if span.stop < 0 else span.stop, span.step) if is_kept else span[0])
            key[-1] = key[-1] if span else slice(0)
        return other.cut(tuple(key))

    def as_coordinate(self, axes: tuple[int, ...] = (), *, is_index: bool = False) -> Coordinate:
        key = self.node.identity, self.node.file.version, self.selection, self.meaning
        return Coordinate(self.name, axes, is_index, self.shape, self.encoding, self.read, key)

    @cached_property
    def labels(self) -> list[tuple[Variable, tuple[int, ...], bool]]:
        """Each coordinate with the axes that it lies along, and whether it is the index of its axis."""
        found = []
        for name, each in self.companions(is_strict=False).items() if any(self.stored_dims) else ():
            axes = tuple(self.dims.index(dim) for dim in each.dims if dim and dim in self.dims)
            if axes or not each.shape:
                found.append((each, axes, each.dims[:1] == (name,)))
        indexed = {axes for _, axes, is_index in found if is_index}
        for axis, other in self._other_axes():
            if axis in self.selection.axes and (place := (self.selection.axes.index(axis),)) not in indexed:
                span, whole = self.selection.ranges[axis], self.array.info.shape[axis]
                if other.shape == (whole,) and span:
                    other = other.cut((slice(span.start, None if span.stop < 0 else span.stop, span.step),))
                if other.shape == (len(span),) or (span == range(whole) and other.shape == (whole + 1,)):  # bin edges
                    found.append((other, place, True))
        return found

    def _other_axes(self) -> list[tuple[int, Variable]]:
        """NeXus's, and HDF5's dimension scales wherever they lie."""
        node, ndim, found = self.node, len(self.stored_dims), []
        if not isinstance(node, Hdf5Node):
            return []
        own = Hdf5Node.root(node.hdf5)
        for axis, attached in enumerate(scales.attached_scales(node, ndim)):
            if attached and self.stored_dims[axis] and not scales.is_only_a_dimension(attached[-1]):
                found.append((axis, Variable(own, own.path_of(attached[-1]), attached[-1])))
        for axis, name in enumerate(nodes.nexus_axes(self.root, self.path, node, ndim)):
            with suppress(NoSuchNameError):
                if (
                    name
                    and (other := self.root.find(path := f"{posixpath.dirname(self.path)}/{name}")).kind == "dataset"
                ):
                    found.append((axis, Variable(self.root, path, other)))
        return [(axis, each) for axis, each in found if not each.stored.info.refusal]

    def _coordinates(self) -> list[Coordinate]:
        return [each.as_coordinate(axes, is_index=is_index) for each, axes, is_index in self.labels]
