"""An HDF5 file, and the files that it names."""

from __future__ import annotations

import os
from collections.abc import Iterator

from slabwise import _native
from slabwise._base.errors import NoSuchFileError, StorageError, UnsettledError
from slabwise._stores.lent import Lent
from slabwise._stores.live import as_marked
from slabwise._stores.local import LocalFile
from slabwise._stores.recent import Recent
from slabwise._stores.remote.url import Url
from slabwise._stores.snapshot import FAULTS, Snapshot
from slabwise._stores.store import LocalFolder, Prefix, Store


class Hdf5File:
    def __init__(self, file: Snapshot, core: _native.Hdf5File) -> None:
        self.file, self.core, self.address_bytes = file, core, core.address_bytes
        self.paths: dict[int, str] = {}  # by address, as far as references have needed them
        self.written_rows: dict[int, int] = {}  # by address, in a file that is not closed
        self._linked: Recent[Hdf5File] = Recent(256)

    @classmethod
    def open(cls, file: Snapshot) -> Hdf5File | None:
        """None for a file of another kind."""
        try:
            superblock, flags = _native.find_superblock(file.core)
            if flags and not file.is_pending:
                file = as_marked(file, superblock, flags)
            if superblock < 0:
                return None
            return cls(file, _native.Hdf5File(file.core, superblock, file.is_pending or file.is_unfinished))
        except FAULTS as fault:
            if isinstance(file, LocalFile) and file.changed():  # as when its writer has closed it since it was opened
                raise UnsettledError(*file.changed_error().args) from None
            raise file.explained(fault, "the file") from None

    def linked_file(self, name: str, prefix_variable: str) -> Hdf5File | None:
        """The file that an external link or a virtual source names, or None where it is missing."""
        for store, found, identity in _candidates(name, self.file.path, prefix_variable):
            linked = self._linked.get(identity)
            if linked is not None and not linked.file.is_growing and not linked.file.changed():
                return linked
            try:
                file = store.open(found).snapshot
            except NoSuchFileError:
                return None
            if (linked := Hdf5File.open(file)) is None:
                raise StorageError(f"{file.path} is not an HDF5 file.")
            return self._linked.put(identity, linked)
        return None

    def release(self) -> None:
        self.file.release()
        for linked in self._linked.clear():
            linked.release()


def encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode(name: bytes | str) -> str:
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def _candidates(name: str, origin: str, prefix_variable: str) -> Iterator[tuple[Store, str, str]]:
    """Where libhdf5 looks, in its order: a store, the name in it, and a key for the two."""
    if isinstance(origin, Lent):  # it lies in no folder, and an upload must not lead to a local file
        return
    is_absolute = os.path.isabs(name) or name.startswith(("/", os.sep))  # on Windows, even without a drive
    relative = os.path.basename(name) if is_absolute else name
    if isinstance(origin, Url):  # a stranger's file must not lead to a local one
        yield Prefix(origin.beside(".")), relative, relative
        return

    def places() -> Iterator[tuple[str, str]]:
        folder = os.path.dirname(origin)
        if is_absolute:
            yield os.path.split(name)
        for prefix in filter(None, os.environ.get(prefix_variable, "").split(os.pathsep)):
            yield os.path.join(os.getcwd(), prefix.replace("${ORIGIN}", folder)), relative
        yield folder, relative
        yield os.getcwd(), relative
        yield os.path.dirname(os.path.realpath(origin)), relative

    for folder, found in places():
        if os.path.isfile(path := os.path.join(folder, found)):
            yield LocalFolder(folder), found, path
