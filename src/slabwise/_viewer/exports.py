"""A plane as a .npy file, as a .csv file for spreadsheets, or as the Python that reads it."""

from __future__ import annotations

import codecs
import csv
import io
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _export
from slabwise._api.dataset import Dataset
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._viewer.axes import Axis, with_axis
from slabwise._viewer.limits import MAX_EXPORTED_ELEMENTS, check_limit
from slabwise._viewer.planes import Plane, wider_dtype
from slabwise._viewer.quantities import Quantity
from slabwise._viewer.text import as_text

_CELLS_AT_ONCE = 2**14


def _in_order(plane: Plane) -> tuple[int | None, ...]:
    """The axes in the order of the export. Frames are the channels of a colour picture, so they come last."""
    return (*plane.kept[1:], plane.kept[0])


def export(plane: Plane, suffix: str, file: IO[bytes], name: str, kept: Sequence[tuple[str, Plane]] = ()) -> None:
    """`name` is the heading of a line's column, and `kept` has further lines with their headings."""
    if suffix not in (".npy", ".csv"):
        raise BadValueError(f"The server exports .npy and .csv, not {suffix!r}.")
    check_limit(math.prod(plane.shape), MAX_EXPORTED_ELEMENTS, "elements exported")
    if suffix == ".csv" and _axis_of_line(plane) is not None:
        _write_lines([(name, plane), *kept], file)
        return
    absent = tuple(side for side, axis in enumerate(_in_order(plane)) if axis is None)
    values = np.moveaxis(plane.read(), 0, -1).squeeze(absent)
    if suffix == ".csv" and values.ndim > 2:
        raise BadValueError("A .csv file holds one channel of a colour picture. Fix that axis, or save .npy.")
    quantity, operation = plane.quantity, Operation()
    if suffix == ".npy":
        _export.write_npy(values, file, lambda _: None)
    elif values.dtype.kind in "biufc" and not quantity.has_labels:
        _export.write_csv(values, file, lambda _: operation.check())
    else:
        _write_text(_records(plane, values) if values.dtype.names else _rows(plane, values), file)


def _write_text(rows: Iterable[Iterable[Any]], file: IO[bytes]) -> None:
    # The BOM tells a spreadsheet that this is UTF-8. Quotes keep it from splitting text at semicolons or tabs.
    text, operation = codecs.getwriter("utf-8-sig")(file, "backslashreplace"), Operation()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        operation.check()
        writer.writerow(map(_cell, row))


class _Column(NamedTuple):
    name: str
    quantity: Quantity
    values: NDArray[Any]

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.quantity.label})" if self.quantity.label else self.name


def _axis_of_line(plane: Plane) -> int | None:
    shown = [axis for axis in plane.kept if axis is not None]
    return shown[0] if len(shown) == 1 and not plane.values.dtype.names else None


def _x_column(plane: Plane) -> _Column:
    if (number := _axis_of_line(plane)) is None or (indices := plane.indices(number)).step < 0:
        raise BadValueError("A line runs forwards along one axis.")

    def column(axis: Axis) -> _Column:
        return _Column(axis.label, axis.quantity, axis.read(indices))

    return with_axis(plane.variable, number, column)


def _write_lines(lines: list[tuple[str, Plane]], file: IO[bytes]) -> None:
    """Each line follows its X column, unless that equals the previous one. A short column ends in empty cells."""
    check_limit(sum(math.prod(plane.shape) for _, plane in lines), MAX_EXPORTED_ELEMENTS, "elements exported")
    columns: list[_Column] = []
    last = None
    for name, plane in lines:
        x = _x_column(plane)
        if last is None or last[:2] != x[:2] or not np.array_equal(last.values, x.values):
            columns.append(last := x)
        columns.append(_Column(name, plane.quantity, plane.read().reshape(-1)))
    starts, operation = range(0, max(len(each.values) for each in columns), _CELLS_AT_ONCE), Operation()
    blocks = ([each.values[start : start + _CELLS_AT_ONCE] for each in columns] for start in starts)
    if any(each.values.dtype.kind not in "biufc" or each.quantity.has_labels for each in columns):
        spelled = ([each.quantity.spelled(part) for each, part in zip(columns, block, strict=True)] for block in blocks)
        rows = (row for block in spelled for row in zip_longest(*block, fillvalue=""))
        _write_text(chain([[each.heading for each in columns]], rows), file)
        return
    # The headings start with "#" so that NumPy skips them. The first cannot be quoted, so it loses separators.
    headings = io.StringIO(newline="")
    first, *others = (" ".join(each.heading.split()) for each in columns)
    csv.writer(headings, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(map(_cell, others))
    first = re.sub('[,;"]', " ", first)
    file.write(f"# {first},{headings.getvalue()}".encode(errors="backslashreplace"))
    for block in blocks:
        operation.check()
        cells = zip_longest(*(part.astype(str).tolist() for part in block), fillvalue="")
        file.write("".join(",".join(row) + "\n" for row in cells).encode())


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
    kept = list(map(plane.indices, axes))
    yield [*(f"axis {axis}" for axis in axes), *names]
    for start in range(0, len(records), _CELLS_AT_ONCE):
        part = records[start : start + _CELLS_AT_ONCE]
        places = np.divmod(np.arange(start, start + len(part)), values.shape[1]) if axes else ()
        indices = [each.start + place * each.step for each, place in zip(kept, places, strict=True)]
        yield from zip(*indices, *(plane.field_quantity(name).spelled(part[name]) for name in names), strict=True)


def python(plane: Plane, opening: str | None) -> str:
    """Code that leaves the plane in `values`. Without the `opening` of a Dataset, it takes the array from `data`."""
    sizes, shown = plane.variable.shape, [axis for axis in _in_order(plane) if axis is not None]
    parts, remaining = [], []
    for axis, size in enumerate(sizes):
        indices = plane.indices(axis)
        if axis in shown or len(indices) > 1:
            remaining.append(axis)
            ends = f"{indices.start}:{indices.stop if indices.stop >= 0 else ''}"
            parts.append(":" if indices == range(size) else ends + f":{indices.step}" * (indices.step != 1))
        else:
            parts.append(str(indices.start))
    array, reduced = plane.variable.array, tuple(n for n, axis in enumerate(remaining) if axis not in shown)
    lazily = "" if not isinstance(array, Dataset) else ".lazy" if plane.is_stored else ".unpacked"
    lines = [f"data = {opening}" if opening else "# `data` is what was passed to sw.view."]
    lines.append(f"part = data{lazily}[{', '.join(parts) or '...'}]")
    result = "np.asarray(part)" if isinstance(array, np.ndarray) else "part.read()"
    if plane.variable.is_characters:
        result = f'np.ascontiguousarray(part).view("{plane.values.dtype.str[1:]}")[..., 0]'
    if reduced:

        def call(name: str) -> str:
            dtype = plane.values.dtype
            part, wider = "abs(part)" if dtype.kind == "c" and name == "max" else "part", wider_dtype(dtype, name)
            options = f"axis={reduced}" + f', dtype="{wider}"' * bool(wider)
            in_memory = isinstance(array, np.ndarray)
            return f"np.nan{name}({part}, {options})" if in_memory else f"{part}.{name}({options}, skipna=True)"

        result = call(plane.projection)
        if plane.projection == "sum" and plane.values.dtype.kind in "fc":
            result = f"np.where(np.isnan({call('max')}), np.nan, {result})"
    if (order := tuple(map(sorted(shown).index, shown))) != tuple(range(len(shown))):
        result += ".T" if len(order) == 2 else f".transpose{order}"
    lines.append(f"values = {result}")
    imports = ["import numpy as np"] * ("np." in result) + ["import slabwise as sw"] * bool(opening)
    return "\n".join([*imports, "", *lines]).lstrip()
