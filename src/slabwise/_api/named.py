"""What groups, datasets and named datatypes have in common."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slabwise._api import hints, writing
from slabwise._api.attributes import Attributes
from slabwise._conventions.variables import Variable
from slabwise._formats.node import Kind
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import Tracker

if TYPE_CHECKING:
    from slabwise._write.values.sources import Original


CLASSES: dict[Kind, type[NamedObject]] = {}  # for each kind of node


class NamedObject:
    _HINTS: ClassVar[dict[str, str]] = hints.OF_MEMBERS

    def __init_subclass__(cls, kind: Kind | None = None) -> None:
        super().__init_subclass__()
        if kind:
            CLASSES[kind] = cls

    def __init__(self, place: Tracker) -> None:
        self._place, self._handle, self._name = place, place.handle, place.name

    @classmethod
    def _at(cls, handle: Handle, path: str, found: OpenNode) -> NamedObject:
        return cls(Tracker(handle, path, found))

    @property
    def name(self) -> str:
        """The path of this object inside the file, such as `"/entry/data"`."""
        return self._name

    @property
    def source(self) -> str:
        """The path of the file, or its URL without credentials or query."""
        return self._handle.source.text

    @property
    def attrs(self) -> Attributes:
        """The attributes, as a mapping from names to values."""
        return Attributes(self._place)

    @property
    def parent(self) -> Any:
        """The Group above this object, along the path in `name`. The root group is its own parent."""

        def above(root: OpenNode) -> NamedObject:
            path = posixpath.dirname(self._name)
            while not root.node.has(path):  # in an archive, a slash makes no group
                path = posixpath.dirname(path)
            return CLASSES["group"](Tracker(self._handle, path))

        return Tracker(self._handle, "/").ask(above)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute(self, name, self._HINTS)

    def _as_original(self) -> Original:
        return self._place.ask(lambda found: writing.sources.Original(Variable(found.root, self._name, found.node)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NamedObject):
            hints.refuse_comparison(self, other)
            return NotImplemented
        return (self._handle.source, self._name) == (other._handle.source, other._name)

    def __hash__(self) -> int:
        return hash((self._handle.source, self._name))


class Datatype(NamedObject, kind="datatype"):
    """An HDF5 datatype that is stored under a name of its own."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The datatype as a NumPy dtype."""
        return self._place.ask(lambda found: found.node.datatype())

    def __repr__(self) -> str:
        return f"<slabwise datatype {self._name} in {self.source}>"
