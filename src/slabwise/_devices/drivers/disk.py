from __future__ import annotations

import errno
import os
import shutil
import tempfile

import numpy as np
from numpy.typing import NDArray

from slabwise import _native, _system
from slabwise._base.errors import NoSuchDeviceError, from_os_error
from slabwise._base.units import format_bytes
from slabwise._devices.drivers.host import HostMemory


class DiskDriver(HostMemory):
    """Mapped files without names, so that even a crash leaves nothing behind."""

    most_cached_bytes = 2**26
    shared_with_children = True

    def __init__(self, folder: str) -> None:
        if not os.path.isdir(folder):
            raise NoSuchDeviceError(f"There is no device disk:{folder}, since that is not a folder.")
        super().__init__(f"memory-mapped files in {folder}")
        self._folder = folder

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        try:
            free = shutil.disk_usage(self._folder).free
            if nbytes > free:
                raise MemoryError(f"{self._folder} has {format_bytes(free)} free")
            with tempfile.TemporaryFile(dir=self._folder, prefix="slabwise-") as file:
                _system.reserve(file.fileno(), nbytes)
                return _native.map_file(_system.for_core(file.fileno()), nbytes)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise MemoryError(f"{self._folder}: {error.strerror}") from None
            raise from_os_error(error, f"Cannot make an array in {self._folder}") from None
