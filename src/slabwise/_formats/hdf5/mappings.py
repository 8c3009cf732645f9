"""The mappings of a virtual dataset: as stored, and as pairs of boxes where they are that simple."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from h5py import h5d, h5s

from slabwise._formats.hdf5.boxes import open_by_path
from slabwise._formats.hdf5.file import Hdf5File, decode
from slabwise._layout import Mapping
from slabwise._shapes import Shape

_PATTERN = re.compile("%[%b]")
_MOST_BOXES = 2**18


class StoredMapping(NamedTuple):
    file: str
    path: str
    target: Any  # the selection in the virtual dataset
    source: Any  # the selection in the source
    unlimited_axis: int | None = None  # of the target


def current_space(hdf5: Hdf5File, path: bytes, dataset: Any, creation: Any) -> Any:
    """An unlimited virtual dataset is as large as its sources make it, and libhdf5 finds those only by path."""
    if any(_is_unlimited(creation.get_virtual_vspace(number)) for number in range(creation.get_virtual_count())):
        dataset = h5d.open(open_by_path(hdf5), path)
    return dataset.get_space()


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*count, *block)


def stored_mappings(creation: Any, shape: Shape) -> Iterator[StoredMapping]:
    """With unlimited selections cut to the shape, and each block of a `%b` pattern as a mapping of its own."""
    for number in range(creation.get_virtual_count()):
        target = creation.get_virtual_vspace(number)
        if target.get_select_type() == h5s.SEL_NONE:
            continue
        names = decode(creation.get_virtual_filename(number)), decode(creation.get_virtual_dsetname(number))
        source = creation.get_virtual_srcspace(number)
        if not _is_unlimited(target):
            yield StoredMapping(*_fill_in(names, 0), target, source)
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
            yield StoredMapping(*_fill_in(names, block_number), part, source, axis)


def _fill_in(names: tuple[str, str], block: int) -> tuple[str, str]:
    file, path = (_PATTERN.sub(lambda found: "%" if found[0] == "%%" else str(block), name) for name in names)
    return file, path


def as_boxes(creation: Any, shape: Shape) -> tuple[Mapping, ...] | None:
    """None if a selection is irregular. A target made of blocks with gaps gives a mapping for each block."""
    boxes: list[Mapping] = []
    for stored in stored_mappings(creation, shape):
        is_all = stored.target.get_select_type() == h5s.SEL_ALL
        targets = [(0, 1, size, 1) for size in shape] if is_all else _hyperslab(stored.target)
        if targets is None or len(targets) != len(shape):
            return None
        counts = tuple(count * block for _, _, count, block in targets)
        source = None
        if stored.source.get_select_type() != h5s.SEL_ALL:
            source = _source_box(stored, counts)
            if source is None:
                return None
        if len(boxes) + math.prod(count for _, _, count, block in targets if block > 1) > _MOST_BOXES:
            return None
        for runs in itertools.product(*(_runs(*axis) for axis in targets)):
            firsts, ranges = zip(*runs, strict=True) if runs else ((), ())
            inside = tuple(
                range(run.start, min(run.stop, size), run.step) for run, size in zip(ranges, shape, strict=True)
            )
            if all(inside):
                boxes.append(Mapping(stored.file, stored.path, inside, counts, firsts, source))
    return tuple(boxes)


def _hyperslab(space: Any) -> list[tuple[int, int, int, int]] | None:
    """For each axis its start, step, count and block, with a block of 1 unless blocks have gaps between them."""
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    return [
        (start, 1, min(count * block, h5s.UNLIMITED), 1) if count == 1 or step == block else (start, step, count, block)
        for start, step, count, block in zip(*space.get_regular_hyperslab(), strict=True)
    ]


def _runs(start: int, step: int, count: int, block: int) -> list[tuple[int, range]]:
    """Each range, with the number of selected indices before it."""
    if block == 1:
        return [(0, range(start, start + count * step, step))]
    return [(turn * block, range(start + turn * step, start + turn * step + block)) for turn in range(count)]


def _source_box(stored: StoredMapping, counts: Shape) -> tuple[range, ...] | None:
    axes = _hyperslab(stored.source)
    if axes is None or any(block > 1 for *_, block in axes):
        return None
    needed = 0 if stored.unlimited_axis is None else counts[stored.unlimited_axis]
    return tuple(range(start, start + step * (needed if n == h5s.UNLIMITED else n), step) for start, step, n, _ in axes)
