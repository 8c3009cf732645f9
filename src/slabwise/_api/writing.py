"""Lazy access to the modules that write. Each is imported on first use, which keeps `import slabwise` quick."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from slabwise._base.signals import DeferredSignals

if TYPE_CHECKING:
    from slabwise._stores.source import Source
    from slabwise._write import background as background
    from slabwise._write import handle as handle
    from slabwise._write import reference_sets as reference_sets
    from slabwise._write.flat import numpy_files as numpy_files
    from slabwise._write.flat import safetensors as safetensors
    from slabwise._write.hdf5 import hdf5_handle as hdf5_handle
    from slabwise._write.hdf5 import mappings as mappings
    from slabwise._write.tree import flattening as flattening
    from slabwise._write.tree import omissions as omissions
    from slabwise._write.values import sources as sources
    from slabwise._write.values import storage as storage
    from slabwise._write.zarr import pyramid as pyramid
    from slabwise._write.zarr import saving as saving
    from slabwise._write.zarr import zarr_handle as zarr_handle

_FOLDERS = {
    "flat.": ("numpy_files", "safetensors"),
    "hdf5.": ("hdf5_handle", "mappings"),
    "tree.": ("flattening", "omissions"),
    "values.": ("sources", "storage"),
    "zarr.": ("pyramid", "saving", "zarr_handle"),
}


def wait_for_background(source: Source) -> None:
    """Wait for the background saves to a file. There are none if that module was never imported."""
    if "background" in globals():
        globals()["background"].settle(source)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    folder = next((folder for folder, names in _FOLDERS.items() if name in names), "")
    with DeferredSignals():  # while a class is being defined, Python 3.11 turns KeyboardInterrupt into RuntimeError
        module = globals()[name] = importlib.import_module(f"slabwise._write.{folder}{name}")
    return module
