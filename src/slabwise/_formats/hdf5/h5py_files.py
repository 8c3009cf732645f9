"""Reading the file that an h5py object has open, even if its path now leads to another file."""

from __future__ import annotations

import sys
from typing import Any

from slabwise._base.errors import BadValueError
from slabwise._stores.local import ScratchFile
from slabwise._stores.source import LocalPath


def descriptor_of(dataset: Any) -> int | None:
    """h5py's descriptor, if it has a plain file open read-only. Otherwise the bytes on disk may not be what it sees."""
    h5py = sys.modules["h5py"]
    file = h5py.h5i.get_file_id(dataset.id)
    is_plain = file.get_intent() == h5py.h5f.ACC_RDONLY and file.get_access_plist().get_driver() == h5py.h5fd.SEC2
    return int(file.get_vfd_handle()) if is_plain else None


def identity_of(dataset: Any) -> tuple[tuple[int, int], int]:
    """A number for this opening of its file, and the address of its header, counted from the superblock."""
    info = sys.modules["h5py"].h5g.get_objinfo(dataset.id)
    return info.fileno, info.objno[0] + (info.objno[1] << 32)  # where a C long has 32 bits, it takes both


class UnnamedFile(LocalPath):
    """A file that has been moved, replaced or deleted since h5py opened it."""

    def __init__(self, path: str, descriptor: int) -> None:
        super().__init__(path)
        self._file = ScratchFile(descriptor)
        self._file.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        raise BadValueError(f"{self} is no longer the name of this file, so no other process can open it.")

    def _compared(self) -> object:
        return self._file.stamp

    def open(self) -> ScratchFile:
        return self._file

    def draws_on(self, identity: tuple[int, int]) -> bool:
        return self._file.draws_on(identity)
