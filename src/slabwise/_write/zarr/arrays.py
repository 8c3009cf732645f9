"""Changing the chunks of an array that exists. Each object is replaced in one step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, ChangedError, RefusedContentError, StorageError
from slabwise._base.shapes import Shape, grid_of
from slabwise._conventions.variables import Variable
from slabwise._formats.node import Node
from slabwise._formats.zarr.hierarchy import storage_of
from slabwise._stores.snapshot import Damage, as_sentence
from slabwise._write.errors import explained
from slabwise._write.tree.appending import rows_of
from slabwise._write.tree.reconciling import ExistingArray
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import cuts_along, ranges_at, small_block_bytes
from slabwise._write.values.casts import check_fits
from slabwise._write.values.chunking import covers
from slabwise._write.values.fits import check_values
from slabwise._write.values.sinks import OnWorkers, pour
from slabwise._write.zarr.chunks import ChunkSink, Unencoded
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.documents import Document, attributes_of, chunk_name, chunk_pattern, is_array
from slabwise._write.zarr.store import WritableStore, Writes
from slabwise._write.zarr.updates import Patch, ShardUpdate

_MOST_GUESSES = 256  # objects that a resize clears by name. With more, it lists those that exist


@contextmanager
def writing(store: WritableStore) -> Iterator[Writes]:
    """Yields a queue for writes. When the block ends, all of them are durable."""
    writes = Writes(store.writers)
    try:
        yield writes
        writes.wait()
    finally:
        writes.close()
    store.sync()


class ZarrArray(ExistingArray):
    """An array with a snapshot of its metadata. One that `is_new` has no chunks and no readers yet."""

    def __init__(
        self, store: WritableStore, node: str, document: Document, label: str, *, is_new: bool = False
    ) -> None:
        if not is_array(document):
            raise BadTypeError(f"{label} is a group, not an array.")
        self.store, self.node, self.document, self.label, self._is_new = store, node, document, label, is_new
        self.codecs, self._identity = Codecs(document, label), None if is_new else store.identity(node)
        with explained(label):
            self._keys = store.chunk_keys(node, document)
        if self._keys[0] not in ("default", "v2"):
            raise RefusedContentError(f"{label} has the chunk key encoding {self._keys[0]!r:.80}, which is unknown.")
        self.check: Callable[[], None] = lambda: None  # called before each object, to raise if a lock was lost

    @property
    def shape(self) -> Shape:
        return tuple(self.document["shape"])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.codecs.dtype

    @cached_property
    def _root(self) -> Node:
        if (root := self.store.reader()) is None:
            raise self.replaced()
        return root

    def variable(self) -> Variable:
        return Variable(self._root, path := f"/{self.node or 'data'}", self._root.find(path))

    def has_attribute(self, name: str) -> bool:
        return name in attributes_of(self.document)

    def labels(self, path: str, rows: slice) -> NDArray[Any] | None:
        return rows_of(Variable(self._root, path, self._root.find(path)), rows)

    def checked(self, values: Values, label: str) -> Values:
        if values.size and self.dtype.hasobject:  # a cast would refuse a NUL, which Zarr can hold
            check_fits(values.dtype, self.dtype, label)
        elif values.size:
            check_values(values, self.dtype, label)
        return values

    def replaced(self) -> ChangedError:
        return ChangedError(f"{self.label} was replaced or deleted while it was being written. Write it again.")

    def current(self) -> Document:
        """Its document now, which may have another shape or other attributes. Raises if it was replaced."""
        now = self.store.document(self.node)
        if (
            now is None
            or storage_of(now) != storage_of(self.document)
            or self.store.identity(self.node) != self._identity
        ):
            raise self.replaced()
        return now

    def pour(self, values: Values, ranges: Sequence[range], writes: Writes, ends: Shape | None = None) -> None:
        """Write values into ascending ranges. With `ends`, what lies past those indices need not be preserved."""
        if not values.size:
            return
        if not all(map(covers, ranges, self.codecs.objects, ends or self.shape)):
            self.check_updates()
        # Leave a small write's chunks for the writer threads to encode, so that an append's arrays run in parallel.
        few = self.store.writers if values.size * self.dtype.itemsize <= small_block_bytes() else 0
        sink = ChunkSink(values, self.codecs, ranges, ends, partial(self.put, writes), self.store.scratch, few)
        if values.dask is not None:
            sink.workers = self.on_workers(ranges, ends, lambda _: self.check())
        pour(values, sink)

    def check_updates(self) -> None:
        if not self._is_new:
            self.store.check_updates(f"{self.label}: writing a part of a {'shard' if self.codecs.shard else 'chunk'}")

    def on_workers(self, ranges: Sequence[range], ends: Shape | None, note: Callable[[list[str]], object]) -> OnWorkers:
        write = partial(_on_worker, (self.store, self.node, self.document, self.label), self._is_new, ranges, ends)
        return OnWorkers(cuts_along(ranges, self.codecs.objects), write, note)

    def put(self, writes: Writes, place: Shape, content: Any) -> None:
        self.check()
        if self._is_new and (content is None or (isinstance(content, ShardUpdate) and not content.size)):
            return
        name, size = chunk_name(self.node, self._keys, place), getattr(content, "nbytes", None)
        writes.start(len(content or b"") if size is None else size, self._store, name, content)

    def _store(self, name: str, content: Any) -> None:
        content = self.codecs.encode(content.elements) if isinstance(content, Unencoded) else content
        try:
            if isinstance(content, ShardUpdate) and (self._is_new or content.is_replaced.all()):
                self.store.replace(name, content.merged(self.codecs, None))
            elif isinstance(content, ShardUpdate | Patch):
                self.store.update(name, partial(content.merged, self.codecs))
            else:
                self.store.replace(name, None if content is None else [content])
        except Damage as damage:
            raise StorageError(as_sentence(f"{self.store.path}: {name} {damage}") + " Assign to all of it.") from None

    def patch(self, patches: Iterable[tuple[Shape, Patch]], writes: Writes) -> None:
        """Apply patches, each given with its chunk's place in the grid."""
        self.check_updates()
        shard, updates = self.codecs.shard, dict[Shape, ShardUpdate]()
        for chunk, patch in patches:
            if shard is None:
                self.put(writes, chunk, patch)
                continue
            place, within = zip(*map(divmod, chunk, shard.chunks), strict=True) if chunk else ((), ())
            if place not in updates:
                updates[place] = ShardUpdate(shard.chunks)
            updates[place].add(within, patch)
        for place, update in updates.items():
            self.put(writes, place, update)

    def clear(self, inner: Shape, outer: Shape, writes: Writes) -> None:
        """Afterwards, what lies in the outer shape and not in the inner reads as the fill value."""
        sides = self.codecs.objects
        for place in self._objects_between(inner, outer):
            if not self.store.may_have(chunk_name(self.node, self._keys, place)):
                continue
            kept = tuple(
                side if size == whole else min(size - at * side, side)
                for at, side, size, whole in zip(place, sides, inner, outer, strict=True)
            )
            self.put(writes, place, self._cropped(kept) if min(kept) > 0 else None)

    def _objects_between(self, inner: Shape, outer: Shape) -> Iterable[Shape]:
        grid = grid_of(outer, self.codecs.objects)
        each = zip(inner, outer, self.codecs.objects, grid, strict=True)
        untouched = [count if size == whole else size // side for size, whole, side, count in each]
        if math.prod(grid) - math.prod(untouched) <= _MOST_GUESSES:
            return [
                place
                for axis, count in enumerate(grid)
                if untouched[axis] < count and all(grid) and all(untouched[:axis])
                for place in itertools.product(
                    *map(range, untouched[:axis]), range(untouched[axis], count), *map(range, grid[axis + 1 :])
                )
            ]
        matches = map(chunk_pattern(self._keys, len(grid)).fullmatch, self.store.names(self.node))
        places = (tuple(map(int, found.groups())) for found in matches if found)
        return [
            place for place in places if all(map(int.__lt__, place, grid)) and any(map(int.__ge__, place, untouched))
        ]

    def _cropped(self, kept: Shape) -> Patch | ShardUpdate:
        """The update that resets an object to the fill value, except for a corner of the shape `kept`."""
        fill, sides = self.codecs.fill, self.codecs.chunks
        if self.codecs.shard is None:
            return Patch(partial(_crop, kept, fill), only_clears=True)
        update, corner = ShardUpdate(self.codecs.shard.chunks), grid_of(kept, sides)
        update.is_replaced[...], update.is_replaced[tuple(map(slice, corner))] = True, False
        for place in np.ndindex(corner):
            own = tuple(min(size - at * side, side) for at, side, size in zip(place, sides, kept, strict=True))
            if own != sides:
                update.add(place, Patch(partial(_crop, own, fill), only_clears=True))
        return update


def _crop(kept: Shape, fill: NDArray[Any], chunk: NDArray[Any]) -> None:
    for axis, size in enumerate(kept):
        chunk.swapaxes(0, axis)[size:] = fill


def _on_worker(
    described: tuple[WritableStore, str, Document, str],
    is_new: bool,
    ranges: Sequence[range],
    ends: Shape | None,
    where: Where,
    block: NDArray[Any],
) -> list[str]:
    """Write one block on a cluster's worker. For a new array, return the names of the objects that it touched."""
    store, own = described[0], ranges_at(ranges, where)
    store.check_reachable()
    array = ZarrArray(*described, is_new=is_new)
    with writing(store) as writes:
        array.pour(Values.of(block), own, writes, ends)
    each = (range(span[0] // side, span[-1] // side + 1) for span, side in zip(own, array.codecs.objects, strict=True))
    return [chunk_name(array.node, array._keys, place) for place in itertools.product(*each)] if is_new else []
