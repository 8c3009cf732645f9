"""The way to the modules that write, which a program that only reads is spared."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slabwise._stores.source import Source
    from slabwise._write import background as background
    from slabwise._write import handle as handle
    from slabwise._write import hdf5 as hdf5
    from slabwise._write import reference_sets as reference_sets
    from slabwise._write import zarr as zarr
    from slabwise._write.flat import numpy_files as numpy_files
    from slabwise._write.flat import safetensors as safetensors
    from slabwise._write.tree import flattening as flattening
    from slabwise._write.tree import omissions as omissions
    from slabwise._write.values import sources as sources
    from slabwise._write.values import storage as storage

_FOLDERS = {
    "numpy_files": "flat.",
    "safetensors": "flat.",
    "flattening": "tree.",
    "omissions": "tree.",
    "sources": "values.",
    "storage": "values.",
}


def wait_for_background(source: Source) -> None:
    """Until the saves to that file have ended."""
    if "background" in globals():
        globals()["background"].settle(source)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    module = globals()[name] = importlib.import_module(f"slabwise._write.{_FOLDERS.get(name, '')}{name}")
    return module
