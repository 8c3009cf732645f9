"""Virtual datasets that put whole files end to end, as detectors and archives make them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.file import Hdf5File, encode
from slabwise._formats.hdf5.hyperslabs import EVERYTHING, REGULAR, StoredSelection
from slabwise._formats.info import ArrayInfo, Series
from slabwise._formats.node import path_parts
from slabwise._stores import journal
from slabwise._stores.local import LocalFile

PREFIX_VARIABLE = "HDF5_VDS_PREFIX"
_LEAST_MAPPINGS = 4


def finder_by_path(name: str, model: _native.Layout, *, is_only: bool) -> _native.Finder | None:
    return _native.Finder.by_path(model, list(map(encode, path_parts(name))), is_only, journal.SUFFIX)


def series_of(hdf5: Hdf5File, shape: Shape, stored: Sequence[Any]) -> Series | None:
    """None unless the mappings fill the shape in order, each from the same path in a file of its own."""
    if len(stored) < _LEAST_MAPPINGS or not shape or not isinstance(hdf5.file, LocalFile):
        return None
    files, names, sources, targets = zip(*stored, strict=True)
    name, folder = names[0], os.path.dirname(hdf5.file.path)
    if set(names) != {name} or "%" in name or b"." in files or b"%" in b"".join(files):
        return None
    if (boxes := _boxes(targets)) is None or boxes[0].shape[1] != len(shape):
        return None
    corners, sides = boxes
    axis = int(corners[1].argmax())
    starts = np.append(0, sides[:, axis].cumsum())
    across = np.delete(sides, axis, axis=1)
    if np.delete(corners, axis, axis=1).any() or (across != np.delete(shape, axis)).any():
        return None
    if (corners[:, axis] != starts[:-1]).any() or starts[-1] != shape[axis]:
        return None
    ranks = {len(shape), len(shape) - 1} if starts[-1] == len(stored) else {len(shape)}
    if any(source[0] != EVERYTHING for source in sources):
        if (boxes := _boxes(sources)) is None or boxes[0].any():
            return None
        ranks &= {each.shape[1] for each in (sides, across) if np.array_equal(each, boxes[1])}

    def paths(numbers: Sequence[int]) -> list[str] | None:
        if os.environ.get(PREFIX_VARIABLE):  # libhdf5 would look elsewhere first
            return None
        return [os.path.join(folder, os.fsdecode(files[number])) for number in numbers]

    def finder(model: _native.Layout, info: ArrayInfo) -> _native.Finder | None:
        return finder_by_path(name, model, is_only=False) if len(info.shape) in ranks else None

    return Series(axis, starts, paths, finder)


def _boxes(selections: Sequence[StoredSelection]) -> tuple[NDArray[np.int64], NDArray[np.int64]] | None:
    """The first corners and the sides, if each selection is one box without gaps."""
    if {selection[:2] for selection in selections} != {(REGULAR, rank := selections[0][1])} or not rank:
        return None
    start, stride, count, block = (
        np.array([each[2] for each in selections], np.int64).reshape(-1, rank, 4).transpose(2, 0, 1)
    )
    sides = count.astype(float) * block  # which cannot overflow
    if min(count.min(), block.min()) < 1 or sides.sum() >= 2**52 or ((count > 1) & (stride != block)).any():
        return None
    return start, sides.astype(np.int64)
