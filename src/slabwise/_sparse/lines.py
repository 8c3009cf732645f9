"""Lines in memory. A line is a row of a CSR matrix, or a column of a CSC one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.errors import BadTypeError
from slabwise._formats.sparse import FORMATS, scipy_sparse
from slabwise._selection.indexers import Column
from slabwise._sparse.runs import starts_of


def index_dtype(*sizes: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if max(sizes) < 2**31 else np.int64)


class Lines(NamedTuple):
    """Some lines in compressed form. `slots` and `indices` are positions in the result, not in the stored matrix."""

    major: int  # the axis along which the lines follow each other
    slots: Column  # the position of each line, without repeats
    indptr: Column
    indices: NDArray[Any]
    data: NDArray[Any]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self[1:])

    def canonical(self, threads: int) -> Lines:
        """SciPy's canonical form: sorted indices, and duplicates added up. It sorts in place."""
        if not _native.sort_lines(self.indptr, self.indices, self.data, threads):
            return self
        is_new = np.append(True, self.indices[1:] != self.indices[:-1])
        is_new[self.indptr[self.indptr < len(is_new)]] = True
        numbers, data = starts_of(is_new), self.data[is_new]
        with np.errstate(all="ignore"):
            np.add.at(data, numbers[1:][~is_new] - 1, self.data[~is_new])  # in SciPy's order
        return self._replace(indptr=numbers[self.indptr], indices=self.indices[is_new], data=data)

    def coordinates(self, axis: int) -> NDArray[Any]:
        """The position of each entry along an axis."""
        return self.slots.repeat(np.diff(self.indptr)) if axis == self.major else self.indices

    def along(self, major: int, dtype: np.dtype[Any]) -> Lines:
        """Convert between CSR and CSC. `dtype` is that of the new indices."""
        if major == self.major:
            return self
        order = np.argsort(self.indices, kind="stable")
        ordered = self.indices[order]
        firsts = np.flatnonzero(np.diff(ordered, prepend=-1))
        indices, slots = self.coordinates(self.major).astype(dtype)[order], ordered[firsts].astype(np.int64)
        return Lines(major, slots, np.append(firsts, len(order)), indices, self.data[order])

    def scatter(self, out: NDArray[Any], threads: int) -> None:
        """Write canonical lines into a dense result that holds zeros."""
        starts, stops, rows = self.indptr[:-1], self.indptr[1:], out.T if self.major else out
        _native.scatter_lines(rows, self.slots, starts, stops, self.indices, self.data, False, threads)

    def copy_to(self, other: Lines, places: Column, threads: int) -> None:
        """Copy the entries of line n into `other`, starting at `places[n]`."""
        for source, target in ((self.indices, other.indices), (self.data, other.data)):
            _native.copy_runs(source, self.indptr[:-1], target, places, np.diff(self.indptr), threads)

    def as_scipy(self, shape: tuple[int, int]) -> Any:
        """A SciPy array. These must be all the lines of the result, in order."""
        dtype = index_dtype(*shape, len(self.data))
        arrays = self.data, self.indices.astype(dtype, copy=False), self.indptr.astype(dtype, copy=False)
        return getattr(scipy_sparse(), f"{FORMATS[self.major]}_array")(arrays, shape=shape)


def check_dtype(dtype: np.dtype[Any], label: str) -> None:
    if dtype.kind not in "biufc" or dtype.str[1:] == "f2":
        raise BadTypeError(f"{label}: SciPy has no sparse arrays of {dtype}. Choose another dtype.")
