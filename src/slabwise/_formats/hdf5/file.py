"""An HDF5 file, and the files that it names."""

from __future__ import annotations

import os
from collections.abc import Iterator

from slabwise import _native
from slabwise._base.errors import NoSuchFileError, StorageError, UnsettledError
from slabwise._stores.live import as_marked
from slabwise._stores.local import LocalFile
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import FAULTS, Snapshot
from slabwise._stores.source import LocalPath, Source


class Hdf5File:
    def __init__(self, file: Snapshot, core: _native.Hdf5File, source: Source | None) -> None:
        """Without a source, external links and virtual sources are not followed."""
        self.source = source
        self.file, self.core, self.address_bytes = file, core, core.address_bytes
        self.paths: dict[int, str] = {}  # by address, as far as references have needed them
        self.written_rows: dict[int, int] = {}  # by address, in a file that is not closed
        self._linked: Recent[Hdf5File] = Recent(256)

    @classmethod
    def open(cls, file: Snapshot, source: Source | None) -> Hdf5File | None:
        """None if it is not an HDF5 file."""
        is_pending = file.is_ours and not isinstance(file, LocalFile)  # it has changes that are not committed yet
        try:
            superblock, flags = _native.find_superblock(file.core)
            if flags and not is_pending:
                file = as_marked(file, superblock, flags)
            if superblock < 0:
                return None
            return cls(file, _native.Hdf5File(file.core, superblock, is_pending or file.is_unfinished), source)
        except FAULTS as fault:
            if isinstance(file, LocalFile) and file.changed():  # as when its writer has closed it since it was opened
                raise UnsettledError(*file.changed_error().args) from None
            raise file.explained(fault, "the file") from None

    def linked_file(self, name: str, prefix_variable: str) -> Hdf5File | None:
        """The file that an external link or a virtual source names, or None where it is missing."""
        for source in _candidates(name, self.source, prefix_variable) if self.source else ():
            linked = self._linked.get(source.label)
            if linked is not None and not linked.file.is_growing and not linked.file.changed():
                return linked
            try:
                file = source.open()
            except NoSuchFileError:
                return None
            if (linked := Hdf5File.open(file, source)) is None:
                raise StorageError(f"{file.path} is not an HDF5 file.")
            return self._linked.put(source.label, linked)
        return None

    def release(self) -> None:
        self.file.release()
        for linked in self._linked.clear():
            linked.release()


def encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode(name: bytes | str) -> str:
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def _candidates(name: str, source: Source, prefix_variable: str) -> Iterator[Source]:
    """The places where libhdf5 looks for a linked file, in its order."""
    is_absolute = os.path.isabs(name) or name.startswith(("/", os.sep))  # on Windows, even without a drive
    relative = os.path.basename(name) if is_absolute else name
    if (origin := source.local_path) is None:  # untrusted, so it must not lead to a local file
        return filter(None, [source.beside(relative)])

    def paths() -> Iterator[str]:
        folder = os.path.dirname(origin)
        if is_absolute:
            yield name
        for prefix in filter(None, os.environ.get(prefix_variable, "").split(os.pathsep)):
            yield os.path.join(os.getcwd(), prefix.replace("${ORIGIN}", folder), relative)
        yield os.path.join(folder, relative)
        yield os.path.join(os.getcwd(), relative)
        yield os.path.join(os.path.dirname(os.path.realpath(origin)), relative)

    return map(LocalPath, filter(os.path.isfile, paths()))
