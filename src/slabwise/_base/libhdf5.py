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
    """Make libhdf5's Zstandard filter write checksums. Call it for each file, as others may re-register the plugin."""
    if address := _zstd_wrapper():
        h5py.h5z.register_filter(address)


@cache
def _zstd_wrapper() -> int:
    file = hdf5plugin.get_config().registered_filters.get("zstd", "unknown")
    if file == "unknown":  # hdf5plugin was built without it, and libhdf5 uses a plugin from elsewhere
        return 0
    describe = ctypes.CDLL(file).H5PLget_plugin_info
    describe.restype = ctypes.c_void_p
    return _native.wrap_zstd_filter(describe())


class _AtTeardown:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


# If this import happens during exit, h5py's atexit handler never runs, and without it libhdf5 crashes.
if not threading.main_thread().is_alive():
    _converters = _AtTeardown(h5py._conv.unregister_converters)
