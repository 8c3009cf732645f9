"""Which dimension scales are attached to which datasets. Both sides list the other, so they change together.

libhdf5's own functions for this fail on a list that names a deleted dataset, and rewrite a list for each entry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5g, h5o, h5t

from slabwise._base.cached import cached_property
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.pointers import ragged_rows
from slabwise._write.hdf5.scale_users import open_at, store_users
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.merging import nodes_in

Attachable: TypeAlias = Node | bytes  # a dataset that exists, or the path of one that is about to
_Key: TypeAlias = int | bytes  # its address, or that path
_LONG_LIST = 32


def address_of(writer: Writer, path: bytes) -> int:
    """The object's address, as a reference stores it."""
    return int(h5g.get_objinfo(writer.handle, path).objno[0])


def _key(dataset: Attachable) -> _Key:
    return dataset if isinstance(dataset, bytes) else dataset.address


class ScaleAttachments:
    """Collects changes while the file is still as it was, and stores them once the new datasets exist."""

    def __init__(self, writer: Writer, root: Callable[[], Hdf5Node]) -> None:
        self._writer, self._root = writer, root
        self._scales: dict[_Key, list[list[_Key]]] = {}  # for each axis
        self._users: dict[_Key, list[tuple[_Key, int]]] = {}
        self._added: dict[_Key, tuple[list[tuple[int, int]], list[tuple[_Key, int]]]] = {}  # see Writer.postponed
        self._replacements: dict[_Key, bytes | None] = {}  # each deleted dataset, with the scale that replaces it
        self._declared: dict[_Key, str] = {}
        self._ids: dict[_Key, int] = {}  # netCDF's, which number the dimensions of a whole file
        self._further_dims: dict[_Key, list[_Key]] = {}  # the dimensions of a scale that has several axes
        self._labels: dict[bytes, tuple[str | None, ...]] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._replacements)

    def is_going(self, node: Node) -> bool:
        return node.address in self._replacements

    def remove(self, node: Node, replacement: bytes | None = None) -> None:
        self._replacements[node.address] = replacement
        for attached in scales.attached_scales(node, len(node.describe().shape)):
            for scale in attached:
                self._users_of(scale)
        if not scales.is_scale(node):
            return
        self._users_of(node)
        for user, _ in self.users(node):
            lists = scales.attached_scales(user, len(user.describe().outer_shape or ()))
            self._scales.setdefault(user.address, [[scale.address for scale in each] for each in lists])
        if replacement is not None and (number := scales.dimension_id(node)) is not None:
            self._ids[replacement] = number

    def _users_of(self, scale: Attachable) -> list[tuple[_Key, int]]:
        if (key := _key(scale)) not in self._users:
            known = [] if isinstance(scale, bytes) else self.users(scale)
            self._users[key] = [*((user.address, axis) for user, axis in known), *self._added.pop(key, ((), ()))[1]]
        return self._users[key]

    @cached_property
    def _base(self) -> int:
        return self._root().hdf5.core.base

    def _postponed(self, key: _Key) -> list[tuple[int, int]] | None:
        postponed = self._writer.postponed
        return postponed.get(key - self._base) if postponed and isinstance(key, int) else None

    def users(self, scale: Node) -> Iterator[tuple[Node, int]]:
        """The datasets and axes that were attached to the scale before this change."""
        if (listed := self._postponed(scale.address)) is None:
            return iter(scales.users_of(scale))
        return ((scale.at(address + self._base), axis) for address, axis in listed)

    def declare(self, scale: Attachable, name: str, *, is_numbered: bool = True) -> None:
        """Mark the dataset as a dimension scale. `is_numbered` also gives it a netCDF dimension id."""
        self._declared.setdefault(_key(scale), name)
        if is_numbered:
            self._id_of(scale)
        elif self._writer.known.free_dimension_id is not None:
            self._writer.known.free_dimension_id += 1

    def _id_of(self, scale: Attachable) -> int:
        if (key := _key(scale)) not in self._ids:
            number = None if isinstance(scale, bytes) else scales.dimension_id(scale)
            if number is None:
                number = self._free_id()
                self._writer.known.free_dimension_id = number + 1
            self._ids[key] = number
        return self._ids[key]

    def _free_id(self) -> int:
        """An unused dimension id. netCDF also numbers the scales that have no id, so those are counted."""
        if (known := self._writer.known.free_dimension_id) is not None:
            return known
        ids = [scales.dimension_id(node) for _, node in nodes_in(self._root()) if scales.is_scale(node)]
        return max([len(ids), *(number + 1 for number in ids if number is not None)])

    def attach(self, target: bytes, by_axis: list[list[Attachable]]) -> None:
        """A scale is its own first dimension. HDF5 can attach none to it, so netCDF lists the others by id."""
        if by_axis and target in by_axis[0]:
            if len(by_axis) > 1 and all(by_axis):
                self._further_dims[target] = [_key(each[-1]) for each in by_axis]
                for each in by_axis:
                    self._id_of(each[-1])
        elif any(by_axis):
            self._scales[target] = [list(map(_key, each)) for each in by_axis]
            for axis, each in enumerate(by_axis):
                for scale in each:
                    if (key := _key(scale)) not in self._users and (listed := self._postponed(key)) is not None:
                        self._added.setdefault(key, (listed, []))[1].append((target, axis))
                    else:
                        self._users_of(scale).append((target, axis))

    def label(self, target: bytes, names: tuple[str | None, ...]) -> None:
        if any(names):
            self._labels[target] = names

    def store(self) -> None:
        if not (self._users or self._declared or self._ids or self._scales or self._further_dims or self._labels):
            return
        writer = self._writer
        address = cache(lambda key: address_of(writer, key) if isinstance(key, bytes) else key - self._base)
        users: dict[_Key, list[tuple[int, int]]] = {}
        for key, pairs in self._users.items():
            if (scale := self._replacements.get(key, key)) is not None:
                staying = ((address(user), axis) for user, axis in pairs if user not in self._replacements)
                users.setdefault(scale, []).extend(staying)
        for key, name in self._declared.items():
            if key not in self._replacements:
                _mark_as_scale(self._open(key), name)
        for key, number in self._ids.items():
            if key not in self._replacements:
                attributes.store(self._open(key), {b"_Netcdf4Dimid": np.array(number, "i4")})
        postponed = writer.postponed
        for key, (listed, pairs) in self._added.items():
            postponed[address(key)] = listed  # `Writer.unlink` may have stored and dropped it meanwhile
            listed.extend((address(user), axis) for user, axis in pairs)
        for key, listed in users.items():
            store_users(self._open(key), listed := list(dict.fromkeys(listed)))
            postponed.pop(address(key), None)
            if len(listed) >= _LONG_LIST:
                postponed[address(key)] = listed
        for key, lists in self._scales.items():
            if key not in self._replacements:
                present = [[self._replacements.get(scale, scale) for scale in each] for each in lists]
                _store_scales(self._open(key), [[address(scale) for scale in each if scale] for each in present])
        for key, further in self._further_dims.items():
            ids = np.array([self._ids[scale] for scale in further], "i4")
            attributes.store(self._open(key), {b"_Netcdf4Coordinates": ids})
        for key, names in self._labels.items():
            labels = np.array([encode(name or "") for name in names], h5py.string_dtype("ascii"))
            attributes.store(self._open(key), {b"DIMENSION_LABELS": labels})

    def _open(self, key: _Key) -> Any:
        if isinstance(key, bytes):
            return h5o.open(self._writer.handle, key)
        return open_at(self._writer.handle, key - self._base)


def _mark_as_scale(dataset: Any, name: str) -> None:
    for attribute, text in ((b"CLASS", scales.SCALE_CLASS), (b"NAME", name)):
        if text and (attribute == b"CLASS" or not h5a.exists(dataset, attribute)):
            terminated = h5t.C_S1.copy()
            terminated.set_size(len(stored := encode(text) + b"\0"))
            attributes.put(dataset, attribute, terminated, (), np.array(stored))


def _store_scales(dataset: Any, addresses: list[list[int]]) -> None:
    if not any(addresses):
        attributes.remove(dataset, b"DIMENSION_LIST")
        return
    rows = [np.array(each, "<u8") for each in addresses]
    pointers = ragged_rows(rows)
    lists = pointers.view((np.void, pointers.strides[0]))[:, 0]
    attributes.put(dataset, b"DIMENSION_LIST", h5t.vlen_create(h5t.STD_REF_OBJ), (len(rows),), lists)
