"""The extensible array index (VII.D), of datasets with one unlimited axis.

The first entries lie in the index block. The rest lie in generations of data blocks: generation g has 2**(g // 2)
blocks of 2**((g + 1) // 2) times the least size. The index block points to the blocks of the first generations, and
to a secondary block for each later one. Large data blocks are cut into pages.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._formats.hdf5.indexes.entries import bits_set, check_entry_size, decode_entries, read_entries, runs
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Bytes, Metadata, bad_index
from slabwise._layout import UNWRITTEN, Locations, put_rows, unwritten
from slabwise._selection.lanes import Column


class _Header(NamedTuple):
    entry_bytes: int
    slot_bits: int
    index_block_entries: int
    least_block_entries: int
    least_secondary_pointers: int
    page_bits: int
    slots_used: int
    index_block: int

    @property
    def generations(self) -> int:
        return self.slot_bits - self.least_block_entries.bit_length() + 2

    @property
    def direct_generations(self) -> int:
        return 2 * (self.least_secondary_pointers.bit_length() - 1)

    @property
    def direct_blocks(self) -> int:
        return 2 * (self.least_secondary_pointers - 1)


class ExtensibleArray:
    def __init__(self, metadata: Metadata, address: int, grid: Grid) -> None:
        self._metadata, self._address, self._grid = metadata, address, grid

    def _header(self) -> _Header:
        metadata = self._metadata
        size = 12 + 6 * metadata.length_bytes + metadata.address_bytes + CHECKSUM_BYTES
        fields = metadata.fields(metadata.index_node(self._address, size, b"EAHD\0").tobytes(), 6)
        entry_bytes, slot_bits, inline, least_entries, least_pointers, page_bits = fields.take(6)
        statistics = [fields.length() for _ in range(6)]
        header = _Header(
            entry_bytes, slot_bits, inline, least_entries, least_pointers, page_bits, statistics[4], fields.address()
        )
        check_entry_size(metadata, entry_bytes)
        powers_of_two = least_entries.bit_count() == least_pointers.bit_count() == 1
        in_range = page_bits <= 32 and slot_bits <= 60 and header.slots_used <= 2**slot_bits
        if not powers_of_two or not in_range or header.generations < header.direct_generations:
            raise bad_index("its extensible array has impossible settings")
        return header

    def locate(self, keys: Column) -> Locations:
        metadata, header = self._metadata, self._header()
        slots, locations = self._grid.slots(keys), unwritten(len(keys))
        if header.index_block == UNWRITTEN:
            return locations
        entries_start = 6 + metadata.address_bytes
        pointers_start = entries_start + header.index_block_entries * header.entry_bytes
        pointer_count = header.direct_blocks + header.generations - header.direct_generations
        size = pointers_start + pointer_count * metadata.address_bytes + CHECKSUM_BYTES
        node = metadata.index_node(header.index_block, size, b"EAIB\0")
        pointers = metadata.addresses(node[pointers_start:-CHECKSUM_BYTES].reshape(-1, metadata.address_bytes), 0)

        order = np.argsort(slots, kind="stable")
        inline, used = np.searchsorted(slots[order], [header.index_block_entries, header.slots_used])
        if inline:
            entries = node[entries_start:pointers_start].reshape(-1, header.entry_bytes)[slots[order[:inline]]]
            put_rows(locations, order[:inline], decode_entries(metadata, entries, self._grid.chunk_bytes))
        order = order[inline:used]
        if not len(order):
            return locations
        slots = slots[order] - header.index_block_entries
        starts = header.least_block_entries * (2 ** np.arange(header.generations) - 1)
        generations = np.searchsorted(starts, slots, side="right") - 1
        parts = [slice(*ends) for ends in pairwise(runs(generations).tolist())]
        found = [_Generation(metadata, header, pointers, int(generations[part.start])) for part in parts]
        # Each level is asked for as a whole, so that a remote file takes one round trip for it.
        metadata.file.expect((each.secondary, each.secondary_bytes) for each in found)
        blocks = [each.blocks(slots[part] - starts[each.number]) for each, part in zip(found, parts, strict=True)]
        metadata.file.expect(
            (address, each.block_bytes)
            for each, (addresses, _, _) in zip(found, blocks, strict=True)
            for address in np.unique(addresses).tolist()
        )
        for each, part, (addresses, places, written) in zip(found, parts, blocks, strict=True):
            entries = each.entries(addresses, places)
            put_rows(locations, order[part][written], decode_entries(metadata, entries, self._grid.chunk_bytes))
        return locations


class _Generation:
    """Where data blocks are cut into pages, a page counts as a block."""

    def __init__(self, metadata: Metadata, header: _Header, pointers: Column, number: int) -> None:
        self._metadata, self._header, self._pointers, self.number = metadata, header, pointers, number
        self._block_count, self._entries = 1 << number // 2, header.least_block_entries << (number + 1) // 2
        self._pages = self._entries >> header.page_bits if self._entries > 1 << header.page_bits else 0
        self._prefix_bytes = 6 + metadata.address_bytes + -(-header.slot_bits // 8)
        self._read_entries = 1 << header.page_bits if self._pages else self._entries
        self._read_prefix_bytes = 0 if self._pages else self._prefix_bytes
        self.block_bytes = self._read_prefix_bytes + self._read_entries * header.entry_bytes + CHECKSUM_BYTES
        self._is_direct = number < header.direct_generations
        if self._is_direct and self._pages:
            raise bad_index("its extensible array has pages without a bitmap")
        place = header.direct_blocks + number - header.direct_generations
        self.secondary = UNWRITTEN if self._is_direct else int(pointers[place])
        self._pointers_start = self._prefix_bytes + self._block_count * -(-self._pages // 8)
        self.secondary_bytes = self._pointers_start + self._block_count * metadata.address_bytes + CHECKSUM_BYTES

    def blocks(self, slots: Column) -> tuple[Column, Column, NDArray[np.bool_]]:
        """For the slots that are written, their blocks' addresses and their places there; and which those are."""
        blocks, places = np.divmod(slots, self._entries)
        if self._is_direct:
            addresses = self._pointers[sum(1 << earlier // 2 for earlier in range(self.number)) + blocks]
        elif self.secondary == UNWRITTEN:
            return slots[:0], slots[:0], np.zeros(len(slots), bool)
        else:
            node = self._metadata.index_node(self.secondary, self.secondary_bytes, b"EASB\0")
            pointers = node[self._pointers_start : -CHECKSUM_BYTES].reshape(self._block_count, -1)
            addresses = self._metadata.addresses(pointers, 0)[blocks]
        written = addresses != UNWRITTEN
        if self._pages:
            pages, places = np.divmod(places, self._read_entries)
            written &= bits_set(node[self._prefix_bytes :], blocks * self._pages + pages)
            addresses += self._prefix_bytes + CHECKSUM_BYTES + pages * self.block_bytes
        return addresses[written], places[written], written

    def entries(self, addresses: Column, places: Column) -> Bytes:
        return read_entries(
            self._metadata,
            addresses,
            places,
            signature=b"" if self._pages else b"EADB\0",
            prefix_bytes=self._read_prefix_bytes,
            count=self._read_entries,
            entry_bytes=self._header.entry_bytes,
        )
