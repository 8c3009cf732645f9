"""A plane at the size of the screen, in which no extreme or missing value is lost, and its histogram."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._base.shapes import grid_of, slabs
from slabwise._viewer.limits import MAX_BIN_ELEMENTS, MAX_FRAMES, MAX_PIXELS, check_limit
from slabwise._viewer.planes import Plane
from slabwise._viewer.quantities import as_real

# Flags for the values in a bin that are not finite. The page has the same numbers.
MISSING, PLUS_INFINITY, MINUS_INFINITY = 1, 2, 4
HISTOGRAM_BINS = 128
_STRIP_ELEMENTS = 2**23
_FEW_ROWS, _SAMPLED_ROWS = 4, 8
_BAND_BYTES = 2**21  # small enough to stay in the processor's cache between passes
_RUN_BYTES = 2**22  # a request costs about as much as sending a megabyte
_RUN_ELEMENTS, _RUN_SECONDS, _RUN_GROWTH = 2**25, 0.2, 128


_spare: deque[NDArray[np.uint8]] = deque(maxlen=2)


@contextmanager
def _scratch(nbytes: int) -> Iterator[NDArray[np.uint8]]:
    """A reused buffer, since the system takes about as long to zero new pages as a frame takes to decode."""
    try:
        memory = _spare.pop()
    except IndexError:
        memory = np.empty(0, np.uint8)
    yield (memory := memory if len(memory) >= nbytes else np.empty(nbytes, np.uint8))
    _spare.append(memory)


def _strips(plane: Plane, bins: tuple[int, int]) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
    """Read the plane in strips of whole bins, each with its place in bins. Each may overwrite the one before."""
    plane.check_drawable()
    steps, operation = (1, *bins), Operation()
    shape = grid_of(plane.shape, steps)
    with _scratch(min(math.prod(plane.shape), _STRIP_ELEMENTS) * plane.values.dtype.itemsize) as scratch:
        for where in slabs(shape, _STRIP_ELEMENTS // math.prod(bins)):
            operation.check()
            parts = (slice(part.start * step, part.stop * step) for part, step in zip(where, steps, strict=True))
            yield where, as_real(plane.read(*parts, scratch=scratch))


@dataclass
class Picture:
    """A downsampled plane, in which each value is the greatest finite one of its bin."""

    values: NDArray[Any]  # by frame, row and column
    bins: tuple[int, int]
    least: NDArray[Any]  # of each frame's finite elements
    least_at: NDArray[Any]  # its row and column, counted in bins
    flags: NDArray[np.uint8] | None = None
    floor: NDArray[Any] | None = None  # each frame's typical low value, which maxima of bins hide

    @classmethod
    @np.errstate()  # this also restores the buffer size on return
    def of(cls, plane: Plane, height: int, width: int) -> Picture:
        """Downsample each frame to at most `height` by `width` pixels."""
        frames, rows, columns = plane.shape
        check_limit(frames, MAX_FRAMES, "frames")
        check_limit(height * width, MAX_PIXELS, "pixels")
        bins = tall, wide = -(-rows // height), -(-columns // width)
        shape = grid_of(plane.shape, (1, *bins))
        check_limit(math.prod(shape), MAX_PIXELS, "pixels")
        check_limit(tall * wide, MAX_BIN_ELEMENTS, "elements in each pixel")
        picture = None
        np.setbufsize(256)  # or NumPy would copy rows that are shorter than its buffer, to have longer loops
        for (run, down, along), strip in _strips(plane, bins):
            if picture is None:
                picture = cls(np.empty(shape, strip.dtype), bins, np.full(frames, np.inf), np.zeros((frames, 2), int))
            band_bins = max(_BAND_BYTES // (strip[:, :1].nbytes * tall), 1)
            for top in range(0, -(-strip.shape[1] // tall), band_bins):
                band = strip[:, top * tall : (top + band_bins) * tall]
                band_rows = slice(down.start + top, down.start + top - (-band.shape[1] // tall))
                picture._take(band, (run, band_rows, along))
            if tall * wide > 1:
                picture._take_floor(strip, run)
        assert picture is not None
        return picture

    def _take_floor(self, strip: NDArray[Any], run: slice) -> None:
        """Update `floor` with the second smallest value of a sample, so that one outlier does not count."""
        down, across = (max(size // _SAMPLED_ROWS, 1) for size in strip.shape[1:])
        sample = np.sort(strip[:, ::down, ::across].reshape(len(strip), -1))
        self.floor = np.full(len(self.values), np.inf) if self.floor is None else self.floor
        self.floor[run] = np.fmin(self.floor[run], sample[:, :2][:, -1])

    def _take(self, band: NDArray[Any], where: tuple[slice, ...]) -> None:
        run, _, along = where
        if self._take_in_core(band, where):
            return
        greatest = self._binned(np.maximum, band)
        is_float = band.dtype.kind == "f"
        # Counts soon reach 0, and after that there is no need to look for less.
        is_least_known = band.dtype.kind == "u" and not self.least[run].any()
        least = self.least[run] if is_least_known else band.min(axis=(1, 2))
        if is_float and not (least.min() > -np.inf and greatest.max() < np.inf):  # NaN fails both
            band, flags = flagged(band)
            self.flag(where, self._binned(np.bitwise_or, flags))
            least, greatest = np.fmin.reduce(band, (1, 2)), self._binned(np.fmax, band)
        self.values[where] = greatest
        if not is_least_known and (is_lower := least < self.least[run]).any():
            at = (band == least[:, None, None]).reshape(len(band), -1).argmax(axis=1)
            places = np.transpose(np.divmod(at, band.shape[2])) // self.bins + (where[1].start, along.start)
            self.least[run][is_lower], self.least_at[run][is_lower] = least[is_lower], places[is_lower]

    def _take_in_core(self, band: NDArray[Any], where: tuple[slice, ...]) -> bool:
        run, down, along = where
        least, places = self.least[run].copy(), np.empty((len(band), 2), np.int64)
        if not _native.bin_frames(band, *self.bins, self.values[where], least, places):
            return False
        is_lower = places[:, 0] >= 0
        self.least[run], self.least_at[run][is_lower] = least, places[is_lower] // self.bins + (down.start, along.start)
        return True

    def flag(self, where: tuple[slice, ...], flags: NDArray[np.uint8]) -> None:
        if self.flags is None:
            self.flags = np.zeros(self.values.shape, np.uint8)
        self.flags[where] |= flags

    def _binned(self, combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        return _binned_columns(combine, _binned_rows(combine, values, self.bins[0]), self.bins[1])

    def layout(self) -> dict[str, Any]:
        """What the page needs to take `as_bytes` apart."""
        greatest = np.fmax.reduce(self.values.reshape(len(self.values), -1), axis=1)
        ends = (self.least, greatest, self.least if self.floor is None else self.floor)
        extremes = [[end if math.isfinite(end) else None for end in each.tolist()] for each in ends]
        return {
            "shape": self.values.shape,
            "dtype": self.values.dtype.str[1:],
            "bins": self.bins,
            "least": extremes[0],
            "greatest": extremes[1],
            "floor": extremes[2],
            "leastAt": self.least_at.tolist(),
        }

    def as_bytes(self) -> memoryview:
        """The values, and then the flags if any is set."""
        data = self.values.reshape(-1).view("u1")
        return (data if self.flags is None else np.concatenate([data, self.flags.reshape(-1)])).data


def flagged(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """The values with NaN in place of infinities, and the flag of each."""
    flags = np.isnan(values).view("u1") | (values == np.inf).view("u1") * PLUS_INFINITY
    flags |= (values == -np.inf).view("u1") * MINUS_INFINITY
    return np.where(flags, np.nan, values), flags.astype(np.uint8, copy=False)


def _binned_rows(combine: np.ufunc, values: NDArray[Any], count: int) -> NDArray[Any]:
    if count == 1:
        return values
    whole, rest = divmod(values.shape[1], count)
    binned = np.empty((len(values), whole + bool(rest), values.shape[2]), values.dtype)
    bins, out = values[:, : whole * count].reshape(len(values), whole, count, values.shape[2]), binned[:, :whole]
    if count > _FEW_ROWS:
        combine.reduce(bins, 2, out=out)
    else:  # `reduce` would first copy a row
        for row in range(1, count):
            combine(out if row > 1 else bins[:, :, 0], bins[:, :, row], out=out)
    if rest:
        combine.reduce(values[:, -rest:], 1, out=binned[:, whole])
    return binned


def _binned_columns(combine: np.ufunc, values: NDArray[Any], count: int) -> NDArray[Any]:
    if count == 1:
        return values
    columns = values.shape[2]
    if count > 32 or columns < count:
        wide: NDArray[Any] = combine.reduceat(values, np.arange(0, columns, count), 2)
        return wide
    # NumPy uses vector instructions only on contiguous runs. So every window is combined, and each count-th is kept.
    windows, covered = np.ascontiguousarray(values).reshape(-1), 1
    while covered < count:
        shift = min(covered, count - covered)
        wider = np.empty_like(windows)
        combine(windows[:-shift], windows[shift:], out=wider[:-shift])
        wider[-shift:] = windows[-shift:]
        windows, covered = wider, covered + shift
    binned = windows.reshape(values.shape)[..., ::count]
    if rest := columns % count:  # the last window of a row has run on into the next row
        binned[..., -1] = combine.reduce(values[..., -rest:], 2) if rest > 1 else values[..., -1]
    return binned


def run_length(plane: Plane, picture: Picture, seconds: float) -> int:
    """How many frames the page should ask for at once when it reads ahead, given that these took so long."""
    frames = plane.shape[0]
    growth = min(_RUN_GROWTH, _RUN_SECONDS / max(seconds, 1e-9))
    growth = min(growth, _RUN_ELEMENTS / plane.values.size, _RUN_BYTES / picture.values.nbytes)
    return max(1, min(int(frames * growth), MAX_FRAMES))


def histogram(plane: Plane, low: float, high: float, *, log: bool) -> list[int]:
    """Counts in bins that are equally wide on a linear or a logarithmic scale."""
    if not (0 if log else -math.inf) < low < high or not math.isfinite(high - low):
        raise BadValueError(f"A{' logarithmic' * log} histogram cannot run from {low} to {high}.")
    counts, ends = np.zeros(HISTOGRAM_BINS, np.int64), np.log([low, high]) if log else np.array([low, high])
    for _, strip in _strips(plane, (1, 1)):
        values = strip[(strip >= np.float64(low)) & (strip <= np.float64(high))].astype(float)
        shares = ((np.log(values) if log else values) - ends[0]) / (ends[1] - ends[0])
        counts += np.bincount(np.clip(shares * HISTOGRAM_BINS, 0, HISTOGRAM_BINS - 1).astype(int), None, HISTOGRAM_BINS)
    return [int(count) for count in counts]
