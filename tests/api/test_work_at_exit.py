"""Work that goes on while the interpreter is ending."""

import numpy as np
import pytest
from helpers import assert_same, run_python, values, write

import slabwise as sw

WORK = """
    import atexit, sys, threading, time, numpy as np, slabwise as sw
    from concurrent.futures import ThreadPoolExecutor

    def work():
        time.sleep(0.1)
        data = sw.dataset(sys.argv[1])
        sw.save(sys.argv[2], "copy", data, chunks=(8, 100), compression="gzip")
        blocks = sum(int(block.sum()) for _, block in data.lazy[...].blocks(max_bytes=5000))
        batches = sum(int(batch["x"].sum()) for batch in sw.Loader({"x": data}, crop=50, shuffle=False, seed=0))
        print(data.lazy[...].sum(), blocks, batches > 0)
"""
ENDINGS = {
    "a pool": "ThreadPoolExecutor().submit(work)",
    "a thread": "threading.Thread(target=work).start()",
    "atexit": "atexit.register(work)",
    "no threads left": "threading.Thread.start = lambda _: exec('raise RuntimeError'); work()",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_scripts_last_act_is_carried_out(tmp_path, path, ending):
    array = write(path, values((200, 100)), chunks=(4, 100), compression="gzip")
    printed = run_python(f"{WORK}\n    {ENDINGS[ending]}", path, tmp_path / "out.h5")
    assert printed == f"{array.sum()} {array.sum()} True"
    assert_same(sw.load(tmp_path / "out.h5", "copy"), array)


def test_a_loader_that_is_left_running_does_not_hold_up_the_exit(path):
    write(path, np.zeros((2000, 100)), chunks=(4, 100), compression="gzip")
    code = """
        import sys, slabwise as sw
        batches = iter(sw.Loader({"x": sw.dataset(sys.argv[1])}, crop=50))
        print(len(next(batches)["x"]))
    """
    assert run_python(code, path, timeout=30) == "32"
