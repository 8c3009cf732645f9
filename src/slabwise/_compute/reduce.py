"""NumPy's reductions: their arguments, their dtypes, and the fold for each."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_masked
from slabwise._base.progress import reporting
from slabwise._base.shapes import Shape
from slabwise._compute.folding import Fold, fold_into
from slabwise._compute.folds import Extreme, Position, Terms, Total, Truth, Variance
from slabwise._compute.frame import Frame
from slabwise._compute.operands import InFile, InMemory, Operand
from slabwise._selection.axes import checked_axes
from slabwise._selection.selection import Selection

_EXTREMES = ("min", "max", "argmin", "argmax")
_OF_TRUTH = ("any", "all", "count_nonzero")


class Options(NamedTuple):
    dtype: Any = None
    keepdims: bool = False
    initial: Any = None
    where: Any = True  # an array, or an InFile
    by: Any = None
    skipna: bool = False
    ddof: Any = 0


def takes(name: str, dtype: np.dtype[Any]) -> bool:
    return dtype.kind in ("biufcmM" if name in _EXTREMES else "biuf" if name in ("median", "quantile") else "biufc")


def frame_for(name: str, array: Array, selection: Selection, axis: Any) -> Frame:
    array.begin(selection.size)
    if not takes(name, array.dtype):
        raise BadTypeError(f"{array.info.label}: there is no {name} of {array.dtype}.")
    return Frame(array, selection, checked_axes(axis, len(selection.shape), array.info.label))


@contextmanager
def asking_numpy(subject: str) -> Iterator[None]:
    """Lets NumPy validate arguments on a tiny array, and turns its errors into ours."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        kind = BadTypeError if isinstance(error, TypeError) else BadValueError
        raise kind(f"{subject}: {str(error).rstrip('.')}.") from None


def result_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def reduce(array: Array, selection: Selection, name: str, axis: Any, options: Options) -> Any:
    frame = frame_for(name, array, selection, axis)
    mask, (groups, width) = _mask(frame, selection.shape, options.where), _groups(frame, selection.shape, options.by)
    own = array.dtype.newbyteorder("=")
    terms = Terms(frame, own, bool(options.skipna) and own.kind in "fcmM", mask is not None, groups, width)
    fold, dtype = _fold(name, terms, options)
    place = 0 if groups is None else min(frame.axes)
    result, out = frame.result(dtype, width, place)
    with reporting(name, frame.nbytes) as report:
        fold_into(out, frame, fold, report, mask)
    shape = result_shape(selection.shape, frame.axes, options.keepdims)
    if groups is not None:
        shape = (*shape[:place], width, *shape[place + bool(options.keepdims) :])
    return result.reshape(shape)[()]


def _fold(name: str, terms: Terms, options: Options) -> tuple[Fold, np.dtype[Any]]:
    """The Fold for a reduction, and the dtype of its result."""
    label, own = terms.frame.label, terms.dtype
    if name in _OF_TRUTH:
        return Truth(terms, name.removesuffix("_nonzero")), np.dtype(np.intp if name == "count_nonzero" else bool)
    given = None if options.dtype is None else as_dtype(options.dtype).newbyteorder("=")
    if given is not None and given.kind not in ("fc" if name in ("var", "std") else "biufc"):
        raise BadTypeError(f"{label}: there is no {name} with dtype={given}.")
    dtype = own if name in _EXTREMES else getattr(np.ones(1, own), name)().dtype if given is None else given
    initial = options.initial
    if initial is not None:
        with asking_numpy(f"{label}: initial={initial!r:.60} is no {dtype}"):
            initial = np.maximum.reduce(np.empty(0, dtype), initial=initial)
    if name in _EXTREMES:
        if initial is None:
            _refuse_emptiness(name, terms)
        if name in ("min", "max"):
            return Extreme(terms, name, initial), dtype
        return Position(terms, greatest=name == "argmax"), np.dtype(np.intp)
    if name in ("var", "std"):
        if not isinstance(options.ddof, numbers.Real):
            raise BadTypeError(f"{label}: ddof must be a number, not {options.ddof!r:.60}.")
        return Variance(terms, float(options.ddof), is_root=name == "std"), dtype
    if given is not None and (not np.can_cast(own, given) or given.itemsize > 8):
        if terms.skip_nan and given.kind not in "fc":
            raise BadTypeError(f"{label}: NaN cannot be skipped in a {name} with dtype={given}, which has no NaN.")
        terms = replace(terms, dtype=given)
    return Total(terms, dtype, is_mean=name == "mean", initial=initial), dtype


def _refuse_emptiness(name: str, terms: Terms) -> None:
    label = terms.frame.label
    if terms.is_masked:
        raise BadValueError(f"{label}: a {name} with `where` needs `initial`, the result where nothing is chosen.")
    if terms.groups is None and not terms.frame.count:
        raise BadValueError(f"{label}: there is no {name} along an empty axis.")
    if terms.groups is not None and not terms.skip_nan and not (sizes := terms.sizes()).all():
        raise BadValueError(f"{label}: group {sizes.argmin()} is empty, so it has no {name}. Give `initial`.")


def _mask(frame: Frame, shape: Shape, where: Any) -> Operand | None:
    if where is True:
        return None
    if isinstance(where, InFile):
        where.array.begin(where.selection.size)
    else:
        with asking_numpy(f"{frame.label}: where is no array"):
            where = np.asarray(where, None if hasattr(where, "dtype") else bool)
    dtype, own = where.dtype, where.shape
    if dtype.kind != "b":
        raise BadTypeError(f"{frame.label}: where must be boolean, not {dtype}.")
    if len(own) > len(shape) or any(ours not in (1, size) for ours, size in zip(own[::-1], shape[::-1], strict=False)):
        raise BadValueError(f"{frame.label}: where has shape {own}, which does not broadcast to {shape}.")
    return frame.operand(where.array, where.selection) if isinstance(where, InFile) else InMemory(frame.arranged(where))


def _groups(frame: Frame, shape: Shape, by: Any) -> tuple[NDArray[np.int32] | None, int]:
    """Check `by`. Returns it with the Frame's axes, and the number of groups."""
    if by is None:
        return None, 1
    label, axes = frame.label, frame.axes
    if is_masked(by):
        raise BadValueError(f"{label}: by has masked elements. To skip them, pass by.filled(-1).")
    with asking_numpy(f"{label}: by is no array"):
        by = np.asarray(by)
    if by.dtype.kind not in "biu" and by.size:
        raise BadTypeError(f"{label}: by must hold the integer number of each group, not {by.dtype}.")
    if not axes or by.shape != (wanted := tuple(shape[axis] for axis in axes)):
        needed = f"the reduced axes have shape {wanted}" if axes else "no axis is reduced"
        raise BadValueError(f"{label}: by has shape {by.shape}, but {needed}.")
    least, most = (int(by.min()), int(by.max())) if by.size else (-1, -1)
    if least < -1 or most >= 2**31 - 1:
        wrong = least if least < -1 else most
        raise BadValueError(f"{label}: by holds {wrong}. Groups are numbered from 0, and -1 skips an element.")
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    return np.require(
        frame.arranged(np.expand_dims(by.transpose(np.argsort(axes)), kept)), np.int32, ["C", "A"]
    ), most + 1
