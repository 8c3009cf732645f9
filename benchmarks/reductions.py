"""Reduce a whole dataset, against a chunk-aligned loop over h5py."""

from __future__ import annotations

from functools import partial
from typing import Any

import h5py
import numpy as np

import slabwise as sw
from benchmarks.harness import Case
from benchmarks.inputs import CLIMATE, DETECTOR, WARM_UP, Input, maker
from benchmarks.reads import warm


def _loop(source: Input) -> Any:
    data = h5py.File(source.path)["data"]
    greatest, depth = data[0], data.chunks[0]
    for start in range(0, len(data), depth):
        for frame in data[start : start + depth]:
            np.maximum(greatest, frame, out=greatest)
    return greatest


def _case(source: Input) -> Case:
    ours = warm(lambda: sw.dataset(source.path).lazy[...].max(axis=0))
    return Case(
        f"{source.path.stem} `max(axis=0)`",
        ours,
        {"h5py loop": warm(partial(_loop, source))},
        prepare=maker(WARM_UP, source),
        inputs=[source.path],
    )


CASES = [_case(DETECTOR), _case(CLIMATE)]
