import ctypes
import os
from pathlib import Path

import h5py
import pytest
from helpers import raises

import slabwise as sw


def test_a_cache_image_is_refused_by_name(tmp_path):
    library = next(Path(h5py.__file__).parents[1].glob("h5py.libs/libhdf5-*"), None)
    if library is None:
        pytest.skip("h5py does not ask for an image, and its libhdf5 is not at hand")
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        file["x"] = [1, 2]
    access, wish = h5py.h5p.create(h5py.h5p.FILE_ACCESS), (ctypes.c_int * 3)(1, 1, -1)  # version, wanted, no age limit
    access.set_libver_bounds(h5py.h5f.LIBVER_LATEST, h5py.h5f.LIBVER_LATEST)
    assert ctypes.CDLL(library).H5Pset_mdc_image_config(ctypes.c_int64(access.id), wish) == 0
    with h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDWR, fapl=access)) as file:
        file["x"].attrs["scale_factor"] = 2  # the old header stays in its place, and is valid
    for mode in "ra":
        with raises(OSError, "cache image", "h5clear"), sw.open(path, mode) as file:
            file["x"]
    h5py.File(path, "r+").close()
    assert sw.dataset(path, "x").attrs["scale_factor"] == 2
