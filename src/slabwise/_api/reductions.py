"""The methods of a View that read it and give a smaller result."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.histogram import histogram
from slabwise._arrays.reduce import reduce
from slabwise._base.errors import BadTypeError
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection

Axes = int | tuple[int, ...] | None


class Reductions:
    _tracker: ArrayTracker
    _selection: Selection

    def min(self, axis: Axes = None, *, skipna: bool = False, **from_numpy: None) -> Any:
        """Return the smallest value.

        Args:
            axis: The axis or axes to reduce. By default all are reduced.
            skipna: Ignore NaN.
            **from_numpy: The `out=None` and `dtype=None` that a call such as `numpy.min(view)` passes on.

        Raises:
            ValueError: There is no such axis, or the axis is empty.
            TypeError: The elements are not numbers.
        """
        return self._reduce("min", axis, from_numpy, skipna=skipna)

    def max(self, axis: Axes = None, *, skipna: bool = False, **from_numpy: None) -> Any:
        """Return the largest value. `axis`, `skipna`, `from_numpy` and the errors are those of `min`."""
        return self._reduce("max", axis, from_numpy, skipna=skipna)

    def sum(self, axis: Axes = None, *, skipna: bool = False, **from_numpy: None) -> Any:
        """Return the sum. `axis`, `skipna`, `from_numpy` and the errors are as for `min`, but an axis may be empty."""
        return self._reduce("sum", axis, from_numpy, skipna=skipna)

    def mean(self, axis: Axes = None, *, skipna: bool = False, **from_numpy: None) -> Any:
        """Return the mean. `axis`, `skipna`, `from_numpy` and the errors are those of `sum`."""
        return self._reduce("mean", axis, from_numpy, skipna=skipna)

    def std(self, axis: Axes = None, *, skipna: bool = False, ddof: int = 0, **from_numpy: None) -> Any:
        """Return the standard deviation. `axis`, `skipna`, `from_numpy` and the errors are those of `sum`.

        The data is read twice: once for the mean, and once for the distances from it.

        Args:
            ddof: The divisor is the number of values minus this, as in NumPy.
        """
        return self._reduce("std", axis, from_numpy, skipna=skipna, ddof=ddof)

    def _reduce(self, name: str, axis: Axes, from_numpy: dict[str, None], **options: Any) -> Any:
        """numpy.sum(view) and its like call our methods, with `out=None` and `dtype=None`."""
        for keyword, value in from_numpy.items():
            if keyword not in ("out", "dtype") or value is not None:
                raise BadTypeError(f"A View's {name}() has no keyword {keyword!r}.")
        return self._tracker.run(lambda array: reduce(array, self._selection, name, axis, **options))

    def histogram(self, bins: Any = 256, range: tuple[Any, Any] | None = None) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Return the counts and bin edges that `numpy.histogram` gives for the finite values, in bounded memory.

        Args:
            bins: The number of bins, up to 2²⁴, or a list of their edges.
            range: The lowest and the highest edge. By default they are the extremes of the data, and finding those
                takes a second read unless the elements are integers of up to 16 bits.

        Raises:
            ValueError: `bins` or `range` is not valid.
            TypeError: The elements are not real numbers.
        """
        return self._tracker.run(lambda array: histogram(array, self._selection, bins, range))
