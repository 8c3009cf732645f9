"""Many files as one group, which xarray then decodes as it does a single file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from xarray import Variable
from xarray.core.indexing import LazilyIndexedArray

from slabwise._base.errors import BadTypeError, BadValueError, nearest_names
from slabwise._conventions.encoding import UNITS
from slabwise._conventions.nodes import NAMING_OTHERS, words_in
from slabwise._conventions.packing import PACKING
from slabwise._conventions.transforms import Repeated
from slabwise._handles.pinned import PinnedArray, PinnedFile, changed_since_opened
from slabwise._joins.files import Files
from slabwise._joins.recipe import JoinedNode, Recipe
from slabwise._joins.records import Dims, Records
from slabwise._selection.indexers import Column
from slabwise._xarray.array import LazyArray
from slabwise._xarray.attributes import presented
from slabwise._xarray.datasets import Undecoded


def joined(files: Files, dim: Any, first: Undecoded, dropped: list[str]) -> Undecoded:
    if not isinstance(dim, str):
        raise BadTypeError(f"concat_dim is the name of one dimension, not {dim!r}.")
    dims: dict[str, Dims] = {name: tuple(map(str, each.dims)) for name, each in first.variables.items()}
    if not any(dim in each for each in dims.values()) and dims.get(dim) != ():
        names = dict.fromkeys([*(name or "" for each in dims.values() for name in each), *dims])
        raise BadValueError(f"{files[0]} has no dimension or scalar {dim!r}.{nearest_names(dim, names)}")
    kept = [name for name in dims if name not in dropped]
    measured = {first.paths[name]: dims[name] for name in sorted(kept, key=dim.__eq__) if dim in dims[name]}
    root = first.file.handle().root()
    records, supporting = Records(files, root, dim, measured, dropped, is_for_xarray=True), _supporting(first)
    nodes = {name: records.joined(first.paths[name], dims[name], is_data=name not in supporting) for name in kept}
    variables = dict(first.variables)
    versions: dict[tuple[int, ...], Column] = {}  # of all files, keyed by the first's. Every variable must see the same
    for name, node in nodes.items():
        if node is not None:
            variables[name] = _variable(node, variables[name], dim, records.lengths)
            if len(own := node.members.versions) == len(files) and root.find(first.paths[name]).file is root.file:
                has_changed = (versions.setdefault(tuple(own[0]), own) != own).any(axis=1)
                if has_changed.any():
                    raise changed_since_opened(files[int(has_changed.argmax())])
    return replace(first, variables=variables)


def _supporting(group: Undecoded) -> set[str]:
    """The names of the variables that attributes refer to, such as coordinates and bounds."""
    notes = (group.attributes, *(each.attrs for each in group.variables.values()))
    return set(words_in(each.get(name) for each in notes for name in NAMING_OTHERS))


def _variable(node: JoinedNode, model: Variable, dim: str, lengths: Column) -> Variable:
    members, version = node.members, node.file.version
    stored = PinnedArray(PinnedFile(Recipe(node), version), node.name, version, members.shape, members.dtype)
    array, attributes = LazyArray(stored, members.shape, None), dict(model.attrs)
    encoding: dict[Any, Any] = model.encoding | {"original_shape": members.shape}
    is_repeated = isinstance(members.member(0).transform, Repeated)
    parts = cast(Recipe, members.member(0).source).node.members if is_repeated else members
    if parts.is_cast:
        replaced = (*PACKING, *UNITS * parts.is_converted * bool(node.encoding.units.text))
        attributes = {name: value for name, value in attributes.items() if name not in replaced}
        joint = {name: value for name, value in node.encoding.attrs.items() if name in replaced}
        attributes |= presented(joint, array.dtype)
        encoding["dtype"] = array.dtype
    dims, preferred = (dim,) * parts.is_stack + model.dims, encoding.get("preferred_chunks", {})
    if parts.is_stack:
        encoding |= {name: (1, *encoding[name]) for name in ("chunks", "chunksizes", "shards") if encoding.get(name)}
    if not (side := preferred.get(dim)) or (lengths[:-1] % side).any():
        encoding["preferred_chunks"] = preferred | {dim: tuple(filter(None, lengths.tolist())) or (0,)}
    if members.dtype == "S1" and dims:
        dims = (*dims[:-1], node.dims()[-1] or dims[-1])
    return Variable(dims, LazilyIndexedArray(array), attributes, encoding)
