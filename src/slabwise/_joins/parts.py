"""One part of a joined array: where it lies, how it is opened, and how its version and dtype are compared."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slabwise._arrays.array import Array
from slabwise._arrays.executor import WAITING_THREADS
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._conventions.main_array import only_array
from slabwise._conventions.transforms import Transform
from slabwise._conventions.variables import Variable
from slabwise._formats.dtypes import enum_members, notes_of, text_of
from slabwise._formats.node import absolute_name
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import ArrayTracker, Tracker
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import Snapshot, digest_of
from slabwise._stores.source import Source

T = TypeVar("T")
GROWING, OURS = -1, -2  # in place of a size: any version of this inode will do, or any version at all


class Member(NamedTuple):
    file: Source | Handle  # the latter while it is open for writing, so that its changes are seen
    name: str | None  # None for the file's only array
    transform: Transform | None = None
    selection: Selection | None = None  # None for all of it

    @property
    def source(self) -> Source:
        return self.file.source if isinstance(self.file, Handle) else self.file

    def open(self) -> OpenNode:
        file, name, transform, _ = self
        handle = file if isinstance(file, Handle) and not file.closed else Handle(self.source)
        if name is None:
            name = Tracker(handle, "/", handle.opened()).ask(lambda root: root.node.join("/", only_array(root.node)))
        tracker = ArrayTracker.open(handle, name, transform)
        assert tracker.found is not None
        return tracker.found

    def shape(self, array: Array) -> Shape:
        """The shape of the part, given the array that it is taken from."""
        return array.info.shape if self.selection is None else self.selection.shape

    def variable(self, found: OpenNode) -> Variable:
        path = found.array().info.name if self.name is None else absolute_name("/", self.name)
        return found.variable(path, self.transform, self.selection)


def opened_each(
    opened: Callable[[int], T], numbers: Sequence[int], operation: Operation, *, is_remote: bool
) -> Iterator[tuple[int, T]]:
    """Each number with `opened(number)`, in order. Remote files are opened in parallel."""
    if is_remote:
        with operation.threads(WAITING_THREADS, "opener") as (workers, _):
            yield from workers.in_order(opened, numbers, ahead=2 * WAITING_THREADS, check=operation.check)
        return
    for number in numbers:
        operation.check()
        yield number, opened(number)


def version_of(file: Snapshot) -> tuple[int, int]:
    if file.is_ours or file.is_growing:
        return (OURS, 0) if file.is_ours else (GROWING, file.stamp[1])
    match file.version:
        case (int(size), int(time)):
            return size, time
    size, time = digest_of(file.version)
    return abs(size >> 1), time


class ComparedDtype:
    """Wraps a dtype so that equality ignores byte order, and the encoding that text declares."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype

    def __hash__(self) -> int:
        return hash(self.dtype.kind)

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, ComparedDtype)
        ours, theirs = self.dtype, other.dtype
        if enum_members(ours) != enum_members(theirs):
            return False
        if ours.kind == "O" and not (text_of(ours) and text_of(theirs)):
            return theirs.kind == "O" and repr(notes_of(ours)) == repr(notes_of(theirs))
        return ours == theirs or (
            "T" not in (ours.kind, theirs.kind) and ours.newbyteorder("=") == theirs.newbyteorder("=")
        )

    def __str__(self) -> str:
        detail = notes_of(self.dtype).get("vlen", enum_members(self.dtype))
        return str(self.dtype) if detail is None else f"{self.dtype} of {detail!s:.200}"
