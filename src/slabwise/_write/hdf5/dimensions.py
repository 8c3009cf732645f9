"""Axes named as netCDF-4 names them: each is attached to the nearest scale of its name, in its group or one above."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from slabwise._base.errors import BadValueError
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.node import Node
from slabwise._write.hdf5.attachments import Attachable
from slabwise._write.hdf5.change import Change, Planned
from slabwise._write.tree.omissions import leave_out


def is_unlimited(node: Node) -> bool:
    return (node.maxshape() or (0,))[0] is None


def attach_all(change: Change) -> None:
    variables = [each for each in change.variables.values() if each.dims is not None or each.old is not None]
    for each in variables:
        if each.old is not None:
            change.attachments.remove(each.old, each.target if each.is_scale and each.shape else None)
    for each in variables:
        if each.is_scale:
            _declare(change, each)
    for each in variables:
        if each.is_attached:
            continue
        if each.dims is None:
            _inherit(change, each)
        elif not all(each.dims):  # netCDF has no axis without a dimension
            change.attachments.label(each.target, each.dims)
        else:
            try:
                change.attachments.attach(
                    each.target, [[_dimension(change, each, axis)] for axis in range(len(each.dims))]
                )
            except BadValueError as conflict:
                if not each.is_copy:
                    raise
                only_label(change, each.target, each.dims, conflict)


def only_label(
    change: Change, target: bytes, dims: tuple[str | None, ...], why: object, *, has_coordinates: bool = False
) -> None:
    """Store only the names of axes that cannot be attached. It is an omission if they would lead to coordinates."""
    places = [posixpath.join(posixpath.dirname(target), encode(name)) for name in filter(None, dims)]
    is_planned = any(place in change.variables and change.is_taken(place) for place in places)
    nodes = filter(None, map(change.staying, places))
    is_there = any(scales.is_scale(node) and not scales.is_only_a_dimension(node) for node in nodes)
    if has_coordinates or is_planned or is_there:
        leave_out(why, "Write into another group")
    else:
        change.attachments.label(target, dims)


def _users_lengths(change: Change, scale: Node) -> Iterator[tuple[Node, int]]:
    shapes = ((user, user.describe().shape, axis) for user, axis in change.attachments.users(scale))
    return (
        (user, shape[axis])
        for user, shape, axis in shapes
        if 0 <= axis < len(shape) and not change.attachments.is_going(user)
    )


def _declare(change: Change, scale: Planned) -> None:
    old = scale.old
    if old is None or not scales.is_scale(old):
        change.attachments.declare(scale.target, scale.name)
        return
    shape = old.describe().shape
    keeps_role = bool(scale.shape) and (scale.dims is not None or len(scale.shape) == len(shape))
    if not keeps_role or (0 not in scale.growing and (scale.shape[:1] != shape[:1] or is_unlimited(old))):
        for user, length in _users_lengths(change, old):
            if not keeps_role or scale.shape[:1] != (length,):
                raise BadValueError(
                    f"{change.label(scale.target)} is a dimension of {change.root.path_of(user)}, which has {length} "
                    f"elements along it, so it cannot have the shape {scale.shape}. Replace both in one call."
                )
    if keeps_role:
        name = scale.name if scales.is_only_a_dimension(old) else scales.text_attribute(old, "NAME")
        change.attachments.declare(scale.target, name, is_numbered=scale.dims is not None)


def _length_of(change: Change, scale: Attachable, wanted: int | None = None) -> tuple[int | None, bool]:
    """A dimension's length, or None if nothing fixes it, and whether it is unlimited.

    An unlimited one is as long as its longest user. The search through those stops once it reaches `wanted`.
    """
    if not isinstance(scale, bytes) and change.attachments.is_going(scale):
        address, planned = scale.address, change.variables.values()
        scale = next((each.target for each in planned if each.old is not None and each.old.address == address), b"")
    if isinstance(scale, bytes):
        new = change.variables.get(scale)
        return (new.shape[0], 0 in new.growing) if new and new.shape else (-1, False)
    own = scale.describe().shape[0]
    if not is_unlimited(scale):
        return own, False
    for _, length in _users_lengths(change, scale) if wanted is None or own != wanted else ():
        if (own := max(own, length)) == wanted:
            break
    return own or None, True


def _inherit(change: Change, new: Planned) -> None:
    """Attach the dimensions of the dataset that is replaced, if they fit the new shape."""
    old = new.old
    assert old is not None and hasattr(old, "path")
    shape = old.describe().outer_shape or ()
    found = scales.scales_of(change.root, old.path, old, len(shape))
    by_axis: list[list[Attachable]] = [[new.target if scale is old else scale for scale in each] for each in found]
    fits = len(shape) == len(new.shape)
    for axis, each in enumerate(by_axis if fits else ()):
        for scale in each if new.shape[axis] != shape[axis] else ():
            length, can_grow = _length_of(change, scale)
            fits = fits and (can_grow or length == new.shape[axis])
    if fits:
        change.attachments.attach(new.target, by_axis)
        change.attachments.label(new.target, scales.labels_of(old, len(shape)))


def _dimension(change: Change, new: Planned, axis: int) -> Attachable:
    """Find the scale for one axis, or plan a placeholder for it. Raises if the lengths conflict."""
    assert new.dims is not None
    name, length, label = new.dims[axis] or "", new.shape[axis], change.label(new.target)
    group = own_group = posixpath.dirname(new.target)
    while True:
        target = posixpath.join(group, encode(name))
        planned, node = change.variables.get(target), change.staying(target)
        if planned is new and axis == 0:
            return target
        if planned is not None:
            is_scale, is_plain = planned.is_scale, planned.dims is None and len(planned.shape) == 1
        elif node is not None:
            is_scale = scales.is_scale(node) and bool(node.describe().outer_shape)
            is_plain = node.kind == "dataset" and node.dims() == (None,)
        else:
            is_scale = is_plain = False
        scale: Attachable = target if planned is not None or node is None else node
        if is_scale or (is_plain and group == own_group):
            if axis in new.growing and not isinstance(scale, bytes) and is_scale and is_unlimited(scale):
                return scale
            known, can_grow = _length_of(change, scale, length)
            if known in (None, length) or (can_grow and (axis in new.growing or new.old is not None)):
                if not is_scale:
                    change.attachments.declare(scale, name)
                return scale
            if group != own_group:
                break
            if planned is None and node and scales.is_only_a_dimension(node) and not any(_users_lengths(change, node)):
                change.discard(target, node)
                break
            if axis in new.growing and not new.is_copy and length < (known or 0):
                return scale  # the rest is still to be appended
            raise BadValueError(f"{label} has {length} elements along {name!r}, but that dimension has {known}.")
        if group == own_group and (planned or node or change.is_taken(target)):
            raise BadValueError(f"{label} needs the dimension {name!r}, but {decode(target)} is no coordinate.")
        if group == b"/":
            break
        group = posixpath.dirname(group)
    target = posixpath.join(own_group, encode(name))
    can_grow = axis in new.growing or not length
    change.add_placeholder(target, length, can_grow=can_grow)
    change.variables[target] = Planned(target, (length,), (name,), growing=(0,) if can_grow else ())
    return target
