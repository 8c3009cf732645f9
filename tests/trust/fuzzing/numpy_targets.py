"""The headers of .npy files, and the lists, headers and streams of .npz archives."""

import io
import re
import struct
import zipfile

import numpy as np
from helpers import values
from trust.fuzzing.mutations import change_bytes, change_length, change_text
from trust.fuzzing.reading import read, store

_WORDS = [*"()[]{},:'\"\\-L0 \n#é\0", "True", "None", "1e9", "()", "(0,)", "('x', 'O')", "('', 'V3')", "f'{x}'"]
_TYPES = ["V0", "S0", "U0", "U", "V2147483647", "S99999999999", "O", "T", "f16", "c32", "f3", "a4", "?", "i4,f8", "3i2"]
_TYPES += ["(2,0)i4", "M8", "M8[2D]", "m8[s/4]", "m8[s/0]", "M8[0s]", "M8[Y/4294967296]", "M8[9999999999s]", "", ","]
_ARRAYS = [
    values((6, 7)),
    values((3, 4, 5), ">f8").T,
    values((), "c8"),
    values((0, 3), "u1"),
    values((9,), "M8[ms]"),
    values((4,), "U3"),
    values((5,), np.dtype([("a", "u1"), ("b", "f4", (2, 2)), ("c", [("d", "S3")])], align=True)),
]


def _saved(array):
    np.lib.format.write_array(stream := io.BytesIO(), array)
    return stream.getvalue()


def _changed_npy(rng, saved):
    end = saved.index(b"\n") + 1
    if rng.random() < 0.2:
        change_bytes(rng, data := bytearray(saved), 0, end)
        return change_length(rng, data) if rng.random() < 0.3 else data
    text, turn = saved[10:end].decode().strip(), rng.random()
    if turn < 0.4:
        text = change_text(rng, text, _WORDS)
    else:  # it stays a literal, and so gets past the parser
        start, stop = rng.choice([*re.finditer(r"'[<>|][^']*'|(?<=[( ])[0-9]+|True|False|\([0-9, ]*\)", text)]).span()
        new = rng.choice([repr(rng.choice(_TYPES)), str(rng.choice([0, 1, 2, 3, 2**31, 2**62])), rng.choice(_WORDS)])
        new = rng.choice([new, new, f"({new},)", f"({text[start:stop]}, {new})", f"[('x', {new})]"])
        text = text[:start] + new + text[stop:]
    version, header = rng.choice([1, 2, 3]), text.encode()
    length = struct.pack("<H", len(header) % 2**16) if version == 1 else struct.pack("<I", len(header))
    return saved[:6] + bytes([version, 0]) + length + header + saved[end:]


def _archive(member, method, *, zip64=False):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in (("data.npy", member), ("é.npy", _saved(_ARRAYS[0]))):
            (entry := zipfile.ZipInfo(name)).compress_type = method
            with archive.open(entry, "w", force_zip64=zip64) as stored:
                stored.write(data)
    return stream.getvalue()


def _npy(folder):
    samples = [_saved(array) for array in _ARRAYS]
    return lambda rng: read(rng, store(folder / "input.npy", _changed_npy(rng, rng.choice(samples))), "data")


def _npz(folder):
    def attempt(rng):
        array, method = rng.choice(_ARRAYS), rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        if rng.random() < 0.3:  # the archive and its CRC are right, around a damaged member
            return read(rng, store(folder / "input.npz", _archive(_changed_npy(rng, _saved(array)), method)), "data")
        data = bytearray(_archive(_saved(array), method, zip64=rng.random() < 0.5))
        starts = [found.start() for found in re.finditer(b"PK(\1\2|\3\4|\5\6)", data)]
        contents = (30 + sum(struct.unpack_from("<HH", data, 26)), starts[1])
        where = rng.choice([contents, contents, *zip(starts, [*starts[1:], len(data)], strict=True)])
        change_bytes(rng, data, *where)
        # A change to the contents must meet the CRC, once there is anything to read.
        expected = array if where == contents and array.size else None
        return read(rng, store(folder / "input.npz", data), "data", expected=expected)

    return attempt


TARGETS = {"npy": _npy, "npz": _npz}
