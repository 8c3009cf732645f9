"""`slabwise slice` and `slabwise explain`."""

from __future__ import annotations

import dataclasses
import itertools
import json as json_text
from pathlib import Path
from typing import Any

import numpy as np

from slabwise._api.file import dataset
from slabwise._api.view import View
from slabwise._cli import copying, export

_HDF5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (*export.WRITERS, *_HDF5_SUFFIXES)
_MOST_PRINTED = 1000
_EDGE = 3


def run_slice(file: str, path: str | None, index: tuple[Any, ...], output: Path | None, overwrite: bool) -> None:
    data = dataset(file, path)
    view = data.lazy[index]
    if output is None:
        print(_as_text(view))
    elif output.suffix.lower() in _HDF5_SUFFIXES:
        copying.write_slice(view, output, data.name, overwrite=overwrite)
    else:
        export.write(view, output, source=Path(data.source))


def run_explain(file: str, path: str | None, index: tuple[Any, ...], json: bool) -> None:
    view = dataset(file, path).lazy[index]
    explanation = view.explain()
    if json:
        print(json_text.dumps({"shape": view.shape, "dtype": str(view.dtype), **dataclasses.asdict(explanation)}))
    else:
        print(f"result    {view.shape} {view.dtype}\n{explanation}")


def _as_text(view: View) -> str:
    """As NumPy prints it, with every digit. Of a large slice, only the corners that are shown are read."""
    if view.size <= _MOST_PRINTED:
        return np.array2string(view.read(), floatmode="unique")
    ends = [[slice(0, _EDGE), slice(-_EDGE, None)] if size > 2 * _EDGE else [slice(None)] for size in view.shape]
    corners = np.zeros([min(size, 2 * _EDGE + 1) for size in view.shape], view.dtype)
    for corner in itertools.product(*ends):
        view[corner].read(out=corners[corner])
    text = np.array2string(corners, threshold=0, edgeitems=_EDGE, floatmode="unique")
    return f"{text}\nshape {view.shape}, {view.dtype}; -o writes all of it"
