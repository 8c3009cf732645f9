"""The methods of a View that read it and give a smaller result."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from slabwise._base.errors import BadTypeError
from slabwise._compute.histogram import histogram
from slabwise._compute.operands import InFile
from slabwise._compute.quantiles import quantile
from slabwise._compute.reduce import Options, reduce
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection

Axes = int | tuple[int, ...] | None


class Reductions:
    _tracker: ArrayTracker
    _selection: Selection

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        *,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the sum. Floats are summed in double precision, with compensation for 64-bit elements.

        Args:
            axis: The axis or axes to reduce. By default all are reduced.
            dtype: The type of the result, to which the elements are first converted, as in NumPy.
            out: It must be None.
            keepdims: Keep the reduced axes, with length 1.
            initial: A value to start from.
            where: A boolean array or View that broadcasts to this one's shape. Only where it is true do elements count.
            by: Reduce by group. It has the shape of the reduced axes, in the order of `axis`, and holds the group of
                each element, from 0 to n - 1, or -1 to skip it. An axis of length n takes the place of the first
                reduced axis.
            skipna: Ignore NaN.

        Raises:
            ValueError: There is no such axis, or `where` or `by` has the wrong shape.
            TypeError: The elements are not numbers, `where` is not boolean, or `by` does not hold integers.
        """
        return self._reduce("sum", axis, out, Options(dtype, keepdims, initial, where, by, skipna))

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: Any = True,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the mean, which is NaN where no element counts.

        `axis`, `dtype`, `out`, `keepdims`, `where`, `by`, `skipna` and the errors are those of `sum`.
        """
        return self._reduce("mean", axis, out, Options(dtype, keepdims, where=where, by=by, skipna=skipna))

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the variance, in one pass. An offset in the values costs no accuracy.

        `axis`, `out`, `keepdims`, `where`, `by`, `skipna` and the errors are those of `sum`.

        Args:
            dtype: The type of the result, which must be a float or complex.
            ddof: The divisor is the number of values minus this, as in NumPy.
        """
        return self._reduce("var", axis, out, Options(dtype, keepdims, where=where, by=by, skipna=skipna, ddof=ddof))

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the standard deviation.

        `axis`, `dtype`, `out`, `ddof`, `keepdims`, `where`, `by`, `skipna` and the errors are those of `var`.
        """
        return self._reduce("std", axis, out, Options(dtype, keepdims, where=where, by=by, skipna=skipna, ddof=ddof))

    def min(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        *,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the smallest value.

        `axis`, `out`, `keepdims`, `initial`, `where`, `by` and `skipna` are those of `sum`.

        Raises:
            ValueError: As for `sum`. Without `initial`, also if `where` is given, or the axis or a group is empty.
                With `skipna`, an empty group of floats gives NaN.
            TypeError: As for `sum`, but the elements may also be dates or durations.
        """
        return self._reduce("min", axis, out, Options(None, keepdims, initial, where, by, skipna))

    def max(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        *,
        by: ArrayLike | None = None,
        skipna: bool = False,
    ) -> Any:
        """Return the largest value.

        `axis`, `out`, `keepdims`, `initial`, `where`, `by`, `skipna` and the errors are those of `min`.
        """
        return self._reduce("max", axis, out, Options(None, keepdims, initial, where, by, skipna))

    def any(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: Any = True,
        by: ArrayLike | None = None,
    ) -> Any:
        """Return whether any is true. `axis`, `out`, `keepdims`, `where`, `by` and the errors are those of `sum`."""
        return self._reduce("any", axis, out, Options(keepdims=keepdims, where=where, by=by))

    def all(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: Any = True,
        by: ArrayLike | None = None,
    ) -> Any:
        """Return whether all are true. `axis`, `out`, `keepdims`, `where`, `by` and the errors are those of `sum`."""
        return self._reduce("all", axis, out, Options(keepdims=keepdims, where=where, by=by))

    def argmin(self, axis: Axes = None, out: None = None, *, keepdims: bool = False, skipna: bool = False) -> Any:
        """Return the index of the first smallest value. `axis`, `out`, `keepdims` and `skipna` are those of `sum`.

        With several axes, it is the index into those axes flattened, which `numpy.unravel_index` takes apart.

        Raises:
            ValueError: There is no such axis, the axis is empty, or with `skipna` a slice is all NaN.
            TypeError: The elements are not numbers, dates or durations.
        """
        return self._reduce("argmin", axis, out, Options(keepdims=keepdims, skipna=skipna))

    def argmax(self, axis: Axes = None, out: None = None, *, keepdims: bool = False, skipna: bool = False) -> Any:
        """Return the index of the first largest value.

        `axis`, `out`, `keepdims`, `skipna` and the errors are those of `argmin`.
        """
        return self._reduce("argmax", axis, out, Options(keepdims=keepdims, skipna=skipna))

    def _reduce(self, name: str, axis: Axes, out: None, options: Options) -> Any:
        if out is not None:
            raise BadTypeError(f"{self._tracker.label}: {name}() makes its own result, so out must be None.")

        def run(options: Options) -> Any:
            return self._tracker.run(lambda array: reduce(array, self._selection, name, axis, options))

        if not isinstance(mask := options.where, Reductions):
            return run(options)

        return mask._tracker.run(lambda array: run(options._replace(where=InFile(array, mask._selection))))

    def median(self, axis: Axes = None, *, keepdims: bool = False, skipna: bool = False) -> Any:
        """Return the exact median. `axis`, `keepdims`, `skipna`, the errors and the cost are those of `quantile`."""
        return self._quantile(None, axis, "linear", keepdims, skipna)

    def quantile(
        self, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False, skipna: bool = False
    ) -> Any:
        """Return exact quantiles, within the memory budget. `axis`, `keepdims` and `skipna` are those of `sum`.

        The data is read once if the budget holds all values along the reduced axes for the results of one stored chunk.
        Otherwise it is read several times.

        Args:
            q: A number from 0 to 1, or a list of them, which adds a first axis to the result.
            method: `"linear"`, `"lower"`, `"higher"`, `"nearest"` or `"midpoint"`, as in `numpy.quantile`.

        Raises:
            ValueError: There is no such axis or method, or `q` is not from 0 to 1.
            TypeError: The elements are not real numbers.
        """
        if q is None:
            raise BadTypeError(f"{self._tracker.label}: q is one or more numbers from 0 to 1, not None.")
        return self._quantile(q, axis, method, keepdims, skipna)

    def _quantile(self, q: Any, axis: Axes, method: str, keepdims: bool, skipna: bool) -> Any:
        return self._tracker.run(
            lambda array: quantile(array, self._selection, q, axis, method, keepdims=keepdims, skipna=skipna)
        )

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
