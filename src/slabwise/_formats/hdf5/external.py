"""Contiguous data that lies in external raw files."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from slabwise._base.errors import NoSuchFileError
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Damage, Snapshot


class RawFiles(Snapshot):
    """The files' byte ranges, end to end. Each read opens the files again, and nothing is cached."""

    def __init__(self, hdf5: Hdf5File, stretches: Sequence[tuple[bytes, int, int]], shape: Shape, size: int) -> None:
        """A stretch is a name, an offset, and a size that is negative if it has no limit."""
        owner = hdf5.file
        self.path, self.size, self.version = owner.path, math.prod(shape) * size, ()
        if self.size > sum(2**61 if count < 0 else count for _, _, count in stretches) or self.size > 2**61:
            raise Damage(f"is damaged: its external raw files have no room for its {self.size:,} bytes")
        self.stamp = [*owner.stamp[:2], self.size, *owner.stamp[3:]]
        # A remote or in-memory file is untrusted, and must not be able to read local ones.
        self._is_allowed = hdf5.source is not None and hdf5.source.local_path is not None
        self._stretches = [(os.fsdecode(name), at, self.size if count < 0 else count) for name, at, count in stretches]

    def changed(self) -> bool:
        return False

    def _folder(self) -> str:
        """libhdf5 looks in the working folder. Where the files are not there, look beside the HDF5 file."""
        origin = os.path.dirname(self.path)
        prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", origin)
        return prefix if prefix or any(os.path.exists(name) for name, _, _ in self._stretches) else origin

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        if not self._is_allowed:
            raise Damage("has its data in external raw files, which can be read only from a local file")
        left, folder = memoryview(to).cast("B"), self._folder()  # type: ignore[arg-type]
        for name, start, size in self._stretches:
            if left and offset < size:
                path, count = os.path.join(folder, name), min(size - offset, len(left))
                if not os.path.isfile(path):
                    raise NoSuchFileError(f"{self.path} has data in {path}, which is missing.")
                file = LocalFile(path)
                try:
                    if file.size < start + offset + count:
                        raise Damage(f"has data in {path}, which is cut short at {file.size:,} bytes")
                    file.read_into(start + offset, left[:count])
                finally:
                    file.release()  # an error's traceback would keep it open, and so in the way on Windows
                left = left[count:]
            offset = max(offset - size, 0)
