"""A plane as a .npy file, as a .csv file for spreadsheets, or as the Python that reads it."""

from __future__ import annotations

import codecs
import csv
import math
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _export
from slabwise._api.dataset import Dataset
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._viewer.limits import MAX_EXPORTED_ELEMENTS, check_limit
from slabwise._viewer.planes import Plane
from slabwise._viewer.text import as_text

_CELLS_AT_ONCE = 2**14


def _in_order(plane: Plane) -> tuple[int | None, ...]:
    """The frames are the channels of a colour picture, which come last."""
    return (*plane.kept[1:], plane.kept[0])


def export(plane: Plane, suffix: str, file: IO[bytes]) -> None:
    if suffix not in (".npy", ".csv"):
        raise BadValueError(f"The server exports .npy and .csv, not {suffix!r}.")
    check_limit(math.prod(plane.shape), MAX_EXPORTED_ELEMENTS, "elements exported")
    absent = tuple(side for side, axis in enumerate(_in_order(plane)) if axis is None)
    values = np.moveaxis(plane.read(), 0, -1).squeeze(absent)
    if suffix == ".csv" and values.ndim > 2:
        raise BadValueError("A .csv file holds one channel of a colour picture. Fix that axis, or save .npy.")
    quantity, operation = plane.quantity, Operation()
    if suffix == ".npy":
        _export.write_npy(values, file, lambda _: None)
    elif values.dtype.kind in "biufc" and not quantity.names and not quantity.calendar:
        _export.write_csv(values, file, lambda _: operation.check())
    else:
        # The mark tells a spreadsheet that this is UTF-8. Quotes keep it from splitting text at semicolons or tabs.
        text = codecs.getwriter("utf-8-sig")(file, "backslashreplace")
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in _records(plane, values) if values.dtype.names else _rows(plane, values):
            operation.check()
            writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    if isinstance(value, int | np.integer | np.floating):
        return value
    text = as_text(value, sys.maxsize)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _rows(plane: Plane, values: NDArray[Any]) -> Iterator[Iterable[Any]]:
    table, quantity = values if values.ndim == 2 else values.reshape(-1, 1), plane.quantity
    width = table.shape[1]
    for top in range(0, len(table), height := max(_CELLS_AT_ONCE // width, 1)):
        items = quantity.spelled(table[top : top + height].reshape(-1))
        yield from (items[start : start + width] for start in range(0, len(items), width))


def _records(plane: Plane, values: NDArray[Any]) -> Iterator[Iterable[Any]]:
    """A row for each record. Where there are two axes, it starts with the record's indices."""
    names, records = values.dtype.names or (), values.reshape(-1)
    axes = [axis for axis in plane.kept if axis is not None] if values.ndim == 2 else []
    sizes = plane.variable.values(stored=True).shape
    yield [*(f"axis {axis}" for axis in axes), *names]
    for start in range(0, len(records), _CELLS_AT_ONCE):
        part = records[start : start + _CELLS_AT_ONCE]
        places = np.divmod(np.arange(start, start + len(part)), values.shape[1]) if axes else ()
        kept = [range(sizes[axis])[plane.key[axis]] for axis in axes]
        indices = [each.start + place * each.step for each, place in zip(kept, places, strict=True)]
        yield from zip(*indices, *(plane.field_quantity(name).spelled(part[name]) for name in names), strict=True)


def python(plane: Plane, opening: str | None) -> str:
    """Code that leaves the plane in `values`. Without the `opening` of a Dataset, it takes the array from `data`."""
    sizes, shown = plane.variable.values(stored=True).shape, [axis for axis in _in_order(plane) if axis is not None]
    parts, remaining = [], []
    for axis, (size, part) in enumerate(zip(sizes, plane.key, strict=True)):
        indices = range(size)[part]
        if axis in shown or len(indices) > 1:
            remaining.append(axis)
            parts.append(":" if indices == range(size) else f"{indices.start}:{indices.stop}")
        else:
            parts.append(str(indices.start))
    array, reduced = plane.variable.array, tuple(n for n, axis in enumerate(remaining) if axis not in shown)
    lazily = "" if not isinstance(array, Dataset) else ".lazy" if plane.is_stored else ".unpacked"
    lines = [f"data = {opening}" if opening else "# `data` is what was passed to sw.view."]
    lines.append(f"part = data{lazily}[{', '.join(parts) or '...'}]")
    result = "np.asarray(part)" if isinstance(array, np.ndarray) else "part.read()"
    if reduced:

        def call(name: str) -> str:
            in_memory = isinstance(array, np.ndarray)
            return f"np.nan{name}(part, axis={reduced})" if in_memory else f"part.{name}(axis={reduced}, skipna=True)"

        result = call(plane.projection)
        if plane.projection == "sum" and plane.values.dtype.kind in "fc":
            result = f"np.where(np.isnan({call('max')}), np.nan, {result})"
    if (order := tuple(map(sorted(shown).index, shown))) != tuple(range(len(shown))):
        result += ".T" if len(order) == 2 else f".transpose{order}"
    lines.append(f"values = {result}")
    imports = ["import numpy as np"] * ("np." in result) + ["import slabwise as sw"] * bool(opening)
    return "\n".join([*imports, "", *lines]).lstrip()
