"""Random changes, commits, rollbacks and crashes, against a dict."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from helpers import CALLS, WINDOWS
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import slabwise as sw

NAMES = st.sampled_from(["a", "b", "g/c", "g/d", "g/h/e"])
KINDS = st.sampled_from(["plain", "gzip", "text"])
ROWS = st.integers(1, 5) | st.integers(1, 1500)
CHUNK_ROWS, HEAP_ENTRY_BYTES = 256, 48  # a short string's pointer, header and padded text
# A file that is only appended to has at most FACTOR times its live bytes, and SLACK for each log's chunk and index.
# Closing forgets the free space, which is up to one chunk of each compressed log, and so does a first commit.
FACTOR, SLACK_BYTES, CHUNK_BYTES = 2, 8192, CHUNK_ROWS * 8


def flat(tree, above=""):
    found = {}
    for name, value in tree.items():
        found.update(flat(value, f"{above}{name}/") if isinstance(value, dict) else {above + name: value.tolist()})
    return found


class Appends(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.rng = Path(tempfile.mkdtemp()), np.random.default_rng(0)
        self.path, self.stack = self.folder / "0" / "scan.h5", contextlib.ExitStack()
        self.path.parent.mkdir()
        self.committed, self.openings = {}, 0

    @initialize(origin=st.sampled_from(["ours", "earliest", "latest"]), memory=st.sampled_from(["64kB", "64MB"]))
    def start(self, origin, memory):
        self.stack.enter_context(sw.config(memory=memory))
        (sw.open(self.path, "w") if origin == "ours" else h5py.File(self.path, "w", libver=origin)).close()
        self.reopen()

    def reopen(self):
        self.check_file()
        self.file, self.pending = sw.open(self.path, "a"), dict(self.committed)
        self.openings += 1

    def abandon(self):
        self.file.__exit__(RuntimeError, None, None)

    def teardown(self):
        with self.stack:
            if hasattr(self, "file"):
                self.abandon()
                self.check_file()
            shutil.rmtree(self.folder)

    def check_file(self):
        assert flat(sw.load(self.path)) == self.committed
        with h5py.File(self.path) as file:
            for name, rows in self.committed.items():
                assert (file[name].asstr() if isinstance(rows[0], str) else file[name])[...].tolist() == rows

    def rows(self, count, *, is_text):
        numbers = self.rng.random(count).tolist()
        return [f"{number:.6f}" for number in numbers] if is_text else numbers

    @rule(name=NAMES, kind=KINDS, count=ROWS)
    def append(self, name, kind, count):
        old = self.pending.get(name, [])
        rows = self.rows(count, is_text=isinstance(old[0], str) if old else kind == "text")
        self.file.append(name, rows, chunks=(CHUNK_ROWS,), compression="gzip" if kind == "gzip" else None)
        self.pending[name] = old + rows

    @rule(names=st.lists(NAMES, min_size=2, max_size=2, unique=True), times=st.sampled_from([120, 2, 10]))
    def log_line_by_line(self, names, times):
        for _ in range(times):
            for name in names:
                self.append(name, "gzip", 1)
            self.commit()

    @rule(name=NAMES)
    def read(self, name):
        assert (name in self.file) == (name in self.pending)
        if name in self.pending:
            stored = self.file[name][...].tolist()
            assert [row.decode() if isinstance(row, bytes) else row for row in stored] == self.pending[name]

    @rule()
    def commit(self):
        self.file.commit()
        was_changed, self.committed = self.committed != self.pending, dict(self.pending)
        if was_changed:  # until then, what a crash had appended may remain
            self.check_size()

    @rule()
    def close(self):
        self.file.close()
        self.committed = self.pending
        self.reopen()

    @rule()
    def roll_back(self):
        self.abandon()
        self.reopen()

    @rule(moment=st.integers(0, 100))
    def crash(self, moment):
        """Goes on from the folder as it was before the commit, or in the middle of one of its system calls."""
        folder, images = self.path.parent, []

        def take_image():
            # On Windows a temporary file has a name, which ends with its process.
            names = (name for name in os.listdir(folder) if not (WINDOWS and name.startswith("slabwise-")))
            images.append({name: (folder / name).read_bytes() for name in names})

        def stopping(real):
            def call(*arguments, **options):
                if real.__name__ == "pwrite":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 3], arguments[2])
                take_image()
                return real(*arguments, **options)

            return call

        take_image()
        patches = {name: stopping(getattr(CALLS, name)) for name in ("pwrite", "fsync", "unlink")}
        with mock.patch.multiple(CALLS, **patches):
            self.file.close()
        self.path = self.folder / str(self.openings) / self.path.name
        self.path.parent.mkdir()
        for name, data in images[moment % len(images)].items():
            self.path.with_name(name).write_bytes(data)
        if moment % len(images) and flat(sw.load(self.path)) == self.pending:
            self.committed = self.pending
        self.reopen()

    def check_size(self):
        logs = self.committed.values()
        live = sum(len(rows) * (HEAP_ENTRY_BYTES if isinstance(rows[0], str) else 8) for rows in logs)
        slack = SLACK_BYTES * (len(logs) + 1) + 2 * CHUNK_BYTES * len(logs) * self.openings
        assert self.path.stat().st_size <= FACTOR * live + slack


class AllChanges(Appends):
    @rule(name=NAMES, kind=KINDS, count=ROWS)
    def write(self, name, kind, count):
        self.pending[name] = self.rows(count, is_text=kind == "text")
        self.file.write(name, self.pending[name], overwrite=True, compression="gzip" if kind == "gzip" else None)

    @precondition(lambda self: self.pending)
    @rule(data=st.data())
    def assign(self, data):
        name = data.draw(st.sampled_from(sorted(self.pending)))
        rows = list(self.pending[name])
        key = data.draw(st.slices(len(rows)))
        rows[key] = new = self.rows(len(rows[key]), is_text=isinstance(rows[0], str))
        self.file[name][key], self.pending[name] = new, rows

    @rule(name=NAMES | st.sampled_from(["g", "g/h"]))
    def delete(self, name):
        if name in self.file:
            del self.file[name]
        self.pending = {key: rows for key, rows in self.pending.items() if not f"{key}/".startswith(f"{name}/")}

    def check_size(self):
        """Deleted space has no bound."""


TestAppends, TestAllChanges = Appends.TestCase, AllChanges.TestCase
TestAppends.settings = TestAllChanges.settings = settings(
    max_examples=max(settings().max_examples // 14, 1), stateful_step_count=30
)
