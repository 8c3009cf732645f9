"""Copying entries into memory, so that the caller can change its arrays during a background save."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._base import config
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import slabs
from slabwise._base.threads import Workers
from slabwise._selection.parts import part_of
from slabwise._write.tree.entries import Entry
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import block_elements, cuts_of
from slabwise._write.values.sinks import Sink, in_one_graph, pour

_PIECE_BYTES, _LEAST_SHARED_BYTES = 2**24, 2**18  # per task, and the least worth a task


def _arrays(entries: dict[str, Entry]) -> Iterator[Values]:
    for entry in entries.values():
        if entry.kind == "array":
            yield entry.value
        yield from _arrays(entry.coordinates)


def bytes_of(entries: dict[str, Entry]) -> int:
    def own(values: Values) -> int:
        if not values.vary_in_size:
            return values.nbytes
        return sum(int(values.weights(where).sum()) for where in slabs(values.shape, 2**16))

    return sum(map(own, {id(values): values for values in _arrays(entries)}.values()))


def copied(entries: dict[str, Entry]) -> dict[str, Entry]:
    copies: dict[int, Values] = {}
    pieces: list[tuple[NDArray[Any], NDArray[Any]]] = []
    with in_one_graph():
        for values in _arrays(entries):
            if id(values) not in copies:
                copies[id(values)] = Values.of(_copy_of(values, pieces))
    with Workers(config.current().threads, "copier") as workers:  # page faults dominate, and run in parallel
        workers.map(lambda pair: np.copyto(*pair), pieces)

    def own(entry: Entry) -> Entry:
        attrs = {name: _attribute(value) for name, value in entry.attrs.items()}
        coordinates = {name: own(each) for name, each in entry.coordinates.items()}
        return replace(entry, value=copies.get(id(entry.value), entry.value), attrs=attrs, coordinates=coordinates)

    return {path: own(entry) for path, entry in entries.items()}


def _attribute(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float):
        return value
    return value.detach().clone() if is_instance(value, "torch", "Tensor") else copy.deepcopy(value)


def _copy_of(values: Values, pieces: list[tuple[NDArray[Any], NDArray[Any]]]) -> NDArray[Any]:
    """A new array for the values. Large copies are only added to `pieces`, as (target, source), for threads to do."""
    if values.dtype.hasobject:
        return copy.deepcopy(values.everything())
    if not values.is_borrowed and values.is_in_memory:
        return values.everything()
    result = np.empty(values.shape, values.dtype)
    if not values.size:
        return result
    if not values.is_in_memory or values.may_fail:
        pour(values, _MemorySink(values, result))
    elif result.nbytes < _LEAST_SHARED_BYTES:
        result[...] = values.everything()
    else:
        source = values.everything()
        pieces += [(result[where], source[where]) for where in slabs(result.shape, _PIECE_BYTES // result.itemsize + 1)]
    return result


class _MemorySink(Sink):
    def __init__(self, values: Values, result: NDArray[Any]) -> None:
        self._result, self.label, self.folder = result, "a copy", _system.large_temporary_folder()
        self.cuts = cuts_of(values.shape, (values.stored and values.stored.sides) or (1,) * result.ndim)
        self.most_elements = block_elements(values, values.dtype)

    def write(self, where: Where, block: NDArray[Any]) -> None:
        part_of(self._result, where)[...] = block
