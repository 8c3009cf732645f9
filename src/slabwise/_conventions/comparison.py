"""Whether the encodings of two arrays are equal, convertible or in conflict, for joins, appends and overwrites."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import element_bytes, slabs
from slabwise._conventions.attributes import are_alike
from slabwise._conventions.conversion import convert
from slabwise._conventions.encoding import TERMS, UNITS, Coordinate, Encoding
from slabwise._conventions.grids import PIXEL_SIZE, PLACE, axes_of_the_place
from slabwise._conventions.packing import PACKING
from slabwise._conventions.units import Units, common_units

_BLOCK_BYTES, _MOST_REMEMBERED = 2**22, 64
_NOISE = 1e-6  # the rounding error allowed in a coordinate, relative to the grid's spacing


class Comparison(NamedTuple):
    is_same: bool  # a stored number means the same in both
    conflict: str | None = None  # why no conversion can make it so


def compare(one: Encoding, other: Encoding, *, axes: Collection[int] | None = None) -> Comparison:
    """Compare two encodings, and with `axes` also the order of their dimensions and the coordinates on those axes.

    An attribute that only one of them has is no conflict.
    """
    ours, theirs = one.units, other.units
    are_stated = bool(ours.text and theirs.text) or ours.is_date or theirs.is_date
    if are_stated and ours.quantity != theirs.quantity:
        stated = [f"the units {each}" if each.text else "no units" for each in (theirs, ours)]
        return Comparison(False, f"{other.label} has {stated[0]:.200}, but {one.label} has {stated[1]:.200}.")
    for name in _decisive(one, other, axes):
        if not agree_on(name, one, other):
            values = (np.asarray(each.attrs[name], object).tolist() for each in (one, other))
            return _conflict(one, other, f"the {name}", *values)
    if axes is not None:
        shared = set(filter(None, one.dims)).intersection(other.dims)
        if [name for name in one.dims if name in shared] != [name for name in other.dims if name in shared]:
            return _conflict(one, other, "the dimensions", one.dims, other.dims)
        if conflict := _compare_coordinates(one, other, set(axes)):
            return Comparison(False, conflict)
    return Comparison(one.packing.is_same(other.packing) and (ours == theirs or not are_stated))


def _decisive(one: Encoding, other: Encoding, axes: Collection[int] | None) -> list[str]:
    """The attributes of both that have to agree."""
    if not (stated := (one.attrs.keys() & other.attrs.keys()).difference(PACKING, UNITS)):
        return []
    if "grid_mapping_name" in stated:  # each version of GDAL words the same projection in its own way
        stated.discard("crs_wkt")
    if "voxel_size" not in stated:  # then it is not MRC's
        stated.discard("origin")
    on_grid = () if axes is None else PIXEL_SIZE + PLACE * axes_of_the_place(one.dims).issubset(axes)
    return [name for name in (*TERMS, *on_grid) if name in stated]


def agree_on(name: str, one: Encoding, other: Encoding) -> bool:
    """Compare an attribute that both have. Pixel sizes get a loose tolerance, as they often come from float32."""
    tolerance = 1e-12 if name in PLACE else 1e-5 if name in PIXEL_SIZE else 2e-7
    return are_alike(one.attrs[name], other.attrs[name], tolerance=tolerance)


def _conflict(one: Encoding, other: Encoding, what: str, ours: object, theirs: object) -> Comparison:
    return Comparison(False, f"{other.label} has {what} {theirs!s:.200}, but {one.label} has {ours!s:.200}.")


def _compare_coordinates(one: Encoding, other: Encoding, axes: set[int]) -> str | None:
    own = one.coordinates(axes) if axes else ()
    for theirs in other.coordinates(axes) if own else ():
        for ours in own:
            is_pair = ours.name == theirs.name or (ours.is_index and theirs.is_index)
            if is_pair and ours.axes == theirs.axes and not _is_known(ours, theirs):
                if not ours.axes:  # it labels the whole part, or describes its projection
                    terms = (each.encoding.with_units(Units()) for each in (ours, theirs))
                    if conflict := compare(*terms).conflict:
                        return conflict
                elif how := difference(ours, theirs):
                    return f"{other.label} has {theirs.name!r} {how} {one.label}."
    return None


def _is_known(ours: Coordinate, theirs: Coordinate) -> bool:
    return theirs.key is not None and (ours.key == theirs.key or theirs.key in (ours.equals or ()))


def common(encodings: Sequence[Encoding], *, is_for_xarray: bool = False) -> Encoding:
    """An encoding into which all of these can be converted. They must differ, but not conflict."""
    first, all_units = encodings[0], [each.units for each in encodings if each.units.text]
    packings = [each.packing for each in encodings]
    are_whole = all(each.raw.kind in "iu" and not each.is_scaled for each in packings)
    # float64 would round nanoseconds, and int64 can show a missing date.
    are_long_dates = are_whole and first.units.is_date and any(each.raw.itemsize == 8 for each in packings)
    if len(set(all_units)) < 2:
        dtype = np.result_type(*(each.dtype for each in packings))
        return first.with_packing(np.dtype("i8") if are_long_dates else dtype)
    is_exact = are_long_dates or (are_whole and all(each.is_plain for each in packings))
    # xarray decodes to nanoseconds, where fractional days would show their rounding error. So use a finer unit.
    fine_ns = 10**9 if min(each.step for each in all_units) > 10**9 else 1000
    longest_ns = fine_ns if is_for_xarray and not is_exact and first.units.is_date else 0
    return first.with_packing(np.dtype("i8" if is_exact else "f8")).with_units(common_units(all_units, longest_ns))


def difference(ours: Coordinate, theirs: Coordinate) -> str | None:
    """None if the physical values are equal. Otherwise a phrase for a message, such as "with other values than"."""
    if _is_known(ours, theirs):
        return None
    if ours.shape != theirs.shape:
        return f"with the shape {theirs.shape}, which is {ours.shape} in"
    is_same, conflict = compare(ours.encoding, theirs.encoding)
    if conflict:
        return f"with another meaning ({conflict.removesuffix('.')}) than"
    target = None if is_same else common([ours.encoding, theirs.encoding])
    for where in slabs(ours.shape, _BLOCK_BYTES // element_bytes(ours.encoding.packing.stored) + 1):
        left, right = (
            each.read(where) if target is None else convert(each.read(where), each.encoding, target)
            for each in (ours, theirs)
        )
        if not _are_equal(left, right):
            is_reversed = left.ndim == 1 and _are_equal(left, right[::-1])
            return "in the opposite order to" if is_reversed else "with other values than"
    if ours.equals is not None and len(ours.equals) < _MOST_REMEMBERED:
        ours.equals.add(theirs.key)
    return None


def _are_equal(left: NDArray[Any], right: NDArray[Any]) -> bool:
    kinds = {left.dtype.kind, right.dtype.kind}
    if kinds <= set("OSUT"):  # text is the same however it is stored
        return _as_bytes(left) == _as_bytes(right)
    if not kinds <= set("biufc"):
        return len(kinds) == 1 and left.astype(right.dtype).tobytes() == right.tobytes()
    if np.array_equal(left, right, equal_nan=True):
        return True
    if kinds != {"f"}:
        return False
    with np.errstate(all="ignore"):
        narrow = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
        spacing = np.nan_to_num(abs(np.diff(left.ravel())).min(initial=np.inf), posinf=0)
        is_equal = (left.astype(narrow) == right.astype(narrow)) | (abs(left - right) <= _NOISE * spacing)
    return bool((is_equal | (np.isnan(left) & np.isnan(right))).all())


def _as_bytes(block: NDArray[Any]) -> list[Any]:
    items = (item.encode(errors="surrogateescape") if isinstance(item, str) else item for item in block.flat)
    return [item if isinstance(item, bytes) else np.asarray(item).tolist() for item in items]
