"""Storing a mutated file, and reading it in each of the ways that the engine has."""

import itertools
import os

import numpy as np

import slabwise as sw

_MOST_BYTES = 2**20
_versions = itertools.count(1)


def store(path, data):
    """Each version has a time of its own, so that the caches tell them apart without waiting for the clock."""
    path.write_bytes(data)
    os.utime(path, ns=(0, next(_versions) * 10**9 + 1))
    return path


def read(rng, path, name, *, window=None, expected=None):
    """A damaged shape may be of any size, so only windows are read. With `expected`, no other values may come."""
    with sw.open(path) as file:
        dataset = file[name]
        if not isinstance(dataset, sw.Dataset) or dataset.shape is None or dataset.dtype.itemsize > _MOST_BYTES:
            return
        if window is None:
            window = tuple(slice(0, size) for size in dataset.shape)
            if max(dataset.size, dataset.nbytes, *dataset.shape, 0) > _MOST_BYTES:
                window = tuple(slice(max(0, size - 1 - (axis < 3)), size) for axis, size in enumerate(dataset.shape))
        part = tuple(slice(rng.randint(span.start, span.stop), span.stop, rng.choice([1, 1, 3])) for span in window)
        point = tuple(rng.randint(span.start, max(span.start, span.stop - 1)) for span in window)
        if rng.random() < 0.1:
            dataset.lazy[part].explain()
        # A second small read takes the short path, or finds its chunk in the cache.
        for key in rng.choice([[window], [window], [part], [point, part], [part, point]]):
            got = dataset[key]
            if expected is not None:
                assert (dataset.shape, dataset.dtype) == (expected.shape, expected.dtype), "wrong shape or dtype"
                assert np.array_equal(got, expected[key]), "wrong values"
