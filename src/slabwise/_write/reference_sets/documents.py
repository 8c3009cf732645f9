"""An array's .zarray, in the terms that numcodecs and xarray understand."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._codecs.encoding import Encoding
from slabwise._formats.zarr import datatypes
from slabwise._formats.zarr.pipeline import STRINGS
from slabwise._formats.zarr.steps import OF_THE_CORE
from slabwise._native import Codec
from slabwise._write.reference_sets.grid import Grid
from slabwise._write.reference_sets.pieces import Inexpressible
from slabwise._write.zarr.codecs import CORE_ENCODES
from slabwise._write.zarr.documents import Document

_NAMES = {codec: name for name, codec in OF_THE_CORE.items()}
_CHECKSUM_BYTES = {Codec.fletcher32: 4, Codec.crc32c: 4}


def array_document(grid: Grid, fill: NDArray[Any] | None) -> Document:
    codecs, size = [], grid.chunk_bytes
    for codec, element_bytes, *_ in grid.filters:
        if codec not in _NAMES:
            raise Inexpressible(f"it has the filter {codec.name.replace('_', '-')}, which Zarr lacks")
        if codec is Codec.shuffle and (not size or size % element_bytes):
            raise Inexpressible("its bytes are shuffled after another filter, which numcodecs cannot undo")
        codecs.append({"id": _NAMES[codec]} | ({"elementsize": element_bytes} if codec is Codec.shuffle else {}))
        is_known = size and (codec is Codec.shuffle or codec in _CHECKSUM_BYTES)
        size = size + _CHECKSUM_BYTES.get(codec, 0) if is_known else 0
    if grid.dtype.hasobject:
        codecs.insert(0, {"id": STRINGS[grid.dtype.kind != "T"]})
    return {
        "zarr_format": 2,
        "shape": grid.shape,
        "chunks": grid.sides,
        "dtype": _spelled(grid.dtype),
        "fill_value": None if fill is None else datatypes.fill_as_json(fill),
        "order": "F" if grid.fortran else "C",
        "filters": codecs or None,
        "compressor": None,  # listed among the filters instead, where VirtualiZarr can read it
        "dimension_separator": ".",
    }


def _spelled(dtype: np.dtype[Any]) -> Any:
    if (text := datatypes.numpy_text(dtype)) is not None:
        return text
    raise Inexpressible(f"Zarr's version 2 has no type that is laid out as {dtype} is")


def encodings_for(grid: Grid) -> list[Encoding] | None:
    """None if the core cannot write such chunks."""
    if not CORE_ENCODES.issuperset(each.codec for each in grid.filters):
        return None
    return [Encoding(each.codec, each.element_bytes, level=6) for each in grid.filters]
