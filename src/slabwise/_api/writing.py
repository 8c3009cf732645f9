"""The way to the modules that write. They import h5py, which a program that only reads is spared."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slabwise._write import assignment as assignment
    from slabwise._write import flattening as flattening
    from slabwise._write import growth as growth
    from slabwise._write import handle as handle
    from slabwise._write import links as links
    from slabwise._write import mappings as mappings
    from slabwise._write import numpy_files as numpy_files
    from slabwise._write import omissions as omissions
    from slabwise._write import operations as operations
    from slabwise._write import reference_sets as reference_sets
    from slabwise._write import sources as sources
    from slabwise._write import storage as storage
    from slabwise._write import zarr as zarr


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    module = globals()[name] = importlib.import_module(f"slabwise._write.{name}")
    return module
