"""The Encoding: all that gives an array's numbers their meaning."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape
from slabwise._conventions.attributes import as_text
from slabwise._conventions.grids import PIXEL_SIZE, PLACE
from slabwise._conventions.packing import LIMITS, PACKING, Packing
from slabwise._conventions.units import Units, parse_units
from slabwise._selection.selection import Where

UNITS = ("units", "calendar")
# Nothing converts between two values of these: the meanings of codes, a direction, and the terms of a map projection.
TERMS = (
    *("flag_values", "flag_masks", "flag_meanings", "positive", "_Encoding", "grid_mapping_name", "standard_parallel"),
    *("longitude_of_central_meridian", "longitude_of_projection_origin", "latitude_of_projection_origin"),
    *("false_easting", "false_northing", "grid_north_pole_latitude", "grid_north_pole_longitude"),
    *("straight_vertical_longitude_from_pole", "scale_factor_at_projection_origin", "scale_factor_at_central_meridian"),
    *("perspective_point_height", "azimuth_of_central_line", "north_pole_grid_longitude", "sweep_angle_axis"),
    *("earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening", "longitude_of_prime_meridian"),
    *("crs_wkt", "ProjectedCSTypeGeoKey", "GeographicTypeGeoKey"),
)
ENCODING = (*PACKING, *UNITS, *TERMS, *PIXEL_SIZE, *PLACE)


class Coordinate(NamedTuple):
    name: str
    axes: tuple[int, ...]  # of the array that it labels
    is_index: bool  # it is a dimension coordinate, as `lat` is for the dimension "lat"
    shape: Shape
    encoding: Encoding
    read: Callable[[Where], NDArray[Any]]  # gives stored numbers
    key: Hashable = None  # equal only for the same elements of the same array
    equals: set[Hashable] | None = None  # caches the keys of coordinates that were found equal to it


def _none(axes: Set[int]) -> Sequence[Coordinate]:
    return ()


@dataclass(frozen=True, eq=False)
class Encoding:
    label: str  # of the array, for messages
    packing: Packing
    units: Units
    attrs: Mapping[str, Any]  # those of ENCODING that it has
    dims: tuple[str | None, ...] = ()
    coordinates: Callable[[Set[int]], Sequence[Coordinate]] = _none  # gives those that lie only along these axes
    start: str = ""  # the date from which NeXus counts a time, and which it keeps apart from the units

    @classmethod
    def of(cls, label: str, dtype: np.dtype[Any], attrs: Mapping[str, Any], *, is_netcdf: bool = False) -> Encoding:
        attrs = {name: value for name, value in attrs.items() if name in ENCODING}
        units = parse_units(*(as_text(attrs.get(name)) for name in UNITS))
        return cls(label, Packing.of(dtype, attrs, is_netcdf=is_netcdf), units, attrs)

    @property
    def is_blank(self) -> bool:
        """Whether it has neither attributes nor dimension names, like a plain NumPy array."""
        return not self.attrs and not any(self.dims)

    def without_axes(self) -> Encoding:
        """Without dimensions and coordinates, so that it can be pickled."""
        return replace(self, dims=(), coordinates=_none)

    def without(self, names: Container[str]) -> Encoding:
        """Without these attributes. The packing and the units stay as they are."""
        return replace(self, attrs={name: value for name, value in self.attrs.items() if name not in names})

    def with_packing(self, dtype: np.dtype[Any], packing: Mapping[str, Any] | None = None) -> Encoding:
        """With these packing attributes in place of its own, or by default with none."""
        attrs = {name: value for name, value in self.attrs.items() if name not in PACKING} | dict(packing or {})
        return replace(self, packing=Packing.of(dtype, attrs), attrs=attrs)

    def as_xarray_masks(self) -> Encoding:
        """With only the masking that xarray applies: no valid range, and no default fill value of netCDF's."""
        kept = {name: value for name, value in self.packing.attrs.items() if name not in ("valid_range", *LIMITS)}
        return self if self.packing.fault else self.with_packing(self.packing.stored, kept)

    def dated(self) -> Encoding:
        """With NeXus's `start` moved into the units, as in "seconds since <start>"."""
        units = parse_units(f"{self.units.text} since {self.start}") if self.start else self.units
        return self if units.origin is None or self.units.is_date else replace(self.with_units(units), start="")

    def with_units(self, units: Units) -> Encoding:
        attrs = {name: value for name, value in self.attrs.items() if name not in UNITS}
        given = {name: text for name, text in zip(UNITS, (units.text, units.calendar), strict=True) if text}
        return replace(self, units=units, attrs=attrs | given)
