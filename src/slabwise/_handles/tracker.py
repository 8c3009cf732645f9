"""One name in a file, followed from one snapshot to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from slabwise._arrays.array import Array
from slabwise._base.errors import ChangedError, UnsettledError
from slabwise._conventions.transforms import Transform
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node
from slabwise._handles.handle import Handle, OpenNode, settled
from slabwise._stores.snapshot import Snapshot, unless_changed

T = TypeVar("T")


class Tracker:
    def __init__(self, handle: Handle, name: str, found: OpenNode | None = None) -> None:
        self.handle, self.name, self.found = handle, name, found

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "found": None}

    @property
    def label(self) -> str:
        return f"{self.handle.source.label}: {self.name}"

    def ask(self, question: Callable[[OpenNode], T], *, is_quick: bool = True) -> T:
        """Call `question` on one snapshot of the node. If the file changes meanwhile, retry once.

        With `is_quick`, the file is checked only afterwards and not before, which saves a system call.
        """
        found, handle = self.found, self.handle
        try:
            if is_quick and found is not None and not (found.is_growing or handle.writer or handle.closed):
                try:
                    return unless_changed(found.files, question, found)
                except ChangedError:
                    if not found.changed():  # it is about another file, such as a part of a join
                        raise
            return self._ask(question)
        except UnsettledError:
            self._forget()
        return settled(lambda: self._ask(question), self._forget)

    def _forget(self) -> None:
        self.found = None
        self.handle.forget()

    def _ask(self, question: Callable[[OpenNode], T]) -> T:
        handle = self.handle
        with handle.using():
            handle.check_open()
            found = self.found
            if found is not None and ((found.is_growing and handle.is_behind(found)) or found.changed()):
                found = None
            files = [*found.files] if found else []
            try:
                return unless_changed(files, question, found) if found else self._afresh(question, files)
            except ChangedError:
                if not any(file.changed() for file in files):
                    raise
            return self._afresh(question, [])

    def _afresh(self, question: Callable[[OpenNode], T], files: list[Snapshot]) -> T:
        """Look the name up again. `files` is filled with the snapshots that the answer depends on, even on an error."""

        def answer(root: Node) -> T:
            files[:] = (root.file,)
            found = self._find(root)
            files[:] = found.files
            return question(found)

        return unless_changed(files, answer, self.handle.root())

    def _find(self, root: Node) -> OpenNode:
        found = self.handle.arrays.get(self.name)
        if found is None or found.root is not root or found.changed():
            found = OpenNode(root, root.find(self.name))
        self.found = found
        return found


class ArrayTracker(Tracker):
    """Tracks an array. Keys are resolved against the shape and dtype first seen, so a change of either is refused.

    In a file that is being written, or with `may_grow`, the array may grow along axis 0.
    """

    def __init__(self, handle: Handle, name: str, found: OpenNode, transform: Transform | None = None) -> None:
        self.handle, self.name, self.found, self.transform = handle, name, found, transform
        info = found.array(transform).info
        self.shape, self.dtype, self.chunks = info.outer_shape, info.outer_dtype, info.outer_chunks
        # These differ for a subarray dtype, whose axes are indexed like any others.
        self.indexed_shape, self.element_dtype = info.shape, info.dtype
        self.may_grow = found.is_growing or info.file.is_live
        handle.arrays.put(name, found)

    @classmethod
    def open(cls, handle: Handle, name: str, transform: Transform | None = None) -> ArrayTracker:
        return Tracker(handle, name).ask(lambda found: cls(handle, name, found, transform))

    def renewed(self) -> ArrayTracker:
        """A tracker for the array that has this name now, after the handle's own writes."""
        writer, found = self.handle.writer, self.found
        if writer is None or writer.ended:
            return self
        if found and not found.changed() and found.array().info.outer_shape == self.shape:
            return self
        return self.open(self.handle, self.name, self.transform)

    def _find(self, root: Node) -> OpenNode:
        self.found = None
        found = Tracker(self.handle, self.name)._find(root)
        self._check(found.array(self.transform).info)
        self.found = self.handle.arrays.put(self.name, found)
        return found

    def _check(self, info: ArrayInfo) -> None:
        shape, dtype = info.outer_shape, info.outer_dtype
        grew = shape and self.shape and shape[1:] == self.shape[1:] and shape >= self.shape
        if dtype != self.dtype or (shape != self.shape and not (grew and (self.may_grow or self.handle.writer))):
            raise ChangedError(
                f"{self.label} has changed from shape {self.shape}, {self.dtype} to shape {shape}, {dtype} "
                "since it was opened. Open it again, or call refresh()."
            )
        self.chunks = info.outer_chunks

    def current(self) -> Array:
        return self.ask(lambda found: found.array(self.transform))

    def read_small(self, key: Any) -> Any:
        found = self.found
        if found is None or self.handle.closed or self.handle.writer or self.may_grow:
            return None
        result = found.array(self.transform).read_small(key)
        return None if result is None or found.changed() else result

    def run(self, work: Callable[[Array], T]) -> T:
        return self.ask(lambda found: work(found.array(self.transform)), is_quick=False)
