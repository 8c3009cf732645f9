"""`numpy.einsum` as the sum of a product of Views. xarray's `dot` and weighted reductions call it."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from slabwise._api.arithmetic import Arithmetic, is_special


def einsum(subscripts: Any, *operands: Any, **options: Any) -> Any:
    """Returns NotImplemented to leave a call to NumPy: an implicit result, a diagonal, no sum, or bad subscripts."""
    if not isinstance(subscripts, str) or "->" not in subscripts or options.keys() - {"optimize"}:
        return NotImplemented
    if not all(isinstance(each, Arithmetic | np.ndarray) and not is_special(each) for each in operands):
        return NotImplemented
    if not all(each.dtype.kind in "biufc" for each in operands):
        return NotImplemented
    try:  # NumPy checks the subscripts
        trial = np.einsum(subscripts, *(np.zeros((1,) * each.ndim, each.dtype) for each in operands))
    except ValueError:
        return NotImplemented
    *terms, result = subscripts.replace(" ", "").replace("->", ",").split(",")
    named = [_names(term, each.ndim) for term, each in zip(terms, operands, strict=True)]
    kept = _names(result, np.ndim(trial))
    summed = list(dict.fromkeys(name for names in named for name in names if name not in kept))
    if not summed or any(len(set(names)) < len(names) for names in named):
        return NotImplemented
    # The largest View keeps its axis order, so that an expression behind it is fused with the product.
    largest = max(zip(operands, named, strict=True), key=lambda pair: (isinstance(pair[0], Arithmetic), pair[0].size))
    order = list(dict.fromkeys([*largest[1], *kept, *summed]))
    dtype = trial.dtype.newbyteorder("=")
    factors = [
        _aligned(each.astype(dtype, copy=False), names, order) for each, names in zip(operands, named, strict=True)
    ]
    factors.sort(key=lambda each: not isinstance(each, Arithmetic))  # or two arrays would be multiplied out in memory
    total = reduce(operator.mul, factors).sum(tuple(map(order.index, summed)))
    left = [name for name in order if name in kept]
    return np.asarray(total).astype(dtype, copy=False).transpose([left.index(name) for name in kept])[()]


def _names(term: str, ndim: int) -> list[str | int]:
    """The axes of an ellipsis are numbered from its end, as they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _aligned(operand: Any, names: list[str | int], order: list[str | int]) -> Any:
    moved = operand.transpose([names.index(name) for name in order if name in names])
    return moved[tuple(slice(None) if name in names else None for name in order)]
