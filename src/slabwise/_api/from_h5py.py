"""Opening the file behind one of h5py's Datasets or Groups."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from slabwise import _native, _system
from slabwise._api.file import File, as_file
from slabwise._base.errors import BadValueError, NoSuchFileError, NoSuchNameError
from slabwise._formats.hdf5.h5py_files import UnnamedFile, descriptor_of, identity_of
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._handles.handle import Handle
from slabwise._stores.source import LocalPath


def place_of(dataset: Any) -> tuple[File, str]:
    """The file that holds an object of h5py's, and the object's path in it."""
    if not dataset:
        raise BadValueError("This object of h5py's is closed.")
    path, descriptor = _system.absolute(dataset.file.filename), descriptor_of(dataset)
    if descriptor is None:
        raise BadValueError(
            f"h5py has {dataset.file.filename} open for writing, in SWMR mode or with another driver, so its bytes may "
            "not be in a file yet. Give slabwise the path, the URL or the file object, and the name of the array."
        )
    stamp = _native.stamp_at(os.fsencode(path))
    is_named = stamp is not None and stamp[:2] == _native.stamp_of(_system.for_core(descriptor))[:2]
    root = (handle := Handle(LocalPath(path) if is_named else UnnamedFile(path, descriptor))).root()
    if is_named and stamp and root.file.stamp[:2] != stamp[:2]:
        raise root.file.changed_error()
    assert isinstance(root, Hdf5Node)
    node, name = root.at(root.hdf5.core.base + identity_of(dataset)[1]), dataset.name
    file = as_file(handle)
    with suppress(NoSuchNameError, NoSuchFileError):
        if isinstance(name, str) and root.find(name).identity == node.identity:
            return file, name
    return file, root.path_of(node)  # h5py reached it through an external link
