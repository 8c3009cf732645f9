"""Files with the same variables that follow each other along one dimension, for patterns and for xarray."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from slabwise._arrays.boxes import layout_of
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, NoSuchNameError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._conventions.agreement import Checks
from slabwise._conventions.comparison import difference
from slabwise._conventions.likeness import likeness_of
from slabwise._conventions.transforms import Padded
from slabwise._conventions.variables import Variable
from slabwise._formats.finders import finder_for
from slabwise._formats.hdf5.scales import is_only_a_dimension
from slabwise._formats.node import Node
from slabwise._handles.handle import OpenNode
from slabwise._joins.files import Files
from slabwise._joins.members import FILES_AT_ONCE, Members, Options
from slabwise._joins.parts import Member, opened_each
from slabwise._joins.recipe import JoinedNode, Recipe
from slabwise._selection.indexers import Column

Dims: TypeAlias = tuple[str | None, ...]


class Records:
    """Joins variables along `dim`. Those in `measured` give each file's number of steps, which is 1 without any."""

    def __init__(
        self,
        files: Files,
        root: Node,
        dim: str,
        measured: dict[str, Dims],
        ignored: Collection[str] = (),
        advance: Callable[[int], object] = lambda _: None,
        *,
        is_for_xarray: bool = False,
    ) -> None:
        """`root` is the first file's. Coordinates with an `ignored` name need not agree."""
        self._files, self._root, self.dim, self._measured = files, root, dim, measured
        self._ignored, self._advance = ignored, advance
        self._options = Options(None, Checks.NOT_COORDINATES, promotes=True, is_for_xarray=is_for_xarray)
        self._as_stored: dict[str, Members] = {}
        self._checked: set[str] = set()

    @cached_property
    def lengths(self) -> Column:
        measured = dict(self._measured)
        for path in list(measured)[:1]:  # its coordinate may be in a group above
            for name, each in Variable(self._root, path, self._root.find(path)).companions().items():
                if name == self.dim and name not in self._ignored:
                    measured.setdefault(each.path, each.dims)
        joins = (self._concatenated(path, dims) for path, dims in measured.items())
        lengths: Column = np.max(
            [np.diff(each.starts) for each in joins] or [np.ones(len(self._files), np.int64)], axis=0
        )
        return lengths

    def joined(self, path: str, dims: Dims, *, is_data: bool) -> JoinedNode | None:
        """None for a variable that is equal in all files, unless `is_data` and each file is a single step."""
        first = Variable(self._root, path, self._root.find(path))
        for each, axes, is_index in first.labels:
            is_projection = not axes and not each.encoding.attrs.keys().isdisjoint(("grid_mapping_name", "crs_wkt"))
            if is_projection or (is_index and self.dim not in (dims[axes[0]], each.name)):
                self._check_coordinate(each)
        if self.dim in dims:
            return self._node(self._padded(self._concatenated(path, dims), first), first)
        if is_only_a_dimension(first.node) or first.path in self._checked:
            return None
        if dims[:1] == (first.name,):
            self._check_coordinate(first)
            return None
        is_step = not self._measured and (is_data or first.name == self.dim)
        if not is_step and next(self._differences(first), None) is None:
            return None
        listed = self._listed(path, self._widened(first))
        members = Members(listed, 0, True, self._options, advance=self._advance)
        return self._node(members, first).repeated(self.lengths)

    def _node(self, members: Members, first: Variable) -> JoinedNode:
        is_widened = (
            members.dtype == "S1" and first.dims[-1:] not in ((), (self.dim,)) and members.shape[-1] != first.shape[-1]
        )
        if is_widened:  # other variables may have the narrow dimension
            members.first_dims = (*members.first_dims[:-1], f"string{members.shape[-1]}")
        return Recipe.of(members, self.dim).node

    def _listed(self, path: str, shapes: Sequence[Shape | None] = ()) -> Files | list[Member]:
        """The array at `path` in each file, padded to that file's entry in `shapes` if there is one."""
        if not any(shapes):
            return self._files._with_member(path)
        return [
            Member(self._files._source(number), path, Padded(shape) if shape else None)
            for number, shape in enumerate(shapes)
        ]

    def _concatenated(self, path: str, dims: Dims) -> Members:
        if path not in self._as_stored:
            axis, shapes = dims.index(self.dim), self._widened(Variable(self._root, path, self._root.find(path)))
            shapes = [] if axis == len(dims) - 1 else shapes
            self._as_stored[path] = Members(self._listed(path, shapes), axis, False, self._options, (), self._advance)
        return self._as_stored[path]

    def _widened(self, first: Variable) -> list[Shape | None]:
        """The shapes that pad text to one width. In netCDF-3, its last axis is as long as a file's longest string."""
        if first.stored.dtype != "S1" or not first.shape or not first.dims[-1]:
            return []
        shapes = [found.array().info.shape for _, found in self._each(first.path, range(len(self._files)))]
        width = max(shape[-1] for shape in shapes if shape)
        return [None if shape[-1:] in ((), (width,)) else (*shape[:-1], width) for shape in shapes]

    def _padded(self, members: Members, first: Variable) -> Members:
        """Pad parts that have too few steps, or those of later files would no longer line up with their times."""
        own, axis = np.diff(members.starts), members.axis
        if is_only_a_dimension(first.node) or (own == self.lengths).all():
            return members
        can_grow = (first.node.maxshape() or (0,) * len(first.shape))[axis] is None
        if not can_grow and own[0] != self.lengths[0]:  # another dimension that has the same name
            return members
        if (is_wrong := own > self.lengths if can_grow else own != self.lengths).any():
            number = int(is_wrong.argmax())
            raise BadValueError(
                f"{members.label(number)} has {own[number]} steps along {self.dim!r}, but {next(iter(self._measured))} "
                f"has {self.lengths[number]} there. Is that file complete?"
            )
        shapes = [(*members.shape[:axis], length, *members.shape[axis + 1 :]) for length in self.lengths.tolist()]
        return Members(self._listed(first.path, shapes), axis, False, self._options)

    def _check_coordinate(self, first: Variable) -> None:
        if first.path not in self._checked and first.name not in self._ignored:
            for file, how in self._differences(first):
                way_out = "Join files that have the same coordinates, or leave that one out with drop_variables"
                raise BadValueError(f"{file} has {first.name!r} {how} {self._files[0]}. {way_out} in xarray.")
            self._checked.add(first.path)

    def _differences(self, first: Variable) -> Iterator[tuple[str, str]]:
        """The files in which it has other values, each with a description. Files that lack it are skipped."""
        ours = first.as_coordinate()
        for number, found in self._each(first.path, self._unlike(first), may_lack=True):
            if how := difference(ours, found.variable(first.path).as_coordinate()):
                yield self._files[number], how

    def _unlike(self, first: Variable) -> Sequence[int]:
        """The files in which the core does not find the same bytes."""
        count, layout, operation = len(self._files), layout_of(first.stored), Operation()
        finder = layout and finder_for(self._root, first.path, first.stored.info, layout, is_only=False)
        if not layout or not finder or not (likeness := likeness_of(first, layout, with_values=True)):
            return range(1, count)
        unlike: list[int] = []
        for start in range(1, count, FILES_AT_ONCE):
            paths = self._files._at(range(start, min(start + FILES_AT_ONCE, count)))
            _, rows = finder.find_all(paths, len(first.shape), operation.settings, operation.check, likeness)
            unlike += (start + np.flatnonzero((rows[:, 0] == 0) | (rows[:, 2] != 0))).tolist()
        return unlike

    def _each(self, path: str, numbers: Sequence[int], *, may_lack: bool = False) -> Iterator[tuple[int, OpenNode]]:
        def opened(number: int) -> OpenNode | None:
            try:
                return Member(self._files._source(number), path).open()
            except NoSuchNameError:
                if may_lack:
                    return None
                raise

        pairs = opened_each(opened, numbers, Operation(), is_remote=self._files._is_remote)
        return ((number, found) for number, found in pairs if found is not None)
