"""A file object over a Snapshot, for zipfile and tifffile."""

from __future__ import annotations

import os
from typing import Any

from slabwise._stores.snapshot import Snapshot


class FileObject:
    """Holds no descriptor of its own. A file cut short while open raises Damage instead of reading as zeros."""

    def __init__(self, file: Snapshot) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        whole = memoryview(buffer).cast("B")
        count = max(0, min(len(whole), self._file.size - self._position))
        if count:
            self._file.read_into(self._position, whole[:count])
        self._position += count
        return count

    def read(self, count: int = -1) -> bytes:
        left = max(0, self._file.size - self._position)
        data = bytearray(left if count < 0 else min(count, left))
        self.readinto(data)
        return bytes(data)
