"""Values, written into a dataset block by block. Whole chunks are compressed on all cores."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from h5py import h5d, h5s
from numpy.typing import NDArray

from slabwise._base.errors import MisfitError
from slabwise._base.shapes import Shape, slabs
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES, encodings_of
from slabwise._write.hdf5.library import filters_of, select_box, space_of
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import (
    block_elements,
    chunked_block_elements,
    cuts_along,
    elements_in,
    is_small,
    ranges_at,
    run_cuts,
)
from slabwise._write.values.casts import as_stored
from slabwise._write.values.chunking import by_chunk
from slabwise._write.values.encoder import Encoder
from slabwise._write.values.sinks import Sink, pour

_MOST_LIBRARY_CHUNKS = 256  # in one call of libhdf5, whose memory grows with them


@dataclass(slots=True, eq=False, repr=False)
class Target:
    """A dataset, and how its elements are handed to libhdf5."""

    dataset: Any
    dtype: np.dtype[Any]
    memory_type: Any
    is_raw: bool  # the elements in memory are the stored bytes, so whole chunks can be encoded here
    is_new: bool = False
    has_plain_edges: bool = False  # another program's dataset may keep chunks at its edges unfiltered
    packed_bits: int = 0  # the scale-offset filter's fixed width, which each chunk's range must fit
    pack: Callable[[NDArray[Any]], NDArray[Any]] | None = None  # gives a block the layout of `memory_type`
    blank: bytes | None = None  # the fill value (b"" for zeros), if chunks of only that may be skipped


def write_box(target: Target, ranges: Sequence[range] | None, block: NDArray[Any]) -> None:
    """Write a block through libhdf5, into ascending ranges or, without any, into the whole dataset."""
    memory = space = h5s.ALL
    if ranges:
        memory, space = space_of(block.shape), target.dataset.get_space()
        select_box(space, ranges)
    block = np.asarray(block, order="C")
    target.dataset.write(memory, space, target.pack(block) if target.pack else block, target.memory_type)


def fill(writer: Writer, target: Target, ranges: Sequence[range], values: Values, label: str) -> None:
    """`values` has an axis for each ascending range, and fits the target's dtype."""
    if values.size:
        pour(values, _DatasetSink(writer, target, ranges, values, label))


def write_ranges(writer: Writer, target: Target, ranges: Sequence[range], values: Values, label: str) -> None:
    """As `fill`, for a dataset that exists. Small writes go through libhdf5's chunk cache, which merges them."""
    if is_small(values, target.dtype) and not target.packed_bits:
        write_box(target, ranges, as_stored(values.everything(), target.dtype, label))
    else:
        fill(writer, target, ranges, values, label)


class _DatasetSink(Sink):
    def __init__(self, writer: Writer, target: Target, ranges: Sequence[range], values: Values, label: str) -> None:
        dataset, dtype, creation = target.dataset, target.dtype, target.dataset.get_create_plist()
        chunks: Shape | None = creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else None
        self._writer, self._target, self._ranges = writer, target, ranges
        self.label, self.folder = label, writer.folder
        if chunks:
            self.cuts = cuts_along(ranges, chunks)
            self.most_elements = chunked_block_elements(values, dtype, self.cuts)
        else:
            self.cuts, self.most_elements = run_cuts(values, dtype), block_elements(values, dtype)
        self._dataset, self._dtype, self._chunks, self._shape = dataset, dtype, chunks, dataset.shape
        self._fill = np.zeros(1, dtype)  # pads edge chunks, and becomes visible if the dataset grows
        self._pads_edges = target.is_new or target.has_plain_edges
        has_fill = creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
        if has_fill and dtype.kind in "biufc":
            creation.get_fill_value(self._fill)
        elif has_fill and target.blank and target.is_raw:
            self._fill = np.frombuffer(target.blank, dtype)
        elif has_fill:
            self._pads_edges = False
        can_encode = target.is_raw and math.prod(chunks or ()) * dtype.itemsize <= LARGEST_CHUNK_BYTES
        if chunks and can_encode and (steps := encodings_of(filters_of(creation))) is not None:
            self._encoder = Encoder(steps, chunks, self._fill, dataset.write_direct_chunk)

    def check(self) -> None:
        self._writer.checkpoint()

    def needs(self, values: Values, where: Where) -> bool:
        return not (
            self._chunks and values.stored and self._target.blank is not None and values.stored.is_unwritten(where)
        )

    def write(self, where: Where, block: NDArray[Any]) -> None:
        self._write(ranges_at(self._ranges, where), as_stored(block, self._dtype, self.label))
        self.check()

    def _write(self, ranges: list[range], block: NDArray[Any]) -> None:
        if self._chunks is None:
            self._through_library(ranges, block)
            return
        if self._encoder is None or any(span.step > 1 for span in ranges):
            cuts = cuts_along(ranges, self._chunks)
            at_once = 1 if self._target.packed_bits else _MOST_LIBRARY_CHUNKS
            for segments in slabs(tuple(cut.segments for cut in cuts), at_once):
                where = elements_in(cuts, segments)
                self._through_library(ranges_at(ranges, where), block[where])
            return
        ends = self._shape if self._pads_edges else (None,) * len(ranges)
        for chunk in itertools.product(*map(by_chunk, ranges, self._chunks, ends)):
            place, where, _, is_whole = zip(*chunk, strict=True)
            if self._is_blank(elements := block[where]):
                continue
            if all(is_whole):
                self._encoder.add(tuple(map(operator.mul, place, self._chunks)), elements)
                self.check()
            else:  # libhdf5 merges it with what is there
                self._through_library(ranges_at(ranges, where), elements)

    def _is_blank(self, elements: NDArray[Any]) -> bool:
        if (blank := self._target.blank) is None:
            return False
        blank = blank or bytes(self._dtype.itemsize)
        is_likely = elements.flat[:1].tobytes() == blank == elements.flat[-1:].tobytes()
        return is_likely and elements.tobytes() == blank * elements.size

    def _through_library(self, ranges: Sequence[range], block: NDArray[Any]) -> None:
        if self._target.packed_bits:
            self._check_range(ranges, block)
        write_box(self._target, ranges, block)

    def _check_range(self, ranges: Sequence[range], block: NDArray[Any]) -> None:
        """Raise if the chunk's old and new values together span more than the scale-offset filter keeps."""
        assert self._chunks is not None
        starts = [span.start // side * side for span, side in zip(ranges, self._chunks, strict=True)]
        box = [
            range(at, min(at + side, size)) for at, side, size in zip(starts, self._chunks, self._shape, strict=True)
        ]
        chunk, space = np.empty([len(span) for span in box], self._dtype), self._dataset.get_space()
        select_box(space, box)
        self._dataset.read(space_of(chunk.shape), space, chunk, self._target.memory_type)
        chunk[tuple(slice(r.start - at, r.stop - at, r.step) for r, at in zip(ranges, starts, strict=True))] = block
        used, bits = chunk[chunk != self._fill[0]], self._target.packed_bits  # the fill value has a code of its own
        if used.size and int(used.max()) - int(used.min()) >= 2**bits - 1:
            raise MisfitError(
                f"{self.label}: its scale-offset filter keeps {bits} bits, so one chunk cannot hold both "
                f"{used.min()} and {used.max()}. All changes since the last commit are undone."
            )
