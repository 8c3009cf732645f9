"""The fixed array index (VII.C), of datasets that have a largest shape."""

from __future__ import annotations

import numpy as np

from slabwise._formats.hdf5.indexes.entries import bits_set, check_entry_size, decode_entries, read_entries
from slabwise._formats.hdf5.indexes.grid import Grid
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Metadata, bad_index
from slabwise._layout import UNWRITTEN, Locations, put_rows, unwritten
from slabwise._selection.lanes import Column


class FixedArray:
    def __init__(self, metadata: Metadata, address: int, grid: Grid) -> None:
        self._metadata, self._address, self._grid = metadata, address, grid

    def locate(self, keys: Column) -> Locations:
        metadata = self._metadata
        header_bytes = 8 + metadata.length_bytes + metadata.address_bytes + CHECKSUM_BYTES
        header = metadata.fields(metadata.index_node(self._address, header_bytes, b"FAHD\0").tobytes(), 6)
        entry_bytes, page_bits, count, block = header.integer(1), header.integer(1), header.length(), header.address()
        check_entry_size(metadata, entry_bytes)
        slots, locations = self._grid.slots(keys), unwritten(len(keys))
        if int(slots.max()) >= count or page_bits > 32:
            raise bad_index("its fixed array does not match the dataset")
        if block == UNWRITTEN:
            return locations

        prefix_bytes, page_entries = 6 + metadata.address_bytes, 1 << page_bits
        if count <= page_entries:
            node = metadata.index_node(block, prefix_bytes + count * entry_bytes + CHECKSUM_BYTES, b"FADB\0")
            entries = node[prefix_bytes:-CHECKSUM_BYTES].reshape(count, entry_bytes)[slots]
            return decode_entries(metadata, entries, self._grid.chunk_bytes)

        page_count = -(-count // page_entries)
        node = metadata.index_node(block, prefix_bytes + -(-page_count // 8) + CHECKSUM_BYTES, b"FADB\0")
        pages, places = np.divmod(slots, page_entries)
        written = bits_set(node[prefix_bytes:], pages)
        addresses = block + len(node) + pages * (page_entries * entry_bytes + CHECKSUM_BYTES)
        in_last = pages == page_count - 1
        for group, entries_in_page in ((~in_last, page_entries), (in_last, count - (page_count - 1) * page_entries)):
            wanted = np.flatnonzero(group & written)
            if len(wanted):
                entries = read_entries(
                    metadata, addresses[wanted], places[wanted], count=entries_in_page, entry_bytes=entry_bytes
                )
                put_rows(locations, wanted, decode_entries(metadata, entries, self._grid.chunk_bytes))
        return locations
