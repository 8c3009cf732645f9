"""A file as a tree, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from slabwise._base.errors import BadTypeError, NoSuchNameError, StorageError, nearest_names
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.source import Source

Kind: TypeAlias = Literal["group", "dataset", "datatype"]


class Link(NamedTuple):
    """A name in a group, as `Group.getlink` describes it.

    Attributes:
        kind: `"hard"`, `"soft"`, `"external"` or `"user-defined"`.
        path: The path that a soft or external link leads to, and otherwise None.
        file: The file that an external link leads to, and otherwise None.
    """

    kind: Literal["hard", "soft", "external", "user-defined"]
    path: str | None = None
    file: str | None = None


HARD_LINK = Link("hard")


def path_parts(path: str) -> list[str]:
    parts = path.lstrip("/").split("/")
    return [part for part in parts if part not in ("", ".")] if "" in parts or "." in parts else parts


def absolute_name(group: str, path: str) -> str:
    """The plain form of a path that starts at a group."""
    return "/" + "/".join(path_parts(path if path.startswith("/") else f"{group.rstrip('/')}/{path}"))


def is_within(path: str, group: str) -> bool:
    """For plain, absolute paths. A group is within itself."""
    return (path + "/").startswith(group.rstrip("/") + "/")


class Node(ABC):
    """A group, dataset or named datatype in one version of a file."""

    file: Snapshot
    kind: Kind
    address: int
    source: Source | None = None  # of a root: what opens it again
    main_array: str | None = None  # of a root: the array that needs no name
    is_tensor = False  # in a format that holds nothing else

    @property
    def identity(self) -> tuple[int, ...]:
        """Equal for all the names of one object."""
        return (*self.file.stamp[:2], self.address)

    def names(self) -> Iterator[str]:
        return iter(())

    def count(self) -> int:
        return sum(1 for _ in self.names())

    def join(self, group: str, path: str) -> str:
        return absolute_name(group, path)

    @abstractmethod
    def find(self, path: str) -> Node:
        """Follow a path from here, through links."""

    def has(self, path: str) -> bool:
        """Whether the path exists, even as a link that leads nowhere."""
        try:
            self.find(path)
        except NoSuchNameError:
            return False
        return True

    def link(self, name: str) -> Link:
        """The kind and target of a link. The name must exist in this group."""
        return HARD_LINK

    def link_target(self, name: str) -> str | None:
        """Where a soft or external link points."""
        kind, path, file = self.link(name)
        return None if kind == "hard" else (path or "?") if file is None else f"{file}:{path}"

    def attribute_names(self) -> list[str]:
        return []

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        """Its value, or None where there is no such attribute. With `addresses`, references are what `at` takes."""
        return None

    def at(self, address: int) -> Node:
        raise BadTypeError(f"{self.file.path} has no references.")

    @abstractmethod
    def describe(self) -> ArrayInfo: ...

    def dims(self) -> tuple[str | None, ...]:
        """A name or None for each axis of an array."""
        return (None,) * len(self.describe().outer_shape or ())

    def maxshape(self) -> tuple[int | None, ...] | None:
        """How far an array may grow, with None for an axis without limit."""
        info = self.describe()
        shape: Shape | None = info.outer_shape
        return (None, *shape[1:]) if shape and info.is_unlimited else shape

    def datatype(self) -> np.dtype[Any]:
        return self.describe().outer_dtype

    def path_of(self, reference: Any) -> str:
        """A name for what a reference leads to, or for a node from `at`."""
        raise BadTypeError(f"{self.file.path}: a name in a file must be a string, not {reference!r}.")

    def release(self) -> None:
        """Give up the descriptors of this file and those it links to."""
        self.file.release()


def no_such_name(parent: Node, prefix: str, name: str, path: str) -> NoSuchNameError:
    """`path` failed at `name`, in the group `parent`, which `prefix` leads to."""
    return NoSuchNameError(f"{parent.file.path} has no {path!r}.{nearest_names(name, parent.names(), prefix=prefix)}")


def walk(root: Node, path: str = "") -> Iterator[tuple[str, Node, str]]:
    """Each link's path, group and name, depth first. No group is entered twice, and none through a soft link."""
    seen = {root.identity}
    stack = [(path, root, root.names())]
    while stack:
        prefix, group, names = stack[-1]
        name = next(names, None)
        if name is None:
            stack.pop()
            continue
        yield f"{prefix}/{name}", group, name
        try:
            child = group.find(name) if group.link_target(name) is None else None
            if child and child.kind == "group" and child.identity not in seen:
                seen.add(child.identity)
                stack.append((f"{prefix}/{name}", child, child.names()))
        except (StorageError, NoSuchNameError):  # the caller gets this error on opening the link; walk the rest
            continue
