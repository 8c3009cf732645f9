"""A reference set as a Zarr store."""

from __future__ import annotations

import os
import posixpath
from functools import partial

import numpy as np

from slabwise import _native
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._formats.references.listing import ChunkNames, Listing, Locate
from slabwise._formats.references.sources import Sources
from slabwise._formats.zarr import datatypes
from slabwise._formats.zarr.hierarchy import FetchedHierarchy
from slabwise._formats.zarr.metadata import MARKS, V3, Metadata
from slabwise._formats.zarr.separators import lacks_separator
from slabwise._selection.indexers import Column
from slabwise._stores.objects import ObjectGrid


class ReferenceHierarchy(FetchedHierarchy):
    def __init__(self, listing: Listing) -> None:
        nodes = (folder for folder, name in map(posixpath.split, listing.listed()) if name in MARKS)
        super().__init__(listing.file.path, listing, listing.file, nodes)
        self._set = listing
        self._opening = os.urandom(16)  # a source may be replaced while the set stays as it is

    def root(self, folder: str) -> Metadata | None:
        """A set that lists only arrays has a root group all the same."""
        if found := super().root(folder):
            return found
        self.format = 3 if any(posixpath.basename(name) == V3 for name in self._set.listed()) else 2
        return self.metadata(folder)

    def placed(self, folder: str, metadata: Metadata, info: ArrayInfo, chunks: Chunks) -> Chunks:
        grid, listing = chunks.objects, self._set
        assert isinstance(grid, ObjectGrid)
        metadata.is_remote |= any(map(listing.addresses.is_remote, listing.sample(folder)))
        if (unwritten := listing.unwritten(folder)) is not None and not info.dtype.hasobject:
            chunks = chunks._replace(fill=datatypes.fill_from_json(unwritten, info.dtype).tobytes())
        if grid.table_bytes:  # a shard is an object of the store, in which its own table finds the chunks
            grid.is_remote = metadata.is_remote
            return chunks
        separator = None if lacks_separator(metadata.document) else grid.separator
        sources = Sources(grid.most_stored_bytes, is_remote=metadata.is_remote)
        locate = listing.locator(ChunkNames(folder, grid.prefix, separator, grid.grid), sources)
        locate = partial(_in_c_order, locate, grid.grid) if info.fortran and grid.grid else locate
        return chunks._replace(addresses=_native.asked_locations(locate), objects=sources)


def _in_c_order(locate: Locate, grid: Shape, keys: Column) -> Column:
    """The core counts the chunks of an array in Fortran's order if their elements are."""
    return locate(np.ravel_multi_index(np.unravel_index(keys, grid, order="F"), grid))
