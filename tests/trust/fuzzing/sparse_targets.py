"""The three arrays of a sparse matrix, and the headers that the core compares in a batch of .npy files."""

import io

import numpy as np
from helpers import values
from trust.fuzzing.mutations import change_bytes, change_length, change_text
from trust.fuzzing.reading import store

import slabwise as sw

_NUMBERS = [0, 1, 2, 5, 6, 7, 12, 13, -1, 2**31 - 1, 2**31, 2**32 + 1, 2**62, -(2**63)]


def _sparse(folder):
    def attempt(rng):
        arrays = {"indptr": np.arange(0, 13, 2), "indices": np.arange(12) * 5 % 6, "shape": np.array([6, 6])}
        arrays |= {"data": np.arange(12.0), "format": np.array(rng.choice([b"csr", b"csc"]))}
        for name in rng.choices(["indptr", "indices", "indices", "shape", "data"], k=rng.randint(1, 2)):
            array, turn = arrays[name], rng.random()
            if turn < 0.7 and array.size:
                array.flat[rng.randrange(array.size)] = np.array(rng.choice(_NUMBERS)).astype(array.dtype)
            elif turn < 0.85:
                arrays[name] = array.astype(rng.choice(["u1", "i2", ">i4", "u8", "f4", "?"]))
            else:
                arrays[name] = rng.choice([array[:-1], array[:0], array[::-1], array[None], np.tile(array, 2)])
        np.savez(stream := io.BytesIO(), **arrays)
        matrix = sw.dataset(store(folder / "input.npz", stream.getvalue()))
        rows, columns = ([rng.randrange(min(size, 9)) for _ in range(3) if size] for size in matrix.shape)
        dense = matrix.lazy[:9, :9].read()
        assert np.array_equal(matrix.lazy[rows, :9][:, columns].read(), dense[rows][:, columns]), "wrong values"
        assert np.allclose(matrix.lazy[:9, :9].sum(0), dense.sum(0)), "wrong sums"

    return attempt


def _padded(folder):
    def saved(shape):
        np.save(stream := io.BytesIO(), values(shape))
        return stream.getvalue()

    first, words = store(folder / "first.npy", saved((3, 2))), [*"(), 019-L}\n", "9" * 19, "True", "<f4"]

    def attempt(rng):
        data = saved((rng.choice([1, 3, 40, 5000]), rng.randint(1, 3)))
        end, turn = data.index(b"\n"), rng.random()
        if turn < 0.6:
            start = rng.choice([10, data.index(b"'shape")])
            data = (
                data[:start]
                + change_text(rng, data[start:end].decode().strip(), words).encode().ljust(end - start)
                + data[end:]
            )
        elif turn < 0.8:
            change_bytes(rng, data := bytearray(data), 0, end)
        else:
            data = change_length(rng, bytearray(data))
        path = store(folder / "input.npy", data)
        (batch,) = sw.Loader({"x": sw.files([first, path])}, ragged=True, shuffle=False, prefetch=0, threads=1)
        assert np.array_equal(batch["x"][1], sw.dataset(path)[...]), "wrong values"

    return attempt


TARGETS = {"sparse": _sparse, "npy-batch": _padded}
