"""A sparse matrix, or a join of some, presented as the only array of a file that does not exist."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from slabwise._base import casting
from slabwise._base.errors import BadValueError, ChangedError
from slabwise._conventions.nodes import readable_attributes
from slabwise._formats import checkpoint
from slabwise._formats.flat import FlatArray, FlatRoot
from slabwise._formats.info import ArrayInfo, Calculated
from slabwise._formats.node import Node
from slabwise._formats.sparse import STRUCTURE
from slabwise._formats.synthetic import NoFile, Synthetic
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import ArrayTracker, Tracker
from slabwise._sparse.lines import check_dtype
from slabwise._sparse.matrix import Blocks, Matrix
from slabwise._sparse.names import Names, SameNames, names_along
from slabwise._sparse.stored import Stored
from slabwise._stores import durable
from slabwise._stores.snapshot import Snapshot, digest_of, unless_changed

_MOST_DENSE_ELEMENTS = 2**21  # in a tile of the dense values


class FileVersions(NoFile):
    """A Snapshot that stands for one version of each file behind a source."""

    def __init__(self, source: DerivedSource, files: Collection[Snapshot], handle: Handle) -> None:
        digest = digest_of((repr(source), [file.version for file in files]))[0]
        super().__init__(source.label, digest, is_remote=source.is_remote, sources=lambda: [source])
        self.stamp[3:] = digest_of([file.stamp for file in files])
        self.is_ours, self._files, self._handle = any(file.is_ours for file in files), files, handle

    def changed(self) -> bool:
        return self._handle.closed or any(file.changed() for file in self._files)

    def release(self) -> None:
        for file in self._files:
            file.release()


class DerivedSource(Synthetic):
    """The source of an array that is derived from a member of a file, such as a sparse matrix from its group."""

    def __init__(self, place: Tracker) -> None:
        self.place, source = place, place.handle.source
        self.label, self.is_remote = source.label, source.is_remote

    def __repr__(self) -> str:
        return repr(self._compared())

    @property
    def text(self) -> str:
        return self.place.handle.source.text

    def part_names(self) -> Any:
        return self.place.handle.source.part_names()

    def draws_on(self, identity: durable.Identity) -> bool:
        return self.place.handle.source.draws_on(identity)

    @property
    def array_name(self) -> str:
        return self.place.name if self.place.name != "/" else "/matrix"

    def tracker(self) -> ArrayTracker:
        return ArrayTracker.open(Handle(self), self.array_name)

    def _root_of(self, info: ArrayInfo, attributes: dict[str, Any]) -> Node:
        name = info.name.removeprefix("/")
        (array := FlatArray(info.file, name, 0, lambda: info)).attributes = attributes
        return FlatRoot(info.file, {name: array}, main_array=name)


class Part(NamedTuple):
    """One version of a stored matrix, and where it lies in the whole."""

    source: StoredMatrix
    corner: tuple[int, int]
    shape: tuple[int, int]
    major: int
    version: object


class MatrixSource(DerivedSource):
    @abstractmethod
    def parts(self) -> tuple[list[Part], np.dtype[Any]]:
        """The stored matrices, and the dtype of the whole."""

    @abstractmethod
    def names(self, axis: int) -> Names | None: ...

    @abstractmethod
    def transposed(self) -> MatrixSource: ...

    def _root(
        self, file: Snapshot, first: Stored, opened: Callable[[int], AbstractContextManager[Stored]], attributes: Any
    ) -> Node:
        parts, dtype = self.parts()
        _, corners, shapes, majors, _ = zip(*parts, strict=True)
        blocks = Blocks(np.array(corners), np.array(shapes), np.array(majors), opened)
        shape, major = tuple((blocks.corners + blocks.shapes).max(axis=0).tolist()), first.major
        across = min(max(shape[1 - major], 1), _MOST_DENSE_ELEMENTS)
        in_a_chunk = first.data.sides[0] * first.shape[major] // max(first.entries, 1)
        lines = max(min(in_a_chunk, _MOST_DENSE_ELEMENTS // across, shape[major]), 1)
        sides, stored = (across, lines) if major else (lines, across), first.data.info
        storage = Calculated(lambda info: Matrix(info, blocks), not stored.filters, stored.is_sequential)
        info = ArrayInfo(file, self.array_name, 0, shape, dtype, sides, True, storage, None, major == 1, stored.filters)
        return self._root_of(info, attributes)


class StoredMatrix(MatrixSource):
    _latest: Stored | None = None

    def __init__(self, place: Tracker, *, is_transposed: bool = False) -> None:
        super().__init__(place)
        self._is_transposed = is_transposed

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}

    def _compared(self) -> object:
        return self.place.handle.source, self.place.name, self._is_transposed

    def stored(self) -> Stored:
        """The present version of the matrix."""
        self.place.handle.check_open()
        if (stored := self._latest) is None or any(file.changed() for file in stored.files):
            if stored is not None:  # a Zarr group does not change with its arrays
                self.place._forget()
            stored = self.place.ask(lambda found: Stored(found.root, self.place.name, found.node))
            stored = self._latest = stored.transposed() if self._is_transposed else stored
        return stored

    def parts(self) -> tuple[list[Part], np.dtype[Any]]:
        stored = self.stored()
        return [Part(self, (0, 0), stored.shape, stored.major, _version_of(stored))], stored.dtype

    def names(self, axis: int) -> Names | None:
        stored = self.stored()
        along = 1 - axis if self._is_transposed else axis
        return unless_changed(
            stored.files, names_along, stored.root, stored.path, stored.node, along, stored.shape[axis]
        )

    def transposed(self) -> StoredMatrix:
        return StoredMatrix(self.place, is_transposed=not self._is_transposed)

    def root(self) -> Node:
        stored, hidden = self.stored(), (*STRUCTURE, checkpoint.TYPE, checkpoint.KEY)
        names = (name for name in stored.node.attribute_names() if name not in hidden)
        attributes = readable_attributes(stored.node, names)
        file = FileVersions(self, stored.files, self.place.handle)
        return self._root(file, stored, lambda _: nullcontext(stored), attributes)


def _version_of(stored: Stored) -> object:
    return [file.version for file in stored.files]


class JoinedMatrix(MatrixSource):
    def __init__(self, inputs: Sequence[MatrixSource], axis: int, dtype: np.dtype[Any] | None, *, check: bool) -> None:
        self._inputs: list[MatrixSource] = []
        self._parts: list[Part] = []
        self._options, self._names, end, first = (axis, dtype, check), SameNames(1 - axis), 0, None
        for source in inputs:
            (parts, own), label = source.parts(), f"{source}: {source.array_name}"
            shape = tuple(max(each.corner[at] + each.shape[at] for each in parts) for at in (0, 1))
            first = first or (label, shape, own)
            if shape[1 - axis] != first[1][1 - axis]:
                raise BadValueError(
                    f"{label} has shape {shape}, but {first[0]} has {first[1]}. They may differ only along axis {axis}."
                )
            if dtype is None and own != first[2]:
                raise BadValueError(f"{label} has dtype {own}, but {first[0]} has {first[2]}. Pass a dtype.")
            self._dtype = own if dtype is None else dtype.newbyteorder("=")
            casting.check_castable(own, self._dtype, label)
            check_dtype(self._dtype, label)
            if check:
                self._names.add(source.names(1 - axis), label)
            for part in parts:
                row, column = part.corner
                self._parts.append(part._replace(corner=(row, column + end) if axis else (row + end, column)))
            end += shape[axis]
            self._inputs += source._inputs if isinstance(source, JoinedMatrix) and self._is_like(source) else [source]
        super().__init__(self._parts[0].source.place)
        self.label += f" and {len(self._parts) - 1:,} more" * (len(self._parts) > 1)
        self.is_remote = any(part.source.is_remote for part in self._parts)
        self._digest = digest_of((self._parts, self._dtype))[0]

    def _is_like(self, other: JoinedMatrix) -> bool:
        ours, theirs = self._options, other._options
        return ours == theirs and (ours[1] is None) == (theirs[1] is None)  # to NumPy, float64 equals None

    def _compared(self) -> object:
        return self.label, self._digest

    @property
    def text(self) -> str:
        return self.label

    def part_names(self) -> Iterator[str]:
        for part in self._parts:
            yield from (os.path.basename(part.source.label), str(part.corner))

    def draws_on(self, identity: durable.Identity) -> bool:
        return any(part.source.draws_on(identity) for part in self._parts)

    def parts(self) -> tuple[list[Part], np.dtype[Any]]:
        return self._parts, self._dtype

    def names(self, axis: int) -> Names | None:
        if axis != self._options[0]:
            return self._names.names
        listed = [source.names(axis) for source in self._inputs]
        return None if None in listed else [name for names in listed for name in names or ()]

    def transposed(self) -> JoinedMatrix:
        axis, dtype, check = self._options
        return JoinedMatrix([source.transposed() for source in self._inputs], 1 - axis, dtype, check=check)

    def renewed(self) -> JoinedMatrix:
        return self.transposed().transposed()  # this makes new sources, which have cached no version

    @contextmanager
    def _opened(self, number: int) -> Iterator[Stored]:
        part = self._parts[number]
        if _version_of(stored := part.source.stored()) != part.version:
            raise ChangedError(
                f"{stored.label} has been replaced or changed since it was joined. Call refresh() to take the files as "
                "they are."
            )
        try:
            yield stored
        finally:
            for file in stored.files:
                if file.changed():  # a mix of two versions may look like damage
                    raise file.changed_error()

    def root(self) -> Node:
        file = NoFile(self.label, self._digest, is_remote=self.is_remote, sources=lambda: [self])
        return self._root(file, self._parts[0].source.stored(), self._opened, {})
