"""A pandas DataFrame as a group, with an array for each column. It is a part of the checkpoint format."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from slabwise._base.errors import StorageError
from slabwise._base.foreign import is_instance
from slabwise._formats.checkpoint import IndexLevel, Members

KINDS = ("dataframe", "series", "column")


def _pandas() -> Any:
    return importlib.import_module("pandas")


class _Column:
    """A column that is stored as a group, because NumPy lacks its dtype or some of its objects are missing."""

    def __init__(self, **parts: Any) -> None:
        self.parts = parts


def encoded(value: Any) -> tuple[str, Members] | None:
    """The marker and members of a table. None for other values, and for a Series that one array can hold."""
    if isinstance(value, _Column):
        return "column", Members(value.parts.items())
    is_series = is_instance(value, "pandas", "Series")
    if not is_series and not is_instance(value, "pandas", "DataFrame"):
        return None
    index = value.index
    is_counted = isinstance(index, _pandas().RangeIndex) and (index.start, index.step, index.name) == (0, 1, None)
    if is_series and is_counted and isinstance(_column(value), np.ndarray):
        return None
    columns = [(value.name, value)] if is_series else list(value.items())
    levels = [(IndexLevel(name), index.get_level_values(at)) for at, name in enumerate(index.names)]
    if is_counted and (columns or index.empty):  # the length of the columns implies such an index
        levels = []
    return "series" if is_series else "dataframe", Members([(key, _column(each)) for key, each in levels + columns])


def _column(column: Any) -> Any:
    values, dtype = column.array, column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return column.to_numpy()
    if dtype.name == "category":
        return _Column(codes=values.codes, categories=_column(dtype.categories), ordered=bool(dtype.ordered))
    if getattr(dtype, "tz", None) is not None:
        return _Column(utc=values.tz_convert(None).to_numpy(), zone=str(dtype.tz))
    missing = np.asarray(values.isna())
    present = values[~missing].tolist()
    if dtype.name in ("str", "object") and not missing.any() and all(isinstance(item, str) for item in present):
        return np.array(present, object)
    return _Column(values=present, missing=missing, dtype=str(dtype))


def decoded(kind: str, members: Members, label: str) -> Any:
    """The inverse of `encoded`. Without pandas, it gives a dict of the members."""
    try:
        pandas = _pandas()
    except ImportError:
        return {(key.name or "index") if isinstance(key, IndexLevel) else key: value for key, value in members.pairs}
    try:
        return _decoded_column(pandas, dict(members.pairs)) if kind == "column" else _table(pandas, kind, members)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise StorageError(f"{label} is marked as a {kind}, but holds none: {error!s:.200}.") from None


def _decoded_column(pandas: Any, parts: dict[str, Any]) -> Any:
    if "codes" in parts:
        return pandas.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
    if "utc" in parts:
        return pandas.DatetimeIndex(parts["utc"], tz="UTC").tz_convert(parts["zone"]).array
    objects = np.full(len(parts["missing"]), None)
    objects[~parts["missing"]] = np.fromiter(parts["values"], object, len(parts["values"]))
    return pandas.Series(objects, dtype=parts["dtype"])


def _table(pandas: Any, kind: str, members: Members) -> Any:
    levels = [pandas.Index(value, name=key.name) for key, value in members.pairs if isinstance(key, IndexLevel)]
    columns = [(key, value) for key, value in members.pairs if not isinstance(key, IndexLevel)]
    table = pandas.DataFrame({at: value for at, (_, value) in enumerate(columns)}, copy=False)
    if levels:
        index = pandas.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
        table = table.set_axis(index) if columns else pandas.DataFrame(index=index)
    if kind == "series":
        return table[0].rename(columns[0][0])
    return table.set_axis(pandas.Index([key for key, _ in columns]), axis=1)
