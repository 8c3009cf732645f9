"""NumPy's .npy format, versions 1 to 3 (numpy.lib.format)."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slabwise import _native
from slabwise._base.errors import RefusedContentError
from slabwise._base.limits import MOST_DTYPE_DEPTH, MOST_NPY_HEADER_BYTES, MOST_TRAILING_BYTES
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._codecs.filters import StoredFilter
from slabwise._formats.flat import FlatRoot
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._formats.type_text import check_type_text
from slabwise._stores.snapshot import FAULTS, Damage, Snapshot
from slabwise._stores.store import Stored

MAGIC = b"\x93NUMPY"
_DEFLATE = StoredFilter(0, (), "deflate")
_USUAL_HEADER = re.compile(
    r"\{'descr': '([<>|][a-zA-Z][0-9]+)', 'fortran_order': (True|False), "
    r"'shape': \(([0-9]+,|[0-9]+(?:, [0-9]+)+|)\), \}\s*"
)
# A string may lack its end, or the search would start again from each quote inside it, in quadratic time.
_STRING_OR_LONG = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(?<=[0-9])L""", re.DOTALL)
_BETWEEN_STRINGS = re.compile(r"(?:[][(){}:,.+\-\s0-9beru]|True|False|None|#.*)*+")


@dataclass(frozen=True)
class Header:
    shape: Shape
    dtype: np.dtype[Any]
    fortran: bool
    size: int  # the data follows

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(read: Callable[[int, int], bytes]) -> Header:
    start = read(0, 12)
    if not start.startswith(MAGIC):
        raise Damage("is damaged: it does not start as a .npy array does")
    if start[6] not in (1, 2, 3):
        raise Damage(f"has .npy version {start[6]}.{start[7]}; versions 1 to 3 can be read")
    text_start = 10 if start[6] == 1 else 12
    length = int.from_bytes(start[8:text_start], "little")
    if length > MOST_NPY_HEADER_BYTES:
        raise Damage(f"has a header of {length:,} bytes; the limit is {MOST_NPY_HEADER_BYTES:,}")
    text = read(text_start, length)
    try:
        shape, dtype, fortran = _parse(text.decode("utf-8" if start[6] == 3 else "latin-1"))
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError, OverflowError, Warning):
        raise Damage(f"is damaged: its header cannot be understood: {text[:100].strip()!r}") from None
    return Header(shape, dtype, fortran, text_start + length)


def _parse(text: str) -> tuple[Shape, np.dtype[Any], bool]:
    if usual := _USUAL_HEADER.fullmatch(text):  # far faster than the parser, which a loader would run for each file
        sizes = tuple(map(int, usual[3].replace(",", " ").split()))
        fields: Any = {"descr": usual[1], "fortran_order": usual[2] == "True", "shape": sizes}
    else:
        if not _BETWEEN_STRINGS.fullmatch(_STRING_OR_LONG.sub("", text)):  # the parser is slow to refuse f-strings
            raise ValueError
        fields = ast.literal_eval(_STRING_OR_LONG.sub(lambda match: match[1] or "", text))  # Python 2 wrote 2L
        _check_descr(fields["descr"], 0)
    dtype = np.lib.format.descr_to_dtype(fields["descr"])
    shape, fortran = fields["shape"], fields["fortran_order"]
    if not _is_shape(shape) or not isinstance(fortran, bool) or len(fields) != 3 or dtype.shape:
        raise ValueError
    if len(shape) > MOST_AXES:
        raise Damage(f"has a header with {len(shape):,} axes; the limit is {MOST_AXES}")
    if math.prod(max(size, 1) for size in shape) * max(dtype.itemsize, 1) >= 2**63:
        raise Damage("has a header whose shape passes the limit of 2**63 bytes")
    return shape, dtype, fortran


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(type(size) is int and size >= 0 for size in value)


def _check_descr(descr: Any, depth: int) -> None:
    """Only what NumPy writes may reach its parser of types: a text, a type with a shape, or a list of fields."""
    if depth > MOST_DTYPE_DEPTH:
        raise Damage(f"has a header whose type is nested past the limit of {MOST_DTYPE_DEPTH} levels")
    if isinstance(descr, str):
        check_type_text(descr)
        return
    for kind, *shapes in [descr] if isinstance(descr, tuple) else [field[1:] for field in descr]:
        if not all(type(shape) is int or _is_shape(tuple(shape)) for shape in shapes):
            raise ValueError
        _check_descr(kind, depth + 1)


def describe(file: Snapshot, name: str, address: int, stored: Stored) -> ArrayInfo:
    source, offset, available, checksum = stored
    header = read_header(lambda at, count: source.read(offset + at, count))
    if header.dtype.hasobject:
        raise RefusedContentError(
            f"{file.path}: /{name} holds pickled Python objects. slabwise never loads a pickle, since one can run code."
        )
    end = header.size + header.data_bytes
    if end > available:
        raise Damage(f"needs {end:,} bytes, but is cut short after {available:,}. Was it copied in full?")

    if source.is_sequential and available - end > MOST_TRAILING_BYTES:
        raise Damage(f"has {available - end:,} bytes after its array; the limit is {MOST_TRAILING_BYTES:,}")
    if checksum and end < available:  # damage may have shrunk the shape, so that no read would reach the checksum
        checksum.verify()

    storage = Chunks(source, _native.one_location(offset + header.size, header.data_bytes), checksum=checksum)
    sides, filters = tuple(max(side, 1) for side in header.shape), (_DEFLATE,) if source.is_sequential else ()
    return ArrayInfo(
        file, f"/{name}", address, header.shape, header.dtype, sides, False, storage, None, header.fortran, filters
    )


def open_npy(file: Snapshot) -> FlatRoot:
    try:
        return FlatRoot.of_one("data", describe(file, "data", 0, Stored.whole(file)))
    except FAULTS as fault:
        raise file.explained(fault, "/data") from None


def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without h5py's metadata or gaps and reordering among fields, which a .npy header cannot say."""
    if dtype.subdtype:
        return np.dtype((plain_dtype(dtype.base), dtype.shape))
    return np.dtype([(name, plain_dtype(dtype[name])) for name in dtype.names] if dtype.names else dtype.str)


def header_for(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    text = repr({"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}).encode()
    version, width = (1, 2) if text.isascii() and len(text) < 65_000 else (3, 4)
    text += b" " * (-(len(text) + 9 + width) % 64) + b"\n"
    return MAGIC + bytes([version, 0]) + len(text).to_bytes(width, "little") + text
