"""What every Store promises."""

import contextlib
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import WINDOWS, overwrite, raises, values
from http_server import serving

from slabwise._stores.archive import Archive
from slabwise._stores.opening import resolve
from slabwise._stores.snapshot import Damage
from slabwise._stores.store import LocalFolder

LARGE = values((200_000,)).tobytes()
ODD = "é +%41#.npy" if WINDOWS else "é +%41#?.npy"
OBJECTS = {
    "large.bin": LARGE,
    "empty": b"",
    "a.npy": b"first",
    ".zarray": b"{}",
    ODD: b"odd",
    "c/0/0": b"chunk",
    "c/0/1": b"other",
    "c/b.npy": b"below",
    "c/.hidden/d.npy": b"unseen",
}
ZIPS = {"stored zip": zipfile.ZIP_STORED, "deflated zip": zipfile.ZIP_DEFLATED}


def write_zip(path, objects, method):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.mkdir("c")
        for name, data in objects.items():
            archive.writestr(name, data)


class Place:
    def __init__(self, folder, kind, server):
        self.folder, self.server, self.method = folder, server, ZIPS.get(kind)

    def put(self, objects):
        if self.method is not None:
            return write_zip(self.folder / "all.zip", objects, self.method)
        for name, data in objects.items():
            (self.folder / "all" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "all" / name).write_bytes(data)
        return None

    def store(self):
        name, options = "all" if self.method is None else "all.zip", {"retry_config": {"max_retries": 0}}
        source = resolve(self.server.url(name) if self.server else self.folder / name, options)
        return source.store() if self.method is None else Archive(source.open())


@pytest.fixture(params=[f"{kind}, {where}" for where in ("local", "remote") for kind in ("folder", *ZIPS)])
def place(request, tmp_path):
    kind, where = request.param.split(", ")
    with serving(tmp_path) if where == "remote" else contextlib.nullcontext() as server:
        if server:
            server.habits.add("webdav")
        place = Place(tmp_path, kind, server)
        place.put(OBJECTS)
        yield place


def read(stored, start=0, count=None):
    return stored.snapshot.read(stored.offset + start, stored.size if count is None else count)


def test_each_object_has_its_size_and_bytes(place):
    store = place.store()
    for name, data in OBJECTS.items():
        stored = store.open(name)
        assert (stored.size, read(stored)) == (len(data), data)
        assert not stored.snapshot.changed()


def test_ranges_are_read_in_any_order_and_on_any_thread(place):
    stored, size = place.store().open("large.bin"), len(LARGE)
    starts = np.random.default_rng(0).integers(0, size - 70_000, 20).tolist()
    ranges = [(size - 1, 1), (size, 0), (0, 0), (0, 1), *((start, start % 70_000) for start in starts)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: read(stored, *each), ranges)) == [LARGE[at : at + n] for at, n in ranges]
    stored.snapshot.release()
    assert stored.snapshot.fetch(stored.offset + 5, stored.offset + 99) == LARGE[5:99]


def test_a_range_outside_the_snapshot_is_damage(place):
    snapshot = place.store().open("a.npy").snapshot
    for offset, count in [(snapshot.size - 1, 2), (2**62, 1), (-1, 1), (0, -1)]:
        with pytest.raises(Damage):
            snapshot.read(offset, count)


def test_names_match_as_in_glob(place):
    store, odd = place.store(), ODD
    for pattern, expected in {
        "*": ["a.npy", "empty", "large.bin", odd],
        "*.npy": ["a.npy", odd],
        ".*": [".zarray"],
        "empty": ["empty"],
        "c": [],
        "./?.npy": ["a.npy"],
        "c/*/[1-9]": ["c/0/1"],
        "c/**": ["c/0/0", "c/0/1", "c/b.npy"],
        "**/*.npy": ["a.npy", "c/b.npy", odd],
        "**/**/b.npy": ["c/b.npy"],
        "*.NPY": ["a.npy", odd] if WINDOWS and isinstance(store, LocalFolder) else [],
    }.items():
        assert sorted(store.names(pattern)) == expected, pattern


@pytest.mark.parametrize("name", ["absent", "c/0/2", "c/1/0", "A.npy", "a.npy/0"])
def test_an_absent_object_is_not_found(place, name):
    if name == "A.npy" and (place.folder / "all" / name).exists():
        pytest.skip("this disk ignores the case of letters")
    with raises(FileNotFoundError, name):
        place.store().open(name)


def test_a_new_version_is_never_read_unnoticed(place):
    old = place.store().open("large.bin")
    place.put(OBJECTS | {"large.bin": LARGE[::-1] + b"!"})
    with contextlib.suppress(OSError, Damage):
        assert read(old) == LARGE or old.snapshot.changed()
    new = place.store().open("large.bin")
    assert read(new) == LARGE[::-1] + b"!"
    assert new.snapshot.version != old.snapshot.version and new.snapshot.stamp != old.snapshot.stamp


def test_objects_that_differ_have_different_addresses(place):
    """The cache tells chunks apart by stamp and offset."""
    store = place.store()
    first, second = store.open("c/0/0"), store.open("c/0/1")
    assert (first.snapshot.stamp, first.offset) != (second.snapshot.stamp, second.offset)


@pytest.mark.parametrize("place", ["folder, remote", "stored zip, remote"], indirect=True)
@pytest.mark.parametrize("fault", [403, 500, "drop"])
def test_a_failure_is_not_taken_for_absence(place, fault):
    place.server.fail(fault)
    with raises(OSError) as caught:
        place.store().open("a.npy")
    assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("place", [f"{kind}, local" for kind in ZIPS], indirect=True)
def test_an_archives_checksum_finds_damage_in_that_member_only(place):
    overwrite(place.folder / "all.zip", 5000, b"\xff\xfe")
    store = place.store()
    with pytest.raises(Damage):
        store.open("large.bin").checksum.verify()
    store.open("a.npy").checksum.verify()
    assert read(store.open("a.npy")) == b"first"


def test_archives_that_cannot_be_read(tmp_path):
    write_zip(path := tmp_path / "all.zip", {"a": LARGE[:99]}, zipfile.ZIP_BZIP2)
    with pytest.raises(Damage, match="Unpack"):
        Archive(resolve(path).open()).open("a")
    path.write_bytes(path.read_bytes()[:-30])
    with raises(OSError, path, "copied in full"):
        Archive(resolve(path).open())
