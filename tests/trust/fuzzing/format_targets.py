"""Zarr's documents, chunks and archives, and the files of netCDF-3, TIFF, MRC and safetensors."""

import io
import json
import logging
import shutil
import warnings
import zipfile

import mrcfile
import numcodecs
import numpy as np
import safetensors.numpy
import tifffile
import zarr
from helpers import values
from trust.fuzzing.mutations import change_bytes, change_json, change_length, change_text
from trust.fuzzing.reading import read, read_everything, store
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec

_ARRAY = values((6, 300), "u2")
_WORDS = ["bytes", "transpose", "sharding_indexed", "vlen-utf8", "crc32c", "blosc", "numcodecs.delta", "string", "r16"]
_WORDS += [
    "big",
    "start",
    "v2",
    "..",
    "NaN",
    "0x7f",
    "|O",
    "<M8[0s]",
    ">U2",
    "complex64",
    "group",
    "F",
    "AAAA",
    "\ud800",
]
_GEO_TAGS = [
    (33550, "d", 3, (30, 30, 0)),
    (33922, "d", 6, (0, 0, 0, 5, 6, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 1026, 34737, 4, 0)),
    (34737, "s", 0, "UTM|"),
    (42112, "s", 0, '<M><Item sample="0" role="scale">0.5</Item></M>'),
    (42113, "s", 0, "255"),
]
_OME = (
    '<OME UUID="a"><Image><Pixels DimensionOrder="XYZCT" SizeX="18" SizeY="20" SizeZ="3" SizeC="1" SizeT="1" '
    'PhysicalSizeX="2"><TiffData PlaneCount="2"><UUID FileName="input.tif">a</UUID></TiffData></Pixels></Image></OME>'
)


def _shards(*codecs, **options):
    return {"serializer": ShardingCodec(chunk_shape=(3, 100), codecs=codecs, **options), "compressors": None}


def _zarr_samples(folder):
    """Each is its files by name, and the array if a checksum covers every byte of its chunk."""
    unchecked, inner = (
        {"index_codecs": [BytesCodec()]},
        ShardingCodec(chunk_shape=(1, 100), index_codecs=[BytesCodec()]),
    )
    kinds = [
        (_ARRAY, {"compressors": Crc32cCodec()}),
        (_ARRAY, _shards(BytesCodec(endian="big"), GzipCodec(), Crc32cCodec())),
        (_ARRAY, _shards(BytesCodec(), ZstdCodec(), index_location="start", **unchecked)),
        (_ARRAY, _shards(inner, **unchecked)),
        (_ARRAY, {"filters": TransposeCodec(order=(1, 0)), "compressors": BloscCodec(cname="lz4", blocksize=512)}),
        (_ARRAY, {"compressors": BloscCodec(cname="zstd", shuffle="bitshuffle", blocksize=512)}),
        (_ARRAY, {"compressors": BloscCodec(cname="blosclz")}),
        (_ARRAY[:, :9].astype("T"), {"compressors": None}),
        (_ARRAY[:, :9].astype("T"), {"zarr_format": 2, "compressors": numcodecs.Blosc()}),
        (_ARRAY.astype("M8[s]"), {"attributes": {"_FillValue": 3}, "dimension_names": ["y", "x"]}),
        (_ARRAY, {"attributes": {"a": ["NaN", 1], "slabwise_attributes": '{"types": {"a": "<f4"}, "_FillValue": 1}'}}),
        (_ARRAY, {"zarr_format": 2, "filters": numcodecs.Shuffle(2)}),
        (values((6, 9), "i2,S2"), {}),
        (values((6, 9), "f4,i1"), {"zarr_format": 2, "compressors": numcodecs.LZ4()}),
        (_ARRAY, {"zarr_format": 2, "filters": numcodecs.Delta("u2"), "compressors": numcodecs.Zlib(), "order": "F"}),
    ]
    for number, (array, options) in enumerate(kinds):
        with warnings.catch_warnings(action="ignore"):
            zarr.create_array(path := folder / f"sample-{number}", data=array, chunks=array.shape, **options)
        files = {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}
        shutil.rmtree(path)
        yield files, array if number < 2 else None


def _stored(folder, number, files):
    for name, data in files.items():
        (path := folder / f"input-{number}.zarr" / name).parent.mkdir(parents=True, exist_ok=True)
        store(path, data)
    return folder / f"input-{number}.zarr"


def _changed_json(rng, text):
    if rng.random() < 0.1:
        return change_text(rng, text.decode(), _WORDS).encode(errors="replace")

    def with_words(value):
        if isinstance(value, dict | list):
            each = value.items() if isinstance(value, dict) else enumerate(value)
            return (
                {key: with_words(item) for key, item in each}
                if isinstance(value, dict)
                else [with_words(item) for _, item in each]
            )
        if type(value) is int and value > 10**99:  # JSON's writer refuses it
            return 10**99
        return rng.choice(_WORDS) if isinstance(value, str) and rng.random() < 0.03 else value

    value = json.loads(text)
    return json.dumps(with_words(change_json(rng, value) if rng.random() < 0.7 else value)).encode()


def _changed(rng, data, stop=None):
    change_bytes(
        rng,
        data := bytearray(data),
        rng.choice([0, 0, max(0, len(data) - 100)]) if stop is None else 0,
        stop or len(data),
    )
    return change_length(rng, data) if rng.random() < 0.1 else data


def _zarr_metadata(folder):
    samples = list(_zarr_samples(folder))

    def attempt(rng):
        files, _ = samples[number := rng.randrange(len(samples))]
        name = "zarr.json" if "zarr.json" in files else ".zarray"
        read_everything(rng, _stored(folder, number, files | {name: _changed_json(rng, files[name])}))

    return attempt


def _zarr_chunks(folder):
    samples = list(_zarr_samples(folder))

    def attempt(rng):
        files, expected = samples[number := rng.randrange(len(samples))]
        name = "c/0/0" if "zarr.json" in files else "0.0"
        read(rng, _stored(folder, number, files | {name: _changed(rng, files[name])}), "data", expected=expected)

    return attempt


def _zarr_zip(folder):
    samples = []
    for number, (files, _) in enumerate(_zarr_samples(folder)):
        with zipfile.ZipFile(
            stream := io.BytesIO(), "w", (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)[number % 2]
        ) as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, archive.compression)
        samples.append(stream.getvalue())

    def attempt(rng):
        data = bytearray(rng.choice(samples))
        change_bytes(
            rng, data, rng.choice([0, data.index(b"PK\1\2"), data.rindex(b"PK\1\2"), data.rindex(b"PK\3\4")]), len(data)
        )
        read_everything(rng, store(folder / "input.zip", data))

    return attempt


def _netcdf3(folder):
    import netCDF4  # only after h5py, which would otherwise take up the plugins of its libhdf5

    samples = []
    for version in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"):
        with netCDF4.Dataset(path := folder / "input.nc", "w", format=version) as file:
            file.title = "text"
            for name, size in {"t": None, "x": 3}.items():
                file.createDimension(name, size)
            file.createVariable("fixed", "f8", "x", fill_value=-1)[:] = 1
            for kind in ("i2", "S1"):
                file.createVariable(kind, kind, ("t", "x"))[:2] = values((2, 3), kind)
        samples.append(path.read_bytes())
    return lambda rng: read_everything(rng, store(path, _changed(rng, rng.choice(samples))))


def _tiff(folder):
    logging.getLogger("tifffile").disabled = True
    samples, image = [], values((2, 20, 18), "u2")
    calibration = {"unit": "um", "spacing": 2, "cf": 0, "c0": 1, "c1": 2, "LUTs": [np.zeros((3, 256), "u1")]}
    for array, options in [
        (image, {}),
        (image, {"imagej": True}),
        (image, {"ome": True, "compression": "zlib", "rowsperstrip": 8, "predictor": True, "byteorder": ">"}),
        (image, {"compression": "lzw", "tile": (16, 16), "bigtiff": True}),
        (image.astype("f4"), {"compression": "lzw", "predictor": True, "metadata": None}),
        (image // 9, {"compression": "packbits", "rowsperstrip": 3, "metadata": None}),
        (image > 99, {"metadata": None}),
        (image.astype("u1"), {"compression": "jpeg", "metadata": None, "extratags": _GEO_TAGS}),
        (image[0].astype("i2"), {"metadata": None, "extratags": _GEO_TAGS}),
        (image.astype("u1"), {"imagej": True, "resolution": (2, 2), "metadata": calibration}),
        (image, {"imagej": True, "truncate": True}),
        (image, {"description": _OME, "metadata": None}),
    ]:
        tifffile.imwrite(stream := io.BytesIO(), array, **options)
        samples.append(stream.getvalue())

    def attempt(rng):
        data = rng.choice(samples)
        read_everything(rng, store(folder / "input.tif", _changed(rng, data, rng.choice([260, 800, len(data)]))))

    return attempt


def _mrc(folder):
    samples = []
    for array in (values((3, 4), "i1"), values((2, 3, 4), ">f4"), values((2, 2, 3, 4), "u2")):
        mrcfile.write(path := folder / "input.mrc", array, overwrite=True)
        samples.append(path.read_bytes())
    extended = bytearray(samples[0] + bytes(8))
    extended[92], extended[152:156] = 8, b"IMOD"
    samples.append(extended)
    return lambda rng: read_everything(rng, store(path, _changed(rng, rng.choice(samples), 228)))


def _safetensors(folder):
    saved = safetensors.numpy.save(
        {"a": values((3, 4), "f4"), "b": values((), "i8"), "c": np.zeros((0, 2))}, {"k": "v"}
    )
    end = 8 + int.from_bytes(saved[:8], "little")
    index = json.dumps({"metadata": {"size": 1}, "weight_map": dict.fromkeys("abc", "part")}).encode()
    store(folder / "part", saved)

    def attempt(rng):
        text, turn = _changed_json(rng, saved[8:end]), rng.random()
        data = len(text).to_bytes(8, "little") + text + saved[end:]
        data = _changed_json(rng, index) if turn < 0.2 else _changed(rng, saved) if turn < 0.4 else data
        read_everything(rng, store(folder / "input.safetensors", data))

    return attempt


TARGETS = {
    "zarr-metadata": _zarr_metadata,
    "zarr-chunks": _zarr_chunks,
    "zarr-zip": _zarr_zip,
    "netcdf3": _netcdf3,
    "tiff": _tiff,
    "mrc": _mrc,
    "safetensors": _safetensors,
}
