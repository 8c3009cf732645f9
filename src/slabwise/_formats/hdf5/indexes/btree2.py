"""The version 2 B-tree of chunks (III.A.2, VII.E), of datasets with several unlimited axes.

Inner nodes hold chunks too: n records between n + 1 children.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._formats.hdf5.indexes.entries import check_entry_size, decode_records, nodes_per_batch
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Metadata, bad_index, integers
from slabwise._layout import UNWRITTEN, Locations, put_rows, unwritten
from slabwise._limits import MOST_INDEX_LEVELS
from slabwise._selection.lanes import Column

_PREFIX_BYTES = 6


class _Shape(NamedTuple):
    node_bytes: int
    record_bytes: int
    count_bytes: int  # of the number of records that follows a child's address
    pointer_bytes: list[int]  # by depth


class _Nodes(NamedTuple):
    """Nodes of one depth, in order."""

    addresses: Column
    counts: Column  # of their records
    starts: Column  # each should hold the wanted keys from its start up to its stop
    stops: Column


def _width(largest: int) -> int:
    return max(1, -(-largest.bit_length() // 8))


def _find(values: Column, ascending: Column) -> tuple[Column, NDArray[np.bool_]]:
    """Where each value belongs, and whether it is there."""
    places = np.searchsorted(ascending, values)
    return places, ascending.take(places, mode="clip") == values


class BTree2:
    def __init__(self, metadata: Metadata, address: int, grid: Grid) -> None:
        self._metadata, self._address, self._grid = metadata, address, grid

    def locate(self, keys: Column) -> Locations:
        metadata = self._metadata
        size = 18 + metadata.address_bytes + metadata.length_bytes + CHECKSUM_BYTES
        fields = metadata.fields(metadata.index_node(self._address, size, b"BTHD\0").tobytes(), _PREFIX_BYTES)
        node_bytes, record_bytes, depth = fields.integer(4), fields.integer(2), fields.integer(2)
        fields.take(2)
        root, records = fields.address(), fields.integer(2)
        check_entry_size(metadata, record_bytes - 8 * len(self._grid.shape))
        if depth > MOST_INDEX_LEVELS:
            raise bad_index(f"it has {depth} levels; the limit is {MOST_INDEX_LEVELS}")
        if node_bytes < _PREFIX_BYTES + record_bytes + CHECKSUM_BYTES:
            raise bad_index("its B-tree has impossible settings")
        locations = unwritten(len(keys))
        if root != UNWRITTEN and records:
            shape = self._shape(node_bytes, record_bytes, depth)
            nodes = _Nodes(*np.array([[root], [records], [0], [len(keys)]]))
            self._descend(shape, depth, nodes, 2 * keys, locations)
        return locations

    def _shape(self, node_bytes: int, record_bytes: int, depth: int) -> _Shape:
        """Counts are as wide as their largest possible values, which follow from the size of a node."""
        room = node_bytes - _PREFIX_BYTES - CHECKSUM_BYTES
        in_subtree = room // record_bytes
        count_bytes, pointer_bytes = _width(in_subtree), [0]
        for level in range(1, depth + 1):
            pointer = self._metadata.address_bytes + count_bytes + (_width(in_subtree) if level > 1 else 0)
            most = max(0, room - pointer) // (record_bytes + pointer)
            in_subtree = (most + 1) * in_subtree + most
            pointer_bytes.append(pointer)
        return _Shape(node_bytes, record_bytes, count_bytes, pointer_bytes)

    def _descend(self, shape: _Shape, depth: int, nodes: _Nodes, wanted: Column, out: Locations) -> None:
        """`wanted` has the keys' ranks. Inner nodes only cut it into stretches, at no cost for each key."""
        addresses, counts, starts, stops = nodes
        metadata, record_bytes, pointer_bytes = self._metadata, shape.record_bytes, shape.pointer_bytes[depth]
        sizes = _PREFIX_BYTES + counts * record_bytes + (counts + 1) * pointer_bytes + CHECKSUM_BYTES
        if (sizes > shape.node_bytes).any() or not counts.all():
            raise bad_index("a node has an impossible number of records")
        rows = metadata.index_nodes(addresses, sizes, b"BTIN\0" if depth else b"BTLF\0")
        records = _native.Records(rows, counts, _PREFIX_BYTES, record_bytes)
        entry_bytes = record_bytes - 8 * len(self._grid.shape)
        records.ranks(entry_bytes, self._grid.counts, ranks := np.empty(len(records), np.int64))
        if (ranks[1:] < ranks[:-1]).any():
            raise bad_index("its keys are out of order")
        locations = decode_records(metadata, records, entry_bytes, self._grid.chunk_bytes)
        if depth == 0:
            keys = slice(starts[0], stops[-1])
            places, found = _find(wanted[keys], ranks)
            put_rows(out[keys], np.flatnonzero(found), locations.take(places[found], axis=0))
            return

        places, found = _find(ranks, wanted)
        put_rows(out, places[found], locations[found])
        firsts = np.cumsum(counts) - counts
        starts, stops = np.insert(places + found, firsts, starts), np.insert(places, firsts + counts, stops)
        if (starts > stops).any():
            raise bad_index("a node disagrees with its parent")
        children = np.flatnonzero(starts < stops)
        parents = np.repeat(np.arange(len(counts)), counts + 1)[children]
        turns = children - firsts[parents] - parents
        offsets = _PREFIX_BYTES + counts[parents] * record_bytes + turns * pointer_bytes
        pointers = rows[parents[:, None], offsets[:, None] + np.arange(pointer_bytes)]
        below_counts = integers(pointers, metadata.address_bytes, shape.count_bytes)
        below = metadata.addresses(pointers, 0), below_counts, starts[children], stops[children]
        most = nodes_per_batch(shape.node_bytes)
        for first in range(0, len(children), most):
            self._descend(shape, depth - 1, _Nodes(*(column[first : first + most] for column in below)), wanted, out)
