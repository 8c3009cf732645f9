"""Conversions between the forms of indices: ranges, slices, arrays and indexers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from slabwise._selection.indexers import Column, Listed, Range

Indices: TypeAlias = range | Column


def axes_of(indexer: Listed) -> tuple[int, ...]:
    return (indexer.axis,) if isinstance(indexer, Range) else indexer.axes


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def as_column(indices: Indices | slice) -> Column:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range | slice) else indices


def as_indexers(box: Iterable[range]) -> list[Listed]:
    return [Range(*pair) for pair in enumerate(box)]


def indices_at(indices: Indices, places: Column) -> Column:
    """`indices[places]`, without listing a range."""
    return indices.start + places * indices.step if isinstance(indices, range) else indices[places]
