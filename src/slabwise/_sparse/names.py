"""The names of a matrix's rows and columns, where anndata and 10x Genomics keep them."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from typing import Any

from slabwise._arrays.opening import array_for
from slabwise._base.errors import BadValueError, NoSuchNameError
from slabwise._formats.hdf5.scales import text_attribute
from slabwise._formats.node import Node
from slabwise._sparse.stored import everything_in

Names = list[Any]
_TABLES_OF_MEMBERS = {  # for each axis
    "layers": ("obs", "var"),
    "obsm": ("obs", None),
    "obsp": ("obs", "obs"),
    "varm": ("var", None),
    "varp": ("var", "var"),
}


def _candidates(path: str, axis: int, *, is_sparse: bool) -> list[str]:
    above, name = posixpath.split(path)
    base, folder = posixpath.split(above)
    paths = [] if not is_sparse else [f"{path}/barcodes"] if axis else [f"{path}/features/id", f"{path}/genes"]
    if name == "X" and folder not in _TABLES_OF_MEMBERS:
        return [*paths, f"{above}/var" if axis else f"{base if folder == 'raw' else above}/obs"]
    if name == "raw.X":
        return [f"{above}/raw.var" if axis else f"{above}/obs"]
    return [*paths, f"{base}/{table}"] if (table := _TABLES_OF_MEMBERS.get(folder, (None, None))[axis]) else paths


def names_along(root: Node, path: str, node: Node, axis: int, size: int) -> Names | None:
    for candidate in _candidates(path, axis, is_sparse=node.kind == "group"):
        with suppress(NoSuchNameError):
            if not root.has(candidate):
                continue
            table = root.find(candidate)
            is_index = table.kind == "group" or table.describe().shape == (size,)
            is_table = table.kind == "group" or table.datatype().names or candidate.startswith(f"{path}/")
            if is_index and is_table and len(names := values_of(table)) == size:
                return names
    return None


def values_of(node: Node) -> Names:
    """The values of a column, or of a table's index, with `str` for text."""
    if node.kind == "group" and (index := text_attribute(node, "_index")):
        node = node.find(index)
    if node.kind == "group" and node.has("codes"):
        categories, codes = (_plain_values(node.find(name)) for name in ("categories", "codes"))
        return [categories[code] if code in range(len(categories)) else None for code in codes]
    return _plain_values(node)


def _plain_values(node: Node) -> Names:
    node = node.find("values") if node.kind == "group" else node  # a nullable column also has a mask
    values = everything_in(array_for(node.describe()))
    values = values[values.dtype.names[0]] if values.dtype.names else values  # a table before anndata 0.7
    return [each.decode(errors="replace") if isinstance(each, bytes) else each for each in values.ravel().tolist()]


class SameNames:
    """Checks that the parts of a join have the same names along one axis. A part without names agrees with any."""

    def __init__(self, axis: int) -> None:
        self._noun, self._label = ("row", "column")[axis], ""
        self.names: Names | None = None

    def add(self, names: Names | None, label: str) -> None:
        if self.names is None:
            self.names, self._label = names, label
        elif names is not None and len(names) == len(self.names) and names != self.names:
            place = next(at for at, name in enumerate(names) if name != self.names[at])
            raise BadValueError(
                f"{label} and {self._label} have other {self._noun}s: number {place:,} is {names[place]!r:.80} in one "
                f"and {self.names[place]!r:.80} in the other. Select the same ones, or pass check=False."
            )
