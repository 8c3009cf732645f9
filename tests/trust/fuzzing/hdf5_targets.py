"""Each structure of HDF5, and filter frames. Each target takes a folder and gives an attempt."""

import contextlib
import struct
from functools import partial

import h5py
import hdf5plugin
import numpy as np
from helpers import FILTERS, values
from trust.fuzzing import hdf5_samples as samples
from trust.fuzzing.hdf5_structures import Node, Structures, sealed_nodes
from trust.fuzzing.mutations import change_bytes, change_length
from trust.fuzzing.reading import read_everything, store

import slabwise as sw
from slabwise._native import allow_vector_code

_DATASPACE, _LINK_INFO, _DATATYPE, _OLD_FILL, _FILL, _LINK, _EXTERNAL_FILES, _LAYOUT = range(1, 9)
_PIPELINE, _ATTRIBUTE, _SHARED_TABLE, _CONTINUATION, _SYMBOL_TABLE, _ATTRIBUTE_INFO = 11, 12, 15, 16, 17, 21


def _made(folder, sample):
    with contextlib.chdir(folder):
        sample(folder / "sample.h5")
    return Structures(folder / "sample.h5")


def _read(rng, folder, data, **checks):
    with contextlib.chdir(folder):  # where external raw files are sought
        read_everything(rng, store(folder / "input.h5", data), **checks)


def _change(rng, file, data, where, *, repair):
    skipped = 4 * (
        data[where.start : where.start + 4].isalpha() and where.stop - where.start > 4 and rng.random() < 0.9
    )
    change_bytes(rng, data, where.start + skipped, where.stop, addresses=file.addresses)
    if repair:
        file.reseal(data, where.start, where.stop)


def _structure(makers, find, folder):
    """`find(file)` gives the places to change. Now and then two change, since a parser may trust one for the other."""
    prepared = [(file, find(file)) for file in (_made(folder, sample) for sample in makers)]
    assert all(places for _, places in prepared), "a sample lacks the structure"

    def attempt(rng):
        file, places = rng.choice(prepared)
        data, repair = bytearray(file.data), rng.random() < 0.9
        for _ in range(1 + (rng.random() < 0.15)):
            _change(rng, file, data, rng.choice(places), repair=repair)
        _read(rng, folder, data)

    return attempt


def _anywhere(folder):
    files = [_made(folder, sample) for sample in samples.ALL]

    def attempt(rng):
        file = rng.choice(files)
        data, repair = bytearray(file.data), rng.random() < 0.9
        for _ in range(rng.choice([1, 2, 3, 8])):
            start = rng.randrange(len(data))
            _change(rng, file, data, Node(start, min(start + 32, len(data))), repair=repair)
        _read(rng, folder, change_length(rng, data) if rng.random() < 0.1 else data)

    return attempt


def _joined(folder):
    """A damaged file beside a sound one, whose attributes and coordinates it is compared with."""
    files = [_made(folder, sample) for sample in samples.LABELLED]

    def attempt(rng):
        file = rng.choice(files)
        data = bytearray(file.data)
        for _ in range(rng.choice([1, 1, 3])):
            _change(rng, file, data, rng.choice(file.messages * 3 + file.global_heaps()), repair=True)
        paths = [store(folder / "sound.h5", file.data), store(folder / "input.h5", data)]
        with sw.open(paths[1]) as damaged:
            damaged._handle.root().holders_of_references()
        joined = sw.concat(sw.files(paths[:: rng.choice([1, -1])], member="data", order="given"))
        joined.unpacked[-2:, :3, :4].read() if joined.ndim == 3 else None

    return attempt


def _index(libver, signatures, variants, folder):
    prepared = []
    for variant in variants:
        file = _made(folder, samples.sample(libver, samples.array(dtype="u1", **variant)))
        nodes = sealed_nodes(file.data, signatures) if signatures else file.chunk_btrees(len(variant["shape"]))
        prepared.append((file, nodes, values(variant["shape"], "u1"), variant.get("window")))

    def attempt(rng):
        file, nodes, array, window = rng.choice(prepared)
        data, node, repair = bytearray(file.data), rng.choice(nodes), rng.random() < 0.85
        _change(rng, file, data, node, repair=repair)
        _read(rng, folder, data, window=window, expected=array if node.has_checksum and not repair else None)

    return attempt


def _frames(choices, folder):
    """The chunk is the end of the file, and the B-tree key that holds its size and mask has no checksum."""
    prepared = []
    for options in choices:
        for count, dtype in ((203, "i4"), (1501, "u2"), (20_000, "f8")):
            array = values((count,), dtype) // 7
            with h5py.File(folder / "sample.h5", "w") as file:
                stored = file.create_dataset("data", data=array, chunks=(count,), **options)
                mask, chunk = stored.id.read_direct_chunk((0,))
            prepared += [((folder / "sample.h5").read_bytes(), chunk, mask, array, options)] * (1 + 3 * (count < 9999))

    def attempt(rng):
        whole, chunk, mask, array, options = rng.choice(prepared)
        chunk, turn, expected = bytearray(chunk), rng.random(), None
        if turn < 0.85:
            change_bytes(rng, chunk, 0, len(chunk))
        elif turn < 0.95:
            chunk = change_length(rng, chunk)
        else:
            mask = rng.randrange(8)
        if options.get("fletcher32") and len(chunk) > 4 and rng.random() < 0.7:
            chunk[-4:] = _fletcher32(chunk[:-4])
        elif turn < 0.85 and options.get("fletcher32") and options.get("compression") == "gzip":
            expected = array  # two checksums would have to miss the change
        data, key = bytearray(whole) + chunk, whole.index(b"TREE\x01") + 24
        struct.pack_into("<II", data, key, len(chunk), mask)
        struct.pack_into("<Q", data, key + 24, len(whole))
        allow_vector_code(rng.random() < 0.7)
        _read(rng, folder, data, expected=expected)

    return attempt


def _fletcher32(data):
    words = np.frombuffer(bytes(data) + bytes(len(data) % 2), ">u2").astype(np.int64)
    sums = int(words.sum()), int(np.cumsum(words).sum())
    return struct.pack("<HH", *(total and (total - 1) % 65535 + 1 for total in sums))


def _named(*names):
    return [FILTERS[name] for name in names]


_CHECKED = {"fletcher32": True}
_BTREE_1 = [
    {"shape": (5, 6), "chunks": (2, 2), **_CHECKED},
    {"shape": (200,), "chunks": (1,)},
    {"shape": (12, 9, 4), "chunks": (1, 1, 3), "window": np.s_[2:11, 1:9, 0:4]},
]
_BTREE_2 = [
    {"shape": (5, 6), "chunks": (2, 2), "maxshape": (None, None)},
    {"shape": (15, 20), "chunks": (1, 1), "maxshape": (None, None), **_CHECKED},
    {"shape": (25, 25) + (1,) * 18, "chunks": (1,) * 20, "maxshape": (None,) * 20},  # wide records make it deep
]
_FIXED_ARRAY = [
    {"shape": (5, 6), "chunks": (2, 2), "maxshape": (9, 9)},
    {"shape": (40,), "chunks": (1,), **_CHECKED},
    {"shape": (2500,), "chunks": (1,), "window": np.s_[1000:1050,]},  # in pages
]
_EXTENSIBLE_ARRAY = [
    {"shape": (5, 9), "chunks": (2, 2), "maxshape": (5, None), **_CHECKED},
    {"shape": (400,), "chunks": (1,), "maxshape": (None,)},
    {"shape": (140_000,), "chunks": (1,), "maxshape": (None,), "window": np.s_[131_050:131_100,]},  # in pages
]
_BLOSC = [dict(hdf5plugin.Blosc(name, clevel=1)) for name in ("blosclz", "lz4hc", "zlib", "snappy")]


def _messages(*kinds):
    return lambda file: file.of_kind(*kinds)


def _headers(file):
    return [*file.headers, *file.messages, *file.of_kind(_CONTINUATION) * 3]


def _shared(file):
    """A dataset holds only a pointer to such a message, and an attribute holds one to its type."""
    pointers = [message for message in file.messages if message.is_shared]
    tables = [*file.of_kind(_SHARED_TABLE), *file.signed(b"SMTB|SMLI|BT...\x07|FRHP"), *file.direct_blocks]
    return [*pointers * 2, *file.of_kind(_ATTRIBUTE), *tables]


def _huge(file):
    return [*file.signed(b"BT...[\x01-\x04]|FRHP|BTLF"), *file.around(b"attribute", 9, 60)]


def _large_heaps(file):
    collections = [Node(at, at + 32) for at in file.starts(b"GCOL")]
    return [*file.signed(b"FRHP|FHIB|BTLF"), *collections, *file.contiguous_data]


def _mappings(file):
    return [*(each for each in file.heap_objects if each.has_checksum)] * 8 + file.of_kind(_LAYOUT, _DATASPACE)


def _references(file):
    return [*file.contiguous_data, *file.heap_objects, *file.of_kind(_ATTRIBUTE, _DATATYPE)]


_STRUCTURES = {
    "superblock": (samples.SUPERBLOCKS, lambda file: [file.superblock]),
    "object-header-1": (samples.OLD_HEADERS, _headers),
    "object-header-2": (samples.NEW_HEADERS, _headers),
    "symbol-table": (samples.SYMBOL_TABLES, lambda file: file.symbol_tables() * 2 + file.of_kind(_SYMBOL_TABLE)),
    "local-heap": (samples.SYMBOL_TABLES, Structures.local_heaps),
    "link": (samples.LINKS, _messages(_LINK, _LINK_INFO)),
    "fractal-heap": (
        samples.DENSE_LINKS + samples.DENSE_ATTRIBUTES,
        lambda file: file.signed(b"FRHP|FHIB") * 2 + file.direct_blocks,
    ),
    "deflated-heap": (samples.DEFLATED_HEAPS, lambda file: file.signed(b"FRHP|FHIB") + file.around(b"x\1", 0, 40)),
    "large-heap": (samples.LARGE_HEAPS, _large_heaps),
    "btree2-links": (samples.DENSE_LINKS, lambda file: file.signed(b"BT...[\x05\x06]") + file.of_kind(_LINK_INFO)),
    "btree2-attributes": (
        samples.DENSE_ATTRIBUTES,
        lambda file: file.signed(b"BT...[\x08\x09]") + file.of_kind(_ATTRIBUTE_INFO),
    ),
    "btree2-huge": (samples.HUGE_OBJECTS, _huge),
    "attribute": (samples.ATTRIBUTES, _messages(_ATTRIBUTE)),
    "shared-message": (samples.SHARED, _shared),
    "datatype": (samples.DATATYPES, lambda file: file.of_kind(_DATATYPE) * 3 + file.of_kind(_ATTRIBUTE)),
    "dataspace-fill": (samples.LAYOUTS, _messages(_DATASPACE, _FILL, _OLD_FILL)),
    "global-heap": (samples.VARIABLE_LENGTHS, lambda file: file.global_heaps() * 2 + file.contiguous_data),
    "virtual": (samples.VIRTUAL, _mappings),
    "filter-pipeline": (samples.PIPELINES, _messages(_PIPELINE)),
    "library-pipeline": (samples.LIBRARY_PIPELINES, lambda file: file.of_kind(_PIPELINE) * 3 + file.of_kind(_LAYOUT)),
    "external-files": (samples.EXTERNAL_FILES, lambda file: file.of_kind(_EXTERNAL_FILES) * 4 + file.local_heaps()),
    "reference": (samples.REFERENCES, _references),
    "layout": (samples.LAYOUTS, _messages(_LAYOUT)),
    "single-chunk": (samples.SINGLE_CHUNKS, lambda file: file.of_kind(_LAYOUT) * 8 + file.messages),
    "implicit": (samples.IMPLICIT, lambda file: file.of_kind(_LAYOUT) * 4 + file.messages),
}

TARGETS = {
    **{name: partial(_structure, *parts) for name, parts in _STRUCTURES.items()},
    "anywhere": _anywhere,
    "joined": _joined,
    "btree1": partial(_index, "earliest", None, _BTREE_1),
    "btree2": partial(_index, "latest", b"BTHD|BTIN|BTLF", _BTREE_2),
    "fixed-array": partial(_index, "latest", b"FAHD|FADB", _FIXED_ARRAY),
    "extensible-array": partial(_index, "latest", b"EAHD|EAIB|EASB|EADB", _EXTENSIBLE_ARRAY),
    "gzip": partial(_frames, _named("gzip", "shuffle+gzip", "shuffle+gzip+fletcher32")),
    "shuffle-fletcher32": partial(_frames, [*_named("shuffle", "fletcher32"), {"shuffle": True, **_CHECKED}]),
    "lzf": partial(_frames, [*_named("lzf"), {"compression": "lzf", "shuffle": True}]),
    "lz4": partial(_frames, _named("lz4", "lz4 blocks", "shuffle+lz4")),
    "zstd": partial(_frames, [*_named("zstd"), {**FILTERS["zstd"], "shuffle": True}]),
    "blosc": partial(_frames, [*_named("blosc", "blosc zstd"), *_BLOSC, dict(hdf5plugin.Blosc(clevel=0))]),
    "bitshuffle": partial(_frames, _named(*(name for name in FILTERS if name.startswith("bitshuffle")))),
    "library-filters": partial(_frames, samples.LIBRARY_FILTERS),
}


def all_in_one(folder):
    """Every target in turn, so that one process and its caches meet all the files."""
    attempts = []
    for name, target in TARGETS.items():
        (folder / name).mkdir()
        attempts.append(target(folder / name))
    return lambda rng: rng.choice(attempts)(rng)
