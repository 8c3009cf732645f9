"""Copying compressed chunks as they are stored, which takes a fraction of the time that compressing them does."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.chunked import ChunkedArray
from slabwise._base.shapes import grid_of
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import FAULTS, unless_changed
from slabwise._write.hdf5.library import filters_of
from slabwise._write.hdf5.storage import lacks_a_filter
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values import sources
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import chunked_block_elements, cuts_of, for_a_block
from slabwise._write.values.sinks import Sink, pour


def is_stored_alike(info: ArrayInfo, dataset: Any) -> bool:
    """Whether the source is a finished local file with the same chunks and filters as the new dataset."""
    creation, file = dataset.get_create_plist(), info.file
    ours, theirs = ([each[:2] for each in filters] for filters in (filters_of(creation), info.filters))
    # The last chunks of a file that is being written may hold rows beyond its shape.
    is_settled = file.is_direct and not file.is_live and not file.is_unfinished
    return is_settled and bool(ours) and ours == theirs and creation.get_chunk() == info.chunk_shape


def copy_chunks(writer: Writer, dataset: Any, info: ArrayInfo, label: str) -> None:
    """Copy the chunks. They are also decoded if their filters are installed, so that damage is noticed."""
    assert isinstance(info.storage, Chunks)
    if lacks_a_filter(info):
        info = replace(info, storage=info.storage._replace(codecs=lambda *_: bytes(info.chunk_bytes)))
    values = sources.whole(info)
    pour(values, _ChunkSink(writer, dataset, values, label))


class _ChunkSink(Sink):
    splits_chunks = False

    def __init__(self, writer: Writer, dataset: Any, values: Values, label: str) -> None:
        array = values.stored and values.stored.array
        assert isinstance(array, ChunkedArray)
        self._writer, self._dataset, self._array = writer, dataset, array
        self.label, self.folder, self.cuts = label, writer.folder, cuts_of(values.shape, array.info.chunk_shape)
        self.most_elements = chunked_block_elements(values, values.dtype, self.cuts)

    def check(self) -> None:
        self._writer.checkpoint()

    def needs(self, values: Values, where: Where) -> bool:
        return not (values.stored and values.stored.is_unwritten(where))

    def write(self, where: Where, block: NDArray[Any]) -> None:
        unless_changed((self._array.info.file,), self._copy, where)

    def _copy(self, where: Where) -> None:
        info, source = self._array.info, self._array.chunks.source
        rows = self._array.locations(Selection.everything(info.shape).select(where, info.label), for_a_block())
        places = np.stack(np.unravel_index(rows[:, 0], grid_of(info.shape, info.chunk_shape)), axis=-1)
        corners, every_filter = (places * info.chunk_shape).tolist(), 2 ** len(info.filters) - 1
        for corner, (_, address, size, skipped, _) in zip(corners, rows.tolist(), strict=True):
            try:
                stored = source.read(address, size)
            except FAULTS as fault:
                raise self._array.explained(fault, info.dtype) from None
            self._dataset.write_direct_chunk(corner, stored, skipped & every_filter)
            self.check()
