"""Open a virtual dataset and read one slice, against reading the same elements from its sources."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

import slabwise as sw
from benchmarks.harness import Case
from benchmarks.inputs import WARM_UP, Input, maker, photon_counts
from benchmarks.reads import warm
from slabwise._selection.text import parse_index

_FRAMES, _FRAME = 96, (1062, 1028)


def _places(sources: int, number: int, *, interleaved: bool) -> slice:
    each = _FRAMES // sources
    return slice(number, None, sources) if interleaved else slice(number * each, (number + 1) * each)


def _write(sources: int, interleaved: bool, folder: Path) -> None:
    folder.mkdir()
    frames, layout = photon_counts((_FRAMES, *_FRAME), "u2"), h5py.VirtualLayout((_FRAMES, *_FRAME), "u2")
    for number in range(sources):
        where = _places(sources, number, interleaved=interleaved)
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file.create_dataset("data", data=frames[where], chunks=(1, *_FRAME), **hdf5plugin.Bitshuffle())
        layout[where] = h5py.VirtualSource(f"{number}.h5", "data", frames[where].shape)
    with h5py.File(folder / "scan.h5", "w") as file:
        file.create_virtual_dataset("data", layout)


def _case(sources: int, index: str, *, interleaved: bool = False) -> Case:
    source = Input(f"virtual-{sources}-{interleaved}", partial(_write, sources, interleaved))
    key, scan = parse_index(index), source.path / "scan.h5"

    def directly() -> Any:
        out = np.empty(np.broadcast_to(0, (_FRAMES, *_FRAME))[key].shape, "u2")
        for number in range(sources):
            where = _places(sources, number, interleaved=interleaved)
            sw.dataset(source.path / f"{number}.h5", "data").lazy[key].read(out=out[where])
        return out

    return Case(
        f"{sources}{' interleaved' * interleaved} sources `[{index}]`",
        warm(lambda: sw.dataset(scan, "data")[key]),
        {"slabwise on the sources": warm(directly), "h5py": warm(lambda: h5py.File(scan)["data"][key])},
        prepare=maker(WARM_UP, source),
        inputs=[source.path],
    )


CASES = [_case(4, ":"), _case(4, ":, 500"), _case(4, ":", interleaved=True), _case(96, ":"), _case(96, ":, 500")]
