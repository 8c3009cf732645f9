"""The folds behind NumPy's reductions: in the core where that knows the type of the elements, and else in NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.read import allocate_zeros
from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._compute.folding import Block, Fold, State, cleared
from slabwise._compute.frame import Frame, broadcast_part
from slabwise._selection.selection import Where


@dataclass(frozen=True)
class Terms:
    """The elements to reduce, and the options that all reductions share."""

    frame: Frame
    dtype: np.dtype[Any]  # in native byte order. The elements are first converted to it
    skip_nan: bool = False
    is_masked: bool = False
    groups: NDArray[np.int32] | None = None  # with the Frame's axes
    width: int = 1  # the number of groups

    @property
    def is_known_to_core(self) -> bool:
        return _native.can_cast(self.dtype.str, "min")

    def sizes(self) -> Any:
        """How many elements each group has, along the Frame's new axis."""
        if self.groups is None:
            return self.frame.count
        shape = tuple(self.width if at == self.frame.new_axis else 1 for at in range(self.groups.ndim + 1))
        sizes = allocate_zeros(shape, np.int64, self.frame.label)
        if self.width:
            self.fold_in_core("sum", sizes, np.ones(self.groups.shape, bool), self.frame.whole, None)
        return sizes[..., 0]

    def fold_in_core(self, name: str, fields: NDArray[Any], values: NDArray[Any], tile: Where, mask: Any) -> None:
        groups = None if self.groups is None else broadcast_part(self.groups, tile)
        values = np.ascontiguousarray(values)
        _native.fold_block(values, values.dtype.str[1:], name, fields, self.frame.new_axis, groups, mask)

    def fold_in_numpy(self, ufunc: np.ufunc, into: NDArray[Any], block: Block, start: Any) -> None:
        values, mask = block.values.astype(into.dtype, copy=False), True if block.mask is None else block.mask
        if self.groups is None:
            ufunc(into, ufunc.reduce(values, self.frame.reduced, keepdims=True, where=mask, initial=start), out=into)
            return
        places: list[Any] = list(np.indices(into.shape, sparse=True))
        places[self.frame.new_axis] = groups = broadcast_part(self.groups, block.tile)
        chosen = np.broadcast_to((groups >= 0) & mask, values.shape)
        ufunc.at(into, tuple(np.broadcast_to(at, values.shape)[chosen] for at in places), values[chosen])

    def present(self, block: Block) -> Block:
        """The block, with a mask that also excludes NaN if those are skipped."""
        if not self.skip_nan:
            return block
        return block._replace(mask=~np.isnan(block.values) & (True if block.mask is None else block.mask))

    def count_in_numpy(self, into: NDArray[Any], block: Block) -> None:
        self.fold_in_numpy(np.add, into, block._replace(values=np.ones(block.values.shape, into.dtype)), 0)


class _OfTerms(Fold):
    """A fold of an operand's elements. The last axis of `state[0]` has the fields of each accumulator."""

    def __init__(self, terms: Terms, core_name: str | None, wide: Any, fields: int = 1) -> None:
        self._terms, self.width, self._wide, self._fields = terms, terms.width, np.dtype(wide), fields
        self._core_name = core_name and "nan" * terms.skip_nan + core_name if terms.is_known_to_core else None
        self.cell_bytes, stored = self._wide.itemsize * fields, terms.frame.array.dtype
        if self._core_name and stored.newbyteorder("=") == terms.dtype:
            self.slab_elements = None if stored.isnative else self.slab_elements
            if terms.groups is None and _native.can_cast(stored.str, self._core_name):
                self.fused = self._core_name

    def start(self, shape: Shape) -> State:
        return [cleared((*shape, self._fields), self._wide)]

    def add(self, state: State, block: Block) -> None:
        values = block.values.astype(self._terms.dtype, copy=False)
        if self._core_name:
            self._terms.fold_in_core(self._core_name, state[0], values, block.tile, block.mask)
        else:
            self._add_in_numpy(state[0], self._terms.present(block._replace(values=values)))

    def _add_in_numpy(self, fields: NDArray[Any], block: Block) -> None:
        """The fallback for dtypes that the core does not know."""
        raise NotImplementedError


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, np.longdouble if dtype.itemsize >= (16 if dtype.kind == "c" else 8) else np.float64)


def extreme_identity(dtype: np.dtype[Any], *, greatest: bool) -> Any:
    """The identity of max, or of min: the value that every other one beats or equals."""
    if dtype.kind in "fc":
        end = -np.inf if greatest else np.inf
        return dtype.type(complex(end, end) if dtype.kind == "c" else end)
    if dtype.kind in "mM":
        return np.array(-(2**63) + 1 if greatest else 2**63 - 1).view(dtype)[()]
    return dtype.type(not greatest if dtype.kind == "b" else np.iinfo(dtype).min if greatest else np.iinfo(dtype).max)


class _ByUfunc(_OfTerms):
    """A fold with one field for each accumulator, which a ufunc merges."""

    _ufunc: np.ufunc
    _start: Any

    def start(self, shape: Shape) -> State:
        return [np.full((*shape, 1), self._start, self._wide)]

    def _add_in_numpy(self, fields: NDArray[Any], block: Block) -> None:
        self._terms.fold_in_numpy(self._ufunc, fields[..., 0], block, self._start)

    def merge(self, state: State, later: State) -> None:
        self._ufunc(state[0], later[0], out=state[0])

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        return state[0][..., 0]


class Extreme(_ByUfunc):
    def __init__(self, terms: Terms, name: str, initial: Any = None) -> None:
        super().__init__(terms, name, "f4" if terms.dtype == "f2" else terms.dtype)
        greatest = name == "max"
        self._ufunc = ((np.minimum, np.maximum), (np.fmin, np.fmax))[terms.skip_nan][greatest]
        missing = "NaT" if terms.dtype.kind in "mM" else np.nan
        identity = extreme_identity(terms.dtype, greatest=greatest)
        neutral = np.array(missing, terms.dtype)[()] if terms.skip_nan else identity
        self._start = neutral if initial is None else initial


class Truth(_ByUfunc):
    """`any`, `all` or `count`, of the elements that are not zero."""

    def __init__(self, terms: Terms, name: str) -> None:
        own = terms.dtype if terms.is_known_to_core else np.dtype(bool)
        super().__init__(replace(terms, dtype=own, skip_nan=False), name, np.int64 if name == "count" else bool)
        self._start, self._ufunc = name == "all", np.logical_and if name == "all" else np.add


class Total(_OfTerms):
    """A sum of that dtype, or a mean. The fields are as native/copy/fold.h lays them out."""

    def __init__(self, terms: Terms, dtype: np.dtype[Any], *, is_mean: bool, initial: Any = None) -> None:
        own, self._dtype, self._is_mean, self._initial = terms.dtype, dtype, is_mean, initial
        cannot_wrap = terms.frame.count < 2 ** (63 - 8 * own.itemsize)
        is_whole = own.kind in "biu" and (dtype.kind in "biu" or cannot_wrap)
        self._is_compensated = not is_whole and terms.is_known_to_core and own.itemsize == 8
        if is_whole:
            super().__init__(terms, "sum", "u8" if own.kind == "u" else "i8")
        else:
            wide = "f8" if terms.is_known_to_core else _widest(own)
            super().__init__(terms, "total", wide, 1 + self._is_compensated + terms.skip_nan)
        self._counts_mask = is_mean and terms.is_masked and not terms.skip_nan
        self._sizes = terms.sizes() if is_mean and not terms.is_masked and not terms.skip_nan else None
        self.cell_bytes += 8 * self._counts_mask

    def start(self, shape: Shape) -> State:
        return super().start(shape) + ([cleared(shape, np.int64)] if self._counts_mask else [])

    def add(self, state: State, block: Block) -> None:
        super().add(state, block)
        if self._counts_mask and (mask := block.mask) is not None:
            frame, shape = self._terms.frame, block.values.shape
            mask = np.broadcast_to(mask, [(mask.shape if at in frame.kept else shape)[at] for at in range(len(shape))])
            counts = cleared((*frame.results_shape(tuple(slice(0, n) for n in mask.shape), self.width), 1), np.int64)
            self._terms.fold_in_core("sum", counts, mask, block.tile, None)
            state[1] += counts[..., 0]

    def _add_in_numpy(self, fields: NDArray[Any], block: Block) -> None:
        self._terms.fold_in_numpy(np.add, fields[..., 0], block, 0)
        if self._terms.skip_nan:
            self._terms.count_in_numpy(fields[..., -1], block)

    def merge(self, state: State, later: State) -> None:
        if self._is_compensated:
            ours, theirs = state[0][..., 0], later[0][..., 0]
            taken = (total := ours + theirs) - ours
            state[0][..., 1] += (ours - (total - taken)) + (theirs - taken)
        super().merge(state, later)

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        fields = state[0]
        total = fields[..., 0]
        if self._is_compensated:
            total = total + np.where(np.isfinite(fields[..., 1]), fields[..., 1], 0)
        if self._dtype.kind in "biu":
            total = total.astype(self._dtype)
        if not self._is_mean:
            return total if self._initial is None else np.asarray(total + self._initial)
        counts = fields[..., -1].real if self._terms.skip_nan else state[1] if self._counts_mask else self._sizes
        return np.asarray(total / counts)


class Variance(_OfTerms):
    """The fields are as native/copy/moments.h lays them out."""

    least_per_cell = 128

    def __init__(self, terms: Terms, ddof: float, *, is_root: bool) -> None:
        super().__init__(terms, "moments", "f8" if terms.is_known_to_core else _widest(terms.dtype), 4)
        self._ddof, self._is_root = ddof, is_root

    def start(self, shape: Shape) -> State:
        return [np.moveaxis(cleared((4, *shape), self._wide), 0, -1)]

    def _add_in_numpy(self, fields: NDArray[Any], block: Block) -> None:
        terms, later = self._terms, self.start(fields.shape[:-1])
        count, centre, distances, squares = np.moveaxis(later[0], -1, 0)
        terms.count_in_numpy(count, block)
        terms.fold_in_numpy(np.add, centre, block, 0)
        centre /= np.maximum(count.real, 1)
        if terms.groups is not None:
            centre = np.take_along_axis(centre, broadcast_part(terms.groups, block.tile), terms.frame.new_axis)
        away = block.values - centre
        terms.fold_in_numpy(np.add, distances, block._replace(values=away), 0)
        terms.fold_in_numpy(np.add, squares, block._replace(values=(away.conj() * away).real), 0)
        self.merge([fields], later)

    def merge(self, state: State, later: State) -> None:
        """Shift both sets of sums to their common mean, so that they can be added."""
        ours, theirs = np.moveaxis(state[0], -1, 0), np.moveaxis(later[0], -1, 0)
        count, origin = (ours[0] + theirs[0]).real, np.where(ours[0] == 0, theirs[1], ours[1])
        mean = origin + (ours[2] + theirs[2] + theirs[0] * (theirs[1] - origin)) / np.maximum(count, 1)
        for own_count, centre, distances, squares in (ours, theirs):
            shift = mean - centre
            rest = distances - own_count * shift
            squares -= np.where(np.isinf(squares), 0, (shift.conj() * (distances + rest)).real)
            distances[...] = rest
        ours[0], ours[1] = count, mean
        ours[2:] += theirs[2:]

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        count, _, distances, squares = np.moveaxis(state[0], -1, 0)
        count, squares = count.real, squares.real
        share = (distances.conj() * (distances / np.maximum(count, 1))).real
        overflowed = np.isinf(squares) & np.isfinite(distances)
        freedom = np.maximum(count - self._ddof, 0)
        variance = np.where(overflowed, np.inf, np.maximum(squares - share, 0)) / freedom
        if self._terms.skip_nan:
            variance[freedom == 0] = np.nan
        return np.asarray(np.sqrt(variance) if self._is_root else variance)


class Position(Fold):
    """argmin or argmax: the first extreme's flat index into the reduced axes, in the caller's order of them."""

    slab_elements, least_per_cell = 2**20, 128

    def __init__(self, terms: Terms, *, greatest: bool) -> None:
        self._terms, self._greatest, self._identity = terms, greatest, extreme_identity(terms.dtype, greatest=greatest)
        self._along = sorted(terms.frame.reduced, key=terms.frame.order.__getitem__)
        self._lengths = [terms.frame.shape[at] for at in self._along]
        self.cell_bytes = terms.dtype.itemsize + 9

    def start(self, shape: Shape) -> State:
        """The extremes, their places, and whether there was a value that is not skipped."""
        nowhere, is_found = self._terms.frame.count, not self._terms.skip_nan
        return [np.full(shape, self._identity), np.full(shape, nowhere, np.intp), np.full(shape, is_found)]

    def _wins(self, state: State, values: NDArray[Any], places: Any) -> NDArray[np.bool_]:
        best = state[0]
        better, equal = values > best if self._greatest else values < best, values == best
        if values.dtype.kind in "fcmM":
            is_nan, was_nan = np.isnan(values), np.isnan(best)
            better, equal = (better | is_nan) & ~was_nan, equal | (is_nan & was_nan)
        return np.asarray(better | (equal & (places < state[1])))

    def add(self, state: State, block: Block) -> None:
        frame, values = self._terms.frame, block.values
        if self._terms.skip_nan:
            missing = np.isnan(values)
            state[2] |= ~missing.all(frame.reduced, keepdims=True)
            values = np.where(missing, self._identity, values)
        extremes = (np.maximum if self._greatest else np.minimum).reduce(values, frame.reduced, keepdims=True)
        starts, shape = [block.tile[at].start for at in self._along], [values.shape[at] for at in self._along]
        # Searching is slow, and few results change in a later block.
        chosen = self._wins(state, extremes, np.ravel_multi_index(starts, self._lengths))
        rows = values.transpose(*frame.kept, *self._along)[chosen.squeeze(frame.reduced)].reshape(-1, math.prod(shape))
        found = np.unravel_index(rows.argmax(-1) if self._greatest else rows.argmin(-1), shape)
        places = np.full(chosen.shape, frame.count, np.intp)
        places[chosen] = np.ravel_multi_index(
            [at + start for at, start in zip(found, starts, strict=True)], self._lengths
        )
        self.merge(state, [extremes, places, state[2]])

    def merge(self, state: State, later: State) -> None:
        wins = self._wins(state, later[0], later[1])
        np.copyto(state[0], later[0], where=wins)
        np.copyto(state[1], later[1], where=wins)
        state[2] |= later[2]

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        if not state[2].all():
            raise BadValueError(f"{self._terms.frame.label}: a slice is all NaN, so its extreme has no place.")
        return state[1]
