"""Chunks, encoded on many threads while the caller stores those before them."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import slabwise as sw
from slabwise._codecs.encoding import Encoding
from slabwise._native import Codec
from slabwise._write.values.encoder import Encoder

LARGE = 5 * 2**20  # such a chunk's result is lent, not copied


def encoder_for(size, store, steps=(), **options):
    return closing(Encoder(steps, (size,), np.zeros((), "u1"), store, **options))


@pytest.mark.parametrize(("size", "count"), [(100, 1), (100, 9000), (2**18, 150), (LARGE, 14)])
def test_results_come_in_order_and_stay_whole_while_they_are_held(size, count):
    noise = np.random.default_rng(0).integers(1, 256, size + count, "u1")
    chunks = [noise[key:][: size >> key % 3] if key % 5 != 4 else np.zeros(size, "u1") for key in range(count)]

    def encoded(threads, keep):
        stored = []
        with (
            sw.config(threads=threads, memory="256MiB"),
            encoder_for(size, lambda *pair: stored.append(keep(*pair)), [Encoding(Codec.lz4)], skips_fill=True) as each,
        ):
            for key, chunk in enumerate(chunks):
                each.add(key, chunk)
            each.finish()
        return [(key, None if data is None else bytes(data)) for key, data in stored]

    copied = encoded(1, lambda key, data: (key, None if data is None else bytes(data)))
    assert [(key, data is None) for key, data in copied] == [(key, key % 5 == 4) for key in range(count)]
    assert encoded(3, lambda key, data: (key, data if key % 2 or data is None else bytes(data))) == copied


@pytest.mark.parametrize(("memory", "at_once"), [("1MiB", 1), ("256MiB", 3), ("2GiB", 16)])
def test_as_many_frames_are_encoded_at_once_as_the_budget_allows(memory, at_once):
    def encode(arrays, *_):
        threads.add(threading.get_ident())
        together.wait()
        return arrays

    threads, together, stored = set(), threading.Barrier(at_once, timeout=60), []
    with sw.config(threads=16, memory=memory), encoder_for(9 * 10**6, lambda key, _: stored.append(key)) as encoder:
        encoder._core = SimpleNamespace(encode=encode)
        for key in range(at_once):
            encoder.add(key, None)
        encoder.finish()
    assert len(threads) == len(stored) == at_once


def test_a_slow_chunk_does_not_hold_up_the_next_round():
    def encode(arrays, *_):
        if arrays == [2]:
            has_begun.set()
        return [arrays != [0] or has_begun.wait(60)]

    has_begun, stored = threading.Event(), []
    with sw.config(threads=2, memory="256MiB"), encoder_for(LARGE, lambda _, data: stored.append(data)) as encoder:
        encoder._core = SimpleNamespace(encode=encode)
        for key in range(4):
            encoder.add(key, key)
        encoder.finish()
    assert stored == [True] * 4


def test_leaving_does_not_wait_for_the_rest_of_a_batch():
    chunk = np.random.default_rng(0).integers(0, 4, 2**18, "u1")
    with sw.config(threads=1), encoder_for(len(chunk), print, [Encoding(Codec.zstd, level=19)]) as encoder:
        while not encoder._running:
            encoder.add(0, chunk)
        while (task := encoder._running[0][1])._work is not None:  # until it has begun
            time.sleep(0.001)
    assert isinstance(task.exception(), CancelledError)
