"""Other libraries' objects, recognised without importing those libraries."""

import numpy as np
from helpers import raises, values, write

import slabwise as sw


class OtherMasked(np.ndarray):
    """No MaskedArray, but NumPy finds its mask."""

    _mask = np.array([False, True, False])


def test_the_mask_of_another_library_is_not_dropped(path):
    masked = np.arange(3).view(OtherMasked)
    assert np.ma.is_masked(masked)
    write(path, values((3,)))
    with raises(ValueError, "masked"):
        sw.dataset(path).lazy[...].sum(axis=0, by=masked)
    with raises(ValueError, "mask"):
        sw.Loader({"x": masked})
    with raises(ValueError, "mask"):
        sw.asarray(masked)
