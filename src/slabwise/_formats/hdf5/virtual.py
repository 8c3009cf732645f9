"""Virtual datasets, read by h5py.

libhdf5 gives the fill value for any source that it cannot open, even for lack of descriptors. So each source that a
box touches is opened here first, and libhdf5 is never left holding many.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from h5py import h5d, h5s
from numpy.typing import NDArray

from slabwise._errors import Error, NoSuchFileError, StorageError
from slabwise._formats.hdf5.boxes import Boxes, open_by_path, select_box, without_chunk_cache
from slabwise._formats.hdf5.file import Hdf5File, decode, locate_linked_file
from slabwise._formats.node import StoredArray
from slabwise._layout import DelegatedLayout
from slabwise._shapes import Shape
from slabwise._storage.file import Damage

OpenSource: TypeAlias = Callable[[str | None, str], StoredArray]  # a file, or None for this one, and a path in it
_MOST_OPEN_SOURCES = 16
_MOST_SOURCE_CHUNKS = 512
_MOST_DEPTH = 16
_PATTERN = re.compile("%[%b]")


def current_space(hdf5: Hdf5File, path: bytes) -> Any:
    """An unlimited virtual dataset is as large as its sources make it."""
    return h5d.open(open_by_path(hdf5), path).get_space()


class _Mapping(NamedTuple):
    file: str
    path: str
    target: Any  # the selection in the virtual dataset
    source: Any  # the selection in the source, or None where its extent is not ours to check


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*count, *block)


def _mappings(creation: Any, shape: Shape) -> Iterator[_Mapping]:
    """With unlimited selections cut to the shape, and each block of a `%b` pattern as a mapping of its own."""
    for number in range(creation.get_virtual_count()):
        target = creation.get_virtual_vspace(number)
        if target.get_select_type() == h5s.SEL_NONE:
            continue
        names = decode(creation.get_virtual_filename(number)), decode(creation.get_virtual_dsetname(number))
        if not _is_unlimited(target):
            yield _Mapping(*_fill_in(names, 0), target, creation.get_virtual_srcspace(number))
            continue
        start, step, count, block = map(list, target.get_regular_hyperslab())
        axis = next(axis for axis in range(len(shape)) if h5s.UNLIMITED in (count[axis], block[axis]))
        if block[axis] == h5s.UNLIMITED:
            step[axis] = block[axis] = 1
        starts = range(start[axis], shape[axis], step[axis])
        is_pattern = _fill_in(names, 0) != _fill_in(names, 1)
        for block_number, start[axis] in enumerate(starts if is_pattern else starts[:1]):
            count[axis] = 1 if is_pattern else len(starts)
            part = h5s.create_simple(shape)
            part.select_hyperslab(*map(tuple, (start, count, step, block)))
            yield _Mapping(*_fill_in(names, block_number), part, None)


def _fill_in(names: tuple[str, str], block: int) -> tuple[str, str]:
    file, path = (_PATTERN.sub(lambda found: "%" if found[0] == "%%" else str(block), name) for name in names)
    return file, path


class VirtualBoxes(Boxes):
    def __init__(self, hdf5: Hdf5File, path: bytes, dtype: np.dtype[Any], open_source: OpenSource) -> None:
        super().__init__(hdf5, path, dtype)
        self._open_source = open_source
        self._source_chunks: dict[int, Shape | None] = {}  # of the mappings checked so far
        self._held: set[int] = set()  # the mappings whose sources libhdf5 has open
        self._ancestors: tuple[tuple[int, int], ...] = ()

    def _reopen(self) -> None:
        self._dataset = None
        self._dataset = h5d.open(open_by_path(self._hdf5), self._path, without_chunk_cache())
        self._held = set()

    def _open(self) -> None:
        self._reopen()
        shape = self._dataset.shape
        self._mappings = list(_mappings(self._dataset.get_create_plist(), shape))
        bounds = [mapping.target.get_select_bounds() if shape else ((), ()) for mapping in self._mappings]
        self._bounds = np.array(bounds, np.int64).reshape(len(bounds), 2, len(shape))

    def read_box(self, ranges: Sequence[range]) -> NDArray[Any]:
        outer = ranges[: len(self._shape)]
        with self._hdf5.explaining(self._name):
            touched = self._touched(outer)
            axis = self._axis_to_split(outer, touched)
            if axis is None:
                if len(self._held.union(touched)) > _MOST_OPEN_SOURCES:
                    self._reopen()
                self._held.update(touched)
        if axis is None:
            return super().read_box(ranges)
        span, middle = ranges[axis], len(ranges[axis]) // 2
        halves = [self.read_box([*ranges[:axis], half, *ranges[axis + 1 :]]) for half in (span[:middle], span[middle:])]
        return np.concatenate(halves, axis=axis, dtype=halves[0].dtype)

    def read_points(self, coordinates: NDArray[np.int64]) -> NDArray[Any]:
        boxes = [self.read_box([range(at, at + 1) for at in point]).reshape(1) for point in coordinates.tolist()]
        return np.concatenate(boxes, dtype=boxes[0].dtype)

    def _touched(self, ranges: Sequence[range]) -> list[int]:
        first, last = [span[0] for span in ranges], [span[-1] for span in ranges]
        near = np.flatnonzero(((self._bounds[:, 0] <= last) & (self._bounds[:, 1] >= first)).all(axis=1))
        touched = []
        for number in near.tolist():
            shared = self._mappings[number].target.copy()
            select_box(shared, ranges, h5s.SELECT_AND)
            if shared.get_select_npoints():
                touched.append(number)
        return touched

    def _axis_to_split(self, ranges: Sequence[range], touched: list[int]) -> int | None:
        """An axis along which to halve a box that touches too many sources, or too many of their chunks."""
        weights = [len(span) for span in ranges]
        if len(touched) > _MOST_OPEN_SOURCES:
            weights = [len(set(self._bounds[touched, 0, axis].tolist())) for axis in range(len(ranges))]
        else:
            for chunks in filter(None, [self._checked_source(number) for number in touched]):
                sides = ((1,) * len(ranges) + chunks)[len(chunks) :]
                counts = [min(len(s), (s[-1] - s[0]) // side + 1) for s, side in zip(ranges, sides, strict=True)]
                if math.prod(counts) > _MOST_SOURCE_CHUNKS:
                    return next(axis for axis, count in enumerate(counts) if count > 1)
            return None
        axes = [axis for axis, span in enumerate(ranges) if len(span) > 1]
        if not axes:
            raise Damage(f"maps more than {_MOST_OPEN_SOURCES} sources to one element")
        return max(axes, key=weights.__getitem__)

    def _checked_source(self, number: int) -> Shape | None:
        """The chunk shape of a mapping's source, which raises unless that source can be read."""
        if number not in self._source_chunks:
            mapping = self._mappings[number]
            subject = f"{self._hdf5.file.path}: the virtual dataset {self._name} needs {mapping.path} in {mapping.file}"
            file = None
            if mapping.file != ".":
                file = locate_linked_file(mapping.file, self._hdf5.file.path, "HDF5_VDS_PREFIX")
                if file is None:
                    raise NoSuchFileError(f"{subject}, but that source file is missing.")
            try:
                source = self._open_source(file, mapping.path)
                self._check_nested(source)
            except Error as error:
                raise StorageError(f"{subject}, but that source cannot be read. {error}") from None
            if not _holds(source, mapping):
                raise StorageError(f"{subject}, but that source, of shape {source.shape}, lacks the mapped elements.")
            self._source_chunks[number] = source.chunks
        return self._source_chunks[number]

    def _check_nested(self, source: StoredArray) -> None:
        layout = source.layout
        if not isinstance(layout, DelegatedLayout) or 0 in layout.shape:
            return
        if layout.token in self._ancestors or len(self._ancestors) > _MOST_DEPTH:
            raise StorageError(f"{layout.label} is among its own sources.")
        with layout.open() as boxes:
            if isinstance(boxes, VirtualBoxes):
                boxes._ancestors = (*self._ancestors, layout.token)
                for number in range(len(boxes._mappings)):
                    boxes._checked_source(number)
            else:  # shows a missing filter or raw file
                boxes.read_box([range(size - 1, size) for size in layout.shape])


def _holds(source: StoredArray, mapping: _Mapping) -> bool:
    shape = source.shape or ()
    if mapping.source is None:
        return True
    if mapping.source.get_select_type() == h5s.SEL_ALL:
        return bool(math.prod(shape) >= mapping.target.get_select_npoints())
    last = mapping.source.get_select_bounds()[1]
    return len(last) == len(shape) and all(at < size for at, size in zip(last, shape, strict=True))
