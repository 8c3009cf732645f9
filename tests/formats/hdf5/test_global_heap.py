import h5py
import numpy as np
import pytest
from hanging import write_hanging
from helpers import assert_same, overwrite, run_python, through_h5py, write

import slabwise as sw

# In a child process, so that a failure is a timeout and not the end of the tests.
ERRORS = """
    import sys, slabwise as sw
    file = sw.open(sys.argv[1])
    for expression in sys.argv[2:]:
        try:
            print(eval(expression))
        except sw.Error as error:
            print(isinstance(error, OSError), error)
"""


def test_a_heap_that_would_hang_libhdf5_is_refused(path):
    reads = ["file['text'][0]", "file['text'][:]", "file['entry/labelled'].attrs['units']", "file['virtual']"]
    *errors, fine = run_python(ERRORS, write_hanging(path), *reads, "file['entry/fine'][7]", timeout=30).splitlines()
    assert [error.startswith(f"True {path}") and "object of 0 bytes" in error for error in errors] == [True] * 4
    assert fine == "7"


@pytest.mark.parametrize(
    ("length_bytes", "user_block", "libver", "size"),
    [(8, 0, "latest", 2**64 - 16), (8, 512, "earliest", None), (4, 0, "earliest", None), (4, 512, "latest", None)],
)
def test_damage_far_into_a_large_heap(path, length_bytes, user_block, libver, size):
    creation, access = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    creation.set_sizes(8, length_bytes)
    creation.set_userblock(user_block)
    access.set_libver_bounds(getattr(h5py.h5f, f"LIBVER_{libver.upper()}"), h5py.h5f.LIBVER_LATEST)
    texts = [b"text %05d" % number for number in range(3000)]
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=creation, fapl=access)) as file:
        file["data"] = texts
    assert sw.dataset(path)[:].tolist() == texts
    content = path.read_bytes()
    heap = content.index(b"GCOL")
    last = content.rindex(b"text ", heap, heap + int.from_bytes(content[heap + 8 : heap + 12], "little"))
    assert last - heap > 4096
    if size:  # a step that wraps around to zero
        overwrite(path, last - 8, size.to_bytes(8, "little"))
    else:
        overwrite(path, last - 16, bytes(16))
    assert f"the heap at byte {heap:,}" in run_python(ERRORS, path, "file['data'][:]", timeout=30)


def test_an_array_may_hold_the_bytes_of_a_damaged_heap(path):
    array = write(path, np.frombuffer(b"GCOL\1\0\0\0\0\x10".ljust(4096, b"\0"), "u1"), chunks=(4096,))
    with through_h5py():
        assert_same(sw.dataset(path)[:], array)
