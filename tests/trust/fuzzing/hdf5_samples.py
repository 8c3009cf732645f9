"""Small, sound files to mutate. A sample is a function that writes one at a path, the same in every run."""

import ctypes
import os

import h5py
import hdf5plugin
import numpy as np
from h5py import h5d, h5f, h5g, h5p, h5s, h5t, h5z
from helpers import FILTERS, values, write

_libhdf5 = ctypes.CDLL(h5p.__file__)
_TRACKED = h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED


def _call(name, plist, *numbers):
    assert getattr(_libhdf5, name)(ctypes.c_int64(plist.id), *numbers) == 0


def sample(libver, fill, *, user_block=0, sizes=(8, 8), ordered=False, istore_k=None, shared=None, dense=False):
    """`fill(file)` writes the objects. `shared` is the most messages that a list may hold, before a B-tree does."""

    def make(path):
        creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
        access.set_libver_bounds(getattr(h5f, f"LIBVER_{libver.upper()}"), h5f.LIBVER_LATEST)
        access.set_meta_block_size(0)
        creation.set_obj_track_times(False)
        creation.set_userblock(user_block)
        creation.set_sizes(*sizes)
        creation.set_link_creation_order(_TRACKED * ordered)
        creation.set_attr_creation_order(_TRACKED * ordered)
        if istore_k:
            _call("H5Pset_istore_k", creation, istore_k)
        if dense:
            creation.set_attr_phase_change(0, 0)
            _call("H5Pset_link_phase_change", creation, 0, 0)
        if shared is not None:
            _call("H5Pset_shared_mesg_nindexes", creation, 1)
            _call("H5Pset_shared_mesg_index", creation, 0, sum(1 << kind for kind in (1, 3, 5, 11, 12)), 1)
            _call("H5Pset_shared_mesg_phase_change", creation, shared, 0)
        with h5py.File(h5f.create(os.fsencode(path), fcpl=creation, fapl=access)) as file:
            fill(file)

    return make


def _in_both(*fills, **options):
    return [sample(libver, fill, **options) for libver in ("earliest", "latest") for fill in fills]


def creation(*, early=False, compact=False):
    made = h5p.create(h5p.DATASET_CREATE)
    made.set_obj_track_times(False)
    if early:
        made.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    if compact:
        made.set_layout(h5d.COMPACT)
    return made


def array(shape, dtype="i4", *, window=..., early=False, compact=False, **options):
    def fill(file):
        stored = file.create_dataset("data", shape, dtype, dcpl=creation(early=early, compact=compact), **options)
        stored[window] = values(shape, dtype)[window]

    return fill


def _nested(file):
    file["group/data"] = np.arange(3)
    file.attrs["a"] = 1


def _continued(file):
    stored = file.create_dataset("data", data=np.arange(3), fillvalue=5, track_order=file.libver[0] != "earliest")
    for number in range(3):
        file[f"between {number}"] = np.dtype("i2")  # keeps the header from growing in place
        stored.attrs[f"attribute {number}"] = np.arange(30)


def _links(count, width=1):
    def fill(file):
        file["type"] = np.dtype("i2")  # the cheapest object to visit
        for number in range(count):
            file[f"{number:0{width}}"] = file["type"] if number % 3 else h5py.SoftLink("/type")

    return fill


def _each_link(file):
    write(os.path.join(os.path.dirname(file.filename), "other.h5"), np.arange(2))
    file["é"] = np.arange(3)
    file.update(soft=h5py.SoftLink("/é"), far=h5py.ExternalLink("other.h5", "data"))


def _deflated_links(width):
    def fill(file):
        made = h5p.create(h5p.GROUP_CREATE)
        made.set_obj_track_times(False)
        _call("H5Pset_link_phase_change", made, 0, 0)
        _call("H5Pset_deflate", made, 1)
        group = h5py.Group(h5g.create(file.id, b"group", gcpl=made))
        group.update({f"{number:0{width}}": h5py.SoftLink("/") for number in range(3)})

    return fill


def _cycle(file):
    file.create_group("group")["up"] = file["/"]


def _attributes(count, length=2):
    return lambda file: file.attrs.update({f"attribute {n}": np.arange(length, dtype="i2") for n in range(count)})


def _each_attribute(file):
    file["type"] = np.dtype(">u2")
    file.attrs.update({"attribute é": "text", "attribute 1": np.ones((2, 3), "f4"), "attribute 2": h5py.Empty("i1")})
    file.attrs.create("attribute 3", [1, 2], dtype=file["type"])


def _committed(file):
    file["type"] = np.dtype([("a", "u1"), ("b", ">f4")])
    file.create_dataset("data", (2,), file["type"]).attrs.create(
        "a", np.zeros(1, file["type"].dtype), dtype=file["type"]
    )


def _repeated(file):
    for name in ("one", "two"):
        file.create_dataset(name, data=np.arange(4), chunks=(4,), shuffle=True, fillvalue=3).attrs["same"] = [1, 2]


def _typed(data):
    def fill(file):
        file["data"] = data
        file["data"].attrs["a"] = data[:1]

    return fill


def _stored_as(stored):
    def fill(file):
        dataset = h5d.create(file.id, b"data", stored, h5s.create_simple((3,)), creation())
        dataset.write(h5s.ALL, h5s.ALL, values((3,), f"V{stored.get_size()}"), stored)

    return fill


def _space_padded():
    stored = h5t.C_S1.copy()
    stored.set_size(4)
    stored.set_strpad(h5t.STR_SPACEPAD)
    return stored


def _narrow(kind, precision):
    stored = kind.copy()
    stored.set_precision(precision)
    stored.set_offset(1)
    return stored


def _odd_float():
    stored = h5t.IEEE_F32BE.copy()
    stored.set_fields(23, 16, 7, 0, 16)
    stored.set_precision(24)
    stored.set_ebias(63)
    return stored


def nbit():
    made = creation()
    made.set_filter(h5z.FILTER_NBIT)
    return {"dcpl": made}


def _packed(stored):
    def fill(file):
        (made := nbit()["dcpl"]).set_chunk((32,))
        dataset = h5d.create(file.id, b"data", stored, h5s.create_simple((40,)), made)
        dataset.write(h5s.ALL, h5s.ALL, values((40,), f"V{stored.get_size()}"), stored)

    return fill


def _narrow_record():
    stored = h5t.create(h5t.COMPOUND, 9)
    stored.insert(b"a", 0, _narrow(h5t.STD_I32BE, 17))
    stored.insert(b"b", 4, h5t.array_create(_narrow(h5t.STD_U16LE, 5), (2,)))
    stored.insert(b"c", 8, h5t.C_S1)
    return stored


def _without_elements(file):
    file.attrs["attribute"] = file["data"] = np.empty((2, 0, 3, 4), "f8")


def _rows(dtype):
    rows = np.empty(3, h5py.vlen_dtype(np.dtype(dtype)))
    rows[:] = [values((count,), dtype) for count in (1, 2, 5)]
    return rows


def _text_fill(file):
    file.create_dataset("data", (3,), h5py.string_dtype(), fillvalue=b"fill")[1] = "é"


def _references(file):
    target = file.create_dataset("group/target", data=np.arange(16, dtype="u1").reshape(4, 4))
    file.create_dataset("data", data=[target.ref, target.parent.ref], dtype=h5py.ref_dtype)
    file.attrs["reference"] = target.ref


def _labelled(file):
    data = file.create_dataset("data", data=values((2, 3, 4), "i2"), chunks=(1, 3, 4))
    data.attrs.update(scale_factor=0.5, valid_range=np.int16([0, 99]), units="K", coordinates="height")
    file["height"], file.attrs["first"] = 2.0, data.ref
    for axis, (name, options) in enumerate({"time": {}, "y": {"chunks": (2,), "compression": "gzip"}, "x": {}}.items()):
        scale = file.create_dataset(name, data=np.arange(data.shape[axis], dtype="f4"), **options)
        scale.attrs["units"] = "m" if axis else "hours since 2020-01-01 06:00:00"
        scale.make_scale(name), data.dims[axis].attach_scale(scale)


def _regions(file):
    target = file.create_dataset("target", data=np.arange(16, dtype="u1").reshape(4, 4))
    regions = [target.regionref[key] for key in (np.s_[::2, 1:], np.s_[[0, 1, 3], 0], np.eye(4, dtype=bool))]
    file.create_dataset("data", data=regions, dtype=h5py.regionref_dtype)


def _external(file):
    """Such names are relative to the current folder."""
    file.create_dataset(
        "data", data=np.arange(12, dtype="i2"), external=[("a.raw", 4, 10), ("b.raw", 0, h5f.UNLIMITED)]
    )


def _space(shape, largest, *slabs):
    space = h5s.create_simple(shape, largest)
    for number, slab in enumerate(slabs):
        space.select_hyperslab(*slab, op=h5s.SELECT_OR if number else h5s.SELECT_SET)
    return space


def _virtual(shape, largest, *mappings):
    """Each mapping is (slabs here, file, dataset, slabs there). Every source has the shape (2, 4)."""

    def fill(file):
        file.create_dataset("near", data=values((2, 4)), maxshape=largest and (None, 4))
        for number in range(2):
            write(os.path.join(os.path.dirname(file.filename), f"far{number}.h5"), values((2, 4)))
        made = creation()
        for here, source, name, there in mappings:
            there = _space((2, 4), largest if there else None, *there)
            made.set_virtual(_space(shape, largest, *here), source, name, there)
        h5d.create(file.id, b"data", h5t.NATIVE_INT32, _space(shape, largest), made)

    return fill


_RECORD = [("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "S3")])]
_TEXTS = np.array(["", "é", "three words here"], h5py.string_dtype())
_TEXT_RECORDS = np.array([(1, "a"), (2, "bc")], [("n", "i2"), ("s", h5py.string_dtype())])
_FIXED_TYPES = [">i2", "f2", ">f8", "?", "c8", "S3", "V3", _RECORD, h5py.enum_dtype({"A": 1, "B": 2}, ">i2")]
_GROWING, _ALL_ROWS = (h5s.UNLIMITED, 4), ((0, 0), (h5s.UNLIMITED, 1), (1, 1), (1, 4))

SUPERBLOCKS = [
    sample(libver, _nested, **options)
    for libver, options in [
        ("earliest", {}),
        ("earliest", {"user_block": 512, "sizes": (4, 4)}),
        ("earliest", {"istore_k": 5}),  # version 1
        ("v18", {}),
        ("v18", {"istore_k": 5, "user_block": 512}),  # with an extension
        ("latest", {}),
        ("latest", {"sizes": (4, 4)}),
    ]
]
OLD_HEADERS = [sample("earliest", _continued), sample("earliest", _nested, sizes=(4, 4))]
NEW_HEADERS = [sample("latest", _continued), sample("v18", _nested, sizes=(4, 4), ordered=True)]
SYMBOL_TABLES = [
    *(sample("earliest", fill) for fill in (_nested, _links(3), _links(3), _links(12), _cycle)),
    sample("earliest", _links(3), sizes=(4, 4), user_block=512),
]
LINKS = [*_in_both(_each_link), sample("latest", _each_link, ordered=True), sample("v18", _links(2, 300), sizes=(4, 4))]
DENSE_LINKS = [
    sample("latest", _each_link, dense=True),
    sample("latest", _links(3), dense=True, ordered=True),
    sample("v18", _links(2), dense=True, sizes=(4, 4)),
    sample("latest", _links(4, 300), dense=True),  # an indirect block
    sample("latest", _links(47), ordered=True),  # an internal node
]
LARGE_HEAPS = [
    sample("latest", _links(140, 4000), dense=True),  # an indirect block in another
    sample("latest", lambda file: file.create_dataset("data", data=["x" * 2**20, "y"])),  # too large to hold
]
DEFLATED_HEAPS = [sample("latest", _deflated_links(width)) for width in (1, 300)]
ATTRIBUTES = [
    *_in_both(_each_attribute, _without_elements),
    sample("v18", _each_attribute, ordered=True, sizes=(4, 4)),
]
DENSE_ATTRIBUTES = [
    sample("latest", _each_attribute, dense=True),
    sample("v18", _attributes(2), dense=True, ordered=True, sizes=(4, 4)),
    sample("latest", _attributes(3, 300), dense=True),  # an indirect block
    sample("latest", _attributes(31), ordered=True),  # an internal node
]
HUGE_OBJECTS = [
    sample("latest", _attributes(2, 2100), dense=True),
    sample("v18", _attributes(1, 2100), dense=True, ordered=True, sizes=(4, 4)),
    sample("latest", _links(2, 4200), dense=True),
]
SHARED = [*_in_both(_committed), *_in_both(_repeated, shared=20), sample("latest", _repeated, shared=0)]
VARIABLE_LENGTHS = [
    *_in_both(*map(_typed, (_TEXTS, _rows("i2"), _rows([("a", "u1"), ("b", "f4")]), _TEXT_RECORDS)), _text_fill),
    sample("latest", _typed(_TEXTS), sizes=(4, 4)),
]
DATATYPES = [
    *_in_both(*(_typed(values((3,), dtype)) for dtype in _FIXED_TYPES)),
    *_in_both(_typed(np.arange(3).astype(h5py.opaque_dtype(np.dtype("M8[s]")))), _committed),
    *_in_both(*map(_stored_as, (h5t.STD_B16BE, _space_padded(), h5t.array_create(h5t.STD_I16LE, (2, 3))))),
    *([sample("latest", _stored_as(h5t.COMPLEX_IEEE_F32LE))] if hasattr(h5t, "COMPLEX") else []),
    *(sample("latest", _stored_as(stored)) for stored in (_narrow(h5t.STD_I32BE, 17), _odd_float(), _narrow_record())),
    *VARIABLE_LENGTHS,
]
REFERENCES = _in_both(_references, _regions)
EXTERNAL_FILES = _in_both(_external)
VIRTUAL = _in_both(
    _virtual(
        (5, 4), None, ([((0, 0), (2, 4))], b".", b"near", []), ([((2, 0), (2, 4), (2, 1))], b"far0.h5", b"data", [])
    ),
    _virtual((3, 4), None, ([((0, 0), (1, 3)), ((2, 1), (1, 2))], b".", b"near", [((0, 0), (1, 4)), ((1, 2), (1, 1))])),
    _virtual((2, 4), _GROWING, ([_ALL_ROWS], b".", b"near", [_ALL_ROWS])),
    _virtual((0, 4), _GROWING, ([((0, 0), (h5s.UNLIMITED, 1), (2, 1), (2, 4))], b"far%b.h5", b"data", [])),
)
LAYOUTS = [
    *_in_both(
        array((6, 7), fillvalue=5),
        array((9,), _RECORD),
        array((2, 0, 3)),
        array((6, 7), compact=True),
        array((6, 7), chunks=(2, 3), fillvalue=5, window=np.s_[0:4, 0:7], **FILTERS["shuffle+gzip"]),
        array((6, 70), chunks=(2, 64), maxshape=(None, 70), **FILTERS["bitshuffle-lz4"]),
    ),
    sample("latest", array((6, 7), chunks=(2, 3), maxshape=(None, None))),
]
SINGLE_CHUNKS = [
    sample("latest", array((9, 9), chunks=(9, 9), **FILTERS[kind])) for kind in ("none", "gzip", "fletcher32", "lz4")
]
IMPLICIT = [sample("latest", array((9, 11), chunks=(2, 3), maxshape=most, early=True)) for most in ((9, 11), (12, 20))]
PIPELINES = _in_both(
    *(
        array((40,), chunks=(32,), **FILTERS[kind])
        for kind in ("shuffle+gzip+fletcher32", "lzf", "shuffle+lz4", "zstd", "blosc", "bitshuffle-lz4")
    )
)
LIBRARY_FILTERS = [
    {"scaleoffset": 0},
    {"scaleoffset": 0, "compression": "gzip"},
    {"compression": "szip"},
    dict(hdf5plugin.BZip2()),
]
LIBRARY_PIPELINES = [
    *(sample("latest", array((40,), chunks=(32,), **options)) for options in LIBRARY_FILTERS),
    sample("latest", array((40,), "f4", chunks=(32,), scaleoffset=2, fillvalue=3)),
    *(sample("latest", _packed(stored)) for stored in (_narrow(h5t.STD_I32BE, 17), _narrow_record())),
]
ALL = [
    *SUPERBLOCKS + OLD_HEADERS + NEW_HEADERS + SYMBOL_TABLES + LINKS + DENSE_LINKS + ATTRIBUTES + DENSE_ATTRIBUTES,
    *DEFLATED_HEAPS + LIBRARY_PIPELINES,
    *HUGE_OBJECTS + SHARED + DATATYPES + REFERENCES + EXTERNAL_FILES + VIRTUAL + LAYOUTS + IMPLICIT + PIPELINES,
]
LABELLED = _in_both(_labelled)
