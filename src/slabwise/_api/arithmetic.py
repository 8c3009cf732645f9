"""The operators and methods of a View that give another View, and read nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._compute.calculation import Calculation, Input
from slabwise._compute.coarsened import Coarsened
from slabwise._compute.elementwise import applied
from slabwise._compute.mapped import Mapped
from slabwise._compute.products import is_sparse
from slabwise._compute.source import input_of, opened
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection

BINARY = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "xor", "or")
_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)


def is_ours(value: Any) -> bool:
    """Whether it is a View or a Dataset."""
    return hasattr(type(value), "_as_input")


def is_foreign(value: object, protocol: str) -> bool:
    """Whether it is another library's array, such as xarray's or Dask's, which is then left to do the work."""
    is_known = isinstance(value, np.ndarray | np.generic) or is_ours(value)
    return not is_known and hasattr(type(value), protocol)


def is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_special(value: object) -> bool:
    """Whether it is a kind of NumPy array with rules of its own, such as a masked one."""
    return isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap)


def _as_argument(value: Any) -> Any:
    if is_ours(value):
        return value._as_input()
    if is_sparse(value):
        raise BadTypeError("A sparse matrix can only be multiplied with a View by @. Otherwise pass its toarray().")
    return value if isinstance(value, (*_SCALARS, np.memmap)) else np.asarray(value)


class Arithmetic(NDArrayOperatorsMixin):
    def __init__(self, tracker: ArrayTracker, selection: Selection) -> None:
        self._tracker, self._selection = tracker, selection

    def _as_input(self) -> Input:
        return input_of(self._tracker, self._selection)

    @classmethod
    def _of(cls, calculation: Calculation) -> Self:
        return cls(*opened(calculation))

    @classmethod
    def _applied(cls, function: Callable[..., Any], arguments: Sequence[Any], name: str, shape: Shape = ()) -> Self:
        if any(map(is_special, arguments)):  # a View cannot carry a mask, so NumPy's own result stands in for one
            return cast(Self, function(*(np.asarray(each) if is_ours(each) else each for each in arguments)))
        return cls._of(applied(function, list(map(_as_argument, arguments)), name, shape))

    def _operate(self, function: Callable[[Any, Any], Any], name: str, other: object) -> Any:
        """For operators that differ from their ufuncs, as `==` does for text and records."""
        if is_dask(other):
            return function(self.to_dask(), other)  # type: ignore[attr-defined]
        return NotImplemented if is_foreign(other, "__array_ufunc__") else self._applied(function, [self, other], name)

    def __eq__(self, other: object) -> Any:
        return self._operate(operator.eq, "==", other)

    def __ne__(self, other: object) -> Any:
        return self._operate(operator.ne, "!=", other)

    def __pow__(self, other: object) -> Any:
        return self._operate(operator.pow, "**", other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise BadTypeError(f"{self._tracker.label}: a View is neither true nor false. Use its any(), all() or read().")

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __float__(self) -> float:
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else str(self)

    def _scalar(self) -> Any:
        if shape := self._as_input().shape:
            raise BadTypeError(f"{self._tracker.label}: a View of shape {shape} is not one number.")
        return np.asarray(self)[()]

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """Return a View of the values converted to `dtype` as NumPy's `astype` does, which may round and overflow.

        To be told of a value that does not fit, use `read(dtype=...)` instead. `copy` makes no difference.

        Raises:
            TypeError: There is no such conversion.
        """
        wanted, own = as_dtype(dtype), self._tracker.element_dtype
        if not wanted.itemsize and own.hasobject:
            raise BadValueError(f"{self._tracker.label}: give the length of the text, as in 'U20'.")
        if wanted.kind in "mM" and np.datetime_data(wanted)[0] == "generic" and own.kind in "OSUT":
            raise BadValueError(f"{self._tracker.label}: give the unit of time, as in 'datetime64[s]'.")
        convert = operator.methodcaller("astype", wanted, copy=False)
        return self if wanted == own else self._applied(convert, [self], "astype")

    def clip(self, min: Any = None, max: Any = None) -> Self:
        """Return a View of the values limited to `min` and `max`, as `numpy.clip` does. They may be arrays or Views."""
        return self._applied(np.clip, [self, min, max], "clip")

    def round(self, decimals: int = 0) -> Self:
        """Return a View of the values rounded to a number of `decimals`, as `numpy.round` does."""
        return self._applied(partial(np.round, decimals=decimals), [self], "round")

    @property
    def real(self) -> Self:
        """A View of the real parts."""
        return self._applied(np.real, [self], "real")

    @property
    def imag(self) -> Self:
        """A View of the imaginary parts."""
        return self._applied(np.imag, [self], "imag")

    def conj(self) -> Self:
        """Return a View of the complex conjugates."""
        return self._applied(np.conj, [self], "conj") if self._tracker.element_dtype.kind in "cO" else self

    conjugate = conj

    def coarsen(self, factors: int | Shape, how: str = "mean") -> Self:
        """Return a View in which each cell of neighbouring elements is reduced to one, as in the binning of an image.

        Args:
            factors: The length of a cell, as one number or as one for each axis. The last cell of an axis may be
                shorter.
            how: `"mean"`, `"sum"`, `"min"` or `"max"`. The dtype is that of NumPy's reduction.

        Raises:
            ValueError: `factors` or `how` is not valid.
            TypeError: The elements are not numbers.
        """
        return self._of(Coarsened(self._as_input(), factors, how))

    def map(
        self,
        function: Callable[[Any], Any],
        *,
        whole: int | Sequence[int] = (),
        overlap: int | Shape = 0,
        dtype: DTypeLike | None = None,
        shape: Shape | None = None,
    ) -> Self:
        """Return a View of what a function makes of the values, a block at a time.

        The function takes a NumPy array with all of this View's axes, which it may overwrite, and returns an array. It
        runs on several threads at once, and must not depend on where the blocks are cut. An exception that it raises
        reaches the reader with a note of the block's place.

        Args:
            function: The function. It is first tried once on a small block of ones, to find the dtype and the shape.
            whole: The axes that every block holds entire. The function may change their lengths, drop them all, or put
                another number of axes in their place if they are neighbours. It must keep the other axes.
            overlap: How many further elements a block gets on each side, as one number or as one for each axis. They
                are cut off the result again. There are none beyond the edges of the array.
            dtype: The type of the result. With this, and with `shape` if any axes are whole, there is no trial.
            shape: The shape of the whole result.

        Raises:
            ValueError: The function changes an axis that is not whole, or an argument is not valid.
        """
        return self._of(Mapped(self._as_input(), function, whole, overlap, dtype, shape))


for _name in BINARY:  # a View is immutable, so `view += 1` rebinds the name, as for a number
    setattr(Arithmetic, f"__i{_name}__", getattr(Arithmetic, f"__{_name}__"))
