"""One array of a set: references to its chunks, or for a coordinate the values themselves."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._codecs.filters import Filter
from slabwise._formats.zarr import datatypes
from slabwise._formats.zarr.attributes import MASK
from slabwise._native import Codec
from slabwise._selection.selection import Selection
from slabwise._write.reference_sets.documents import array_document
from slabwise._write.reference_sets.grid import Grid, grid_for
from slabwise._write.reference_sets.pieces import Inexpressible, Piece, pieces_of
from slabwise._write.reference_sets.pointing import (
    MOST_EMBEDDED_BYTES,
    SourceVersions,
    embedded_text,
    fill_of,
    filled_chunk,
    references,
)
from slabwise._write.tree.entries import Entry
from slabwise._write.values.sinks import pour
from slabwise._write.values.storage import StorageRequest
from slabwise._write.zarr import attributes
from slabwise._write.zarr.chunks import ChunkSink
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.documents import Document, chunk_name
from slabwise._write.zarr.layout import Layout
from slabwise._write.zarr.target import USUAL_KEYS, USUAL_KEYS_OF_VERSION_2

Put: TypeAlias = Callable[[str, str], None]  # takes a chunk's name in its array, and its reference as JSON


class Written(NamedTuple):
    document: Document
    attributes: Document
    unwritten: Any  # as `Listing.unwritten` gives it


def point(
    entry: Entry, array: Array, selection: Selection, put: Put, source_versions: SourceVersions, label: str
) -> Written:
    operation = Operation()
    pieces = pieces_of(array, selection, operation)
    if selection.shape != entry.value.shape or not np.can_cast(array.dtype, entry.value.dtype, "equiv"):
        raise Inexpressible("its values are converted as they are read")
    grid = grid_for(selection.shape, array.dtype, pieces)
    fill = attributes.mask_of(entry.attrs, grid.dtype)
    if MASK not in entry.attrs and grid.dtype.kind == "f":
        own = next((fill_of(each, grid) for each in pieces if isinstance(each, Piece)), None)
        fill = own if own is not None and np.isnan(own) else None  # masking NaN is harmless
    written = _described(entry, grid, fill, label)
    unlisted = datatypes.fill_from_json(written.document["fill_value"], grid.dtype)
    for name, reference in references(
        pieces, grid, unlisted if written.unwritten is None else None, source_versions, operation
    ):
        put(name, reference)
    return written


def embed(entry: Entry, put: Put, label: str) -> Written:
    if entry.value.nbytes > MOST_EMBEDDED_BYTES:
        raise BadValueError(f"{label} would have to be stored in the set, and has over {MOST_EMBEDDED_BYTES:,} bytes.")
    layout = Layout.choose(
        replace(entry, origin=None, unwritten=None, is_growing=False), StorageRequest(None, "gzip"), label
    )
    grid = Grid(layout.shape, layout.chunks, False, layout.fill.dtype, (Filter(Codec.gzip_member),))
    written, left = (
        _described(entry, grid, attributes.mask_of(entry.attrs, grid.dtype), label),
        set(np.ndindex(grid.counts)),
    )

    def store(place: Shape, data: Any) -> None:
        if data is not None:
            left.discard(place)
            put(chunk_name("", USUAL_KEYS_OF_VERSION_2, place), embedded_text(data))

    if (values := entry.value).size:
        codecs, ranges = Codecs(layout.document(USUAL_KEYS), label), list(map(range, values.shape))
        pour(values, ChunkSink(values, codecs, ranges, values.shape, store, tempfile.gettempdir()))
    for place in sorted(left) if not grid.dtype.hasobject else ():  # they hold only zeros, which may not be the fill
        put(chunk_name("", USUAL_KEYS_OF_VERSION_2, place), filled_chunk(grid, layout.fill))
    return written


def _described(entry: Entry, grid: Grid, fill: NDArray[Any] | None, label: str) -> Written:
    """xarray masks the fill value, so an array without a _FillValue gets none."""
    notes = attributes.of_version_2(entry, grid.shape, label, has_mask=fill is not None)
    has_unwritten = fill is None and entry.unwritten is not None
    unwritten = datatypes.fill_as_json(np.array(entry.unwritten, grid.dtype)) if has_unwritten else None
    return Written(array_document(grid, fill), notes, unwritten)
