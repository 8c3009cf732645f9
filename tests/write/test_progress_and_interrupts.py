"""A save from a file runs on the executor that reductions use."""

import signal
import threading

import numpy as np
import pytest
from helpers import assert_same, progress_bars, run_python, values

import slabwise as sw
from slabwise._write.values import blocks

ARRAY = values((64, 64, 64))
NAMES = ["b.h5", "b.zarr", "b.npy", "b.safetensors"]


@pytest.fixture
def view(path, monkeypatch):
    monkeypatch.setattr(blocks, "_READER_BYTES", 1)
    sw.save(path, "x", ARRAY, chunks=(1, 64, 64), compression="zstd")
    with sw.config(memory="512kB", threads=2):
        yield sw.dataset(path).lazy[...]


@pytest.mark.parametrize("name", NAMES)
def test_a_long_save_shows_a_bar_on_a_terminal(view, tmp_path, name):
    with progress_bars() as (bars, shown):
        sw.save(tmp_path / name, "data", view)
    assert len(bars) == 1 and "/1.05M" in shown.getvalue()
    assert_same(sw.load(tmp_path / name, "data"), ARRAY)


@pytest.mark.parametrize("name", NAMES)
def test_ctrl_c_ends_a_save_and_leaves_the_old_values(view, tmp_path, name):
    def interrupting(block):
        threads.append(threading.current_thread())
        if len(threads) == 5:
            signal.raise_signal(signal.SIGINT)
        return block

    threads = []
    sw.save(tmp_path / name, "data", [1])
    with pytest.raises(KeyboardInterrupt):
        sw.save(
            tmp_path / name,
            "data",
            view.map(interrupting, dtype=view.dtype, shape=view.shape),
            overwrite=True,
            chunks=(1, 64, 64) if name.endswith("zarr") else None,
        )
    assert len(threads) < 32 and threading.main_thread() not in threads
    assert_same(sw.load(tmp_path / name, "data"), np.array([1]))


def test_ctrl_c_while_the_writer_is_imported_stays_a_keyboard_interrupt(tmp_path):
    code = """
        import functools, signal, sys
        import slabwise as sw

        def interrupted(self, owner, name, original=functools.cached_property.__set_name__):
            original(self, owner, name)
            signal.raise_signal(signal.SIGINT)

        functools.cached_property.__set_name__ = interrupted
        try:
            sw.save(sys.argv[1], "x", [1, 2])
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(code, tmp_path / "a.zarr") == "interrupted"
