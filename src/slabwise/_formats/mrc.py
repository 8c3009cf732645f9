"""MRC2014, the images and volumes of electron microscopy (ccpem.ac.uk/mrc-format)."""

from __future__ import annotations

import importlib
import io
import warnings
from typing import Any

import numpy as np

from slabwise._errors import RefusedContentError, missing_extra
from slabwise._formats.flat import FlatArray, FlatRoot, contiguous
from slabwise._formats.info import ArrayInfo
from slabwise._shapes import Shape
from slabwise._stores.snapshot import Damage, Snapshot

_SUFFIXES = (".mrc", ".mrcs", ".map", ".st", ".ali", ".rec")  # old files have no mark of their own
_HEADER = np.dtype(
    {
        "names": [
            "n",
            "mode",
            "start",
            "m",
            "cell",
            "angles",
            "axes",
            "group",
            "extended",
            "origin",
            "labels",
            "label",
        ],
        "formats": ["3i4", "i4", "3i4", "3i4", "3f4", "3f4", "3i4", "i4", "i4", "3f4", "i4", "(10,)S80"],
        "offsets": [0, 12, 16, 28, 40, 52, 64, 88, 92, 196, 220, 224],
    }
)
_MARK, _MARK_OFFSET = b"MAP", 208
_ORDERS = {b"\x44\x44": "<", b"\x44\x41": "<", b"\x11\x11": ">"}
_MODES = {0: "i1", 1: "i2", 2: "f4", 4: "c8", 6: "u2", 12: "f2"}
_VOLUME_STACKS = range(401, 631)  # of space groups


def is_mrc(file: Snapshot) -> bool:
    if file.size < _HEADER.itemsize:
        return False
    return file.read(_MARK_OFFSET, len(_MARK)) == _MARK or file.path.lower().endswith(_SUFFIXES)


def open_mrc(file: Snapshot) -> FlatRoot:
    data = file.read(0, _HEADER.itemsize)
    order = _ORDERS.get(data[_MARK_OFFSET + 4 :][:2])
    if not (order and data[_MARK_OFFSET:].startswith(_MARK) and _parsed(data, order)["mode"] in _MODES):
        order = _judged_order(data)
    header = _parsed(data, order)
    if (mode := int(header["mode"])) not in _MODES:
        raise RefusedContentError(f"{file.path} has the MRC mode {mode}, which slabwise does not know.")
    shape = _shape(header)
    info: ArrayInfo = contiguous(
        file, "data", 0, shape, np.dtype(order + _MODES[mode]), _HEADER.itemsize + int(header["extended"])
    )
    array = FlatArray(file, "data", 0, lambda: info)
    array.axis_names = ("Q", "Z", "Y", "X")[-len(shape) :]
    with np.errstate(all="ignore"):
        voxel_size = (header["cell"] / header["m"]).astype("f4")
    labels = header["label"][: max(header["labels"], 0)]
    array.attributes = {
        "voxel_size": voxel_size,  # these vectors are in the order x, y, z
        "origin": header["origin"].astype("f4"),
        "start": header["start"].astype("i4"),
        "cell_angles": header["angles"].astype("f4"),
        "axis_order": header["axes"].astype("i4"),
        "space_group": int(header["group"]),
        "labels": "\n".join(label.partition(b"\0")[0].decode(errors="replace").rstrip() for label in labels),
    }
    return FlatRoot(file, {"data": array}, main_array="data")


def _parsed(data: bytes, order: Any) -> Any:
    return np.frombuffer(data, _HEADER.newbyteorder(order))[0]


def _judged_order(data: bytes) -> str:
    try:
        interpreter = importlib.import_module("mrcfile.mrcinterpreter")
    except ImportError as error:
        raise missing_extra("An MRC file with an unusual header", "mrc", error) from None
    without_extended = data[:92] + bytes(4) + data[96:]  # for which it would make room
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mrcfile")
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
