"""What a File and everything taken from it share."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

from slabwise._arrays.array import Array
from slabwise._arrays.opening import array_for
from slabwise._base.errors import BadValueError, UnsettledError
from slabwise._conventions.transforms import Transform
from slabwise._conventions.variables import Variable
from slabwise._formats.detect import open_root
from slabwise._formats.node import Node
from slabwise._selection.selection import Selection
from slabwise._stores.recent import Recent
from slabwise._stores.source import Source

T = TypeVar("T")
_NO_LOCK = nullcontext()
_MOST_TRIES = 100  # as in libhdf5
_REOPEN_AFTER_S = 0.5  # then a growing file is reopened, which is the only way to see that its writer started over


def settled(attempt: Callable[[], T], renew: Callable[[], object] = lambda: None) -> T:
    """Retry a read that raced with a writer, where apparent damage may be a half-written structure."""
    for turn in range(_MOST_TRIES - 1):
        try:
            return attempt()
        except UnsettledError:
            time.sleep(turn * 0.0002)
            renew()
    return attempt()


class OpenNode:
    """What a name led to in one snapshot of a file."""

    __slots__ = ("_array", "_transformed", "_variable", "files", "is_growing", "node", "root")

    def __init__(self, root: Node, node: Node) -> None:
        self.root, self.node, self.is_growing = root, node, node.file.is_growing or root.file.is_growing
        # For an external link, watch the linking file too, since the link may be changed.
        self.files = (node.file,) if node.file is root.file or node.file.stands_alone else (node.file, root.file)
        self._array: Array | None = None
        self._variable: Variable | None = None
        self._transformed: tuple[Transform, Array] | None = None

    def changed(self) -> bool:
        first, last = self.files[0], self.files[-1]
        return first.changed() or (last is not first and last.changed())

    def array(self, transform: Transform | None = None) -> Array:
        if (array := self._array) is None:
            array = self._array = array_for(self.node.describe())
            self.is_growing |= array.info.is_growing
        if transform is None:
            return array
        if (transformed := self._transformed) is None or transformed[0] != transform:
            transformed = self._transformed = transform, transform(array, self.node)
        return transformed[1]

    def variable(self, path: str, transform: Transform | None = None, part: Selection | None = None) -> Variable:
        whole = self._variable
        if whole is None or whole.path != path:
            whole = Variable(self.root, path, self.node, self.array())
            # Coordinates in other files could change unnoticed. Those of a joined array are checked as they are read.
            self._variable = whole if self.node.file is self.root.file else None
        return whole.viewed(transform, part)


class OpenWriter(Protocol):
    """The part of a Writer that reading code needs."""

    ended: str | None
    is_in_block: bool


class Handle:
    """Follows a source from one snapshot of its file to the next."""

    writer: OpenWriter | None = None
    closed = False

    def __init__(self, source: Source, *, lazily: bool = False) -> None:
        self.source = source
        self._root, self._opened_at = None if lazily else settled(lambda: open_root(source)), time.monotonic()
        self.arrays: Recent[OpenNode] = Recent(256)  # by name; an array remembers sources, checksums and bookmarks

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return _unpickle, (self.source,)

    def check_open(self) -> None:
        if self.closed:
            raise BadValueError(f"{self.source} is closed. Read inside the `with` block, or use slabwise.dataset().")

    def opened(self) -> OpenNode | None:
        """The root as it was last seen, which may be out of date."""
        root = self._root
        return None if root is None else OpenNode(root, root)

    def root(self) -> Node:
        self.check_open()
        root = self._root
        if root is None or root.file.changed():
            root = self._root = open_root(self.source)
            self._opened_at = time.monotonic()
            self.arrays.clear()
        return root

    def is_behind(self, found: OpenNode) -> bool:
        """Whether a node of a growing file is stale and must be looked up again."""
        if found.root is self._root and time.monotonic() - self._opened_at > _REOPEN_AFTER_S:
            self.forget()
        return found.root is not self._root

    def forget(self) -> None:
        self._root = None

    def renewed(self) -> Handle:
        """A handle, new or this one, that sees the present version of its files."""
        self.check_open()
        if (source := self.source.renewed()) is not self.source:
            return Handle(source)
        self.forget()
        return self

    def using(self) -> AbstractContextManager[None]:
        """Held during a read. A writing handle returns its lock, so that its own changes cannot interleave."""
        return _NO_LOCK

    def release(self) -> None:
        """Give up the descriptors. They are opened again if needed."""
        if (root := self._root) is not None:
            root.release()

    def close(self) -> None:
        self.release()
        self.closed, self._root = True, None
        self.arrays.clear()


def _unpickle(source: Source) -> Handle:
    return Handle(source, lazily=True)  # so that errors raise at the first read, and not while a pool unpickles
