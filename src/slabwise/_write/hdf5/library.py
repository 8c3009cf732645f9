"""libhdf5's property lists and selections, as the writer needs them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from h5py import h5p, h5s, h5t

from slabwise._codecs.filters import StoredFilter

_METADATA_CACHE_BYTES = 2**20  # as stored; a cached B-tree node takes about ten times that in memory


def access_list() -> Any:
    access = h5p.create(h5p.FILE_ACCESS)
    config = access.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = _METADATA_CACHE_BYTES
    access.set_mdc_config(config)
    return access


def ordered(creation: Any, *, attributes: bool) -> Any:
    """Make a group or file track the order in which its links, and perhaps its attributes, are created."""
    creation.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    if attributes:
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    creation.set_obj_track_times(False)
    return creation


@cache
def group_list(*, attributes: bool) -> Any:
    return ordered(h5p.create(h5p.GROUP_CREATE), attributes=attributes)


@cache
def dataset_list() -> Any:
    """A cached creation list for contiguous data. Copy it before changing it."""
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    return creation


def link_list(path: bytes) -> Any:
    return _link_list(h5t.CSET_ASCII if path.isascii() else h5t.CSET_UTF8)


@cache
def _link_list(encoding: int) -> Any:
    links = h5p.create(h5p.LINK_CREATE)
    links.set_char_encoding(encoding)
    return links


def filters_of(creation: Any) -> list[StoredFilter]:
    pipeline = map(creation.get_filter, range(creation.get_nfilters()))
    return [StoredFilter(number, parameters, name.decode(errors="replace")) for number, _, parameters, name in pipeline]


@lru_cache(256)
def space_of(shape: tuple[int, ...], largest: tuple[int | None, ...] | None = None) -> Any:
    """A cached dataspace. Copy it before making a selection."""
    if not shape:
        return h5s.create(h5s.SCALAR)
    return h5s.create_simple(shape, largest and tuple(h5s.UNLIMITED if size is None else size for size in largest))


def select_box(space: Any, ranges: Sequence[range]) -> None:
    if ranges:
        starts, counts, steps = zip(*((span.start, len(span), span.step) for span in ranges), strict=True)
        space.select_hyperslab(starts, counts, steps)
