"""`concat` and `stack`: many arrays as one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from numpy.typing import DTypeLike

from slabwise._api import sparse
from slabwise._api.dataset import Dataset
from slabwise._api.opening import dataset
from slabwise._api.view import View
from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import Operation
from slabwise._conventions.agreement import Checks
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import ArrayTracker
from slabwise._joins.files import Files, files
from slabwise._joins.joining import join, members_of
from slabwise._joins.members import Options
from slabwise._joins.parts import Member, opened_each
from slabwise._stores.opening import resolve


def concat(
    parts: Files | Iterable[Dataset | View], axis: int = 0, *, dtype: DTypeLike | None = None, check: bool = True
) -> Dataset:
    """Join arrays end to end into one read-only Dataset, as `numpy.concatenate` does but without reading them.

    The result has the name, `dims` and `chunks` of the first part, and the attributes on which all parts agree. If
    the parts are packed differently, it holds their physical values. If their times have different units, it holds them
    in one. Sparse matrices give a sparse one, and categorical columns get codes in the categories of all.

    Args:
        parts: The result of `files`, or a list of Datasets and Views.
        axis: The axis along which the parts follow each other.
        dtype: The type to convert the values to. It is needed if the parts have different types.
        check: False also joins parts whose units, coordinates, dimensions or names of rows and columns differ.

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

    listed = parts if isinstance(parts, Files) else _as_list(caller, parts)
    name = parts._member if isinstance(parts, Files) else None

    def opened(number: int) -> Any:
        part = listed[number]
        return dataset(part, name) if isinstance(part, str | os.PathLike) else sparse.as_array(part)

    first = opened(0)
    if sparse.are_annotated([first, *(() if isinstance(listed, Files) else listed)]):
        is_remote = isinstance(first, Dataset) and first._handle.source.is_remote
        others = opened_each(opened, range(1, len(listed)), Operation(), is_remote=is_remote)
        every = [first, *(part for _, part in others)]
        if not is_stack and all(isinstance(part, sparse.SparseDataset) for part in every):
            return sparse.joined_matrix(every, axis, options.dtype, check)
        sparse.check_names(every, [at for at in (0, 1) if check and (is_stack or at != axis % 2)])
        listed = sparse.with_shared_categories(every)
    if isinstance(listed, Files):
        recipe = join(listed, [first._tracker.found], axis, options, is_stack=is_stack)
    else:
        splice_axis = axis if dtype is None and check and not is_stack else None
        pairs = [pair for part in listed for pair in _members(caller, part, splice_axis)]
        if pairs[0][1] is None:  # a path, which has been opened
            pairs[0] = pairs[0][0], first._tracker.found
        recipe = join([member for member, _ in pairs], [found for _, found in pairs], axis, options, is_stack=is_stack)
    return Dataset(ArrayTracker.open(Handle(recipe), recipe.node.name))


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


def _members(caller: str, part: Any, splice_axis: int | None) -> list[tuple[Member, OpenNode | None]]:
    if isinstance(part, str | os.PathLike):
        return [(Member(resolve(part), None), None)]
    if not isinstance(part, Dataset | View):
        raise BadTypeError(f"{caller}() joins Datasets and Views, not a {type(part).__name__}.")
    return members_of(part._tracker, part._selection if isinstance(part, View) else None, splice_axis)
