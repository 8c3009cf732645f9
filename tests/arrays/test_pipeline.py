"""One pipeline over any number of objects: what it fetches, on how many threads, and whom it blames."""

import io
import itertools
import os
import threading
import time
import zlib

import h5py
import numpy as np
import pytest
from helpers import any_keys, assert_same, overwrite, raises, values, write
from hypothesis import given, settings
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import Read, fill_all, read
from slabwise._base.operation import Operation
from slabwise._codecs.filters import Filter
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._selection.keys import numpy_selection
from slabwise._selection.selection import Selection
from slabwise._stores.local import LocalFile
from slabwise._stores.objects import Fetched, Objects

SHAPE, SIDES, FILL = (7, 9, 10), (2, 4, 5), 77


class Listed(Objects):
    def __init__(self, *, is_remote):
        self.is_remote, self.contents, self.asked, self._core = is_remote, [], [], _native.ListedObjects(2**20)

    @property
    def core(self):
        return self._core

    def add(self, content, path=None, **version):
        self.contents.append(content)
        if path and content is not None:
            path.write_bytes(content)
        return self._core.add(path and os.fsencode(path), **version)

    def fetch(self, number, start, stop, version, abandoned):
        self.asked.append(number)
        return None if (content := self.contents[number]) is None else Fetched(content[start:stop], len(content))

    def name(self, number):
        return f"object {number}"


def array_in(objects, table, shape, sides, codecs=(), **options):
    file, index = LocalFile(__file__), _native.asked_locations(np.array(table, np.int64).__getitem__)
    chunks = Chunks(file, index, codecs, np.int32(FILL).tobytes(), objects=objects, **options)
    return array_for(ArrayInfo(file, "/x", next(_addresses), shape, np.dtype("i4"), sides, True, chunks))


_addresses = itertools.count()


def whole(array):
    return read(array, Selection.everything(array.info.shape), Operation())


@settings(max_examples=60)
@given(st.data(), st.booleans(), st.booleans(), st.randoms(use_true_random=True))
def test_chunks_in_any_mix_of_objects(tmp_path_factory, data, is_remote, is_compressed, random):
    folder, objects = tmp_path_factory.mktemp("objects"), Listed(is_remote=is_remote)
    padded = values((8, 12, 10))
    places = list(itertools.product(*(range(0, size, side) for size, side in zip(SHAPE, SIDES, strict=True))))
    table, packed = [(-1, 0, 0, 0)] * len(places), [bytearray() for _ in range(4)]
    homes = [random.randrange(-2, 4) for _ in places]
    for key in random.sample(range(len(places)), len(places)):
        chunk = padded[tuple(slice(at, at + side) for at, side in zip(places[key], SIDES, strict=True))]
        stored = zlib.compress(chunk.tobytes()) if is_compressed else chunk.tobytes()
        if homes[key] == -2:
            chunk[...] = FILL
        elif homes[key] == -1:
            table[key] = stored
        else:
            packed[homes[key]] += bytes(random.choice([0, 3, 20_000]))
            table[key] = (len(packed[homes[key]]), len(stored), 0, homes[key])
            packed[homes[key]] += stored
    for number, content in enumerate(packed):
        objects.add(bytes(content), folder / str(number) if number % 2 else None)
    for key, entry in enumerate(table):
        if isinstance(entry, bytes):
            table[key] = (0, -1, 0, objects.add(entry, folder / f"whole {key}" if key % 2 else None))
    array = array_in(objects, table, SHAPE, SIDES, (Filter(_native.Codec.gzip),) * is_compressed)
    key, expected = data.draw(any_keys(SHAPE)), padded[: SHAPE[0], : SHAPE[1]]
    try:
        wanted = np.asarray(expected[key])
    except IndexError:
        return
    with sw.config(memory=data.draw(st.sampled_from([3000, 2**28])), threads=data.draw(st.sampled_from([1, 5]))):
        assert_same(read(array, numpy_selection(key, SHAPE, "x"), Operation()), wanted)
        rows = array.locations(Selection.everything(SHAPE), Operation())
    assert rows[:, 0].tolist() == [key for key, home in enumerate(homes) if home > -2]
    for key, address, size, _, number in rows.tolist():
        listed_size = table[key][1]
        assert (address, number) == table[key][::3]
        assert size == (len(objects.contents[number]) if listed_size < 0 else listed_size)


@pytest.mark.parametrize("where", ["local", "near", "remote"])
@pytest.mark.parametrize(("content", "cause"), [(None, "missing"), (bytes(11), "ends at byte 16")])
def test_an_object_that_is_missing_or_short_is_named(tmp_path, where, content, cause):
    objects = Listed(is_remote=where == "remote")
    for number, each in enumerate([bytes(16), content]):
        objects.add(each, tmp_path / str(number) if where == "local" else None)
    with raises(OSError, "chunk (1,)", "stored in object 1", cause):
        whole(array_in(objects, [(8, 8, 0, 0), (8, 8, 0, 1)], (4,), (2,)))


@pytest.mark.parametrize("version", [{"size": 9}, {"modified_ns": 5}])
def test_a_file_of_another_version_is_refused(tmp_path, version):
    objects = Listed(is_remote=False)
    objects.add(bytes(8), tmp_path / "0", **version)
    with raises(OSError, "object 0", "has changed"):
        whole(array_in(objects, [(0, 8, 0, 0)], (2,), (2,)))


def test_each_item_has_its_own_fault_and_is_tried_once():
    decoded = []

    def decode(stored, _):
        decoded.append(stored)
        if stored[0] % 2:
            raise _native.Damage(f"is odd: {stored[0]}")
        return stored

    objects = Listed(is_remote=False)
    tables = [[(0, 4, 0, objects.add(np.int32(n).tobytes()))] for n in range(5)]
    arrays, out = [array_in(objects, table, (1,), (1,), decode) for table in tables], np.full((5, 1), -1, "i4")
    plans = [
        plan for n, each in enumerate(arrays) for plan in each.plans(Selection.everything((1,)), out[n], Operation())
    ]
    faults = _native.read_plans(plans, Operation().settings, None, None)
    assert [(item, str(fault), fault.object) for item, fault in faults] == [(1, "is odd: 1", 1), (3, "is odd: 3", 3)]
    assert out[::2, 0].tolist() == [0, 2, 4]
    decoded.clear()
    with raises(OSError, "object 1", "is odd: 1"):
        fill_all([Read(each, Selection.everything((1,)), out[n]) for n, each in enumerate(arrays)], Operation())
    assert len(decoded) == 5


def test_damage_in_one_file_of_a_join_is_met_once(tmp_path):
    for number in range(4):
        write(tmp_path / f"{number}.h5", values((4, 500)), chunks=(4, 500), compression="gzip")
    with h5py.File(tmp_path / "2.h5") as file:
        address = file["data"].id.get_chunk_info(0).byte_offset
    overwrite(tmp_path / "2.h5", address + 20, b"\xff" * 8)
    joined, before = sw.concat(sw.files(tmp_path)), _native.work_done()[1]
    with raises(OSError, "2.h5", "chunk (0, 0)"):
        joined[:, ::-1]
    assert _native.work_done()[1] - before == 4 * 4 * 500 * 4


@pytest.mark.parametrize("where", ["local", "remote"])
def test_the_last_item_of_a_batch_gets_all_the_threads_and_no_more(tmp_path, where):
    threads, side, running, most = 4, 2**16, [], []
    together, met = threading.Barrier(threads, timeout=30), set()

    def decode(stored, _):
        running.append(None), most.append(len(running))
        if stored[0] and threading.get_ident() not in met and len(met) < threads:
            met.add(threading.get_ident()), together.wait()
        time.sleep(0.001)
        running.pop()
        return bytes(4 * side)

    objects = Listed(is_remote=where == "remote")
    small, large = (objects.add(bytes([n]), tmp_path / str(n) if where == "local" else None) for n in (0, 1))
    spread = [objects.add(b"\1") for _ in range(64)] if where == "remote" else [large] * 64
    tables = [[(0, 1, 0, small)]] * 6 + [[(0, 1, 0, number) for number in spread]]
    arrays = [array_in(objects, each, (len(each) * side,), (side,), decode, is_reentrant=True) for each in tables]
    reads = [Read(each, Selection.everything(each.info.shape), np.empty(each.info.shape, "i4")) for each in arrays]
    with sw.config(threads=threads):
        fill_all(reads, Operation())
    assert max(most) == threads and not together.broken


def test_a_file_object_is_read_only_on_the_calling_thread(tmp_path):
    class Watched(io.BytesIO):
        def readinto(self, buffer):
            threads.add(threading.get_ident())
            return super().readinto(buffer)

    array, threads = write(tmp_path / "x.h5", values((64, 2**15)), chunks=(1, 2**15), compression="lzf"), set()
    parts = [sw.dataset(Watched((tmp_path / "x.h5").read_bytes())) for _ in range(3)]
    with sw.config(threads=4, memory="4MB"):
        assert_same(sw.concat(parts)[...], np.concatenate([array] * 3))
    assert threads == {threading.get_ident()}


def test_a_slow_request_holds_up_no_other():
    class Slow(Listed):
        def fetch(self, number, *rest):
            assert number or others_are_decoded.wait(30)
            return super().fetch(number, *rest)

    def decode(stored, _):
        if next(decoded) == 250:
            others_are_decoded.set()
        return stored

    objects, others_are_decoded, decoded = Slow(is_remote=True), threading.Event(), itertools.count()
    table = [(0, -1, 0, objects.add(np.int32(number).tobytes())) for number in range(300)]
    assert whole(array_in(objects, table, (300,), (1,), decode)).tolist() == list(range(300))


def test_a_failure_waits_for_no_slow_request():
    class Failing(Listed):
        def fetch(self, number, start, stop, version, abandoned):
            if number == 5:
                raise sw.Error("no such luck")
            waits.append(abandoned.wait(30))

    objects, waits = Failing(is_remote=True), []
    table = [(0, -1, 0, objects.add(b"")) for _ in range(8)]
    with raises(sw.Error, "no such luck"):
        whole(array_in(objects, table, (8,), (1,)))
    assert all(waits)
