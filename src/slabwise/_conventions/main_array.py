"""The array that is meant where a file is given without a name."""

from __future__ import annotations

from contextlib import suppress

from slabwise._base.errors import BadValueError, Error, NoSuchNameError
from slabwise._conventions.nodes import companions
from slabwise._formats.hdf5.scales import is_only_a_dimension
from slabwise._formats.hdf5.virtual import TABLES
from slabwise._formats.node import Node, walk

_NAMES_SHOWN = 8


def first_arrays(group: Node, path: str = "") -> list[str]:
    """A path for each of the first few arrays below a group."""
    found: dict[tuple[int, ...], str] = {}
    for link_path, parent, name in walk(group, path):
        if link_path.startswith(TABLES + "/"):
            continue
        try:
            node = parent.find(name)
        except NoSuchNameError:  # a link that leads nowhere
            continue
        if node.kind == "dataset":
            found.setdefault(node.identity, link_path)
        if len(found) > _NAMES_SHOWN:
            break
    return list(found.values())


def listed(paths: list[str]) -> str:
    shown = ", ".join(repr(path.removeprefix("/")) for path in paths[:_NAMES_SHOWN])
    return shown + (" and more" if len(paths) > _NAMES_SHOWN else "")


def _without_coordinates(root: Node, paths: list[str]) -> list[str]:
    with suppress(Error):
        nodes = {path: root.find(path) for path in paths}
        others = {
            at for path, node in nodes.items() for at, _ in companions(root, path, node, node.dims()) if at != path
        }
        return [path for path, node in nodes.items() if path not in others and not is_only_a_dimension(node)]
    return paths


def only_array(root: Node) -> str:
    paths = [root.main_array] if root.main_array else first_arrays(root)
    if 1 < len(paths) <= _NAMES_SHOWN and len(own := _without_coordinates(root, paths)) == 1:
        return own[0]
    if not paths:
        raise BadValueError(f"{root.file.path} holds no array.")
    if len(paths) > 1:
        raise BadValueError(f"{root.file.path} holds several arrays. Name one of them: {listed(paths)}.")
    return paths[0]
