"""The version 2 B-tree of chunks (III.A.2, VII.E), of datasets with several unlimited axes.

Inner nodes hold chunks too: n records between n + 1 children.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slabwise import _native
from slabwise._formats.hdf5.indexes.entries import batches, check_entry_size, decode_records, rows_of
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Metadata, bad_index, integers
from slabwise._layout import UNWRITTEN, Locations, unwritten
from slabwise._limits import MOST_INDEX_LEVELS
from slabwise._selection.lanes import Column

_PREFIX_BYTES = 6


class _Shape(NamedTuple):
    node_bytes: int
    record_bytes: int
    count_bytes: int  # of the number of records that follows a child's address
    pointer_bytes: list[int]  # by depth


class _Search(NamedTuple):
    ranks: Column
    places: Column  # their rows in the result
    nodes: Column  # in which of the nodes at hand each is sought


def _width(largest: int) -> int:
    return max(1, -(-largest.bit_length() // 8))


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
            search = _Search(2 * keys, np.arange(len(keys)), np.zeros(len(keys), np.int64))
            self._descend(shape, depth, np.array([root]), np.array([records]), search, locations)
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

    def _descend(
        self, shape: _Shape, depth: int, addresses: Column, counts: Column, search: _Search, out: Locations
    ) -> None:
        """Search nodes of one depth."""
        wanted, places, nodes = search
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

        after = np.searchsorted(ranks, wanted)
        found = ranks[np.minimum(after, len(ranks) - 1)] == wanted
        out[places[found]] = decode_records(metadata, records, entry_bytes, self._grid.chunk_bytes)[after[found]]
        if depth == 0 or found.all():
            return

        after, wanted, places, nodes = (column[~found] for column in (after, wanted, places, nodes))
        turns = after - (np.cumsum(counts) - counts)[nodes]
        if ((turns < 0) | (turns > counts[nodes])).any():
            raise bad_index("a node disagrees with its parent")
        children = after + nodes  # each node has one child more than it has records
        for firsts, keys in batches(children, shape.node_bytes):
            starts = _PREFIX_BYTES + counts[nodes[firsts]] * record_bytes + turns[firsts] * pointer_bytes
            pointers = rows[nodes[firsts, None], starts[:, None] + np.arange(pointer_bytes)]
            below = _Search(wanted[keys], places[keys], rows_of(firsts, keys))
            below_counts = integers(pointers, metadata.address_bytes, shape.count_bytes)
            self._descend(shape, depth - 1, metadata.addresses(pointers, 0), below_counts, below, out)
