"""What groups, datasets and named datatypes have in common."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slabwise._api import hints, writing
from slabwise._api.handle import Found
from slabwise._api.tracker import Tracker
from slabwise._base.errors import NoSuchNameError, nearest_names
from slabwise._conventions.variables import Variable

if TYPE_CHECKING:
    from slabwise._api.group import Group
    from slabwise._write.sources import Source


class Attributes(MutableMapping[str, Any]):
    """The attributes of a Group or a Dataset, as a mapping from names to values.

    The values are those that h5py gives, and each is read when you ask for it. A missing name raises KeyError. In a
    file that is open for writing, you can also assign and delete attributes.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._handle, self._name = tracker, tracker.handle, tracker.name

    def _names(self) -> list[str]:
        return self._tracker.ask(lambda found: found.node.attribute_names())

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __getitem__(self, name: str) -> Any:
        value = self._tracker.ask(lambda found: found.node.attribute(name)) if isinstance(name, str) else None
        if value is None and name not in self:  # JSON has null
            raise self._missing(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        writer = self._handle.for_writing()
        writing.operations.set_attribute(writer, self._name, name, value)

    def __delitem__(self, name: str) -> None:
        writer = self._handle.for_writing()
        with writer.using():
            if name not in self:
                raise self._missing(name)
            writing.operations.delete_attribute(writer, self._name, name)

    if not TYPE_CHECKING:  # or every name would pass

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute(self, name, hints.OF_ATTRIBUTES)

    def _missing(self, name: str) -> NoSuchNameError:
        offer = nearest_names(str(name), self._names())
        return NoSuchNameError(f"{self._handle.path}: {self._name} has no attribute {name!r}.{offer}")

    def __repr__(self) -> str:
        return f"<attributes of {self._name}: {'closed' if self._handle.closed else ', '.join(self) or 'none'}>"


class Member:
    _HINTS: ClassVar[dict[str, str]] = hints.OF_MEMBERS

    def __init__(self, place: Tracker) -> None:
        self._place, self._handle, self._name = place, place.handle, place.name

    @property
    def name(self) -> str:
        """The path of this object inside the file, such as `"/entry/data"`."""
        return self._name

    @property
    def source(self) -> str:
        """The path of the file, or its URL without credentials or query."""
        return self._handle.path

    @property
    def attrs(self) -> Attributes:
        """The attributes, as a mapping from names to values."""
        return Attributes(self._place)

    @property
    def parent(self) -> Group:
        """The group above this object, along the path in `name`. The root group is its own parent."""
        from slabwise._api.group import Group

        def above(root: Found) -> Group:
            path = posixpath.dirname(self._name)
            while not root.node.has(path):  # in an archive, a slash makes no group
                path = posixpath.dirname(path)
            return Group(Tracker(self._handle, path))

        return Tracker(self._handle, "/").ask(above)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute(self, name, self._HINTS)

    def _as_source(self) -> Source:
        source: Source = self._place.ask(
            lambda found: writing.sources.Source(Variable(found.root, self._name, found.node))
        )
        return source

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Member):
            hints.refuse_comparison(self, other)
            return NotImplemented
        return (self.source, self._name) == (other.source, other._name)

    def __hash__(self) -> int:
        return hash((self.source, self._name))


class Datatype(Member):
    """An HDF5 datatype that is stored under a name of its own."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The datatype as a NumPy dtype."""
        return self._place.ask(lambda found: found.node.datatype())

    def __repr__(self) -> str:
        return f"<slabwise datatype {self._name} in {self.source}>"
