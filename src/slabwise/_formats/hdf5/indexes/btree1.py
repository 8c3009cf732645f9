"""The version 1 B-tree of chunks (III.A.1).

A node holds n children between n + 1 keys; child i has the chunks from key i up to key i + 1. It has no checksum, so
whatever can be checked against something else is: damage must not pass for an unwritten chunk.
"""

from __future__ import annotations

import numpy as np

from slabwise import _native
from slabwise._formats.hdf5.indexes.entries import batches
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import Bytes, Metadata, bad_index, integers
from slabwise._layout import ADDRESS, UNWRITTEN, Locations, unwritten
from slabwise._limits import MOST_INDEX_LEVELS
from slabwise._selection.lanes import Column

_USUAL_CHILDREN = 64
_OFFSETS_START = 8
_SIGNATURE = b"TREE\x01"


class BTree1:
    def __init__(self, metadata: Metadata, address: int, grid: Grid) -> None:
        self._metadata, self._address, self._grid = metadata, address, grid
        self._header_bytes = 8 + 2 * metadata.address_bytes
        self._key_bytes = 8 + 8 * (len(grid.shape) + 1)  # stored size, filter mask, offsets, and one for the element
        self._entry_bytes = self._key_bytes + metadata.address_bytes

    def locate(self, keys: Column) -> Locations:
        locations = unwritten(len(keys))
        self._descend(np.array([self._address]), None, None, 2 * keys, locations)
        return locations

    def _node_bytes(self, children: int) -> int:
        return self._header_bytes + children * self._entry_bytes + self._key_bytes

    def _read(self, addresses: Column) -> tuple[Bytes, Column]:
        """Nodes, and the number of children in each."""
        metadata, room = self._metadata, _USUAL_CHILDREN
        while True:
            sizes = np.clip(metadata.file.size - addresses, self._node_bytes(0), self._node_bytes(room))
            rows = metadata.index_nodes(addresses, sizes, _SIGNATURE, checksum=False)
            counts = integers(rows, 6, 2)
            most = int(counts.max())
            if most <= room:
                break
            room = most
        if (self._node_bytes(0) + counts * self._entry_bytes > sizes).any():
            raise bad_index("a node runs past the end of the file")
        return rows, counts

    def _entries(self, entries: _native.Records) -> Locations:
        """In an inner node, the addresses are its children's."""
        table = np.empty((len(entries), 3), np.int64)
        entries.fields([(self._key_bytes, self._metadata.address_bytes), (0, 4), (4, 4)], table)
        table[:, ADDRESS] = self._metadata.from_stored(table[:, ADDRESS])
        if table[:, ADDRESS].min() == UNWRITTEN:
            raise bad_index("an entry has no address")
        return table

    def _descend(
        self, addresses: Column, level: int | None, bounds: Column | None, wanted: Column, out: Locations
    ) -> None:
        """Search nodes of one level for the wanted ranks. `bounds` has the two keys around each node in its parent."""
        rows, counts = self._read(addresses)
        level = int(rows[0, 5]) if level is None else level
        if level > MOST_INDEX_LEVELS:
            raise bad_index(f"it has {level} levels; the limit is {MOST_INDEX_LEVELS}")
        if (rows[:, 5] != level).any():
            raise bad_index("a node is at the wrong level")
        if not counts.all():
            if bounds is None and level == 0:
                return
            raise bad_index("a node is empty")
        records = _native.Records(rows, counts, self._header_bytes, self._entry_bytes)
        ranks, entries = self._grid.ranks(records, _OFFSETS_START, in_elements=True), self._entries(records)
        before, after = ranks[:-1], ranks[1:]
        if (after <= before).any() and ((after < before) | (after == before) & (after & 1 == 0)).any():
            raise bad_index("its keys are out of order")

        if level == 0:
            first = int(np.searchsorted(ranks, wanted[0]))
            if np.array_equal(ranks[first : first + len(wanted)], wanted):  # a stretch of chunks, all written
                out[...] = entries[first : first + len(wanted)]
                return
            places = np.searchsorted(ranks, wanted, side="right") - 1
            found = np.flatnonzero(ranks[places] == wanted)
            if len(found) < len(wanted):
                last = self._check_ends(rows, counts, ranks, bounds)[-1]
                if wanted[-1] > last and self._metadata.addresses(rows[-1:], 8 + self._metadata.address_bytes)[0] >= 0:
                    raise bad_index("its last leaf has a sibling")
            out[found] = entries[places[found]]
            return

        upper = np.append(ranks[1:], 0)
        upper[np.cumsum(counts) - 1] = self._check_ends(rows, counts, ranks, bounds)
        # What lies before the first key goes to the first child too, which confirms that key.
        edges = np.searchsorted(wanted, ranks[1:])
        children = np.repeat(np.arange(len(ranks)), np.diff(edges, prepend=0, append=len(wanted)))
        below = entries[:, ADDRESS]
        for firsts, keys in batches(children, self._node_bytes(_USUAL_CHILDREN)):
            nodes = children[firsts]
            self._descend(below[nodes], level - 1, np.stack((ranks[nodes], upper[nodes])), wanted[keys], out[keys])

    def _check_ends(self, rows: Bytes, counts: Column, ranks: Column, bounds: Column | None) -> Column:
        """Each node's last key, after checking that its first and last agree with its parent."""
        at = self._header_bytes + counts[:, None] * self._entry_bytes + np.arange(self._key_bytes)
        closing = _native.Records(np.take_along_axis(rows, at, axis=1), np.ones_like(counts), 0, self._key_bytes)
        last = self._grid.ranks(closing, _OFFSETS_START, in_elements=True)
        ends = np.cumsum(counts)
        if (last < ranks[ends - 1]).any():
            raise bad_index("its keys are out of order")
        if bounds is not None and ((ranks[ends - counts] != bounds[0]).any() or (last != bounds[1]).any()):
            raise bad_index("a node disagrees with its parent")
        return last
