"""The way to the modules that write, which a program that only reads is spared."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slabwise._write import handle as handle
    from slabwise._write import hdf5 as hdf5
    from slabwise._write import reference_sets as reference_sets
    from slabwise._write import zarr as zarr
    from slabwise._write.flat import numpy_files as numpy_files
    from slabwise._write.tree import flattening as flattening
    from slabwise._write.tree import omissions as omissions
    from slabwise._write.values import sources as sources
    from slabwise._write.values import storage as storage

_FOLDERS = {
    "numpy_files": "flat.",
    "flattening": "tree.",
    "omissions": "tree.",
    "sources": "values.",
    "storage": "values.",
}


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    module = globals()[name] = importlib.import_module(f"slabwise._write.{_FOLDERS.get(name, '')}{name}")
    return module
