"""A guard against link bombs: a few groups, each linked twice from the one before, expand to billions of members."""

from __future__ import annotations

from contextlib import suppress

from slabwise._base.errors import NoSuchNameError, RefusedContentError
from slabwise._base.limits import MOST_GROUP_DEPTH, MOST_REPEATED_MEMBERS
from slabwise._formats.node import Node


def check_expansion(top: Node) -> None:
    """Raise if following all links would pass the limits. Each group is entered only once."""
    sizes: dict[tuple[int, ...], int] = {}
    repeated = 0

    def size_of(node: Node, depth: int) -> int:
        nonlocal repeated
        if depth > MOST_GROUP_DEPTH:
            raise RefusedContentError(
                f"{top.file.path}: its links nest groups past the limit of {MOST_GROUP_DEPTH} levels. Load only a part."
            )
        if node.identity in sizes:
            repeated += sizes[node.identity]
            if repeated > MOST_REPEATED_MEMBERS:
                raise RefusedContentError(
                    f"{top.file.path}: its links to groups repeat more members than the limit of "
                    f"{MOST_REPEATED_MEMBERS:,}. Load only a part."
                )
        elif node.kind == "group":
            sizes[node.identity] = size = 0  # ends a cycle, which the caller reports
            for name in node.names():
                with suppress(NoSuchNameError):  # a link that leads nowhere
                    size += 1 + size_of(node.find(name), depth + 1)
            sizes[node.identity] = size
        return sizes.get(node.identity, 0)

    size_of(top, 0)
