"""Exact medians and quantiles within the budget.

Where the values of a grain's results fit in memory, they are sorted. Otherwise the wanted values are found digit by
digit (a radix select), with one counting pass over the data for each digit.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.executor import executing
from slabwise._arrays.grain import GRAIN_ELEMENTS, is_divisible
from slabwise._base.config import Settings
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._base.progress import Report, reporting
from slabwise._base.shapes import Shape, slabs
from slabwise._compute.folding import Block, Fold, State, cleared, fold_into
from slabwise._compute.frame import Frame, as_ranges
from slabwise._compute.reduce import asking_numpy, frame_for, result_shape
from slabwise._selection.selection import Selection, Where, size_of

METHODS = ("linear", "lower", "higher", "nearest", "midpoint")
_COLUMN_BYTES, _SORTED_ELEMENTS, _TRANSPOSED_ELEMENTS = 2**23, 2**20, 2**17
_LEAST_READ_ELEMENTS = 2**12  # of an array that can be read in any parts
_PASS_COST = 3  # of a counting pass, relative to only reading the data


def quantile(
    array: Array, selection: Selection, q: Any, axis: Any, method: str, *, keepdims: bool, skipna: bool
) -> Any:
    """A `q` of None is the median."""
    name = "median" if q is None else "quantile"
    frame, own = frame_for(name, array, selection, axis), array.dtype.newbyteorder("=")
    if method not in METHODS:
        raise BadValueError(f"{frame.label}: method is one of {', '.join(METHODS)}, not {method!r:.60}.")
    with asking_numpy(f"{frame.label}: there is no quantile {q!r:.60} of {own}"):
        trial = np.median(np.ones(1, own)) if q is None else np.quantile(np.ones(1, own), q, method=method)  # type: ignore[call-overload]
        shares = np.asarray(0.5 if q is None else q)
    if q is None:
        method = name
    elif method == "linear" and shares.dtype.kind != "f" and trial.dtype == own:
        method = "lower"  # for 0 and 1, NumPy does not interpolate
    if trial.dtype.kind not in "biuf":
        raise BadValueError(f"{frame.label}: q is one or more numbers from 0 to 1, not {q!r:.60}.")
    wanted = _Wanted(shares.astype(np.float64).ravel(), method, trial.dtype, frame.count, bool(skipna))
    result, out = frame.result(trial.dtype, shares.size)
    if not frame.count and result.size and trial.dtype.kind != "f":
        raise BadValueError(f"{frame.label}: there is no {name} along an empty axis.")
    if not frame.count or not result.size:
        result[...] = np.nan if result.size else 0
    else:
        with reporting(name, frame.nbytes) as report:
            _find(out, frame, wanted, report)
    return result.reshape(shares.shape + result_shape(selection.shape, frame.axes, keepdims))[()]


@dataclass(frozen=True)
class _Wanted:
    """The quantiles to find. In the arrays that its methods take and give, they lie along the last axis."""

    shares: NDArray[np.float64]
    method: str
    dtype: np.dtype[Any]  # of the results
    count: int  # of values for each result, NaN included
    skip_nan: bool

    def _places(self, present: NDArray[Any]) -> NDArray[np.float64]:
        places = np.maximum(present - 1, 0) * self.shares
        if rounded := {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(self.method):
            return np.asarray(rounded(places))
        return np.asarray((np.floor(places) + np.ceil(places)) / 2 if self.method == "midpoint" else places)

    @property
    def _interpolates(self) -> bool:
        return self.method in ("linear", "midpoint")

    def ranks(self, present: NDArray[Any]) -> NDArray[np.int64]:
        """The ranks of the two values around each quantile, where `present` values are not NaN."""
        places = self._places(present)
        upper = np.minimum(np.floor(places) + 1, np.maximum(present - 1, 0)) if self._interpolates else np.ceil(places)
        return np.stack([places, upper], -1).astype(np.int64).reshape(*places.shape[:-1], -1)

    def between(self, ranked: NDArray[Any], present: NDArray[Any]) -> NDArray[Any]:
        """Interpolate between the values at those ranks, by NumPy's formulas so that the rounding is the same."""
        working = np.result_type(self.dtype, np.float32) if self.method == "median" else self.dtype
        lower, upper, weight = ranked[..., ::2], ranked[..., 1::2], self._places(present) % 1
        with np.errstate(all="ignore"):
            gap = (upper - lower if ranked.dtype.kind == "f" else upper.astype("u8") - lower.astype("u8")).astype(
                working
            )
            found, upper = lower.astype(working), upper.astype(working)
            if self.method == "median":
                found = np.where(weight == 0, found, (found + upper) / 2)
            elif self._interpolates:
                rising, falling = found + gap * weight.astype(working), upper - gap * (1 - weight).astype(working)
                found = np.where(weight < 0.5, rising, falling)
        if ranked.dtype.kind != "f":
            return found
        return np.where(present == 0 if self.skip_nan else present < self.count, np.nan, found)


def _find(out: NDArray[Any], frame: Frame, wanted: _Wanted, report: Report) -> None:
    """Sort or count, whichever is cheaper. Both are exact, so the choice may depend on the number of threads."""
    settings, dtype = Operation().settings, frame.array.dtype
    has_parts, in_grain = is_divisible(frame.array), frame.in_grain(frame.kept)
    column_bytes = frame.count * dtype.itemsize  # of one result
    fitting = max(2 * settings.ahead_bytes // column_bytes - 1, 0)  # one is copied to be sorted
    least = min(in_grain, _LEAST_READ_ELEMENTS) if has_parts else in_grain
    bits, passes = _cheapest_digits(frame, wanted, 1 if has_parts else in_grain, settings)
    sorts_slowly = _sorted_as(frame).itemsize < 4
    is_cheaper = fitting and least / fitting <= passes * _PASS_COST and not sorts_slowly
    if is_cheaper or not _native.can_cast(dtype.str, "min"):
        shared = max(fitting // settings.threads, least // 4) if has_parts else fitting
        most = min(max(in_grain, _COLUMN_BYTES // column_bytes), shared, fitting)
        _by_sorting(out, frame, wanted, max(most, 1), report)
        return
    most = max(settings.ahead_bytes // (8 + 32 * len(wanted.shares)), GRAIN_ELEMENTS // len(wanted.shares), 1)
    for region in frame.cut(frame.whole, frame.kept, most, exact=True):
        _by_digits(out[frame.in_result(region)], frame.part(region), wanted, bits, report)


def _cheapest_digits(frame: Frame, wanted: _Wanted, in_grain: int, settings: Settings) -> tuple[int, float]:
    """The best number of bits for a digit, and the cost of finding all digits, in passes."""

    def passes(bits: int) -> float:
        cells = 2 * len(wanted.shares) << bits
        if bits > 2 and cells > max(settings.ahead_bytes // 32, 2**12):
            return math.inf
        regions = math.ceil(in_grain * cells / max(settings.ahead_bytes // 8, GRAIN_ELEMENTS))
        return math.ceil(8 * frame.array.dtype.itemsize / bits) * (1 + (regions - 1) / _PASS_COST + cells / frame.count)

    return min(((bits, passes(bits)) for bits in (2, 4, 6, 8, 11, 16)), key=lambda each: each[1])


def _sorted_as(frame: Frame) -> np.dtype[Any]:
    """NumPy's SIMD sort needs elements of at least 32 bits. Long rows stay narrow, to save memory."""
    own = frame.array.dtype.newbyteorder("=")
    is_widened = own.itemsize < 4 and frame.count <= _SORTED_ELEMENTS
    return np.dtype("f4" if own.kind == "f" else "i4") if is_widened else own


def _as_rows(values: NDArray[Any], kept: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy with a row for each place along the first `kept` axes."""
    rows, count = np.empty(values.shape, dtype), math.prod(values.shape[:kept])
    # Transposing straight from a large block would miss the processor's cache for each element.
    for piece in slabs(values.shape[kept:], _TRANSPOSED_ELEMENTS // count):
        where = (slice(None),) * kept + piece
        rows[where] = values[where].copy("K")
    return rows.reshape(count, -1)


def _by_sorting(out: NDArray[Any], frame: Frame, wanted: _Wanted, most_results: int, report: Report) -> None:
    order, count, own = frame.kept + frame.reduced, frame.count, frame.array.dtype.newbyteorder("=")
    sorted_as = _sorted_as(frame)

    def work(column: Where, operation: Operation) -> None:
        block = frame.source.take(as_ranges(column), operation.for_bytes(frame.nbytes)).transpose(order)
        results = out[frame.in_result(column)].transpose(order)

        def sort(slab: Where, _: Operation) -> None:
            rows = _as_rows(block[slab], len(frame.kept), sorted_as)
            rows.sort()
            present = np.full((1, 1), count)
            if own.kind == "f" and np.isnan(rows[:, -1]).any():
                present = count - np.count_nonzero(np.isnan(rows), 1, keepdims=True)
            ranked = np.take_along_axis(rows, wanted.ranks(present), 1).astype(own)
            results[slab] = wanted.between(ranked, present).reshape(results[slab].shape)

        # Where only one column fits, the threads share it. They have little memory left.
        parts = slabs(block.shape[: len(frame.kept)], _SORTED_ELEMENTS // max(count, 8 * len(wanted.shares)))
        slab_bytes = 8 * max(count, _SORTED_ELEMENTS) * sorted_as.itemsize
        with executing(frame.array, parts, sort, operation, tile_bytes=slab_bytes) as done:
            deque(done, 0)

    held_bytes = (most_results + 1) * count * own.itemsize
    columns = frame.cut(frame.whole, frame.kept, most_results, exact=True)
    with executing(frame.array, columns, work, Operation(), tile_bytes=held_bytes) as done:
        for column, _ in done:
            report(size_of(column) * own.itemsize)


def _by_digits(out: NDArray[Any], frame: Frame, wanted: _Wanted, bits: int, report: Report) -> None:
    digits = _Digits(frame, wanted)
    passes = math.ceil(digits.unknown / bits)
    while digits.unknown:
        digits.take_next(min(bits, digits.unknown))
        # A column's results are stored when all of its values have been counted, so they can replace the last ones.
        fold_into(digits.keys, frame, digits, lambda nbytes: report(nbytes / passes))
    keys, present, out = (np.moveaxis(each, frame.new_axis, -1) for each in (digits.keys, digits.present, out))
    for slab in slabs(keys.shape[:-1], GRAIN_ELEMENTS // keys.shape[-1]):
        out[slab] = wanted.between(digits.values_of(keys[slab]), present[slab])


class _Digits(Fold):
    """Finds the next digit of each wanted value, among the values that begin as it does.

    Digits are those of a key: an unsigned integer that sorts as the value does.
    """

    def __init__(self, frame: Frame, wanted: _Wanted) -> None:
        self._frame, self._wanted, self._dtype = frame, wanted, frame.array.dtype.newbyteorder("=")
        self.unknown = self._all_bits = 8 * self._dtype.itemsize
        self._unsigned, self._signed = (np.dtype(f"{kind}{self._dtype.itemsize}") for kind in "ui")
        self._sign = self._unsigned.type(1 << (self._all_bits - 1))
        shape = frame.results_shape(frame.whole, 2 * len(wanted.shares))
        self.keys, self._ranks = np.zeros(shape, self._unsigned), np.zeros(shape, np.int64)
        self.present = np.zeros(frame.results_shape(frame.whole, 1), np.int64)

    def take_next(self, bits: int) -> None:
        self._is_first, self._bits = self.unknown == self._all_bits, bits
        self.unknown -= bits
        # Ranks whose keys are alike so far share their counters.
        keys = np.moveaxis(self.keys, self._frame.new_axis, 0)
        is_new = [True] + [not np.array_equal(*keys[rank : rank + 2]) for rank in range(len(keys) - 1)]
        self._counted, self._counters = np.flatnonzero(is_new).tolist(), np.cumsum(is_new) - 1
        self.width = len(self._counted) << bits

    def _keys_of(self, values: NDArray[Any]) -> NDArray[Any]:
        keys: NDArray[Any] = values.view(self._unsigned) if values.dtype.kind != "b" else values.astype(np.uint8)
        if values.dtype.kind == "f":
            keys = keys ^ ((values.view(self._signed) >> (self._all_bits - 1)).view(self._unsigned) | self._sign)
        return keys ^ self._sign if values.dtype.kind == "i" else keys

    def values_of(self, keys: NDArray[Any]) -> NDArray[Any]:
        if self._dtype.kind in "if":
            keys = np.where((keys < self._sign) & (self._dtype.kind == "f"), ~keys, keys ^ self._sign)
        return np.ascontiguousarray(keys).view(self._dtype)

    def start(self, shape: Shape) -> State:
        return [cleared(shape, np.int64)]

    def add(self, state: State, block: Block) -> None:
        axis, values = self._frame.new_axis, np.ascontiguousarray(block.values, self._dtype)
        keys = self._keys_of(values) >> self.unknown
        digits, heads = (keys & ((1 << self._bits) - 1)).astype(np.int32), keys >> self._bits
        known, before = self.keys[self._frame.in_result(block.tile)], (slice(None),) * axis
        is_number = values == values
        for counter, rank in enumerate(self._counted):
            if (matches := (heads == known[(*before, slice(rank, rank + 1))]) & is_number).any():
                is_sparse = 4 * np.count_nonzero(matches) < matches.size and matches.ndim - 1 in self._frame.reduced
                counts = state[0][(*before, slice(counter << self._bits, (counter + 1) << self._bits), ..., None)]
                _native.fold_block(matches, "b1", "sum", counts, axis, digits, matches if is_sparse else None)

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        axis, keys = self._frame.new_axis, self.keys[where].copy()
        counts, own, ranks, present = (
            np.moveaxis(each, axis, -1) for each in (state[0], keys, self._ranks[where], self.present[where])
        )
        up_to = counts.reshape(*counts.shape[:-1], -1, 1 << self._bits).cumsum(-1)
        if self._is_first:
            present[...] = up_to[..., -1]
            ranks[...] = self._wanted.ranks(present)
        for rank, counter in enumerate(self._counters):
            totals, at = up_to[..., counter, :], np.s_[..., rank : rank + 1]
            digit = np.count_nonzero(totals[..., :-1] <= ranks[at], -1, keepdims=True)
            ranks[at] -= np.where(digit, np.take_along_axis(totals, digit - 1, -1), 0)
            own[at] = (own[at] << self._bits) | digit.astype(self._unsigned)
        return keys
