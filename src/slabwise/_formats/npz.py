"""NumPy's .npz format: a zip archive of .npy files."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from slabwise._base.errors import RefusedContentError
from slabwise._formats import npy
from slabwise._formats.flat import FlatArray, FlatRoot
from slabwise._formats.info import ArrayInfo
from slabwise._stores.archive import MAGICS as ZIP_MAGICS
from slabwise._stores.archive import Archive
from slabwise._stores.snapshot import Snapshot


def open_npz(file: Snapshot, archive: Archive) -> FlatRoot:
    arrays = {}

    def describe(name: str, address: int) -> ArrayInfo:
        return npy.describe(file, name, address, archive.open(f"{name}.npy"))

    for address, member in enumerate(archive.members):
        if member.endswith(".npy"):
            name = member.removesuffix(".npy")
            arrays[name] = FlatArray(file, name, address, partial(describe, name, address))
    if archive.members and not arrays:
        raise RefusedContentError(f"{file.path} is a zip archive, but not an .npz file or a Zarr store.")
    return FlatRoot(file, arrays)


def is_numpy_output(path: str) -> bool:
    """Whether a save to this path writes .npy or .npz. An existing file of another format keeps its format."""
    if not path.lower().endswith((".npy", ".npz")):
        return False
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path):
            with open(path, "rb") as file:
                return file.read(8).startswith((npy.MAGIC, *ZIP_MAGICS))
    return True
