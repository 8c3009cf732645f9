"""`concat` and `stack`: many arrays as one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from numpy.typing import DTypeLike

from slabwise._api.dataset import Dataset
from slabwise._api.view import View
from slabwise._arrays.reduce import checked_axes
from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._conventions.agreement import Checks
from slabwise._conventions.comparison import difference
from slabwise._conventions.nodes import is_time
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import ArrayTracker
from slabwise._joins.files import Files, files
from slabwise._joins.members import Members, Options
from slabwise._joins.parts import Member
from slabwise._joins.recipe import Recipe
from slabwise._selection.selection import Selection
from slabwise._stores.opening import resolve


def concat(
    parts: Files | Iterable[Dataset | View], axis: int = 0, *, dtype: DTypeLike | None = None, check: bool = True
) -> Dataset:
    """Join arrays end to end into one read-only Dataset, as `numpy.concatenate` does but without reading them.

    The result has the name, `dims` and `chunks` of the first part, and the attributes on which all parts agree. If
    the parts are packed differently, it holds their physical values. If their times have different units, it holds them
    in one.

    Args:
        parts: The result of `files`, or a list of Datasets and Views.
        axis: The axis along which the parts follow each other.
        dtype: The type to convert the values to. It is needed if the parts have different types.
        check: False also joins parts whose units, coordinates or dimensions differ.

    Raises:
        ValueError: The parts differ in another axis, its coordinates, the order of their named axes, their units or
            their dtype. Or there is no such axis, or the order of the files is ambiguous.
        TypeError: A part is not a Dataset or a View.
        OSError: A file is missing or damaged.
    """
    return _joined("concat", parts, axis, dtype, check)


def stack(
    parts: Files | Iterable[Dataset | View], axis: int = 0, *, dtype: DTypeLike | None = None, check: bool = True
) -> Dataset:
    """Join arrays of one shape along a new axis, as `numpy.stack` does but without reading them.

    `parts`, `dtype`, `check`, the result and the errors are those of `concat`. Arrays with different names may have
    different units. If the parts have a scalar time that differs, the new axis gets its name.

    Args:
        axis: The position of the new axis in the result.
    """
    return _joined("stack", parts, axis, dtype, check)


def _joined(caller: str, parts: Any, axis: int, dtype: DTypeLike | None, check: bool) -> Dataset:
    if isinstance(parts, Files):
        parts._check_order()
    options = Options(None if dtype is None else as_dtype(dtype), Checks.ALL if check else Checks.NONE)
    is_stack = caller == "stack"
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise BadTypeError(f"{caller}() takes one axis as an integer, not {axis!r}.")

    def checked(shape: Shape) -> int:
        if not shape and not is_stack:
            raise BadValueError("concat() needs parts with an axis, and these have none. Use stack().")
        if len(shape) + is_stack > MOST_AXES:
            raise BadValueError(f"stack() would give more axes than NumPy's limit of {MOST_AXES}.")
        return checked_axes(axis, len(shape) + is_stack, f"{caller}()")[0]

    known: list[OpenNode | None]
    if isinstance(parts, Files):
        listed: Files | list[Member] = parts
        known = [Member(parts._source(0), parts._member).open()]
    else:
        may_splice = dtype is None and check
        pairs = [pair for part in _as_list(caller, parts) for pair in _members(caller, part, axis, may_splice)]
        listed, known = [member for member, _ in pairs], [found for _, found in pairs]
        known[0] = known[0] or pairs[0][0].open()
    assert known[0] is not None
    members = Members(listed, checked, is_stack, options, known)
    recipe = Recipe.of(members, known[0], _time_of(members, known[0]) if is_stack and check else None)
    return Dataset(ArrayTracker.open(Handle(recipe), recipe.node.name))


def _time_of(members: Members, first: OpenNode) -> str | None:
    """The name of the scalar time by which the parts of a stack differ, if they do."""
    model = members.member(0).variable(first)
    times = {each.name: each for each, axes, _ in model.labels if not axes and is_time(each.name, each.encoding)}
    if times and len(members) > 1:
        for name, each in members.member(1).variable(members.member(1).open()).companions(is_strict=False).items():
            if (
                name in times
                and name not in model.dims
                and difference(times[name].as_coordinate(), each.as_coordinate())
            ):
                return name
    return None


def _as_list(caller: str, parts: Any) -> list[Any]:
    if isinstance(parts, str | bytes | os.PathLike):
        raise BadTypeError(f"{caller}() takes no path or pattern. Pass slabwise.files(folder, pattern).")
    if isinstance(parts, Dataset | View) or not isinstance(parts, Iterable):
        raise BadTypeError(f"{caller}() takes files(...), or a list of Datasets and Views, not {parts!r:.80}.")
    if not (listed := list(parts)):
        raise BadValueError(f"{caller}() needs at least one part.")
    if all(isinstance(part, str | os.PathLike) for part in listed):
        files(listed)._check_order()
    return listed


def _members(caller: str, part: Any, axis: int, may_splice: bool) -> list[tuple[Member, OpenNode | None]]:
    if isinstance(part, str | os.PathLike):
        return [(Member(resolve(part), None), None)]
    if not isinstance(part, Dataset | View):
        raise BadTypeError(f"{caller}() joins Datasets and Views, not a {type(part).__name__}.")
    tracker, selection = part._tracker, part._selection if isinstance(part, View) else None
    handle, found = tracker.handle, tracker.ask(lambda found: found, is_quick=False)
    if selection is None and found.array(tracker.transform).info.shape != tracker.indexed_shape:  # it has grown since
        selection = Selection.everything(tracker.indexed_shape)
    if isinstance(part, View) and selection == Selection.everything(found.array(tracker.transform).info.shape):
        selection = None
    if isinstance(handle.source, Recipe) and caller == "concat" and may_splice and not (selection or tracker.transform):
        inner = handle.source.node.members  # so that joining one more at a time makes no deep nest
        is_flat = not isinstance(inner.members, Files) and not (inner.is_stack or inner.unfinished)
        if is_flat and inner.options == Options() and inner.axis == axis % len(inner.shape):
            opened = [inner.member(number).open() for number in range(len(inner))]
            for number, each in enumerate(opened):
                inner.verified(number, each)
            return [(inner.member(number), each) for number, each in enumerate(opened)]
    return [(Member(handle if handle.writer else handle.source, tracker.name, tracker.transform, selection), found)]
