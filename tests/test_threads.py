"""Workers, and Ctrl-C at every bytecode of the code that waits for them."""

import os
import sys
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from helpers import run_python

import slabwise as sw
from slabwise._base.threads import Event, Lock, Workers

# A trace function raises at the first bytecode of these files, then in another run at the second, and so on.
INTERRUPTING = """
    import faulthandler, itertools, sys, threading
    import numpy as np, slabwise as sw
    from slabwise._base.operation import Operation
    from slabwise._stores.remote import transfers
    from slabwise._base.threads import read_ahead
    from slabwise._write.zarr import locks

    FILES = ("threads.py", "operation.py", "transfers.py", "epoch.py", "threading.py", "_base.py", "queue.py")
    FILES += ("locks.py", "posix.py", "contextlib.py") if sys.argv[1] == "locking" else ()

    def in_order():
        with (operation := Operation()).threads(2, "test") as (workers, _):
            assert list(workers.in_order(abs, [-1, -2], ahead=2, check=operation.check)) == [(-1, 1), (-2, 2)]

    def reading_ahead():
        assert list(read_ahead(iter([int, int]))) == [0, 0]

    def fetching():
        assert transfers.wait_for(lambda _: 5) == 5
        assert list(transfers.answers([lambda _: 7, lambda _: 8], ahead=1)) == [7, 8]

    def loading():
        assert [batch["x"][0] for batch in loader] == [0, 1]

    def locking():
        with locks.held(sys.argv[2] + "/lock") as is_there:
            assert is_there()

    def is_interrupted(job, step):
        steps = itertools.count()

        def trace(frame, event, _):
            if not frame.f_code.co_filename.endswith(FILES) or frame.f_code.co_qualname.startswith("Lock."):
                return None
            frame.f_trace_opcodes = True
            if event == "opcode" and next(steps) == step:
                raise KeyboardInterrupt
            return trace

        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one before tracing starts
        sys.settrace(trace)
        try:
            job()
        except KeyboardInterrupt as interrupt:
            kept[:] = [interrupt]  # with its frames, as an interactive prompt keeps it
        sys.settrace(None)
        return next(steps) > step

    loader = sw.Loader({"x": np.arange(2)}, batch_size=1, shuffle=False)
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that arrives in a finalizer
    faulthandler.dump_traceback_later(100, exit=True)
    job, step, kept = globals()[sys.argv[1]], 0, []
    while is_interrupted(job, step):
        step += 1
    job()
    print(step)
"""


@pytest.mark.parametrize("job", ["in_order", "reading_ahead", "fetching", "loading", "locking"])
def test_an_interrupt_at_any_bytecode_hangs_neither_later_work_nor_the_exit(job, tmp_path):
    assert int(run_python(INTERRUPTING, job, tmp_path)) > 20


@pytest.mark.parametrize("depth", [0, 1])
def test_an_interrupt_just_after_a_lock_is_taken_leaves_it_as_it_was(depth):
    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == "acquire":
            raise KeyboardInterrupt

    lock = Lock()
    for _ in range(depth):
        lock.acquire()
    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt), lock:
        sys.setprofile(None)
    assert f"count={depth}" in repr(lock)


def test_an_interrupt_while_memory_is_given_back_leaves_the_pool_unlocked():
    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == "acquire":
            raise KeyboardInterrupt

    pool = sw.device("host")._pool
    block = pool.take(10**6)  # a small one would come back without the lock
    try:
        with pytest.raises(KeyboardInterrupt):
            sys.setprofile(interrupt)
            pool.give_back(block, needs_fence=False)
            sys.setprofile(None)
    finally:
        sys.setprofile(None)
    assert "unlocked" in repr(pool.lock)


def test_as_many_tasks_run_at_once_as_there_are_threads():
    meeting = threading.Barrier(4, timeout=60)
    with Workers(4, "test") as workers:
        for _ in range(50):  # so that the threads are found busy, idle and in between
            assert sorted(workers.map(lambda _: meeting.wait(), range(4))) == [0, 1, 2, 3]


def test_no_task_is_lost_while_threads_come_and_go(monkeypatch):
    monkeypatch.setattr("slabwise._base.threads._IDLE_S", 0)
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with Workers(2, "test") as workers:
            assert [workers.submit(abs, -number).result(60) for number in range(500)] == list(range(500))
    finally:
        sys.setswitchinterval(before)


def test_shutting_down_waits_for_running_work_and_cancels_the_rest(new_threads):
    began, done = Event(), []

    def until_closed():
        began.set()
        while not workers._closed:
            Event().wait(0.001)
        done.append("first")

    with Workers(1, "test") as workers:
        workers.submit(until_closed)
        queued = workers.submit(done.append, "second")
        began.wait()
    for task in (queued, workers.submit(done.append, "late")):
        with pytest.raises(CancelledError):
            task.result(60)
    assert done == ["first"] and not new_threads()


def test_no_interrupt_makes_the_clean_up_close_a_descriptor_twice(tmp_path):
    def interrupt(frame, event, function):
        if event == "c_return" and function is os.close and frame.f_globals["__name__"] == "shutil":
            raise KeyboardInterrupt

    sys.setprofile(interrupt)  # like a signal handler, it acts on this thread alone
    try:
        sw.save(tmp_path / "a.zarr", "x", np.arange(3))
    finally:
        sys.setprofile(None)
    assert sorted(os.listdir(tmp_path / "a.zarr")) == ["x", "zarr.json"]
