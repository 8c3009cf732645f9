"""A writer dies, fails or loses power at every step. The file then holds exactly the old or the new contents."""

import contextlib
import errno
import hashlib
import itertools
import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import sys
import textwrap
import threading
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import CALLS, WINDOWS, not_on_windows, raises, run_python, symlink, values

import slabwise as sw
from slabwise._stores import durable, journal

STEPS = ("pwrite", "fsync", "ftruncate", "replace", "unlink")
if WINDOWS:
    STEPS += ("sync_folder",)


def contents(path):
    """By h5py, after slabwise has had its chance to recover."""
    if not path.exists():
        return None
    ours = sw.load(path)
    with h5py.File(path) as file:
        assert all(np.array_equal(file[name][()], value) for name, value in ours.items())
        return {name: (member[()].tolist(), dict(member.attrs)) for name, member in file.items()}


def change(path, mode):
    with sw.config(memory="64kB"), sw.open(path, mode) as file:  # so that held pages spill
        if "log" in file:
            file["plain"][5:-5] = 7
            file["log"].attrs["note"] = "longer now"
            del file["doomed"]
        file.append("log", values((30, 4)))
        file.write("new", values((50, 50)), chunks=(25, 50), compression="gzip")


@pytest.fixture(params=["earliest", "latest", "ours", "replaced", "created"])
def case(request, tmp_path):
    """A function that sets the old file up and returns its path, the mode, and the two allowed contents."""
    original, numbers = tmp_path / "original.h5", itertools.count()
    if request.param == "ours":
        sw.save(original, "/", {"plain": values((4000,)), "doomed": [1]})
        sw.save(original, "log", values((10, 4)), compression="gzip")
    elif request.param != "created":
        with h5py.File(original, "w", libver="latest" if request.param == "latest" else None) as file:
            file.create_dataset("log", data=values((10, 4)), maxshape=(None, 4), chunks=(8, 4), compression="gzip")
            file.update(plain=values((4000,)), doomed=values((3000,)))

    def fresh():
        path = tmp_path / str(next(numbers)) / "scan.h5"
        path.parent.mkdir()
        if original.exists():
            shutil.copy(original, path)
        return path

    mode, changed = "w" if request.param == "replaced" else "a", fresh()
    change(changed, mode)
    return fresh, mode, [contents(original), contents(changed)]


@contextlib.contextmanager
def intercepted(handler):
    with contextlib.ExitStack() as stack:
        for name in STEPS:

            def call(*args, name=name, real=getattr(CALLS, name)):  # noqa: B008
                return handler(name, real, args)

            stack.enter_context(mock.patch.object(CALLS, name, call))
        yield


def stopped_at(step, work, folder):
    """Far quicker than a fork: the work runs to its end, and the folder is put back to what it held at that step."""
    count, left = itertools.count(), []

    def handler(name, real, args):
        if next(count) == step:
            if name == "pwrite":
                real(args[0], args[1][: len(args[1]) // 3], args[2])
            left.append({each: each.read_bytes() for each in folder.iterdir() if not each.name.startswith("slabwise-")})
        return real(*args)

    with intercepted(handler):
        work()
    for files in left:
        for each in folder.iterdir():
            each.unlink()
        for each, data in files.items():
            each.write_bytes(data)
    return bool(left)


def killed_at(step, work, folder):
    """False if the work ended before that step. A write is torn in the middle."""
    if WINDOWS:
        return stopped_at(step, work, folder)
    if (child := os.fork()) == 0:
        count = itertools.count()

        def handler(name, real, args):
            if next(count) == step:
                if name == "pwrite":
                    real(args[0], args[1][: len(args[1]) // 3], args[2])
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*args)

        try:
            with intercepted(handler):
                work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL)
    return status != 0


def test_a_kill_at_every_step_and_at_every_step_of_the_recovery(case):
    fresh, mode, allowed = case
    seen = set()
    for step in itertools.count():
        path = fresh()
        if not killed_at(step, lambda path=path: change(path, mode), path.parent):
            break
        for recovery_step in itertools.count() if Path(journal.path_for(path)).exists() else ():
            twin = Path(shutil.copytree(path.parent, fresh().parent, dirs_exist_ok=True)) / path.name
            was_killed = stopped_at(recovery_step, lambda twin=twin: sw.open(twin), twin.parent)
            assert contents(twin) in allowed
            if not was_killed:
                break
        seen.add(allowed.index(contents(path)))
        sw.save(path, "later", 1)
        aside = path.name + ".slabwise-old-"
        left = {name for name in os.listdir(path.parent) if not (WINDOWS and name.startswith(aside))}
        assert left - {path.name + ".slabwise-new"} == {path.name}
    assert step > 8 and seen == {0, 1}


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_a_failure_at_every_step(case, lasting):
    fresh, mode, allowed = case
    for step in itertools.count():
        path, count, failed = fresh(), itertools.count(), []
        before = path.read_bytes() if path.exists() else None

        def handler(name, real, args, count=count, failed=failed, step=step):
            if next(count) == step or (lasting and failed):
                failed.append(name)
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args)

        try:
            with intercepted(handler):
                change(path, mode)
        except sw.Error as error:
            assert "scan.h5" in str(error) and "No space" in str(error) and error.errno == errno.ENOSPC
            is_undone = "undone" in str(error)
            assert contents(path) in (allowed[:1] if is_undone and not lasting else allowed)
            if is_undone and not lasting:
                assert (path.read_bytes() if path.exists() else None) == before
                assert len(os.listdir(path.parent)) == path.exists()
        else:
            assert contents(path) == allowed[1]
        if not failed:
            break
    assert step > 8


def edit_in_every_way(path):
    with sw.config(memory="64kB"), sw.open(path, "a") as file:
        file["run/sst"][[2, 0], ::7] = -1
        file["run/sst"].resize(5, axis=0)
        file.write("run/lon", np.arange(50) / 2, overwrite=True)
        file.copy("run", "twin")
        file.move("twin/sst", "twin/moved"), file.link("latest", "/twin")
        file.write("run/state", [{"lr": None}, (1, "a")], overwrite="all")


@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("a.h5", edit_in_every_way),
        ("a.h5", lambda path: sw.save(path, "run", {0: None, "sst": values((99,))}, overwrite="all")),
        ("a.npz", lambda path: sw.save(path, "run/sst", values((99,)), overwrite=True)),
    ],
    ids=["edits", "checkpoint", "npz"],
)
def test_a_power_cut_during_every_other_way_of_writing(tmp_path, name, work):
    (tmp_path / "before").mkdir(), (tmp_path / "after").mkdir()
    path, after, rng = tmp_path / "before" / name, tmp_path / "after" / name, random.Random(0)
    sw.save(path, "run", {"lon": np.arange(50), "state": {"lr": 1}})
    sw.save(path, "run/sst", values((3, 50)), dims=("time", "lon") if name == "a.h5" else None)

    def state(path):
        with sw.open(path) as file:
            return repr(sw.load(path)), [(at, getattr(each, "dims", None)) for at, each in file.walk()]

    old, disk = state(path), recorded(path.parent, lambda: work(path))
    seen = set()
    for moment in disk.moments:
        disk.cut_power(moment, rng, after.parent)
        seen.add([old, state(path)].index(state(after)))
    assert seen == {0, 1}


def test_short_writes_are_completed(case):
    fresh, mode, allowed = case
    path = fresh()
    with intercepted(
        lambda name, real, args: real(args[0], args[1][:700], args[2]) if name == "pwrite" else real(*args)
    ):
        change(path, mode)
    assert contents(path) == allowed[1]


class Disk:
    """What a power cut can leave: everything synced, and any part of the rest, sector by sector and in any order."""

    def __init__(self, folder):
        self.folder, self.moments, self._held = folder, [], []
        self.names = self._listing()
        self.listings = [self.names]  # each state of the folder since it was last synced
        self.synced = {inode: (folder / name).read_bytes() for name, inode in self.names.items()}
        self.pending = {}

    def _listing(self):
        names = [name for name in os.listdir(self.folder) if not (WINDOWS and name.startswith("slabwise-"))]
        listing = {name: os.stat(self.folder / name).st_ino for name in names}
        if not WINDOWS:  # no inode number comes back
            self._held += [os.open(self.folder / name, os.O_RDONLY) for name in listing]
        return listing

    def __call__(self, name, real, args):
        result = real(*args)
        self.listings = [*self.listings, self._listing()]
        status = os.fstat(args[0]) if isinstance(args[0], int) else None
        if name == "sync_folder" or (status and stat.S_ISDIR(status.st_mode)):
            self.listings = self.listings[-1:]
        elif status:
            steps = self.pending.get(status.st_ino, [])
            if name == "pwrite":
                data, offset = bytes(args[1]), args[2]
                edges = [0, *range(-offset % 512 or 512, len(data), 512), len(data)]
                steps = steps + [(offset + a, data[a:b]) for a, b in itertools.pairwise(edges)]
            elif name == "ftruncate":
                steps = [*steps, (args[1], None)]
            else:
                self.synced = {**self.synced, status.st_ino: self._applied(self.synced.get(status.st_ino, b""), steps)}
                steps = []
            self.pending = {**self.pending, status.st_ino: steps}
        self.moments.append((self.listings, self.synced, self.pending))
        return result

    @staticmethod
    def _applied(data, steps):
        data = bytearray(data)
        for offset, part in steps:
            data += bytes(max(0, offset - len(data)))
            data[offset : None if part is None else offset + len(part)] = part or b""
        return bytes(data)

    def cut_power(self, moment, rng, folder):
        listings, synced, pending = moment
        for name in {name for listing in listings for name in listing}:
            (folder / name).unlink(missing_ok=True)
            if (inode := rng.choice(listings).get(name)) is not None:
                steps = pending.get(inode, [])
                survivors = rng.sample(steps, rng.choice([0, len(steps) // 2, max(0, len(steps) - 1), len(steps)]))
                (folder / name).write_bytes(self._applied(synced.get(inode, b""), survivors))


def recorded(folder, work):
    disk = Disk(folder)
    with intercepted(disk):
        work()
    for descriptor in disk._held:
        os.close(descriptor)
    return disk


def test_a_power_cut_at_every_step_and_during_the_recovery(case):
    fresh, mode, allowed = case
    path, rng = fresh(), random.Random(0)
    disk = recorded(path.parent, lambda: change(path, mode))
    for moment, turn in itertools.product(disk.moments, range(4)):
        after = fresh()
        disk.cut_power(moment, rng, after.parent)
        if turn == 0 and Path(journal.path_for(after)).exists():
            recovery = recorded(after.parent, lambda after=after: sw.open(after))
            for later in recovery.moments:
                again = fresh()
                recovery.cut_power(later, rng, again.parent)
                assert contents(again) in allowed
        assert contents(after) in (allowed[1:] if moment is disk.moments[-1] else allowed)


@pytest.fixture
def crashed(path):
    """A file whose writer died halfway through changing it."""
    sw.save(path, "plain", values((40_000,)))

    code = """if True:
        import itertools, os, sys, slabwise as sw
        from slabwise._stores import durable, journal
        path, count, real = sys.argv[1], itertools.count(), durable.write_all

        def write_all(descriptor, data, offset):
            if durable.is_named(descriptor, path) and os.path.exists(journal.path_for(path)) and next(count) == 20:
                os.kill(os.getpid(), 9)
            real(descriptor, data, offset)

        durable.write_all = write_all
        with sw.open(path, "a") as file:
            file["plain"][...] = -1
            file["more"] = [1]
    """
    assert abs(subprocess.run([sys.executable, "-c", code, path]).returncode) == 9
    return path


def test_a_reader_that_may_not_write_reads_through_the_journal(crashed):
    torn = crashed.read_bytes()
    with mock.patch.object(durable, "open_locked", side_effect=PermissionError(errno.EACCES, "denied")):
        file = sw.open(crashed)
    assert list(file) == ["plain"] and (file["plain"][::3] == values((40_000,))[::3]).all()
    assert crashed.read_bytes() == torn


@pytest.mark.parametrize("same_size", [False, True])
def test_a_stale_journal_is_never_applied(crashed, same_size):
    size = crashed.stat().st_size
    with h5py.File(crashed, "w") as file:
        file["other"] = values((9000,), seed=1)
    if same_size:
        os.truncate(crashed, size)
    before = crashed.read_bytes()
    assert list(sw.load(crashed)) == ["other"]
    assert crashed.read_bytes() == before


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_the_journal_is_found_through_a_symbolic_link(crashed, tmp_path_factory, linked):
    link, found = tmp_path_factory.mktemp("elsewhere") / "link", Path(f"{crashed}{journal.SUFFIX}")
    symlink(link, crashed if linked == "file" else crashed.parent)
    assert found.exists()
    sw.open(link if linked == "file" else link / crashed.name).close()
    assert not found.exists()


def test_a_journal_from_a_newer_version_is_refused_and_kept(crashed):
    found = Path(journal.path_for(crashed))
    found.write_bytes(found.read_bytes()[:16] + struct.pack("<I", 2) + found.read_bytes()[20:])
    for mode in "ra":
        with raises(OSError, "newer slabwise"):
            sw.open(crashed, mode)
    assert found.exists()


def test_a_journal_in_the_documented_format_of_version_1(path):
    sw.save(path, "x", [1, 2, 3])
    good = path.read_bytes()
    page = good[:4096]
    body = (
        struct.pack("<16sIQQQI", b"slabwise journal", 1, len(good), len(good) + 9, 0, len(page))
        + page
        + bytes(len(page))
    )
    Path(journal.path_for(path)).write_bytes(body + hashlib.sha256(body).digest())
    path.write_bytes(bytes(100) + good[100:] + b"left over")
    assert sw.load(path, "x").tolist() == [1, 2, 3]
    assert path.read_bytes() == good


@not_on_windows("has no limit on the size of a file")
def test_a_really_full_disk(path):
    sw.save(path, "old", [1])
    before = path.read_bytes()
    code = """
        import resource, sys, numpy, slabwise as sw
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for options in ({}, {"compression": "gzip"}):
            try:
                sw.save(sys.argv[1], "big", numpy.random.default_rng(0).random(10**6), **options)
            except sw.Error as error:
                print("too large" in str(error))
    """
    assert run_python(code, path).split() == ["True", "True"]
    assert path.read_bytes() == before


def test_ctrl_c_waits_until_libhdf5_returns_and_then_undoes_the_rest(path):
    sw.save(path, "old", [1])

    def interrupt(name, real, args):
        signal.raise_signal(signal.SIGINT) if name == "pwrite" else None
        return real(*args)

    with pytest.raises(KeyboardInterrupt), intercepted(interrupt):
        sw.save(path, "new", values((10**5,)))
    assert list(sw.load(path)) == ["old"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("where", ["thread", "process"])
def test_readers_see_one_commit_or_an_error(path, where):
    sw.save(path, "/", {"a": np.zeros(50_000, "i4"), "b": np.zeros(3, "i4")})
    code = """
        import sys, time, slabwise as sw
        for number in range(1, 41):
            with sw.open(sys.argv[1], "a") as file:
                file["a"][...] = file["b"][...] = number
            time.sleep(0.02 * (number % 3))
    """
    old = sw.dataset(path, "a")
    if where == "process":
        writer = threading.Thread(target=run_python, args=(code, path))
    else:
        writer = threading.Thread(target=exec, args=(textwrap.dedent(code).replace("sys.argv[1]", repr(str(path))), {}))
    writer.start()
    seen = set()
    while writer.is_alive():
        for read in (lambda: np.concatenate(list(sw.load(path).values())), lambda: old[::7]):
            try:
                (number,) = set(read().tolist())
                seen.add(number)
            except sw.Error as error:
                assert "open for writing" in str(error) or "changed while" in str(error)
    assert len(seen) > 1 and old[0] == 40


@not_on_windows("cannot fork")
def test_a_forked_child_neither_writes_nor_undoes(path):
    code = """
        import os, sys, slabwise as sw
        with sw.open(sys.argv[1], "w") as file:
            file["a"] = list(range(1000))
            if os.fork() == 0:
                try:
                    file["b"] = 2
                except sw.Error as error:
                    print("forked" in str(error))
                sys.exit()
            print(os.wait()[1])
        print(list(sw.load(sys.argv[1])), sw.load(sys.argv[1], "a")[-1])
    """
    assert run_python(code, path).splitlines() == ["True", "0", "['a'] 999"]
