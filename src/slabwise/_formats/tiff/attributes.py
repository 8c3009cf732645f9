"""The tags that say what a page's values mean and where they lie, as attributes that any format can hold."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np

OF_EACH_PAGE = {
    274: "Orientation",
    282: "XResolution",
    283: "YResolution",
    286: "XPosition",
    287: "YPosition",
    296: "ResolutionUnit",
    320: "ColorMap",
    33550: "ModelPixelScaleTag",
    33922: "ModelTiepointTag",
    34264: "ModelTransformationTag",
    34735: "GeoKeyDirectoryTag",
    34736: "GeoDoubleParamsTag",
    34737: "GeoAsciiParamsTag",
    42112: "GDAL_METADATA",
    42113: "GDAL_NODATA",
    50844: "RPCCoefficientTag",
}
_OF_THE_FIRST = {262: "PhotometricInterpretation", 270: "ImageDescription", 305: "Software", 306: "DateTime"}
_RATIONALS, _IMAGEJ_METADATA = (282, 283, 286, 287), 50839
# What a reduced image shares with the full one.
OF_VALUES = ("ColorMap", "LUTs", "_FillValue", "scale_factor", "add_offset", "units", "scales", "offsets")


def of_pages(pages: list[Any]) -> dict[str, Any]:
    """A tag is one attribute if the pages that have it agree, and otherwise a list with a value or None per page."""
    distinct = {page: _of_page(page) for page in dict.fromkeys(pages) if page is not None}
    found = _tags(next(iter(distinct)), _OF_THE_FIRST)
    for name in dict.fromkeys(name for each in distinct.values() for name in each):
        values = [each[name] for each in distinct.values() if name in each]
        if len({repr(np.asarray(value).tolist()) for value in values}) == 1:
            found[name] = values[0]
        else:
            each = (distinct.get(page, {}).get(name) for page in pages)
            found[f"{name}_by_page"] = [np.asarray(value).tolist() for value in each]
    return found


def _of_page(page: Any) -> dict[str, Any]:
    found = _tags(page, OF_EACH_PAGE)
    with suppress(TypeError, ValueError, LookupError):  # the tags themselves are still there
        keys = page.geotiff_tags or {}
        found |= {name: _plain(value) for name, value in keys.items() if str(name).endswith("GeoKey")}
    if (mark := nodata(page)) is not None and mark.dtype.kind != "b":
        found["_FillValue"] = mark
    if isinstance(text := found.get("GDAL_METADATA"), str):
        found |= _gdal_packing(text, page.samplesperpixel)
    return {name: value for name, value in found.items() if value is not None}


def _tags(page: Any, names: dict[int, str]) -> dict[str, Any]:
    found = {}
    for code, name in names.items():
        value = page.tags.valueof(code)
        if code in _RATIONALS and isinstance(value, tuple) and len(value) == 2:
            value = value[0] / value[1] if value[1] else None
        if (value := _plain(value)) is not None:
            found[name] = value
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("\0", "\n")  # a tag may hold several strings
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else value
    if isinstance(value, tuple | list | np.ndarray) and (array := np.array(value)).dtype.kind in "iuf":
        return array.astype(array.dtype.newbyteorder("="))
    return None


def nodata(page: Any) -> Any:
    """GDAL's nodata value as a scalar of the page's dtype. None if it is missing or does not fit."""
    if not isinstance(text := page.tags.valueof(42113), str) or page.dtype is None:
        return None
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        number = int(text) if re.fullmatch(r"\s*[-+]?[0-9]+\s*", text) else float(text.replace(",", "."))
        if page.dtype.kind in "fc":
            mark = page.dtype.type(number)
            return mark if np.isinf(mark) == np.isinf(float(number)) else None
        mark = page.dtype.type(int(number))
        return mark if int(mark) == number else None
    return None


def _gdal_packing(text: str, bands: int) -> dict[str, Any]:
    """GDAL's scale and offset: as CF's attributes if all bands agree, and otherwise as lists."""
    found: dict[str, Any] = {}
    with suppress(ElementTree.ParseError, ValueError):
        items = {(item.get("role"), item.get("sample")): item.text for item in ElementTree.fromstring(text)}
        scales, offsets, units = (
            [items.get((role, str(band))) or usual for band in range(min(bands, 2**16))]
            for role, usual in (("scale", "1"), ("offset", "0"), ("unittype", ""))
        )
        packings = [(float(scale), float(offset)) for scale, offset in zip(scales, offsets, strict=True)]
        if len(set(packings)) > 1:
            found["scales"], found["offsets"] = np.array(packings).T.copy()
        elif set(packings) - {(1, 0)}:
            found["scale_factor"], found["add_offset"] = packings[0]
        if len(set(units)) == 1 and units[0]:
            found["units"] = units[0]
    return found


def of_imagej(page: Any) -> dict[str, Any]:
    """ImageJ's calibration, with OME's names for the pixel sizes."""
    lines = (line.partition("=") for line in (page.imagej_description or "").splitlines())
    stated = {name: re.sub(r"\\u([0-9a-fA-F]{4})", _character, value.strip()) for name, _, value in lines}
    found: dict[str, Any] = {}
    if unit := stated.get("unit"):
        for axis, resolution in _tags(page, {282: "X", 283: "Y"}).items():
            if isinstance(resolution, float) and resolution:
                found |= _step(f"PhysicalSize{axis}", 1 / resolution, stated.get(f"{axis.lower()}unit", unit))
        found |= _step("PhysicalSizeZ", stated.get("spacing", ""), stated.get("zunit", unit))
    found |= _step("TimeIncrement", stated.get("finterval", ""), stated.get("tunit", "s"))
    with suppress(KeyError, ValueError):
        if stated["cf"] == "0":  # a straight line, which is also how it stores signed 16-bit integers
            found |= {"scale_factor": float(stated["c1"]), "add_offset": float(stated["c0"])}
    with suppress(AttributeError, ValueError):
        if (tables := _plain(page.tags.valueof(_IMAGEJ_METADATA).get("LUTs"))) is not None:
            found["LUTs"] = tables
    return found


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)).encode(errors="replace").decode().replace("\0", "")


def _step(name: str, size: str | float, unit: str) -> dict[str, Any]:
    with suppress(ValueError):
        return {name: float(size), f"{name}Unit": unit}
    return {}
