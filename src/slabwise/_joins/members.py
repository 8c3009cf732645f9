"""The parts of a joined array: where each lies, which version was joined, and which are open."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Reader, layout_of
from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.concatenated import MOST_OPEN
from slabwise._arrays.grain import is_divisible
from slabwise._arrays.joined import Run
from slabwise._base import casting
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, ChangedError, Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._conventions.agreement import Agreement, Checks
from slabwise._conventions.likeness import OWN_BIT
from slabwise._conventions.transforms import converted
from slabwise._formats.dtypes import enum_members
from slabwise._formats.finders import finder_for
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.info import Parts
from slabwise._handles.handle import OpenNode
from slabwise._joins.files import Files
from slabwise._joins.parts import GROWING, OURS, ComparedDtype, Member, opened_each, version_of
from slabwise._selection.indexers import Column
from slabwise._selection.selection import Selection
from slabwise._stores.local import release_if_in_the_way
from slabwise._stores.recent import Recent
from slabwise._stores.remote.file import RemoteFile

FILES_AT_ONCE = 1024


class Options(NamedTuple):
    dtype: np.dtype[Any] | None = None
    checks: Checks = Checks.ALL
    promotes: bool = False  # parts of different dtypes need no `dtype`
    is_for_xarray: bool = False  # xarray must decode the join to the same values as each part alone


class Members(Run):
    """The constructor opens and checks every part. `known` has those that are open already."""

    def __init__(
        self,
        members: Files | list[Member],
        axis: int,
        is_stack: bool,
        options: Options,
        known: Sequence[OpenNode | None] = (),
        advance: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.members, self.is_stack, self.options, dtype = members, is_stack, options, options.dtype
        self.is_cast, self.is_converted = dtype is not None, False
        self.unfinished: list[int] = []  # the parts that a writer has not closed, or that lie in yet other files
        self._layouts: Recent[_native.Layout] = Recent(MOST_OPEN)
        self._watched: Recent[Array] = Recent(MOST_OPEN)
        first = (known and known[0]) or self.member(0).open()
        array = first.array(self.member(0).transform)
        self._first_shape = self.member(0).shape(array)
        self.dtype = dtype or (array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
        self.axis, self.is_divisible = axis, self._divides(0, array)
        model = self.member(0).variable(first)
        self.first_dims, self._model = model.dims, self._model_of(first)
        along, dtypes = None if is_stack else self.axis, {ComparedDtype(array.dtype): 0}
        agreement = Agreement(model, along, options.checks, is_for_xarray=options.is_for_xarray)
        likeness = None
        if (reader := self.reader()) and self._model[1] and isinstance(first.node, Hdf5Node):
            likeness = agreement.likeness(reader.model)
            self._model = self._model if likeness else (reader, None)
        lengths = np.ones(len(members), np.int64)
        self.versions = np.zeros((len(members), 2), np.int64)
        for start in range(0, len(members), FILES_AT_ONCE):
            numbers = range(start, min(start + FILES_AT_ONCE, len(members)))
            left = self._scan_in_core(numbers, likeness, lengths)
            advance(len(numbers) - len(left))
            for number, opened in self.each(list(left), Operation(), known or [first]):
                dtypes.setdefault(self._scan(number, opened, lengths), number)
                if number:
                    agreement.add(self.member(number).variable(opened), has_same_coordinates=left[number])
                release_if_in_the_way(opened.root.file)
                advance(1)
        self.agreed_dims = {model.dims[axis] for axis in agreement.axes}  # whose coordinates have been compared
        self._settle(agreement, dtypes)
        self.starts = np.concatenate([[0], lengths.cumsum()])
        shape = self._first_shape
        self.shape = (*shape[: self.axis], int(self.starts[-1]), *shape[self.axis + (not is_stack) :])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_layouts", "_watched", "_model")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _layouts=Recent(MOST_OPEN), _watched=Recent(MOST_OPEN))

    def member(self, number: int) -> Member:
        members = self.members
        return Member(members._source(number), members._member) if isinstance(members, Files) else members[number]

    def label(self, number: int) -> str:
        member = self.member(number)
        return member.source.label if member.name is None else f"{member.source}: /{member.name.removeprefix('/')}"

    @cached_property
    def is_remote(self) -> bool:
        if isinstance(self.members, Files):
            return self.members._is_remote
        return any(member.source.is_remote for member in self.members)

    def _scan_in_core(self, numbers: range, likeness: _native.Likeness | None, lengths: Column) -> dict[int, bool]:
        """Scan parts in the core. Returns those left to Python, each with whether its coordinates match the first's."""
        if not (found := self._opened_in_core(list(numbers), Operation(), likeness)):
            return dict.fromkeys(numbers, False)
        layouts, rows = found
        expected = np.array(self._first_shape, np.int64)
        fits = (rows[:, 3:] == expected) | (np.arange(len(expected)) == (-1 if self.is_stack else self.axis))
        is_found = fits.all(axis=1) & (rows[:, 0] > 0)
        is_done = is_found & (rows[:, 2] == 0)
        done = numbers.start + np.flatnonzero(is_done)
        self.versions[done] = rows[is_done, :2]
        if not self.is_stack:
            lengths[done] = rows[is_done, 3 + self.axis]
        for number in done[done < MOST_OPEN].tolist():
            self._layouts.put(number, layouts[number - numbers.start])
        left, have_same_coordinates = np.flatnonzero(~is_done), is_found & (rows[:, 2] == OWN_BIT)
        return dict(zip((numbers.start + left).tolist(), have_same_coordinates[left].tolist(), strict=True))

    def _scan(self, number: int, opened: OpenNode, lengths: Column) -> ComparedDtype:
        array = opened.array(self.member(number).transform)
        shape = self._checked_shape(number, array)
        lengths[number] = 1 if self.is_stack else shape[self.axis]
        self.versions[number] = version_of(array.info.file)
        self.is_divisible &= self._divides(number, array)  # those that the core scans are stored like the first
        if array.info.file.is_unfinished or isinstance(array.info.storage, Parts):
            self.unfinished.append(number)
        if number < MOST_OPEN:
            self._keep(number, array)
        return ComparedDtype(array.dtype)

    def _divides(self, number: int, array: Array) -> bool:
        """Whether a slab of one of the join's chunks is a stretch of this part that can be read alone."""
        axes = [axis for axis in getattr(self.member(number).selection, "axes", ()) if axis is not None]
        return is_divisible(array) and not array.info.fortran and axes == sorted(axes)

    def _settle(self, agreement: Agreement, dtypes: dict[ComparedDtype, int]) -> None:
        """Choose the dtype and the encoding. `dtypes` maps each dtype to the first part that has it."""
        asked, is_mixed = self.options.dtype, len(dtypes) > 1
        if is_mixed and asked is None:
            kinds = {"number" if each.dtype.kind in "biufc" else each.dtype.kind for each in dtypes}
            has_enum = any(enum_members(each.dtype) for each in dtypes)
            may_differ = self.options.promotes or agreement.common(self.dtype, is_cast=False)
            if not may_differ or kinds not in ({"number"}, {"S"}, {"U"}) or has_enum:
                (theirs, _), (ours, number), *_ = dtypes.items()
                way_out = "" if self.options.promotes else " Pass a dtype."
                raise BadValueError(
                    f"{self.label(number)} has dtype {ours}, but {self.label(0)} has {theirs}.{way_out}"
                )
            self.dtype, self.is_cast = np.result_type(*(each.dtype for each in dtypes)), True
        common = agreement.common(self.dtype, is_cast=any(ComparedDtype(self.dtype) != each for each in dtypes))
        if common is None:
            self.encoding = agreement.as_stored(self.dtype)
            return
        self._common, self.dtype = common, common.packing.stored if asked is None else asked
        self.encoding = common if self.dtype == common.packing.stored else common.with_packing(self.dtype)
        self.is_cast = self.is_converted = True
        self._layouts.clear()
        self._watched.clear()
        self._model = None, None

    def each(
        self, numbers: Sequence[int], operation: Operation, known: Sequence[OpenNode | None] = ()
    ) -> Iterator[tuple[int, OpenNode]]:
        """Open these parts in Python, and not through the core's Finder."""

        def opened(number: int) -> OpenNode:
            return (known[number] if number < len(known) else None) or self.member(number).open()

        return opened_each(opened, numbers, operation, is_remote=self.is_remote)

    def _checked_shape(self, number: int, array: Array) -> Shape:
        array.begin(0)
        shape, label, first = self.member(number).shape(array), self.label(number), self._first_shape
        if array.info.is_null:
            raise BadValueError(f"{label} has a null dataspace, so it has no elements to join.")
        if len(shape) != len(first) or self._across(shape) != self._across(first):
            rule = "All must have one shape" if self.is_stack else f"They may differ only along axis {self.axis}"
            raise BadValueError(f"{label} has shape {shape}, but {self.label(0)} has {first}. {rule}.")
        if self.options.dtype is not None:
            casting.check_castable(array.dtype, self.dtype, label)
        return shape

    def _across(self, shape: Shape) -> Shape:
        return shape if self.is_stack else shape[: self.axis] + shape[self.axis + 1 :]

    def shape_of(self, number: int) -> Shape:
        length = () if self.is_stack else (int(self.starts[number + 1] - self.starts[number]),)
        return self.shape[: self.axis] + length + self.shape[self.axis + 1 :]

    def selection(self, number: int) -> Selection:
        return self.member(number).selection or Selection.everything(self.shape_of(number))

    def verified(self, number: int, found: OpenNode) -> Array:
        """The part's array. Raises ChangedError if it is no longer the version that was joined."""
        member, (size, inode) = self.member(number), self.versions[number].tolist()
        array, label = found.array(member.transform), self.label(number)
        info, wanted = array.info, self.selection(number).ranges
        stops = tuple(max(each[0], each[-1]) + 1 if each else 0 for each in wanted)
        is_same = size == OURS or (size == GROWING and info.file.stamp[1] == inode)
        if member.selection is None:
            fits = info.shape == stops or (is_same and info.shape[1:] == stops[1:] and info.shape > stops)
        else:
            fits = len(info.shape) == len(stops) and all(map(int.__le__, stops, info.shape))
        if not fits:
            difference = f"now has shape {info.shape}" + (f" instead of {stops}" if member.selection is None else "")
        elif not self.is_cast and ComparedDtype(array.dtype) != ComparedDtype(self.dtype):
            difference = f"now has dtype {array.dtype} instead of {self.dtype}"
        elif not is_same and version_of(info.file) != (size, inode):
            difference = "has been replaced or changed"
        else:
            return array
        raise ChangedError(f"{label} {difference} since it was joined. Call refresh() to take the files as they are.")

    def open(self, number: int) -> Array:
        found = self.member(number).open()
        array = self.verified(number, found)
        if self.is_converted:
            own = self.member(number).variable(found).encoding_of_values
            array = converted(array, own.as_xarray_masks() if self.options.is_for_xarray else own, self._common)
        array.begin(1)
        self._keep(number, array)
        return array

    @cached_property
    def _model(self) -> tuple[Reader | None, _native.Finder | None]:
        with suppress(Error):  # only a read that needs this part may fail for it
            return self._model_of(self.member(0).open())
        return None, None

    def _model_of(self, first: OpenNode) -> tuple[Reader | None, _native.Finder | None]:
        member = self.member(0)
        array = first.array(member.transform)
        layout, rank = layout_of(array), len(self._first_shape)
        is_alike = self.is_cast or ComparedDtype(array.dtype) == ComparedDtype(self.dtype)
        if self.is_converted or layout is None or len(array.info.shape) != rank or not is_alike:
            return None, None
        finder = None
        if isinstance(self.members, Files) and not self.is_remote:
            name = member.name or array.info.name
            finder = finder_for(first.root, name, array.info, layout, is_only=member.name is None)
        return Reader(layout, array.dtype), finder

    def reader(self) -> Reader | None:
        return self._model[0]

    def _opened_in_core(
        self, numbers: list[int], operation: Operation, likeness: _native.Likeness | None = None
    ) -> tuple[list[Any], Column] | None:
        if (finder := self._model[1]) is None or not isinstance(self.members, Files):
            return None
        paths, rank = self.members._at(numbers), len(self._first_shape)
        return finder.find_all(paths, rank, operation.settings, operation.check, likeness)

    def _find(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        if not (found := self._opened_in_core(numbers, operation)):
            return [None] * len(numbers)
        layouts, rows = found
        are_same = (rows[:, :2] == self.versions[numbers]).all(axis=1) & self._have_shapes(numbers, rows[:, 3:])
        return [layout if is_same else None for layout, is_same in zip(layouts, are_same.tolist(), strict=True)]

    def _keep(self, number: int, array: Array) -> None:
        reader, layout, file = self.reader(), layout_of(array), array.info.file
        if reader is None or layout is None or not isinstance(array, ChunkedArray) or array._unverified:
            return
        if file.is_ours or file.is_live or array.dtype != reader.dtype or self.member(number).selection is not None:
            return
        is_plain = array.chunks.source.core is file.core and isinstance(file.core, _native.LocalFile)
        if not is_plain and not isinstance(file, RemoteFile):  # whose requests name their version
            self._watched.put(number, array)  # only for a plain file can the core tell a change
        self._layouts.put(number, layout)

    def changed(self, numbers: list[int]) -> list[int]:
        return [number for number in numbers if (array := self._watched.get(number)) and array.info.file.changed()]

    def forget(self, number: int) -> None:
        super().forget(number)
        self._watched.drop(number)
