"""safetensors: a length, a header in JSON, and flat tensors. An index may spread a model over several such files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from slabwise import _system
from slabwise._base import small_floats
from slabwise._base.errors import BadValueError, RefusedContentError, StorageError
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatArray, FlatRoot, contiguous
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.info import ArrayInfo
from slabwise._formats.json_text import MOST_JSON_BYTES, as_object, as_shape, check_length, invalid, parse_object
from slabwise._formats.node import Node
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.source import LocalPath, Source

IN_A_FOLDER = ("model.safetensors.index.json", "model.safetensors")  # as the transformers library names them
METADATA = "__metadata__"
_PLAIN = {"BOOL": "?", "C64": "<c8", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}
_SMALL_FLOATS = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def is_safetensors(start: bytes) -> bool:
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") < 2**32


@cache
def type_of(dtype: np.dtype[Any]) -> str | None:
    """The safetensors name of a dtype, or None if it has none."""
    if name := small_floats.name_of(dtype):
        return next((kind for kind, own in _SMALL_FLOATS.items() if own == name), None)
    return next((kind for kind, own in _PLAIN.items() if np.dtype(own) == dtype.newbyteorder("<")), None)


def is_safetensors_output(path: str) -> bool:
    """Whether a save to this path writes safetensors. An existing HDF5 file keeps its format."""
    if not path.lower().endswith(".safetensors"):
        return False
    if not os.path.isfile(path):
        return True
    file = LocalFile(path)
    try:
        return is_safetensors(file.read(0, min(file.size, 9))) or Hdf5File.open(file, LocalPath(path)) is None
    except (OSError, Damage):  # it has HDF5's signature, and the writer of that format says what is wrong
        return False


class _Tensor(FlatArray):
    is_tensor = True


def open_safetensors(file: Snapshot) -> FlatRoot:
    try:
        length = int.from_bytes(file.read(0, 8), "little")
        check_length(length)
        header = parse_object(file.read(8, length))
        attributes = as_object(header.pop(METADATA, None) or {}, "metadata")
        tensors = {name: _tensor(name, entry) for name, entry in header.items()}
        reached = 0
        for start, stop in sorted(tensor[2:] for tensor in tensors.values()):
            if start != reached:
                raise Damage("is damaged: its tensors overlap or leave a gap")
            reached = stop
    except Damage as damage:
        raise file.explained(damage, "its safetensors header") from None
    if (size := 8 + length + reached) != file.size:
        raise Damage(f"should have {size:,} bytes, but has {file.size:,}. Was it copied in full?")
    arrays = {
        name: _Tensor(file, name, address, partial(_describe, file, name, address, kind, shape, 8 + length + start))
        for address, (name, (kind, shape, start, _)) in enumerate(tensors.items())
    }
    root = FlatRoot(file, arrays)
    root.attributes = attributes
    return root


def _tensor(name: str, entry: Any) -> tuple[str, Shape, int, int]:
    kind, offsets = as_object(entry, f"tensor {name!r:.80}").get("dtype"), entry.get("data_offsets")
    shape = as_shape(entry.get("shape"), "shape")
    if not isinstance(kind, str) or not isinstance(offsets, list) or [*map(type, offsets)] != [int, int]:
        raise invalid(f"tensor {name!r:.80}", entry)
    start, stop = offsets
    item_bytes = np.dtype(_PLAIN[kind]).itemsize if kind in _PLAIN else 1 + (kind == "BF16")
    if stop < start or ((kind in _PLAIN or kind in _SMALL_FLOATS) and stop - start != math.prod(shape) * item_bytes):
        raise Damage(f"is damaged: the bytes of {name!r:.80} do not match its shape")
    return kind, shape, start, stop


def _describe(file: Snapshot, name: str, address: int, kind: str, shape: Shape, offset: int) -> ArrayInfo:
    if kind in _PLAIN or kind in _SMALL_FLOATS:
        dtype = np.dtype(_PLAIN[kind]) if kind in _PLAIN else small_floats.named(_SMALL_FLOATS[kind])
        return contiguous(file, name, address, shape, dtype, offset)
    info = contiguous(file, name, address, (0,) * len(shape), np.dtype("V1"), 0)
    info.shape, info.refusal = shape, f"has the type {kind!r:.40}, which slabwise does not know"
    return info


class _Parts(Mapping[str, Node]):
    """The tensors of an index. Each file is opened when it is first needed."""

    def __init__(self, index: Source, files: dict[str, str]) -> None:
        self._index, self._files = index, files
        self.opened: dict[str, FlatRoot] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> Node:
        part = self._files[name]
        if (root := self.opened.get(part)) is None or root.file.changed():
            source = self._index.beside(part)
            assert source is not None
            file = source.open()
            try:
                root = self.opened[part] = open_safetensors(file)
            except Damage as damage:
                raise file.explained(damage, "it") from None
        if not root.has(name):
            raise StorageError(f"{self._index} says that {name!r} is in {part}, which does not have it.")
        return root.find(name)


class _Model(FlatRoot):
    def __init__(self, index: Snapshot, parts: _Parts) -> None:
        super().__init__(index, parts)
        self._parts = parts

    def release(self) -> None:
        for node in (self, *self._parts.opened.copy().values()):
            node.file.release()


def open_index(file: Snapshot, source: Source) -> FlatRoot | None:
    """Open the index of a sharded model. None for any other JSON."""
    try:
        index = parse_object(file.read(0, file.size)) if file.size <= MOST_JSON_BYTES else {}
    except Damage:
        return None
    if not isinstance(files := index.get("weight_map"), dict):
        return None
    if source.beside("") is None:
        raise BadValueError("An index of safetensors names the files beside it, so it needs a path or a URL.")
    for part in files.values():
        names = part.split("/") if isinstance(part, str) and part.isprintable() else [""]
        if any(name in ("", "..") or not (name == "." or _system.is_file_name(name)) for name in names):
            raise RefusedContentError(f"{file.path} names the file {part!r:.80}, which is not inside its folder.")
    root = _Model(file, _Parts(source, files))
    root.attributes = metadata if isinstance(metadata := index.get("metadata"), dict) else {}
    return root
