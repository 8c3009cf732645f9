"""The references to an array's chunks, and the version of each file or URL that they lead to."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.chunked import ChunkedArray
from slabwise._base.errors import BadTypeError, NoSuchFileError
from slabwise._base.operation import Operation
from slabwise._base.shapes import grid_of, slabs, steps_of
from slabwise._formats.references.sources import Embedded, Sources
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection
from slabwise._stores.local import LocalFile
from slabwise._stores.objects import ObjectGrid
from slabwise._stores.remote import transfers
from slabwise._stores.remote.file import RemoteFile
from slabwise._stores.remote.url import Url
from slabwise._stores.snapshot import FAULTS, Snapshot
from slabwise._write.reference_sets.documents import encodings_for
from slabwise._write.reference_sets.grid import Grid, chunks_of
from slabwise._write.reference_sets.pieces import Gap, Inexpressible, Piece, each_of

MOST_EMBEDDED_BYTES = 2**26  # of one array
_CHUNKS_AT_ONCE = 2**14


class Pointed(NamedTuple):
    """A file or a URL in one version, and where an object starts in it."""

    place: str | Url
    version: tuple[Any, ...]  # which starts with the size
    offset: int = 0


class _Located(NamedTuple):
    """Where some chunks of the result are stored. `objects` is negative for one that is not."""

    piece: Piece | Gap
    places: Column  # in the grid, a row each
    objects: Column
    offsets: Column
    lengths: Column
    found: dict[int, Pointed | Embedded]


class SourceVersions:
    """The version of each source of a set, by its name without credentials."""

    def __init__(self, *, is_remote: bool) -> None:
        self._is_remote = is_remote
        self.versions: dict[str, tuple[Any, ...]] = {}
        self._places: dict[str, object] = {}

    def name_of(self, source: Pointed) -> str:
        name, query = str(source.place), source.place.query if isinstance(source.place, Url) else None
        if self._is_remote and query is None:
            raise Inexpressible(f"a set behind a URL may not lead to a local file, such as {name}")
        if self._places.setdefault(name, query) != query:
            raise Inexpressible(f"the sources at {name} differ only in their queries, which may be secret")
        if self.versions.setdefault(name, source.version) != source.version:
            raise Inexpressible(f"it needs two versions of {name}")
        return name

    def mark(self) -> int:
        return len(self.versions)

    def return_to(self, mark: int) -> None:
        while len(self.versions) > mark:
            del self._places[self.versions.popitem()[0]]


def embedded_text(data: Any) -> str:
    return f'"base64:{base64.b64encode(data).decode()}"'


def references(
    pieces: list[Piece | Gap],
    grid: Grid,
    unlisted: NDArray[Any] | None,
    source_versions: SourceVersions,
    operation: Operation,
) -> Iterator[tuple[str, str]]:
    """The name of each chunk in its array, and its reference as JSON.

    A chunk that is not stored is embedded, unless it has the value `unlisted`, which all readers give for it.
    """
    is_left, fills, embedded_bytes = np.ones(grid.counts, bool), dict[bytes, str](), 0
    tiles = [(piece, tile) for piece in pieces for tile in _tiles(piece, grid)]
    is_remote = any(isinstance(each, Piece) and each.array.info.file.is_remote for each in pieces)
    for located in each_of(partial(_locate, grid, operation), tiles, operation, is_remote=is_remote):
        where: Any = tuple(located.places.T)
        is_new = np.reshape(is_left[where], -1).copy()
        is_left[where] = False
        fill = fill_of(located.piece, grid)
        if unlisted is not None and _are_same(fill, unlisted):
            is_new &= located.objects >= 0
        found = located.found
        names = {
            number: json.dumps(source_versions.name_of(each))
            for number, each in found.items()
            if isinstance(each, Pointed)
        }
        for place, number, offset, length in zip(*(each[is_new].tolist() for each in located[1:5]), strict=True):
            if number in names:
                text = f"[{names[number]},{offset},{length}]"
            else:
                if isinstance(source := found.get(number), Embedded):
                    text = embedded_text(source.read(offset, offset + length))
                elif (text := fills.get(fill.tobytes(), "")) == "":
                    text = fills[fill.tobytes()] = filled_chunk(grid, fill)
                if (embedded_bytes := embedded_bytes + len(text) * 3 // 4) > MOST_EMBEDDED_BYTES:
                    raise _too_much(fill if source is None else None)
            yield ".".join(map(str, place)) or "0", text


def _too_much(fill: NDArray[Any] | None) -> Inexpressible:
    what = (
        "the chunks that lie in a set" if fill is None else f"its unwritten chunks of {fill}, which is no _FillValue,"
    )
    return Inexpressible(f"{what} would have to be stored, and take over {MOST_EMBEDDED_BYTES:,} bytes")


def _are_same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return one.tobytes() == other.tobytes() or (one.dtype.kind == "f" and bool(np.isnan(one) and np.isnan(other)))


def fill_of(piece: Piece | Gap, grid: Grid) -> NDArray[Any]:
    """The value of the piece's unwritten chunks, in the stored byte order."""
    if isinstance(piece, Gap):
        return piece.fill.astype(grid.dtype)
    dtype = piece.array.dtype
    return np.frombuffer(chunks_of(piece).fill or bytes(dtype.itemsize), dtype).astype(grid.dtype).reshape(())


def filled_chunk(grid: Grid, fill: NDArray[Any]) -> str:
    if (steps := encodings_for(grid)) is None:
        raise Inexpressible(
            f"its unwritten chunks of {fill}, which is no _FillValue, cannot be stored with its filters"
        )
    if not steps and grid.chunk_bytes > MOST_EMBEDDED_BYTES:
        raise _too_much(fill)
    encoder = _native.ChunkEncoder(steps, (math.prod(grid.sides),), fill.tobytes(), False)
    return embedded_text(encoder.encode([fill.reshape(1)], 1)[0])  # it pads a chunk with the fill value


def _tiles(piece: Piece | Gap, grid: Grid) -> Iterator[tuple[range, ...]]:
    """Boxes of the grid."""
    whole = [range(box.start // side, -(-box.stop // side)) for box, side in zip(piece.box, grid.sides, strict=True)]
    for where in slabs(tuple(map(len, whole)), _CHUNKS_AT_ONCE):
        yield tuple(each[part] for each, part in zip(whole, where, strict=True))


def _locate(grid: Grid, operation: Operation, task: tuple[Piece | Gap, tuple[range, ...]]) -> _Located:
    piece, tile = task
    count = math.prod(map(len, tile))
    places = np.indices(tuple(map(len, tile))).reshape(len(tile), count).T + np.array(
        [each.start for each in tile], int
    )
    objects, offsets, lengths = np.full((3, count), -1, np.int64)
    if isinstance(piece, Gap):
        return _Located(piece, places, objects, offsets, lengths, {})
    firsts, keys, inside = _in_source(piece, grid, tile, places)
    array, info = _with_fresh_index(piece), piece.array.info
    table = array.locations(Selection.of(firsts), operation)
    rows = np.searchsorted(table[:, 0], keys)
    is_stored = np.append(table[:, 0], -1)[rows] == keys
    _, addresses, sizes, skipped, numbers = table[rows[is_stored]].T
    if skipped.any():
        raise Inexpressible(f"some chunks of {info.label} were stored without a filter that the others have")
    if not grid.filters:
        inside = inside[is_stored]
        if (inside + grid.chunk_bytes > sizes).any():
            raise Inexpressible(f"a chunk of {info.label} is stored shorter than its shape")
        addresses, sizes = addresses + inside, np.full_like(sizes, grid.chunk_bytes)
    distinct, which = np.unique(numbers, return_inverse=True)
    try:
        found = _objects(array, distinct.tolist(), operation)
    except FAULTS as fault:
        raise info.file.explained(fault, info.name) from None
    extents = [(each.offset, each.version[0]) if isinstance(each, Pointed) else (0, each.size) for each in found]
    starts, ends = np.array(extents, np.int64).reshape(-1, 2)[which].T
    if (is_past := starts + addresses + sizes > ends).any():
        source = found[which[is_past.argmax()]]
        raise Inexpressible(f"a chunk of {info.label} lies past the end of {getattr(source, 'place', 'its set')}")
    if info.file.changed():
        raise info.file.changed_error()
    objects[is_stored], offsets[is_stored], lengths[is_stored] = which, starts + addresses, sizes
    return _Located(piece, places, objects, offsets, lengths, dict(enumerate(found)))


def _in_source(piece: Piece, grid: Grid, tile: tuple[range, ...], places: Column) -> tuple[list[Range], Column, Column]:
    """For a tile's chunks: the source's indices of their first elements, its chunk keys, and offsets in those."""
    info, firsts = piece.array.info, []
    key_steps = steps_of(grid_of(info.shape, info.chunk_shape), fortran=info.fortran)
    element_steps = steps_of(info.chunk_shape, fortran=info.fortran)
    keys, inside = np.zeros((2, len(places)), np.int64)
    for theirs, taken in enumerate(piece.ranges):
        indices = np.full(1, taken[0], np.int64)
        if theirs in piece.axes:
            axis = piece.axes.index(theirs)
            side, start = grid.sides[axis], piece.box[axis].start
            indices = taken.start + (places[:, axis] * side - start) * taken.step
            taken = taken[tile[axis].start * side - start : tile[axis].stop * side - start : side]
        firsts.append(Range(theirs, taken))
        keys += indices // info.chunk_shape[theirs] * key_steps[theirs]
        inside += indices % info.chunk_shape[theirs] * element_steps[theirs] * grid.dtype.itemsize
    return firsts, keys, inside


def _with_fresh_index(piece: Piece) -> ChunkedArray:
    """The array without cached shard indexes, which may be older than the version that is recorded."""
    array = piece.array
    assert isinstance(array, ChunkedArray)
    if not isinstance(grid := array.chunks.objects, ObjectGrid):
        return array
    return ChunkedArray(array.info, array.chunks._replace(objects=replace(grid)), array.dtype)


def _objects(array: ChunkedArray, numbers: list[int], operation: Operation) -> list[Pointed | Embedded]:
    objects, label = array.chunks.objects, array.info.label

    def pointed(number: int) -> Pointed | Embedded:
        if isinstance(objects, ObjectGrid):
            try:
                file, offset, _, _ = objects.store.open(objects.name_in_store(number))
            except NoSuchFileError:
                raise array.info.file.changed_error() from None
            except BadTypeError:
                raise Inexpressible(f"the chunks of {label} have no path or URL") from None
            return _as_pointed(file, label)._replace(offset=offset)
        if not isinstance(objects, Sources):
            return _as_pointed(array.chunks.source, label)
        if isinstance(source := objects.numbered[number], Embedded):
            return source
        if isinstance(source.place, str):
            return Pointed(source.place, source.local_file()[1:])
        return Pointed(source.place, tuple(transfers.wait_for(source.fetch, 0, 1).version))

    return list(each_of(pointed, numbers, operation, is_remote=bool(objects and objects.is_remote)))


def _as_pointed(file: Snapshot, label: str) -> Pointed:
    if isinstance(file, RemoteFile):
        return Pointed(file.url, file.version[:3])
    if file.is_ours or file.is_live or file.is_unfinished:
        raise Inexpressible(f"{file.path} is being written, or was never closed")
    if not isinstance(file, LocalFile):
        raise Inexpressible(f"the bytes of {label} do not lie as they are at a path or a URL")
    return Pointed(file.path, (file.stamp[2], file.stamp[3]))
