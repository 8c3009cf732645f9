"""Batches of chunks, encoded while the caller stores those before them."""

import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

import slabwise as sw
from slabwise._codecs.encoding import Encoder, Encoding
from slabwise._native import Codec

CHUNK = 2**18


@pytest.mark.parametrize(("most", "memory", "batch"), [(1, "1GiB", 512), (256, "1GiB", 15), (1, "16MiB", 8)])
def test_a_batch_grows_only_where_results_are_small_and_the_budget_allows(most, memory, batch):
    chunk, stored = np.random.default_rng(0).integers(0, most, CHUNK, "u1"), []
    with (
        sw.config(threads=1, memory=memory),
        Encoder([Encoding(Codec.zstd)], (CHUNK,), np.zeros((), "u1"), lambda key, _: stored.append(key)) as encoder,
    ):
        for key in range(100):
            encoder.add(key, chunk)
        encoder.finish()
    assert stored == list(range(100)) and encoder._batch_chunks == batch


def test_leaving_does_not_wait_for_the_rest_of_a_batch():
    chunk = np.random.default_rng(0).integers(0, 4, CHUNK, "u1")
    with (
        sw.config(threads=1),
        Encoder([Encoding(Codec.zstd, level=19)], (CHUNK,), np.zeros((), "u1"), print) as encoder,
    ):
        while not encoder._running:
            encoder.add(0, chunk)
        while (future := encoder._running[1])._work is not None:  # until it has begun
            time.sleep(0.001)
    assert isinstance(future.exception(), CancelledError)
