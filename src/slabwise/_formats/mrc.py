"""MRC2014, the images and volumes of electron microscopy (ccpem.ac.uk/mrc-format)."""

from __future__ import annotations

import base64
import io
import warnings
from functools import partial
from typing import Any

import numpy as np

from slabwise._base.errors import RefusedContentError
from slabwise._base.foreign import import_extra
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatArray, FlatRoot, contiguous
from slabwise._formats.lazy_attributes import LazyAttributes
from slabwise._stores.snapshot import Damage, Snapshot

_SUFFIXES = (".mrc", ".mrcs", ".map", ".st", ".ali", ".rec")  # old files have no mark of their own
_FIELDS = {
    "n": ("3i4", 0),
    "mode": ("i4", 12),
    "start": ("3i4", 16),
    "m": ("3i4", 28),
    "cell": ("3f4", 40),
    "angles": ("3f4", 52),
    "axes": ("3i4", 64),
    "range": ("2f4", 76),
    "group": ("i4", 88),
    "extended": ("i4", 92),
    "extended_type": ("S4", 104),
    "version": ("i4", 108),
    "stamp": ("i4", 152),
    "flags": ("i4", 156),
    "origin": ("3f4", 196),
    "labels": ("i4", 220),
    "label": ("(10,)S80", 224),
}
_HEADER = np.dtype(_FIELDS)  # type: ignore[call-overload]
_MARK, _MARK_OFFSET = b"MAP", 208
_ORDERS = {b"\x44\x44": "<", b"\x44\x41": "<", b"\x11\x11": ">"}
_MODES = {0: "i1", 1: "i2", 2: "f4", 4: "c8", 6: "u2", 12: "f2"}
_VOLUME_STACKS = range(401, 631)  # the space groups that mean a stack of volumes
_IMOD, _SIGNED_BYTES, _HALF_BYTES = 1146047817, 1, 16  # IMOD's stamp, and two of its flags
_MRC2014 = range(20140, 30000)  # of versions
_MOST_EXTENDED_BYTES = 2**26


def is_mrc(file: Snapshot) -> bool:
    if file.size < _HEADER.itemsize:
        return False
    return file.read(_MARK_OFFSET, len(_MARK)) == _MARK or file.path.lower().endswith(_SUFFIXES)


def open_mrc(file: Snapshot) -> FlatRoot:
    data = file.read(0, _HEADER.itemsize)
    order = _ORDERS.get(data[_MARK_OFFSET + 4 :][:2])
    if not (order and data[_MARK_OFFSET:].startswith(_MARK) and _parsed(data, order)["mode"] in _MODES):
        order = _guessed_order(data)
    header = _parsed(data, order)
    if (mode := int(header["mode"])) not in _MODES:
        raise RefusedContentError(f"{file.path} has the MRC mode {mode}, which slabwise does not know.")
    if mode == 0 and header["stamp"] == _IMOD and header["flags"] & _HALF_BYTES:
        raise RefusedContentError(f"{file.path} has two values in each byte. Convert it with IMOD's `newstack`.")
    shape, dtype = _shape(header), np.dtype("u1" if mode == 0 and _is_unsigned(header) else order + _MODES[mode])
    info = contiguous(file, "data", 0, shape, dtype, _HEADER.itemsize + int(header["extended"]))
    array = FlatArray(file, "data", 0, lambda: info)
    axes = [abs(axis) - 1 for axis in header["axes"].tolist()]  # which of x, y and z the columns, rows and sections are
    axes = axes if sorted(axes) == [0, 1, 2] else [0, 1, 2]
    array.axis_names = ("Q", *("XYZ"[axis] for axis in reversed(axes)))[-len(shape) :]
    array.attributes = LazyAttributes(file, partial(_attributes, file, header, axes))
    return FlatRoot(file, {"data": array}, main_array="data")


def _is_unsigned(header: Any) -> bool:
    """Bytes are signed since MRC2014. IMOD says which it has, and an older file's range may show it."""
    if header["stamp"] == _IMOD:
        return not header["flags"] & _SIGNED_BYTES
    least, most = header["range"].tolist()
    return int(header["version"]) not in _MRC2014 and bool(0 <= least <= most and 127 < most < 256)


def _attributes(file: Snapshot, header: Any, axes: list[int]) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        voxel_size = (header["cell"] / header["m"]).astype("f4")
    labels = header["label"][: max(header["labels"], 0)]
    found = {
        "voxel_size": voxel_size,  # these vectors are in the order x, y, z
        "origin": header["origin"].astype("f4"),
        "start": header["start"][np.argsort(axes)].astype("i4"),
        "cell_lengths": header["cell"].astype("f4"),
        "cell_angles": header["angles"].astype("f4"),
        "axis_order": header["axes"].astype("i4"),
        "space_group": int(header["group"]),
        "labels": "\n".join(label.partition(b"\0")[0].decode(errors="replace").rstrip() for label in labels),
    }
    if header["stamp"] == _IMOD:  # one of its flags tells the sign of the origin
        found["imod_flags"] = int(header["flags"])
    if size := int(header["extended"]):  # with tilt angles, doses or symmetry
        if size > _MOST_EXTENDED_BYTES:
            raise Damage(f"has an extended header of {size:,} bytes; the limit is {_MOST_EXTENDED_BYTES:,}")
        found["extended_header"] = base64.b64encode(file.read(_HEADER.itemsize, size)).decode()
        found["extended_header_type"] = header["extended_type"].partition(b"\0")[0].decode(errors="replace")
    return found


def _parsed(data: bytes, order: Any) -> Any:
    return np.frombuffer(data, _HEADER.newbyteorder(order))[0]


def _guessed_order(data: bytes) -> str:
    """Let mrcfile guess the byte order of a header that does not state it."""
    interpreter = import_extra("mrcfile.mrcinterpreter", "An MRC file with an unusual header", "mrc")
    without_extended = data[:92] + bytes(4) + data[96:]  # or mrcfile would allocate the extended header
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"mrcfile|numpy\._core\.records")  # it calls what NumPy deprecates
        judged = interpreter.MrcInterpreter(io.BytesIO(without_extended), permissive=True, header_only=True)
    judged._read_only = True  # or it writes to its stream when it is collected
    return "<" if judged.header.dtype["mode"].isnative else ">"


def _shape(header: Any) -> Shape:
    (columns, rows, sections), depth = header["n"].tolist(), int(header["m"][2])
    is_stack = header["group"] in _VOLUME_STACKS
    if min(columns, rows, sections, header["extended"]) < 0 or (is_stack and (depth < 1 or sections % depth)):
        raise Damage("is damaged: its MRC header has impossible sizes")
    if is_stack:
        return sections // depth, depth, rows, columns
    return (rows, columns) if header["group"] == 0 and sections == 1 else (sections, rows, columns)
