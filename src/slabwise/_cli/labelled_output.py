"""A slice, or a reduction of one, written with its attributes, its dimensions and its coordinates."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from slabwise._api import writing
from slabwise._api.dataset import Dataset
from slabwise._api.opening import open
from slabwise._api.saving import store
from slabwise._api.view import View
from slabwise._conventions.encoding import TERMS, UNITS
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._conventions.nodes import words_in
from slabwise._formats.hdf5 import scales
from slabwise._formats.zarr.hierarchy import is_zarr_output
from slabwise._handles.handle import OpenNode
from slabwise._stores.opening import resolve

if TYPE_CHECKING:
    from slabwise._write.tree.entries import Entry

SUFFIXES = (".h5", ".hdf5", ".nxs", ".nc", ".zarr")


def entry_of(data: Dataset, view: View, output: str) -> Entry:
    entry: Entry = writing.flattening.flatten(output, data.name, view)[data.name]
    return replace(entry, may_rename=False)


def reduced(entry: Entry, reduction: str, axes: tuple[int, ...], values: NDArray[Any]) -> Entry:
    """The entry for a reduction of `entry`, whose `values` are in physical units."""
    dims = entry.dims or (None,) * len(entry.value.shape)
    gone = {dims[axis] for axis in axes}
    coordinates = {name: each for name, each in entry.coordinates.items() if gone.isdisjoint(each.dims or ())}
    is_date = entry.encoding is not None and entry.encoding.units.is_date
    hidden = [*OF_THE_WHOLE, "coordinates"]
    if reduction not in ("min", "max"):  # only these give one of the array's own values
        hidden += TERMS
    if reduction in ("var", "any", "all", "argmin", "argmax") or (is_date and reduction in ("sum", "std")):
        hidden += UNITS
    attrs: dict[str, Any] = {name: value for name, value in entry.attrs.items() if name not in hidden}
    if others := [name for name in words_in([entry.attrs.get("coordinates")]) if name in coordinates]:
        attrs["coordinates"] = " ".join(others)
    kept = tuple(name for axis, name in enumerate(dims) if axis not in axes)
    result = writing.flattening.flatten("", "/result", values)["/result"].value
    return replace(entry, value=result, attrs=attrs, dims=kept, coordinates=coordinates, encoding=None, unwritten=None)


def write(data: Dataset, entry: Entry, output: str, *, overwrite: bool) -> None:
    if output.lower().endswith(".nc"):
        dims, name = entry.dims or (None,) * len(entry.value.shape), posixpath.basename(data.name)
        entry = replace(entry, dims=tuple(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)))
    if is_zarr_output(target := resolve(output)):
        store(target, data.name, entry, writing.storage.StorageRequest(), overwrite=overwrite)
        return
    groups = data._place.ask(lambda found: _nexus_groups(found, data.name))
    with open(output, "a") as file:
        file._write(data.name, entry, writing.storage.StorageRequest(), overwrite=overwrite)
        for path, attrs in groups.items():
            for name, value in attrs.items():
                file[path].attrs.setdefault(name, value)


def _nexus_groups(found: OpenNode, path: str) -> dict[str, dict[str, Any]]:
    """The classes of the groups above, and the attributes that lead a NeXus program to this array."""
    groups = {}
    for above, group in scales.groups_above(found.root, path):
        leading = (
            name for name in ("signal", "default") if scales.text_attribute(group, name) == posixpath.basename(path)
        )
        groups[above] = {name: text for name in ("NX_class", *leading) if (text := scales.text_attribute(group, name))}
        path = above
    return groups
