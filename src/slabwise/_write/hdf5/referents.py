"""Objects that references point to. A reference is an address, so a deleted object's space must not be reused."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from h5py import h5g, h5o

from slabwise._base.errors import BadValueError, StorageError
from slabwise._formats.hdf5.file import Hdf5File, encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.regions import target_of
from slabwise._formats.info import Chunks
from slabwise._write.hdf5.pointers import StoredElements
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values import sources
from slabwise._write.values.blocks import block_elements, slab_places


def referents(writer: Writer, root: Hdf5Node) -> Iterator[tuple[str, str]]:
    """The path of each object that holds references, with that of each object which they lead to."""
    holders = root.holders_of_references()
    writer.may_have_references = bool(holders)
    for address, name in holders:
        with suppress(StorageError):  # damaged references cannot be followed
            for target in _targets(holder := root.at(address), name):
                with suppress(BadValueError, StorageError):  # it has been deleted already
                    yield root.path_of(holder), root.path_of(root.at(target))


def _targets(holder: Hdf5Node, attribute: str) -> set[int]:
    found: set[int] = set()

    def note(hdf5: Hdf5File, stored: bytes, is_region: bool) -> bytes:
        if (address := target_of(hdf5, stored, is_region=is_region)[0]) is not None:
            found.add(address)
        return b""

    message, _, data = holder.stored_attribute(attribute) if attribute else (holder.header()[0], None, b"")
    elements = StoredElements(holder.hdf5, message, holder.path, note)
    if elements.can_be_written:
        for block in [np.frombuffer(data, elements.dtype)] if attribute else stored_blocks(holder, elements):
            elements.packed(block)
    return found


def stored_blocks(node: Hdf5Node, elements: StoredElements) -> Iterator[Any]:
    """A dataset's elements as the bytes that they are in its file."""
    info = node.describe()
    if isinstance(info.storage, Chunks) and not info.is_null:
        values = sources.whole(sources.as_bytes(info, elements.dtype))
        yield from map(values.read, slab_places(values, block_elements(values, values.dtype)))


def keep_without_names(writer: Writer, paths: Iterable[str]) -> None:
    """Link the objects from an unreachable group, so that libhdf5 never reuses their addresses."""
    group = h5g.create(writer.handle, None)
    h5o.link(group, group, b"itself")
    for number, path in enumerate(paths):
        h5o.link(h5o.open(writer.handle, encode(path)), group, str(number).encode())
