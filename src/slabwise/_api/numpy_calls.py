"""NumPy's functions, called on Views and Datasets. Each gives a View, streams, or else reads them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from slabwise._api.arithmetic import Arithmetic, is_dask, is_foreign, is_ours
from slabwise._api.einsum import einsum
from slabwise._api.numpy_reductions import REDUCTIONS
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._selection.axes import checked_axes

_WRITING = {np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal}  # to their first argument
_STREAMING: dict[Any, Callable[..., Any]] = {**REDUCTIONS, np.einsum: einsum}
_OF_SHAPE_AND_DTYPE = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_TO_DASK = methodcaller("to_dask")  # Dask leaves the work to any array type that it does not know
_MOST_TESTED = 2**16  # test elements of `isin`, which sorts them again for each piece
# Element-wise functions that are not ufuncs, with the names of their array arguments.
_ELEMENTWISE: dict[Any, tuple[str, ...]] = {
    np.clip: ("a", "a_min", "a_max", "min", "max"),
    np.isclose: ("a", "b"),
    np.nan_to_num: ("x",),
    np.real: ("val",),
    np.imag: ("val",),
    np.round: ("a",),
    np.around: ("a",),
}


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the Views and Datasets among a call's arguments."""
    if type(value) in (list, tuple):
        return type(value)(_each(item, change) for item in value)
    if type(value) is dict:
        return {name: _each(item, change) for name, item in value.items()}
    return change(value) if is_ours(value) else value


def _refuse_writing(targets: Any) -> None:
    if any(map(is_ours, targets if isinstance(targets, tuple) else [targets])):
        raise BadTypeError("NumPy cannot write to an array in a file. Assign its result to a Dataset instead.")


def _streamed(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Stream the call if it has a handler, and otherwise read the arguments and leave it to NumPy."""
    result = NotImplemented
    if (reduction := _STREAMING.get(function)) is not None:
        listed, named = _each(
            (arguments, options), lambda each: each if isinstance(each, Arithmetic) else each.lazy[...]
        )
        result = reduction(*listed, **named)
    if result is NotImplemented:
        listed, named = _each((arguments, options), np.asarray)
        # Bypass dispatch: a View inside another kind of sequence would send the call back here.
        return getattr(function, "_implementation", function)(*listed, **named)
    return result


def _output(*arguments: Any, function: Callable[..., Any], number: int) -> Any:
    return function(*arguments)[number]


def call_ufunc(view: Arithmetic, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if any(map(is_dask, inputs)):
        return getattr(ufunc, method)(*_each(tuple(inputs), _TO_DASK), **options)
    if any(is_foreign(each, "__array_ufunc__") for each in (*inputs, *options.get("out", ()))):
        return NotImplemented
    _refuse_writing(inputs[0] if method == "at" else options.get("out"))
    if method != "__call__" or ufunc.signature or not options.keys().isdisjoint(("out", "where")):
        return _streamed(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)
    function = partial(ufunc, **options) if options else ufunc
    if ufunc.nout == 1:
        return view._applied(function, inputs, ufunc.__name__)
    outputs = (partial(_output, function=function, number=number) for number in range(ufunc.nout))
    return tuple(view._applied(each, inputs, ufunc.__name__) for each in outputs)


def call_function(function: Any, types: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """`__array_function__`. Only a View gives lazy results: a Dataset is read, unless the function streams."""
    if any(each.__module__.startswith("dask.array") for each in types):
        listed, named = _each((arguments, options), _TO_DASK)
        return function(*listed, **named)
    if not all(issubclass(each, np.ndarray) or hasattr(each, "_as_input") for each in types):
        return NotImplemented
    _refuse_writing(arguments[0] if function in _WRITING and arguments else options.get("out"))
    if function in _OF_SHAPE_AND_DTYPE:
        listed, named = _each((arguments, options), _stand_in)
        return function(*listed, **named)
    views = [each for each in (*arguments, *options.values()) if isinstance(each, Arithmetic)]
    if views and (result := _as_view(views[0], function, arguments, options)) is not NotImplemented:
        return result
    return _streamed(function, arguments, options)


def _stand_in(array: Any) -> Any:
    own = array._as_input()
    return np.broadcast_to(np.empty((), own.dtype), own.shape)


def _by_name(*operands: Any, function: Callable[..., Any], names: Sequence[str], options: dict[str, Any]) -> Any:
    return function(**dict(zip(names, operands, strict=True)), **options)


def _as_view(view: Any, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if function is np.where and len(arguments) == 3:
        return view._applied(np.where, arguments, "where")
    if function in _ELEMENTWISE:
        given = inspect.signature(function).bind(*arguments, **options).arguments
        operands = {name: given.pop(name) for name in _ELEMENTWISE[function] if name in given}
        given.pop("copy", None)
        if given.pop("out", None) is None and not any(
            np.ndim(each) or isinstance(each, dict) for each in given.values()
        ):
            call = partial(_by_name, function=function, names=tuple(operands), options=given)
            return view._applied(call, list(operands.values()), function.__name__)
    handler = _GIVING_VIEWS.get(function)
    is_first = isinstance(arguments[0] if arguments else None, Arithmetic)
    return handler(*arguments, **options) if handler and is_first else NotImplemented


def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    old, new = (checked_axes(np.ravel(each).tolist(), a.ndim, a._tracker.label) for each in (source, destination))
    return a.transpose(np.moveaxis(np.empty(range(a.ndim)), old, new).shape)


def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    try:
        shape = np.broadcast_to(_stand_in(array), shape).shape
    except ValueError:
        raise BadValueError(f"{array._tracker.label}: {array.shape} cannot be broadcast to {shape}.") from None
    return array if shape == array.shape else array._applied(np.asarray, [array], "broadcast_to", shape)


def _flip(m: Any, axis: Any = None) -> Any:
    axes = checked_axes(axis, m.ndim, m._tracker.label)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


def _expand_dims(a: Any, axis: Any) -> Any:
    ndim = a.ndim + np.size(axis)
    axes = checked_axes(axis, ndim, a._tracker.label)
    return a[tuple(None if each in axes else slice(None) for each in range(ndim))]


def _squeeze(a: Any, axis: Any = None) -> Any:
    ones = [each for each, size in enumerate(a.shape) if size == 1]
    axes = ones if axis is None else checked_axes(axis, a.ndim, a._tracker.label)
    if not set(ones).issuperset(axes):
        raise BadValueError(f"{a._tracker.label}: axis {axis} of shape {a.shape} is not of length 1.")
    return a[tuple(0 if each in axes else slice(None) for each in range(a.ndim))]


def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    (one,), (other,) = (checked_axes(each, a.ndim, a._tracker.label) for each in (axis1, axis2))
    return a.transpose([{one: other, other: one}.get(each, each) for each in range(a.ndim)])


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *others: Any, **options: Any) -> Any:
    """xarray sums with `where(isnan(a), zeros_like(a), a)`, so this must take no memory."""
    if others or options or np.ndim(fill_value):
        return NotImplemented
    return _constant(a, np.full_like(np.empty((), a.dtype), fill_value, dtype))


def _filled_like(function: Any, a: Any, dtype: Any = None, *others: Any, **options: Any) -> Any:
    return NotImplemented if others or options else _constant(a, function(np.empty((), a.dtype), dtype))


def _constant(view: Any, value: Any) -> Any:
    return NotImplemented if value.ndim else view._applied(partial(_repeated, value=value), [view], "full_like")


def _repeated(like: Any, value: Any) -> Any:
    return np.broadcast_to(value, like.shape)


def _isin(element: Any, test_elements: Any, *others: Any, **options: Any) -> Any:
    if others or options or np.size(test_elements) > _MOST_TESTED:
        return NotImplemented
    return element._applied(partial(np.isin, test_elements=np.array(test_elements)), [element], "isin")


_GIVING_VIEWS: dict[Any, Callable[..., Any]] = {
    np.astype: lambda x, dtype, /, copy=True, device=None: x.astype(dtype),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.moveaxis: _moveaxis,
    np.broadcast_to: _broadcast_to,
    np.flip: _flip,
    np.expand_dims: _expand_dims,
    np.squeeze: _squeeze,
    np.swapaxes: _swapaxes,
    np.full_like: _full_like,
    np.zeros_like: partial(_filled_like, np.zeros_like),
    np.ones_like: partial(_filled_like, np.ones_like),
    np.isin: _isin,
}
