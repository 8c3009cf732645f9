"""Values as the colours of a picture."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError

# Evenly spaced stops. Viridis and magma, by Stéfan van der Walt and Nathaniel Smith, are CC0.
COLOUR_MAPS = {
    "grey": "000000 ffffff",
    "viridis": "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725",
    "magma": "000004 1d1147 51127c 832681 b73779 e75263 fc8961 fec488 fcfdbf",
    "blue-red": "2050a8 8fb4e0 f4f4f4 ee9a80 b01c2c",
}
_SAMPLE_SIZE = 2**17
_TAIL = 0.5  # in percent
_OUTLIER_SPANS = 4  # a range that much wider than the bulk of the values would leave those few levels
_LEAST_FILL = 1e30  # netCDF's default fill value for floats, and its like


class Style(NamedTuple):
    """A limit that is None is chosen from the values. `marks` are the values that mean missing data."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    colours: str | None = None
    marks: tuple[Any, ...] = ()

    @property
    def is_given(self) -> bool:
        return self._replace(marks=()) != Style()

    def palette(self) -> bytes | None:
        if self.colours in (None, "grey"):
            return None
        stops = np.frombuffer(bytes.fromhex(COLOUR_MAPS[self.colours or ""]), np.uint8).reshape(-1, 3)
        places = np.linspace(0, len(stops) - 1, 256)
        channels = [np.interp(places, range(len(stops)), channel) for channel in stops.T]
        return np.rint(np.stack(channels, axis=1)).astype(np.uint8).tobytes()

    def limits(self, blocks: Iterable[NDArray[Any]], size: int) -> tuple[Any, Any]:
        """The range of the values, leaving out masked pixels and outliers that would dominate the scale."""
        if self.low is not None and self.high is not None:
            return self.low, self.high
        ends, ends_with_masked, samples, step = [], [], [], size // _SAMPLE_SIZE | 1
        for block in blocks:
            values = block[np.isfinite(block) & (block > 0)] if self.log else block[np.isfinite(block)]
            ends_with_masked += [values.min(), values.max()] if values.size else []
            values = values[~self._is_masked(values)]
            ends += [values.min(), values.max()] if values.size else []
            samples.append(values[::step].copy())
        if len(set(ends)) < 2:
            ends, samples = ends_with_masked or [1], []
        low, high = min(ends), max(ends)
        if samples and not self.log:
            low, high = _without_outliers(np.concatenate(samples), low, high)
        low, high = low if self.low is None else self.low, high if self.high is None else self.high
        if low > high:
            raise BadValueError(f"The picture's range would run from {low} down to {high}. Give both limits.")
        return low, high

    def _is_masked(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Detectors mark gaps and bad pixels with the outermost values of their integers."""
        masked = np.isin(values, self.marks)
        if values.dtype.kind in "iu" and values.dtype.itemsize > 1:
            extremes = np.iinfo(values.dtype)
            masked |= values >= extremes.max - 1
            masked |= values <= extremes.min + 1 if extremes.min else False
        elif values.dtype.kind == "f" and values.dtype.itemsize > 2:
            masked |= np.abs(values) >= _LEAST_FILL
        return masked

    def levels(self, values: NDArray[Any], low: Any, high: Any) -> NDArray[np.uint8]:
        wide: Any = np.longdouble if values.dtype.itemsize >= 8 else np.float64  # keeps 64-bit integers apart
        with np.errstate(all="ignore"):
            scaled = [np.asarray(each).astype(wide) for each in (values, low, high)]
            shares, start, stop = (np.log(each) if self.log else each / 2 for each in scaled)
            levels = np.nan_to_num(np.clip((shares - start) / (stop - start) * 255, 0, 255))
        result: NDArray[np.uint8] = np.where(np.isin(values, self.marks), 0, np.rint(levels)).astype(np.uint8)
        return result


def _without_outliers(sample: NDArray[Any], low: Any, high: Any) -> tuple[Any, Any]:
    least, most = np.percentile(sample.astype(float), [_TAIL, 100 - _TAIL], method="nearest")
    if least == most and (rest := sample[sample.astype(float) > least]).size:  # sparse counts
        most = np.percentile(rest.astype(float), 90, method="lower")
    is_dwarfed = least < most and float(high) / 2 - float(low) / 2 > _OUTLIER_SPANS * (most / 2 - least / 2)
    return (least, most) if is_dwarfed else (low, high)
