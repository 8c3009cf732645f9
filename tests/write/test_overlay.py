import os
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from slabwise import _system
from slabwise._write.transaction.overlay import Overlay

OFFSETS = st.integers(0, 40_000)


@given(
    committed=OFFSETS,
    memory=st.sampled_from([1, 300, 9000, 2**20]),
    writes=st.lists(st.tuples(OFFSETS, st.integers(1, 200) | st.integers(1, 20_000)), max_size=20),
    fails_at=st.none() | st.integers(0, 20),
)
def test_an_overlay_reads_back_what_was_written_and_leaves_committed_bytes(committed, memory, writes, fails_at):
    with tempfile.TemporaryFile() as file:
        model = bytearray(old := b"\xff" * committed).ljust(60_000, b"\0")
        os.write(file.fileno(), old)
        overlay = Overlay(file.fileno(), tempfile.gettempdir(), memory)
        for number, (offset, count) in enumerate(writes):
            if number == fails_at:
                overlay.fail(OSError())
            model[offset : offset + count] = data = bytes([number + 1]) * count
            overlay.seek(offset)
            overlay.write(data)
            overlay.seek(offset // 2)
            assert overlay.read(len(model) - offset // 2) == model[offset // 2 :]
        if overlay.error is None:
            overlay.tail.drain()
            assert _system.pread(file.fileno(), len(model), 0) == old + model[committed : overlay.size]
        overlay.close()
