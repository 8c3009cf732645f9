"""Loads h5py and its filter plugins. A program that only reads ordinary files never imports this."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import h5py as h5py
import hdf5plugin

from slabwise import _native

# Importing netCDF4 puts plugins on libhdf5's path that belong to another copy of it, and hdf5plugin defers to them.
for _name, _file in hdf5plugin.get_config().registered_filters.items():
    if _file == "unknown":
        with suppress(RuntimeError):  # an open dataset uses it
            hdf5plugin.register(_name)

use_zstd_checksums: Callable[[bool], None] = _native.use_zstd_checksums


def wrap_zstd_filter() -> None:
    """Before each file is opened for writing, since anyone may have registered the plugin again."""
    if address := _zstd_wrapper():
        h5py.h5z.register_filter(address)


@cache
def _zstd_wrapper() -> int:
    file = hdf5plugin.get_config().registered_filters.get("zstd", "unknown")
    if file == "unknown":  # it was built without one, and libhdf5 has another's
        return 0
    describe = ctypes.CDLL(file).H5PLget_plugin_info
    describe.restype = ctypes.c_void_p
    return _native.wrap_zstd_filter(describe())


class _AtTeardown:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


# Python drops an exit handler that is registered by another, and without h5py's, libhdf5 crashes as the process ends.
if not threading.main_thread().is_alive():
    _converters = _AtTeardown(h5py._conv.unregister_converters)
