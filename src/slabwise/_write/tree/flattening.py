"""Any value as the groups and arrays that it becomes."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError, NoSuchNameError
from slabwise._base.foreign import is_instance
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._base.shapes import MOST_AXES
from slabwise._conventions.attributes import as_text
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.nodes import BOUNDS, Derived, words_in
from slabwise._conventions.units import parse_units
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint, tables
from slabwise._formats.checkpoint import Members
from slabwise._formats.expansion import check_expansion
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.library import is_empty
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Link, Node, absolute_name, path_parts
from slabwise._formats.sparse import ENCODING, is_categorical, layout_of
from slabwise._formats.sparse import KIND as SPARSE
from slabwise._sparse.lines import check_dtype
from slabwise._write.tree.entries import Entry, cast, checked_dims, entry_of, marker_of, name_axes, name_companions
from slabwise._write.tree.portable import checked_attrs
from slabwise._write.values import dates, labelled, sparse
from slabwise._write.values.array import Values
from slabwise._write.values.intake import as_values
from slabwise._write.values.labelled import Labelled
from slabwise._write.values.sources import Original

_ENCODED = ("bytes", "bytearray", "str", "range", "timedelta")  # checkpoint types that a cast would corrupt


class _NotPlain(Exception):
    """The value has parts that only the checkpoint format can hold."""


@dataclass(eq=False, repr=False)
class Flattened:
    """The result of `flatten`, wrapped so that it can be passed as a value and written under any path."""

    entries: dict[str, Entry]
    top: str


def flatten(
    file: str,
    path: str,
    value: Any,
    *,
    attrs: Any = None,
    dtype: np.dtype[Any] | None = None,
    dims: Any = None,
    exact: bool = False,
    copies_hdf5: bool = False,
    keeps_dates: bool = False,
) -> dict[str, Entry]:
    """The entries that a value becomes, by path and with parents first.

    Without `copies_hdf5`, links are followed and no entry is of the kind "copy". With `keeps_dates`, xarray's dates
    stay datetime64.
    """
    label = f"{file}: {path}"
    attrs = checked_attrs(attrs, label)
    if (dtype is not None or dims is not None) and isinstance(value, list | tuple):
        value = as_values(value, label, like=dtype)
    if dims is not None and hasattr(type(value), "_as_original"):  # some of its coordinates may still hold
        variable = value._as_original().variable
        copies_hdf5 &= variable.node.kind != "dataset" or not (any(variable.node.dims()) and variable.companions())
    try:
        (flattener := _Flattener(file, dtype, exact, copies_hdf5, keeps_dates)).add(path, value)
    except _NotPlain:
        (flattener := _Flattener(file, dtype, True, copies_hdf5, keeps_dates)).add(path, value)
    entries = flattener.entries
    top = entries[path]
    if "units" in attrs and labelled.has_decoded_times(value) and top.value.dtype.kind != "M":
        source = Encoding.of("the value", top.value.dtype, top.attrs)
        units = Encoding.of(label, top.value.dtype, {**top.attrs, **attrs}).units
        top.value = dates.in_units(top.value, source, units, label)
    top.attrs.update(attrs)
    if top.kind != "group" and path == "/" and not (top.kind == "copy" and top.value.node.kind == "group"):
        raise BadValueError(f"{file}: an array needs a name inside the file, such as 'data'; '/' is the root group.")
    if dims is not None:
        shape = top.value.node.describe().outer_shape if top.kind == "copy" else getattr(top.value, "shape", None)
        if shape is None or top.kind not in ("array", "copy"):
            raise BadTypeError(f"{label}: dims name the axes of one array. Write each array with its own.")
        name_axes(top, checked_dims(dims, len(shape), label))
    return entries


@dataclass(eq=False, repr=False)
class _Flattener:
    """Adds to `entries`. A part of the value that needs other settings gets a copy, which shares that dict."""

    file: str
    dtype: np.dtype[Any] | None
    is_exact: bool
    copies_hdf5: bool
    keeps_dates: bool
    entries: dict[str, Entry] = field(default_factory=dict)

    def _put(self, path: str, entry: Entry) -> Entry:
        known = self.entries.setdefault(path, entry)
        if known is not entry and not (known.kind == entry.kind == "group" and not entry.attrs):
            raise BadValueError(f"{self.file}: {path} is named twice in the value.")
        if path.count("/") > MOST_GROUP_DEPTH:
            raise BadValueError(
                f"{self.file}: the dicts are nested more than {MOST_GROUP_DEPTH} deep. Does one contain itself?"
            )
        if entry.marker:
            entry.attrs[checkpoint.TYPE] = checkpoint.marker_for(entry.marker)
        return known

    def add(self, path: str, value: Any) -> Entry:
        label = f"{self.file}: {path}"
        if type(value) is np.ndarray and value.ndim:
            return self._put(path, self._array(value, label))
        if isinstance(value, Entry):
            return self._put(path, value)
        if isinstance(value, Flattened):
            for place, entry in value.entries.items():
                self._put(absolute_name(path, posixpath.relpath(place, value.top)), entry)
            return self.entries[path]
        if (matrix := sparse.described(value, self.dtype, label)) is not None:
            entry = self._put(path, Entry("group", attrs=matrix.attrs, marker=SPARSE))
            for name, values in matrix.arrays.items():
                self._put(posixpath.join(path, name), Entry("array", values))
            return entry
        if hasattr(type(value), "_as_original"):
            return self._add_original(path, value._as_original())
        if (described := labelled.described(value, label, self.keeps_dates)) is not None:
            return self._add_labelled(path, described)
        if (special := _special(value)) is not None:
            return self._put(path, special)
        if is_instance(value, "torch", "Tensor"):
            return self._put(path, self._array(value, label, "tensor"))
        if table := tables.encoded(value):
            dtype = None if table[0] == "column" else self.dtype  # its codes and its mask are not values
            return replace(self, is_exact=True, dtype=dtype)._add_members(path, *table)
        if not self.is_exact:
            return self._add_plain(path, value, label)
        marker, stored = checkpoint.encoded(value)
        if isinstance(stored, Members):
            entry = self._add_members(path, marker, stored)
            entry.attrs |= checkpoint.metadata_of(value, label)
            return entry
        if stored is None:
            return self._put(path, Entry("null", np.dtype("u1"), marker=marker))
        if marker in (None, "ndarray") and not isinstance(stored, str):
            return self._put(path, self._array(stored, label, marker))
        return self._put(path, Entry("array", as_values(stored, label), marker=marker))

    def _add_members(self, path: str, marker: str | None, members: Members) -> Entry:
        entry = self._put(path, Entry("group", marker=marker))
        for name, key, member in checkpoint.named(members, f"{self.file}: {path}"):
            added = self.add(f"{path.rstrip('/')}/{name}", member)
            if key is not None:
                added.attrs[checkpoint.KEY] = np.bytes_(key)
        return entry

    def _add_plain(self, path: str, value: Any, label: str) -> Entry:
        if isinstance(value, Mapping):
            entry = self._put(path, Entry("group"))
            entry.attrs |= checkpoint.metadata_of(value, label)
            for key, member in value.items():
                if not isinstance(key, str) or not (parts := path_parts(key)) or not checkpoint.is_text(key):
                    raise _NotPlain
                for count in range(1, len(parts)):
                    self._put("/".join([path.rstrip("/"), *parts[:count]]), Entry("group"))
                self.add("/".join([path.rstrip("/"), *parts]), member)
            return entry
        kinds = _types_in(value)
        if any(issubclass(kind, (*checkpoint.PYTHON_ONLY, Mapping)) for kind in kinds):
            raise _NotPlain
        try:
            values = as_values(value, label, like=self.dtype)
        except (BadTypeError, BadValueError):
            if isinstance(value, list | tuple | int | str):
                raise _NotPlain from None
            raise
        if any(issubclass(kind, tuple) for kind in kinds):  # only this value needs the checkpoint format
            return replace(self, is_exact=True).add(path, value)
        if type(value) is list and value and all(is_instance(item, "torch", "Tensor") for item in value):
            return self._put(path, self._array(values, label, "tensors"))
        is_binary = type(value) is bytes and values.dtype.hasobject and not _is_utf8(value)
        return self._put(path, self._array(values, label, "bytes" if is_binary else None))

    def _array(self, value: Any, label: str, marker: str | None = None) -> Entry:
        values = as_values(value, label, like=self.dtype)
        return Entry("array", values if self.dtype is None else values.as_dtype(self.dtype, label), marker=marker)

    def _add_labelled(self, path: str, value: Labelled) -> Entry:
        if value.values is None:
            entry = self._put(path, Entry("group", attrs=dict(value.attrs)))
        else:
            entry = self._put(path, self._labelled(path, value, is_cast=True))
        bounds = words_in(member.attrs.get(name) for member in value.members.values() for name in BOUNDS)
        for name, member in value.members.items():
            if path_parts(name) != [name]:
                raise BadValueError(f"{self.file}: {path}: {name!r:.60} cannot name a variable.")
            if value.values is not None:
                place = posixpath.join(posixpath.dirname(path), name)
                entry.coordinates[name] = replace(self._labelled(place, member, is_cast=False), is_shared=True)
            elif member.values is None:
                self._add_labelled(posixpath.join(path, name), member)
            else:
                place = posixpath.join(path, name)
                is_date = member.values.dtype.kind == "M"
                is_date = is_date or parse_units(as_text(member.attrs.get("units"))).is_date
                is_data = not (member.is_coordinate or is_date or name in bounds)
                self._put(place, self._labelled(place, member, is_cast=is_data))
        return entry

    def _labelled(self, path: str, value: Labelled, *, is_cast: bool) -> Entry:
        label = f"{self.file}: {path}"
        entry = Entry("array", as_values(value.values, label), dict(value.attrs), is_described=True)
        entry.dims, entry.is_growing = checked_dims(value.dims, len(entry.value.shape), label), value.is_growing
        if is_cast and self.dtype is not None:
            cast(entry, Encoding.of(label, entry.value.dtype, entry.attrs).packing, self.dtype, label)
        return entry

    def _add_original(self, path: str, source: Original) -> Entry:
        top = source.variable
        if self.copies_hdf5 and isinstance(top.node, Hdf5Node) and source.values is None and self.dtype is None:
            return self._put(path, Entry("copy", top))
        if top.node.kind == "group":
            check_expansion(top.node)
        inside: dict[tuple[int, ...], tuple[Variable, Entry]] = {}
        entry = self._add_node(path, top, source.values, inside, ())
        if source.is_view:
            entry.attrs = {
                name: each for name, each in entry.attrs.items() if name not in (checkpoint.TYPE, checkpoint.KEY)
            }
            if entry.kind == "array" and not any(top.stored_dims):
                _bring_nexus_axes(top, entry)
            entry.is_view, entry.may_rename = True, bool(entry.dims)
        for variable, own in inside.values():
            if any(each.node.identity not in inside for each in variable.companions().values()):
                self._bring(variable, own, inside)
            if variable.is_cut or isinstance(variable.node, Derived):
                name_companions(own, variable)
        return entry

    def _bring(self, variable: Variable, entry: Entry, inside: Container[tuple[int, ...]]) -> None:
        """Add to `entry.coordinates` the coordinates that lie outside what is being copied."""
        for name, each in variable.all_companions().items():
            if each.node.identity not in inside:
                entry.coordinates[name] = brought = replace(entry_of(each), is_shared=True)
                if variable.is_cut or isinstance(variable.node, Derived):
                    brought.attrs.pop("GeoTransform", None)  # GDAL would prefer it to the coordinates
                if each.is_cut or isinstance(each.node, Derived):
                    name_companions(brought, each)

    def _add_node(
        self,
        path: str,
        variable: Variable,
        values: Values | None,
        inside: dict[tuple[int, ...], tuple[Variable, Entry]],
        ancestors: tuple[tuple[int, ...], ...],
    ) -> Entry:
        entry, node = self._put(path, entry_of(variable, values)), variable.node
        if entry.kind == "array":
            inside[node.identity] = variable, entry
            if not ancestors and variable.owner is not None:  # bounds copied alone need their coordinate's units
                entry.attrs |= variable.encoding.with_units(variable.encoding.units).attrs
            if self.dtype is not None and not (ancestors and (_is_label(variable) or marker_of(node) in _ENCODED)):
                cast(entry, variable.encoding.packing, self.dtype, f"{self.file}: {path}")
                if marker_of(node) in _ENCODED:
                    del entry.attrs[checkpoint.TYPE]
        ancestors = (*ancestors, node.identity)
        to_cast = None if self.dtype is None else _members_to_cast(node, self.dtype, f"{self.file}: {path}")
        for name in node.names() if node.kind == "group" else ():
            *parents, last = path_parts(name) or ["_"]  # an archive's names may have slashes
            below = path
            for parent in parents:
                self._put(below := posixpath.join(below, parent), Entry("group"))
            try:
                child = node.find(name)
            except NoSuchNameError:
                child = None
            if child is None or child.identity in ancestors:
                link = node.link(name)
                self._put(posixpath.join(below, last), Entry("link", link if link.path else Link("soft", ".")))
            elif not scales.is_only_a_dimension(child):
                member = Variable(variable.root, posixpath.join(variable.path, name), child)
                flattener = self if to_cast is None or name in to_cast else replace(self, dtype=None)
                flattener._add_node(posixpath.join(below, last), member, None, inside, ancestors)
        return entry


def _bring_nexus_axes(variable: Variable, entry: Entry) -> None:
    """Turn NeXus axes into coordinates, since the group that names them is not copied."""
    found = {axes[0]: each for each, axes, _ in variable.labels if each.shape == (variable.shape[axes[0]],)}
    if found:
        entry.dims = tuple(found[axis].name if axis in found else f"dim_{axis}" for axis in range(len(variable.shape)))
        entry.coordinates = {
            each.name: replace(entry_of(each), dims=(each.name,), is_shared=True) for each in found.values()
        }


def _is_label(variable: Variable) -> bool:
    """Whether it is a coordinate, date or bound. These keep their dtype: float32 would move a date by minutes."""
    return variable.dims == (variable.name,) or variable.encoding.units.is_date or variable.owner is not None


def _members_to_cast(group: Node, dtype: np.dtype[Any], label: str) -> Container[str] | None:
    """The members that `dtype=` applies to, or None for all. Indices, codes and masks keep their dtypes."""
    if layout := layout_of(group):
        check_dtype(dtype, label)
        return layout.arrays[:1]
    if is_categorical(group) or scales.text_attribute(group, ENCODING).startswith("nullable-"):  # anndata's columns
        return ()
    return {"column": (), "deque": ("items",)}.get(marker_of(group) or "")


def _special(value: Any) -> Entry | None:
    """The Entry for an empty dataset, a named datatype or a link. None for any other value."""
    if is_empty(value):
        return Entry("null", np.dtype(value.dtype))
    if isinstance(value, np.dtype):
        return Entry("datatype", value)
    if is_instance(value, "h5py", "ExternalLink"):
        return Entry("link", Link("external", value.path, value.filename))
    if is_instance(value, "h5py", "SoftLink"):
        return Entry("link", Link("soft", value.path))
    return Entry("link", value) if isinstance(value, Link) else None


def _types_in(value: Any) -> set[type]:
    """The types of the value and of everything nested in its lists and tuples."""
    found, level = set[type](), [value]
    for _ in range(MOST_AXES + 1):
        found |= (kinds := set(map(type, level)))
        if kinds == {int} and not (min(level) >= -(2**63) and max(level) < 2**64):
            break
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return found
        lists = {id(item): item for item in level if isinstance(item, list | tuple)}  # one may hold itself many times
        level = [item for each in lists.values() for item in each]
    raise _NotPlain


def _is_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeError:
        return False
    return True
