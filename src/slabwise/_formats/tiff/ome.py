"""What OME-TIFF's XML says beyond the shapes that tifffile takes from it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from slabwise._base.cached import cached_property

_STEPS = {"PhysicalSizeX": "µm", "PhysicalSizeY": "µm", "PhysicalSizeZ": "µm", "TimeIncrement": "s"}  # default units


class Ome:
    def __init__(self, text: str | None) -> None:
        self._text = text or ""

    @cached_property
    def _root(self) -> ElementTree.Element:
        with suppress(ElementTree.ParseError):  # tifffile then does without it too
            return ElementTree.fromstring(self._text)
        return ElementTree.Element("OME")

    def _is_own(self, data: ElementTree.Element) -> bool:
        uuid = data.findtext("{*}UUID")
        return uuid is None or self._root.get("UUID") in (None, uuid)

    def other_file(self) -> str | None:
        """The name of another file that holds part of this file's images or their metadata, if there is one."""
        if "UUID>" not in self._text and "BinaryOnly" not in self._text:
            return None
        if (binary := self._root.find("{*}BinaryOnly")) is not None:
            return binary.get("MetadataFile", "another")
        for pixels in self._root.iterfind("{*}Image/{*}Pixels"):
            parts = pixels.findall("{*}TiffData")
            places = {data.findtext("{*}UUID", self._root.get("UUID")) for data in parts}
            if len(places) > 1 and any(map(self._is_own, parts)):
                other = next((data for data in parts if not self._is_own(data)), parts[-1]).find("{*}UUID")
                return "another" if other is None else other.get("FileName", "another")
        return None

    @cached_property
    def _by_page(self) -> dict[str, ElementTree.Element]:
        images = self._root.iterfind("{*}Image/{*}Pixels")
        return {
            data.get("IFD", "0"): each for each in images for data in each.iterfind("{*}TiffData") if self._is_own(data)
        }

    def steps(self, page: int) -> dict[str, Any]:
        """The pixel sizes and time step of the image whose planes start at this page."""
        found: dict[str, Any] = {}
        if (pixels := self._by_page.get(str(page))) is not None:
            for name, unit in _STEPS.items():
                with suppress(ValueError):
                    found |= {name: float(pixels.get(name, "")), f"{name}Unit": pixels.get(f"{name}Unit", unit)}
        return found
