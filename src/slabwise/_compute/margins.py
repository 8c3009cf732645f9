"""The shape of blocks that overlap. A margin of one element costs the decoding of the whole chunk that it lies in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from slabwise._base.shapes import Shape


@lru_cache(maxsize=16)
def block_with_margins(
    shape: Shape, chunks: Shape, margins: Shape, least: Shape, *, most_elements: int, cached_elements: int
) -> Shape:
    """Enlarge `least` along the axes that have margins, so that reading all blocks in C order decodes the least."""

    def candidates(block: Shape, axis: int) -> Iterator[Shape]:
        if axis == len(block):
            yield block
            return
        yield from candidates(block, axis + 1)
        size, chunk = shape[axis], chunks[axis]
        parts = size // block[axis] if margins[axis] else 0
        while parts:
            larger = (*block[:axis], min(-(-size // (parts * chunk)) * chunk, size), *block[axis + 1 :])
            if math.prod(larger) > most_elements:
                return
            yield from candidates(larger, axis + 1)
            parts = parts * 2 // 3

    def decodings_per_chunk(block: Shape) -> float:
        times, across = 1.0, 1
        for axis, (size, chunk, margin) in enumerate(zip(shape, chunks, margins, strict=True)):
            extra = 2 * -(-margin // chunk) * chunk
            across *= min(block[axis] + extra, size)
            # Neighbours along this axis share chunks only if all that is read between them stays cached.
            if across * math.prod(shape[axis + 1 :]) > cached_elements:
                times *= 1 + extra * ((size - 1) // block[axis]) / size
        return times

    return min(candidates(least, 0), key=decodings_per_chunk)
