from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from slabwise._api import hints, writing
from slabwise._base.errors import NoSuchNameError, nearest_names
from slabwise._handles.tracker import Tracker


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
        self.update({name: value})

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set the attributes in `other` and `more`, as a dict does, but all or none. In Zarr that is also faster."""
        if attrs := dict(other, **more):
            writing.handle.writable(self._handle).set_attributes(self._name, attrs)

    def __delitem__(self, name: str) -> None:
        handle = writing.handle.writable(self._handle)
        with handle.using():
            if name not in self:
                raise self._missing(name)
            handle.delete_attribute(self._name, name)

    if not TYPE_CHECKING:  # or a type checker would accept every attribute

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute(self, name, hints.OF_ATTRIBUTES)

    def _missing(self, name: str) -> NoSuchNameError:
        offer = nearest_names(str(name), self._names())
        return NoSuchNameError(f"{self._handle.source}: {self._name} has no attribute {name!r}.{offer}")

    def __repr__(self) -> str:
        return f"<attributes of {self._name}: {'closed' if self._handle.closed else ', '.join(self) or 'none'}>"
