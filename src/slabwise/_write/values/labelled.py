"""Values with dimensions, coordinates and attributes, as xarray's are."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_instance
from slabwise._conventions.packing import LIMITS, SCALING, Packing
from slabwise._write.values.array import Values
from slabwise._write.values.intake import as_values

# The rest of an encoding says how the values were once packed, and would round those that have changed since.
_KEPT_ENCODING = ("units", "calendar", "coordinates", "bounds", "grid_mapping", "cell_measures", "climatology")


@dataclass(eq=False, repr=False)
class Labelled:
    """An array whose `members` are its coordinates, or a group if `values` is None."""

    values: Any
    attrs: Mapping[str, Any]
    dims: tuple[str | None, ...] = ()
    members: dict[str, Labelled] = field(default_factory=dict)
    is_coordinate: bool = False
    is_growing: bool = False


def described(value: Any, label: str, keeps_dates: bool = False) -> Labelled | None:
    """Convert an xarray object. None for any other value."""
    if isinstance(value, Labelled):
        return value
    if is_instance(value, "xarray", "DataTree"):
        group = _dataset(value.to_dataset(inherit=False), label, keeps_dates)
        group.members |= {
            name: child for name, tree in value.children.items() if (child := described(tree, label, keeps_dates))
        }
        return group
    if is_instance(value, "xarray", "Dataset"):
        return _dataset(value, label, keeps_dates)
    if is_instance(value, "xarray", "Variable"):
        value = importlib.import_module("xarray").DataArray(value)
    if not is_instance(value, "xarray", "DataArray"):
        return None
    members = _dataset(value.to_dataset(name=(own := "\0")), label, keeps_dates).members
    array = members.pop(own)
    array.members = members
    return array


def is_xarray_array(value: Any) -> bool:
    return is_instance(value, "xarray", "DataArray") or is_instance(value, "xarray", "Variable")


def has_decoded_times(value: Any) -> bool:
    """Whether xarray has decoded its times, so that the stored numbers and units will be of our choosing."""
    if not is_xarray_array(value):
        return False
    times = importlib.import_module("xarray.coding.times")
    return value.dtype.kind in "mM" or bool(times.contains_cftime_datetimes(getattr(value, "variable", value)))


def _dataset(dataset: Any, label: str, keeps_dates: bool) -> Labelled:
    """Times, and which coordinates belong to a variable, are stored by the CF conventions."""
    conventions = importlib.import_module("xarray.conventions")
    dataset = dataset.copy(deep=False)
    for name, variable in dataset.variables.items():
        if not isinstance(name, str):
            raise BadValueError(f"{label}: the variable {name!r:.60} needs a string for a name.")
        variable.attrs = _with_physical_limits(variable)
        has_fractions = variable.dtype.kind not in "iufc" and np.dtype(variable.encoding.get("dtype", "i8")).kind == "f"
        variable.encoding = {key: variable.encoding[key] for key in _KEPT_ENCODING if key in variable.encoding}
        variable.encoding |= {"dtype": "f8"} if has_fractions and "units" in variable.encoding else {}
    try:
        variables, attrs = conventions.encode_dataset_coordinates(dataset)
        for variable in variables.values():
            if variable.dtype.kind in "biufc":
                variable.attrs |= variable.encoding
            elif "_FillValue" not in variable.attrs:
                variable.encoding["_FillValue"] = None
        others = {
            name: variable
            for name, variable in variables.items()
            if variable.dtype.kind not in "iufc" and not (keeps_dates and _is_date(variable.dtype))
        }
        for variable in others.values():
            variable.encoding = {key: item for key, item in variable.encoding.items() if key not in variable.attrs}
            if variable.ndim <= 1 and variable.chunks is None and "units" not in variable.encoding:
                _choose_time_units(variable)
        variables |= conventions.cf_encoder(others, {})[0] if others else {}
    except (ValueError, TypeError, NotImplementedError, OverflowError, AttributeError) as error:
        raise BadValueError(f"{label}: xarray cannot encode it: {' '.join(str(error).split()):.400}") from None
    unlimited = dataset.encoding.get("unlimited_dims") or ()
    members = {
        name: Labelled(
            _values(variable, label),
            {key: item for key, item in variable.attrs.items() if key != "coordinates" or item is not None},
            variable.dims,
            is_coordinate=name in dataset.coords,
            is_growing=bool(variable.dims) and variable.dims[0] in unlimited,
        )
        for name, variable in variables.items()
    }
    return Labelled(None, attrs, members=members)


def _is_date(dtype: Any) -> bool:
    """Whether it is NumPy's datetime64, as opposed to pandas' type with a time zone."""
    return isinstance(dtype, np.dtype) and dtype.kind == "M"


def _with_physical_limits(variable: Any) -> dict[str, Any]:
    """xarray unpacks the values but not their valid range, outside which they would then all be missing."""
    attrs, stored = dict(variable.attrs), variable.encoding.get("dtype")
    limits = {name: attrs[name] for name in ("valid_range", *LIMITS) if name in attrs}
    if not limits or variable.dtype.kind != "f" or not attrs.keys().isdisjoint(SCALING):
        return attrs
    others = {name: value for name, value in attrs.items() if name not in limits}
    if stored is None:  # a calculation has dropped its encoding
        is_packed = all(each.dtype.kind in "iu" and each.itemsize <= 2 for each in map(np.asarray, limits.values()))
        return others if is_packed else attrs
    packing = Packing.of(np.dtype(stored), variable.encoding | limits)
    if not packing.is_scaled and packing.raw == packing.stored:
        return attrs
    scaled = replace(packing, marks=(), low=None, high=None)
    ends = zip(LIMITS[:: -1 if (packing.scale or 1) < 0 else 1], (packing.low, packing.high), strict=True)
    room = np.iinfo(packing.raw) if packing.raw.kind in "iu" else np.finfo(packing.raw)
    for name, number in ends:
        if number is not None and room.min <= number <= room.max:
            physical = scaled.unpack(np.array([number]).astype(packing.raw).view(packing.stored), "")
            others[name] = physical.astype(variable.dtype)[0]
    return others


def _choose_time_units(variable: Any) -> None:
    """xarray would count a single date in whole days, after which no later hour could be appended."""
    times = importlib.import_module("xarray.coding.times")
    if variable.size and (_is_date(variable.dtype) or times.contains_cftime_datetimes(variable)):
        unit, since, date = times.infer_datetime_units(variable.values).partition(" since ")
        variable.encoding["units"] = f"{'seconds' if unit in ('days', 'hours', 'minutes') else unit}{since}{date}"


def _values(variable: Any, label: str) -> Any:
    """A variable's values, lazily where they lie in a file. Text becomes objects, since netCDF has no fixed length."""
    if variable.dtype.kind in "OUT":
        return np.asarray(variable.values).astype(object)
    if not isinstance(variable.dtype, np.dtype):
        raise BadTypeError(f"{label}: the dtype {variable.dtype} of pandas cannot be stored. Convert it with astype.")
    if hasattr(type(variable._data), "_as_values") or is_instance(variable._data, "dask.array.core", "Array"):
        return as_values(variable._data, label)  # which knows its chunks
    if isinstance(variable._data, np.ndarray) or isinstance(variable, importlib.import_module("xarray").IndexVariable):
        return Values.of(np.asarray(variable.values, variable.dtype))
    return Values(
        variable.shape,
        variable.dtype,
        lambda where: np.asarray(variable[where].values, variable.dtype),
        is_foreign=True,
    )
