"""What the indexes share: the entry for a chunk, and how many nodes to hold at once."""

from __future__ import annotations

import numpy as np

from slabwise import _native
from slabwise._formats.hdf5.metadata import CHECKSUM_BYTES, Bytes, Metadata, bad_index
from slabwise._layout import ADDRESS, BYTES, SKIPPED, Locations
from slabwise._selection.lanes import Column

_BATCH_BYTES = 2**19
_SPARSE_ENTRIES = 6  # up to this many system calls cost less than reading and checking a page
_MOST_SOUND_BLOCKS = 2**15


def decode_entries(metadata: Metadata, entries: Bytes, chunk_bytes: int) -> Locations:
    """From a table with one entry in each row."""
    count, entry_bytes = entries.shape
    return decode_records(
        metadata, _native.Records(entries, np.array([count]), 0, entry_bytes), entry_bytes, chunk_bytes
    )


def decode_records(metadata: Metadata, records: _native.Records, entry_bytes: int, chunk_bytes: int) -> Locations:
    """An entry is an address. For filtered chunks a stored size, of any width, and a filter mask follow."""
    locations, address = np.empty((len(records), 3), np.int64), (0, metadata.address_bytes)
    size_width = entry_bytes - metadata.address_bytes - 4
    if size_width > 0:
        records.fields([address, (metadata.address_bytes, size_width), (entry_bytes - 4, 4)], locations)
        addresses = locations[:, ADDRESS]
    else:
        records.fields([address], addresses := np.empty(len(records), np.int64))
        locations[:, BYTES], locations[:, SKIPPED] = chunk_bytes, 0
    locations[:, ADDRESS] = metadata.from_stored(addresses)
    return locations


def check_entry_size(metadata: Metadata, entry_bytes: int) -> None:
    if entry_bytes != metadata.address_bytes and not 5 <= entry_bytes - metadata.address_bytes <= 12:
        raise bad_index(f"its entries cannot have {entry_bytes} bytes")


def runs(values: Column) -> Column:
    """Where each run of equal values starts, and then the end."""
    return np.concatenate(([0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]))


def nodes_per_batch(node_bytes: int) -> int:
    return max(1, _BATCH_BYTES // node_bytes)


def read_entries(
    metadata: Metadata,
    blocks: Column,
    places: Column,
    *,
    signature: bytes = b"",
    prefix_bytes: int = 0,
    count: int,
    entry_bytes: int,
) -> Bytes:
    """Entry `places[i]` of the block at address `blocks[i]`. A block is a prefix, `count` entries and a checksum."""
    block_bytes = prefix_bytes + count * entry_bytes + CHECKSUM_BYTES
    if not len(blocks):
        return np.empty((0, entry_bytes), np.uint8)
    if block_bytes > metadata.file.size:
        raise bad_index("a block is larger than the file")
    edges, most = runs(blocks), nodes_per_batch(block_bytes)
    is_sparse = not metadata.file.is_remote and len(blocks) < _SPARSE_ENTRIES * len(edges)
    # Shuffled samples take one entry from each of many blocks, again and again. A block needs checking only once.
    sound = metadata.sound_blocks.setdefault((block_bytes, signature), set())
    if is_sparse and sound.issuperset(blocks.tolist()):
        return metadata.index_nodes(blocks + prefix_bytes + places * entry_bytes, entry_bytes, b"", checksum=False)
    entries = np.empty((len(blocks), entry_bytes), np.uint8)
    for first in range(0, len(edges) - 1, most):
        batch = edges[first : first + most + 1]
        rows, keys = metadata.index_nodes(blocks[batch[:-1]], block_bytes, signature), slice(batch[0], batch[-1])
        table = rows[:, prefix_bytes:-CHECKSUM_BYTES].reshape(len(rows), count, entry_bytes).view(f"V{entry_bytes}")
        entries[keys] = table[np.repeat(np.arange(len(rows)), np.diff(batch)), places[keys]].view(np.uint8)
    if is_sparse and sum(map(len, list(metadata.sound_blocks.values()))) < _MOST_SOUND_BLOCKS:
        sound.update(blocks.tolist())
    return entries


def bits_set(bitmap: Bytes, places: Column) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Page bitmaps start at each byte's highest bit."""
    return np.asarray(bitmap[places >> 3] >> (7 - (places & 7)) & 1, bool)
