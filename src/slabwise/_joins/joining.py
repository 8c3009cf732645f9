"""From the arrays that `concat` and `stack` are given to a Recipe."""

from __future__ import annotations

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import MOST_AXES
from slabwise._conventions.agreement import Checks
from slabwise._conventions.comparison import difference
from slabwise._conventions.nodes import is_time
from slabwise._handles.handle import OpenNode
from slabwise._handles.tracker import ArrayTracker
from slabwise._joins.files import Files
from slabwise._joins.members import Members, Options
from slabwise._joins.parts import Member
from slabwise._joins.recipe import Recipe
from slabwise._selection.axes import checked_axes
from slabwise._selection.selection import Selection


def join(
    listed: Files | list[Member], known: list[OpenNode | None], axis: int, options: Options, *, is_stack: bool
) -> Recipe:
    """Check and join the parts. `known` holds the leading parts that are open already, with None for any other."""
    member = Member(listed._source(0), listed._member) if isinstance(listed, Files) else listed[0]
    first = (known and known[0]) or member.open()
    ndim = len(member.shape(first.array(member.transform))) + is_stack
    if not ndim:
        raise BadValueError("concat() needs parts with an axis, and these have none. Use stack().")
    if ndim > MOST_AXES:
        raise BadValueError(f"stack() would give more axes than NumPy's limit of {MOST_AXES}.")
    (axis,) = checked_axes(axis, ndim, "stack()" if is_stack else "concat()")
    members = Members(listed, axis, is_stack, options, [first, *known[1:]])
    return Recipe.of(members, _time_of(members, first) if is_stack and options.checks is Checks.ALL else None, first)


def _time_of(members: Members, first: OpenNode) -> str | None:
    """The name of the scalar time by which the parts of a stack differ, if they do."""
    model = members.member(0).variable(first)
    times = {each.name: each for each, axes, _ in model.labels if not axes and is_time(each.name, each.encoding)}
    if times and len(members) > 1:
        for name, each in members.member(1).variable(members.member(1).open()).companions(is_strict=False).items():
            is_shared = name in times and name not in model.dims
            if is_shared and difference(times[name].as_coordinate(), each.as_coordinate()):
                return name
    return None


def members_of(
    tracker: ArrayTracker, selection: Selection | None, splice_axis: int | None
) -> list[tuple[Member, OpenNode | None]]:
    """The members for a Dataset or a View. A plain join along `splice_axis` is flattened into its own parts."""
    handle, found = tracker.handle, tracker.ask(lambda found: found, is_quick=False)
    is_view = selection is not None
    if not is_view and found.array(tracker.transform).info.shape != tracker.indexed_shape:  # it has grown since
        selection = Selection.everything(tracker.indexed_shape)
    if is_view and selection == Selection.everything(found.array(tracker.transform).info.shape):
        selection = None
    if isinstance(handle.source, Recipe) and splice_axis is not None and not (selection or tracker.transform):
        inner = handle.source.node.members  # flattened, or joining in a loop would nest ever deeper
        is_flat = not isinstance(inner.members, Files) and not (inner.is_stack or inner.unfinished)
        is_plain = inner.options.dtype is None and inner.options == Options()  # to NumPy, float64 equals None
        if is_flat and is_plain and inner.axis == splice_axis % len(inner.shape):
            opened = [inner.member(number).open() for number in range(len(inner))]
            for number, each in enumerate(opened):
                inner.verified(number, each)
            return [(inner.member(number), each) for number, each in enumerate(opened)]
    return [(Member(handle if handle.writer else handle.source, tracker.name, tracker.transform, selection), found)]
