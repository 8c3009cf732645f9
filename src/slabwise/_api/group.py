from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from slabwise._api.dataset import Dataset
from slabwise._api.member import Datatype, Member
from slabwise._errors import NoSuchNameError


class Group(Member, Mapping[str, Any]):
    """A mapping from names, or paths with slashes, to Groups and Datasets. Links are followed."""

    def _path_to(self, key: Any) -> str:
        if isinstance(key, bytes):
            key = key.decode(errors="surrogateescape")
        if not isinstance(key, str):
            return self._handle.ask(self._name, lambda node: node.path_of(key))
        return self._handle.root().join(self._name, key)

    def __getitem__(self, name: Any) -> Any:
        path = self._path_to(name)
        if name == "":
            raise NoSuchNameError(f"{self.source}: a name cannot be empty.")
        kind = "dataset" if self._handle.known_array(path) else self._handle.ask(path, lambda node: node.kind)
        return {"dataset": Dataset, "group": Group, "datatype": Datatype}[kind](self._handle, path)

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str | bytes) or not name:
            return False
        path = self._path_to(name)
        return self._handle.ask("/", lambda root: root.has(path))

    def __iter__(self) -> Iterator[str]:
        node = self._handle.root().find(self._name)
        yield from node.names()
        if node.file.changed():
            raise node.file.changed_error()

    def __len__(self) -> int:
        return self._handle.ask(self._name, lambda node: node.count())

    def __bool__(self) -> bool:
        return not self._handle.closed  # as in h5py, an empty group is true

    def __repr__(self) -> str:
        return f"<slabwise.Group {self._name} in {self.source}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)
