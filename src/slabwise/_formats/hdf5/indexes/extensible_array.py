"""The extensible array index (VII.D), of datasets with one unlimited axis.

The first entries lie in the index block. The rest lie in generations of data blocks: generation g has 2**(g // 2)
blocks of 2**((g + 1) // 2) times the least size. The index block points to the blocks of the first generations, and
to a secondary block for each later one. Large data blocks are cut into pages.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slabwise._formats.hdf5.indexes.entries import bits_set, check_entry_size, decode_entries, read_entries, runs
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Metadata, bad_index
from slabwise._layout import UNWRITTEN, Locations, unwritten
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
            locations[order[:inline]] = decode_entries(metadata, entries, self._grid.chunk_bytes)
        order = order[inline:used]
        if not len(order):
            return locations
        slots = slots[order] - header.index_block_entries
        starts = header.least_block_entries * (2 ** np.arange(header.generations) - 1)
        generations = np.searchsorted(starts, slots, side="right") - 1
        edges = runs(generations).tolist()
        for first, stop in pairwise(edges):
            generation = int(generations[first])
            within = slots[first:stop] - starts[generation]
            locations[order[first:stop]] = self._in_generation(header, pointers, generation, within)
        return locations

    def _in_generation(self, header: _Header, pointers: Column, generation: int, slots: Column) -> Locations:
        metadata, locations = self._metadata, unwritten(len(slots))
        block_count, block_entries = 1 << generation // 2, header.least_block_entries << (generation + 1) // 2
        page_count = block_entries >> header.page_bits if block_entries > 1 << header.page_bits else 0
        prefix_bytes = 6 + metadata.address_bytes + -(-header.slot_bits // 8)
        blocks, places = np.divmod(slots, block_entries)

        if generation < header.direct_generations:
            if page_count:
                raise bad_index("its extensible array has pages without a bitmap")
            addresses = pointers[sum(1 << earlier // 2 for earlier in range(generation)) + blocks]
        else:
            secondary = int(pointers[header.direct_blocks + generation - header.direct_generations])
            if secondary == UNWRITTEN:
                return locations
            pointers_start = prefix_bytes + block_count * -(-page_count // 8)
            size = pointers_start + block_count * metadata.address_bytes + CHECKSUM_BYTES
            node = metadata.index_node(secondary, size, b"EASB\0")
            addresses = metadata.addresses(node[pointers_start:-CHECKSUM_BYTES].reshape(block_count, -1)[blocks], 0)

        written, signature = addresses != UNWRITTEN, b"EADB\0"
        if page_count:
            block_entries = 1 << header.page_bits
            pages, places = np.divmod(places, block_entries)
            written &= bits_set(node[prefix_bytes:], blocks * page_count + pages)
            addresses += prefix_bytes + CHECKSUM_BYTES + pages * (block_entries * header.entry_bytes + CHECKSUM_BYTES)
            signature, prefix_bytes = b"", 0
        entries = read_entries(
            metadata,
            addresses[written],
            places[written],
            signature=signature,
            prefix_bytes=prefix_bytes,
            count=block_entries,
            entry_bytes=header.entry_bytes,
        )
        locations[written] = decode_entries(metadata, entries, self._grid.chunk_bytes)
        return locations
