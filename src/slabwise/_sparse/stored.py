"""One version of one stored matrix: its three arrays, and the checks on what they hold."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array, Cost
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.grain import reproducible
from slabwise._arrays.indices import Indices, as_column, indices_at
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read
from slabwise._base.errors import BadTypeError, MisfitError, NoSuchNameError, RefusedContentError, StorageError
from slabwise._base.operation import Operation
from slabwise._conventions.attributes import as_text
from slabwise._formats.hdf5.scales import text_attribute
from slabwise._formats.node import Node
from slabwise._formats.sparse import FORMATS, MATLAB_CLASS, Layout, layout_of
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection
from slabwise._sparse.lines import Lines, index_dtype
from slabwise._sparse.picks import Picks
from slabwise._sparse.runs import Runs, cuts_of, starts_of

_INT64 = np.dtype(np.int64)
_MOST_CHECKED_LINES = 2**20  # for up to this many lines, the first read checks all of `indptr`
_ENTRY_BYTES = 32  # for each entry of a piece, with the temporaries that pick from it
_RARE = 64  # if fewer than one in so many entries are picked, their values are read one by one
_NONE = np.empty(0, np.int64)


def everything_in(array: Array) -> NDArray[Any]:
    return read(array, Selection.everything(array.info.shape), Operation())


class Stored:
    def __init__(self, root: Node, path: str, node: Node) -> None:
        self.root, self.path, self.node, self.label = root, path, node, f"{root.file.path}: {path}"
        self.files = {root.file: None, node.file: None}
        if (layout := layout_of(node)) is None:
            raise BadTypeError(f"{self.label} is not a sparse matrix.")
        form = layout.format or as_text(self._small("format"))
        if form not in FORMATS:
            raise RefusedContentError(
                f"{self.label} is a sparse matrix in the format {form!r:.40}. Save what its tocsr() returns."
            )
        self.major, self.indptr = FORMATS.index(form), self._vector(layout.arrays[2], "iu")
        self.shape = self._shape(layout)
        self.entries, self.dtype = 0, np.dtype(bool if text_attribute(node, MATLAB_CLASS) == "logical" else "f8")
        self.data = self.indices = self.indptr  # MATLAB leaves both out of a matrix of zeros
        if not layout.is_matlabs or node.has("ir"):
            self.indices, self.data = self._vector(layout.arrays[1], "iu"), self._vector(layout.arrays[0], "biufc")
            self.entries = min(self.indices.info.shape[0], self.data.info.shape[0])
            if not (layout.is_matlabs and self.dtype.kind == "b"):
                code = self.data.dtype.str[1:]  # without the byte order
                self.dtype = np.dtype("f4" if code == "f2" else code)  # SciPy lacks f2
        self._is_checked = self.shape[self.major] > _MOST_CHECKED_LINES

    def transposed(self) -> Stored:
        other = copy.copy(self)
        other.major, other.shape = 1 - self.major, (self.shape[1], self.shape[0])
        return other

    @property
    def decoded_entries(self) -> int:
        """The number of entries in a compressed chunk, or 1 without compression."""
        return max((array.sides[0] for array in (self.indices, self.data) if array.info.filters), default=1)

    def damaged(self, cause: str) -> StorageError:
        return StorageError(f"{self.label} is a damaged sparse matrix: {cause}.")

    def _member(self, name: str) -> Array:
        try:
            node = self.node.find(name)
        except NoSuchNameError:
            raise self.damaged(f"it has no {name!r}") from None
        if node.kind != "dataset":
            raise self.damaged(f"its {name!r} is no array")
        self.files[node.file] = None
        (array := array_for(node.describe())).begin(0)
        return array

    def _small(self, name: str) -> NDArray[Any]:
        array = self._member(name)
        if array.info.shape not in ((), (1,), (2,)) or array.dtype.itemsize > 64:
            raise self.damaged(f"its {name!r} has the shape {array.info.shape} and the dtype {array.dtype}")
        return everything_in(array)

    def _vector(self, name: str, kinds: str) -> Array:
        array = self._member(name)
        if array.dtype.names == ("real", "imag") and array.dtype["real"].kind == array.dtype["imag"].kind == "f":
            dtype = np.result_type(array.dtype["real"], np.complex64)
            array = ConvertedArray(replace(array.info, dtype=dtype), dtype, array, _as_complex)
        if len(array.info.shape) != 1 or array.dtype.kind not in kinds:
            raise self.damaged(f"its {name!r} has the shape {array.info.shape} and the dtype {array.dtype}")
        return array

    def _shape(self, layout: Layout) -> tuple[int, int]:
        lines, given = self.indptr.info.shape[0] - 1, layout.shape
        given = self._small("shape") if given is None and self.node.has("shape") else given
        sizes = given if isinstance(given, list) else np.ravel(given).tolist()
        sizes = [*sizes, lines] if layout.is_matlabs else sizes
        if len(sizes) != 2 or not all(type(size) is int and 0 <= size < 2**62 for size in sizes):
            raise self.damaged(f"its shape is {sizes!r:.80}, not two sizes")
        if lines != sizes[self.major]:
            raise self.damaged(f"its indptr has {lines + 1:,} values, which does not suit its shape {tuple(sizes)}")
        return sizes[0], sizes[1]

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except MisfitError:
            raise self.damaged(f"its {name} has a value outside its shape {self.shape}") from None

    def bounds(self, lines: Indices, operation: Operation) -> Iterator[tuple[slice, Column, Column]]:
        """For ascending lines, in batches: the batch's slice, and each line's first entry and number of entries."""
        if not self._is_checked:
            for _ in self._bounds(range(self.shape[self.major]), operation):
                pass
            self._is_checked = True
        return self._bounds(lines, operation)

    def _bounds(self, lines: Indices, operation: Operation) -> Iterator[tuple[slice, Column, Column]]:
        runs, most = Runs(self.indptr, _INT64, operation), reproducible(operation.settings).most_points
        line, end = -1, 0
        self.indptr.begin(len(lines) + 1)
        for first in range(0, len(lines), most):
            operation.check()
            own, is_last = lines[where := slice(first, first + most)], first + most >= len(lines)
            numbers = as_column(own)
            with self._reading("indptr"):
                if isinstance(own, range) and own.step == 1:
                    both = np.empty(len(own) + 1, np.int64)
                    runs.read(numbers[:1], np.array([len(both)]), both, is_last=is_last)
                    starts, stops = both[:-1], both[1:]
                else:
                    runs.read(numbers, np.full(len(own), 2), both := np.empty(2 * len(own), np.int64), is_last=is_last)
                    starts, stops = both[::2].copy(), both[1::2]
            falls = (stops < starts) | ((starts < np.append(end, stops[:-1])) & (np.diff(numbers, prepend=line) > 0))
            if falls.any():
                raise self.damaged(f"its indptr falls near position {numbers[falls.argmax()]:,}")
            if stops[-1] > self.entries:
                raise self.damaged(f"its indptr reaches {stops[-1]:,}, past the end of its {self.entries:,} entries")
            if numbers[0] == 0 and starts[0]:
                raise self.damaged(f"its indptr starts at {starts[0]:,}, not at 0")
            line, end = numbers[-1], stops[-1]
            yield where, starts, stops - starts

    def _runs(self, lines: Picks, dtypes: tuple[Any, Any], operation: Operation) -> tuple[Runs, Runs]:
        """The readers of `indices` and `data`."""
        wanted = self.entries * lines.length // max(self.shape[self.major], 1)
        for array in (self.indices, self.data):
            array.begin(wanted)
        # A small read is cached, since its neighbours may follow. A large one would only evict everything else.
        touched = min(self.entries, wanted + lines.length * self.decoded_entries)
        bulk = operation.for_bytes(touched * (dtypes[0].itemsize + dtypes[1].itemsize))
        return Runs(self.indices, dtypes[0], bulk), Runs(self.data, dtypes[1], bulk)

    def fill(self, lines: Picks, out: Lines, operation: Operation) -> None:
        """Read whole lines straight into their places in `out`. The caller must check their indices."""
        index_runs, data_runs = self._runs(lines, (out.indices.dtype, out.data.dtype), operation)
        for where, starts, counts in self.bounds(lines.indices, operation):
            slots, is_last = as_column(lines.places[where]), where.stop >= lines.length
            if (out.indptr[slots + 1] - (places := out.indptr[slots]) != counts).any():
                raise self.node.file.changed_error()
            with self._reading("indices"):
                index_runs.read(starts, counts, out.indices, places, is_last=is_last)
            data_runs.read(starts, counts, out.data, places, is_last=is_last)

    def pieces(self, lines: Picks, across: Picks, dtypes: tuple[Any, Any], operation: Operation) -> Iterator[Lines]:
        """The wanted entries in storage order, in bounded pieces. `dtypes` are those of their indices and data."""
        size = self.shape[1 - self.major]
        picker = None if across.are_all_of(size) else _Picker(across, size)
        own_dtype = index_dtype(size) if picker else dtypes[0]
        index_runs, data_runs = self._runs(lines, (own_dtype, dtypes[1]), operation)
        entry_bytes = _ENTRY_BYTES * (picker.most_repeats if picker else 1)
        most = max(reproducible(operation.settings).ahead_bytes // entry_bytes, 1)
        for where, all_starts, all_counts in self.bounds(lines.indices, operation):
            all_slots = as_column(lines.places[where])
            for first, stop in cuts_of(all_counts.cumsum(), most):
                slots, starts, counts = all_slots[first:stop], all_starts[first:stop], all_counts[first:stop]
                indptr, is_last, entries = starts_of(counts), where.start + stop == lines.length, None
                with self._reading("indices"):
                    index_runs.read(starts, counts, indices := np.empty(indptr[-1], own_dtype), is_last=is_last)
                if (stray := stray_index(indices, size)) is not None:
                    raise self.damaged(f"it has the index {stray:,}, outside its shape {self.shape}")
                if picker:
                    stored_indptr, (indptr, entries, ranks) = indptr, picker.pick(indptr, indices)
                    if len(entries) * _RARE < len(indices) and not _has_repeats(lines.indices[where][first:stop]):
                        starts = entries + (starts - stored_indptr[:-1]).repeat(np.diff(indptr))
                        counts, entries = np.ones_like(starts), None
                    indices = indices_at(across.places, ranks).astype(dtypes[0], copy=False)
                data_runs.read(starts, counts, data := np.empty(counts.sum(), dtypes[1]), is_last=is_last)
                yield Lines(self.major, slots, indptr, indices, data if entries is None else data[entries])

    def measure(self, lines: Indices, operation: Operation) -> Cost:
        """An upper bound: the cost of everything from the first of these ascending lines to the last."""
        ends = [(starts, counts) for _, starts, counts in self.bounds(np.array([lines[0], lines[-1]]), operation)]
        entries, cost = range(int(ends[0][0][0]), int(ends[-1][0][-1] + ends[-1][1][-1])), Cost()
        spans = [range(lines[0], lines[-1] + 2), entries, entries]
        for array, span in zip((self.indptr, self.indices, self.data), spans, strict=True):
            cost = cost.plus(array.measure(Selection.of([Range(0, span)]), operation)) if span else cost
        return cost


def stray_index(indices: NDArray[Any], size: int) -> int | None:
    unsigned = indices.view(f"u{indices.itemsize}")
    return int(indices[unsigned.argmax()]) if len(indices) and unsigned.max() >= size else None


def _has_repeats(lines: Indices) -> bool:
    return not isinstance(lines, range) and bool((lines[1:] == lines[:-1]).any())


def _as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    values = np.empty(pairs.shape, np.result_type(pairs.dtype["real"], np.complex64))
    values.real, values.imag = pairs["real"], pairs["imag"]
    return values


class _Picker:
    """Finds the entries whose indices are wanted."""

    def __init__(self, picks: Picks, size: int) -> None:
        wanted, self._keys, self._firsts, self.most_repeats = picks.indices, _NONE, _NONE, 1
        self._range = int(wanted[0]), int(wanted[-1]) + 1, wanted.step if isinstance(wanted, range) else 1
        if not isinstance(wanted, range):
            self._keys, self.most_repeats = wanted, int(np.unique_counts(wanted).counts.max())
            if size <= max(2**17, 16 * len(wanted)):
                self._firsts = starts_of(np.bincount(wanted, minlength=size))

    def pick(self, indptr: Column, indices: NDArray[Any]) -> tuple[Column, Column, Column]:
        """The new `indptr`, the entries, and the rank of each one's index among those wanted."""
        new, (entries, ranks) = np.empty_like(indptr), np.empty((2, len(indices) * self.most_repeats), np.int64)
        _native.pick_entries(indptr, indices, self._range, self._keys, self._firsts, new, entries, ranks)
        return new, entries[: new[-1]], ranks[: new[-1]]
