"""`slabwise slice` and `slabwise explain`."""

from __future__ import annotations

import dataclasses
import itertools
import json as json_text
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from slabwise import _export
from slabwise._api.dataset import Dataset
from slabwise._api.patterns import dataset_or_pattern, open_file_or_pattern
from slabwise._api.view import View
from slabwise._base.errors import BadValueError, Error, nearest_names
from slabwise._base.progress import reporting_together
from slabwise._cli import copying, labelled_output
from slabwise._cli.terminal import as_text, printable
from slabwise._formats.pictures import COLOUR_MAPS, Style
from slabwise._selection.text import parse_index
from slabwise._stores.opening import resolve

REDUCTIONS = ("min", "max", "sum", "mean", "std", "median", "var", "any", "all", "argmin", "argmax")
SUFFIXES = (*_export.WRITERS, *labelled_output.SUFFIXES)
_MOST_PRINTED = 1000
_EDGE = 3


def parse_axes(text: str) -> tuple[int, ...]:
    with suppress(BadValueError):
        if (axes := parse_index(text)) and all(isinstance(axis, int) for axis in axes):
            return tuple(axis for axis in axes if isinstance(axis, int))
    raise BadValueError(f"{text.strip()!r} is not an axis. Give its number, or several numbers with commas.")


def parse_reduction(text: str) -> str:
    name = text.strip().lower()
    if name not in REDUCTIONS and _quantile_in(name) is None:
        raise BadValueError(f"{text!r} is not one of {', '.join(REDUCTIONS)}, or a percentile from p0 to p100.")
    return name


def _quantile_in(name: str) -> float | None:
    is_percentile = re.fullmatch(r"p[0-9]{1,3}(\.[0-9]+)?", name) and float(name[1:]) <= 100
    return float(name[1:]) / 100 if is_percentile else None


def parse_range(text: str) -> tuple[float | None, float | None]:
    words = re.split(r"\s*[,:;]\s*|\s+", text.strip().strip("()[]").strip())
    with suppress(ValueError):
        low, high = (float(word) if word else None for word in words)
        if all(math.isfinite(limit or 0) for limit in (low, high)) and (low is None or high is None or low < high):
            return low, high
    raise BadValueError(f"{text.strip()!r} is not a rising range such as 0,100. One limit may be left out, as in 0:")


def parse_colours(text: str) -> str:
    if (name := text.strip().lower().replace("gray", "grey")) not in COLOUR_MAPS:
        raise BadValueError(f"there is no colour map {text!r}.{nearest_names(name, COLOUR_MAPS)}")
    return name


def _open(file: str, path: str | None, index: tuple[Any, ...] | None) -> tuple[Dataset, Any]:
    """The array and the key. A lone argument that parses as an index is one, unless the file needs an array's name."""
    if path is None or index is not None:
        return dataset_or_pattern(file, path), ... if index is None else index
    try:
        index = parse_index(path)
    except Error:
        if re.match(r"\s*[-\d[(.]*[,:]", path) and path not in open_file_or_pattern(file):
            raise
        return dataset_or_pattern(file, path), ...
    try:
        return dataset_or_pattern(file, None), index
    except BadValueError:
        if path not in open_file_or_pattern(file):
            raise
        return dataset_or_pattern(file, path), ...


def run_slice(
    file: str,
    path: str | None,
    index: tuple[Any, ...] | None,
    output: Path | None,
    overwrite: bool,
    skip_unsupported: bool,
    unpack: bool,
    reduce: str | None,
    axis: tuple[int, ...] | None,
    skipna: bool,
    limits: tuple[float | None, float | None] | None,
    log: bool,
    cmap: str | None,
) -> None:
    target = None if output is None else Path(resolve(output).path_for_writing())
    data, key = _open(file, path, index)
    if data.shape is None and target is None and key is Ellipsis:
        print(f"empty, {data.dtype}")
        return
    packing = data._place.ask(lambda found: found.variable(data.name).encoding.packing)
    if reduce and not unpack:  # a reduction of stored numbers would include the fill values
        unpack = not packing.is_plain or data.dtype.kind == "f"
        if not unpack and packing.unwritten is not None:  # integers without gaps stay integers, and so exact
            unpack = packing.unwritten in data.lazy[key]
    view = (data.unpacked if unpack else data.lazy)[key]
    values: _export.Values = view
    if reduce:
        with reporting_together("", view.nbytes):
            values = np.asarray(_reduced(view, reduce, axis, skipna))
    if target is None:
        print(_as_text(values))
    elif target.suffix.lower() in labelled_output.SUFFIXES:
        with copying.reporting(values.nbytes, skip_unsupported):
            entry = labelled_output.entry_of(data, view, str(target))
            if reduce:
                axes = tuple(at % view.ndim for at in axis or range(view.ndim))
                entry = labelled_output.reduced(entry, reduce, axes, np.asarray(values))
            labelled_output.write(data, entry, str(target), overwrite=overwrite)
    else:
        options = {}
        if target.suffix.lower() == ".png":
            marks = packing.marks if packing.unwritten is None else (*packing.marks, packing.unwritten)
            options["style"] = Style(*limits or (None, None), log, cmap, () if unpack or reduce else marks)
        with reporting_together("", values.nbytes) as advance:
            _export.write(values, target, advance, source=Path(data.source), **options)


def _reduced(view: View, name: str, axis: tuple[int, ...] | None, skipna: bool) -> Any:
    if name in ("any", "all"):  # these have no skipna, and take NaN as true
        truths = (view != 0) & (view == view) if skipna and name == "any" else view
        return getattr(truths, name)(axis)
    if (quantile := _quantile_in(name)) is not None:
        return view.quantile(quantile, axis, skipna=skipna)
    return getattr(view, name)(axis, skipna=skipna)


def run_explain(file: str, path: str | None, index: tuple[Any, ...] | None, json: bool) -> None:
    data, key = _open(file, path, index)
    view = data.lazy[key]
    explanation = view.explain()
    if json:
        print(json_text.dumps({"shape": view.shape, "dtype": str(view.dtype), **dataclasses.asdict(explanation)}))
    else:
        print(f"result    {view.shape} {view.dtype}\n{explanation}")


def _as_text(view: _export.Values) -> str:
    """As NumPy prints it, with every digit. Of a large slice, only the corners that are shown are read."""
    if not view.shape:
        value = np.asarray(view)[()]
        text = as_text(value)
        return "\n".join(map(printable, text.expandtabs().splitlines())) if isinstance(text, str) else str(text)
    if view.size <= _MOST_PRINTED:
        return np.array2string(as_text(np.asarray(view)), floatmode="unique")
    ends = [[slice(0, _EDGE), slice(-_EDGE, None)] if size > 2 * _EDGE else [slice(None)] for size in view.shape]
    corners = np.zeros([min(size, 2 * _EDGE + 1) for size in view.shape], view.dtype)
    for corner in itertools.product(*ends):
        corners[corner] = np.asarray(view[corner])
    text = np.array2string(as_text(corners), threshold=0, edgeitems=_EDGE, floatmode="unique")
    return f"{text}\nshape {view.shape}, {view.dtype}; -o writes all of it"
