"""An array's codecs in order, and the way to undo those that the core cannot take as they are."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.shapes import Shape, grid_of
from slabwise._formats.json_text import as_object, as_shape, invalid
from slabwise._formats.zarr.datatypes import Unknown, extension
from slabwise._formats.zarr.steps import OF_ARRAYS, OF_ELEMENTS, Step
from slabwise._stores.snapshot import Damage

Decode: TypeAlias = Callable[[Any], NDArray[Any]]
STRINGS = ("vlen-utf8", "vlen-bytes")
MOST_CODECS, MOST_SHARD_DEPTH, MOST_CHUNKS_PER_SHARD = 32, 4, 2**22
MOST_STRING_CHUNK_BYTES = 2**31
ABSENT = 2**64 - 1


class Shard(NamedTuple):
    chunk_shape: Shape
    chunks: Shape  # along each axis
    inner: Pipeline
    index_codecs: Pipeline
    is_index_last: bool

    @property
    def index_bytes(self) -> int:
        return 16 * math.prod(self.chunks) + 4 * len(self.index_codecs.steps)


@dataclass
class Pipeline:
    """A chunk is transposed, then becomes bytes, and those pass through the steps."""

    shape: Shape
    order: Shape
    is_big_endian: bool = False
    shard: Shard | None = None
    steps: list[Step] = field(default_factory=list)
    rounding: Step | None = None  # bitround, which only a writer applies

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def is_transposed(self) -> bool:
        return self.order != tuple(sorted(self.order))

    def all_steps(self) -> list[Step]:
        return (self.shard.inner.all_steps() if self.shard else []) + self.steps

    def most_bytes(self, dtype: np.dtype[Any]) -> int:
        """A bound on a chunk's size at any stage of decoding. A filter may widen each element."""
        if dtype.hasobject:
            return MOST_STRING_CHUNK_BYTES
        if self.shard:
            return math.prod(self.shard.chunks) * self.shard.inner.most_bytes(dtype) + self.shard.index_bytes
        widest = 16 if any(step.name in OF_ELEMENTS for step in self.steps) else 0
        return 2 * math.prod(self.shape) * max(dtype.itemsize, widest) + 2**20

    def decoder(self, fill: NDArray[Any]) -> Decode:
        steps = [step.decoder(min(self.most_bytes(fill.dtype), 2**33)) for step in reversed(self.steps)]
        unpack: Decode = partial(_strings if fill.dtype.hasobject else self._numbers, self.stored_shape, fill.dtype)
        if shard := self.shard:
            index = shard.index_codecs.decoder(np.zeros((), "u8"))
            unpack = partial(_whole_shard, shard, index, shard.inner.decoder(fill), fill)

        def decode(data: Any) -> NDArray[Any]:
            for step in steps:
                data = step(data)
            return unpack(data).transpose(np.argsort(self.order))

        return decode

    def _numbers(self, shape: Shape, dtype: np.dtype[Any], data: Any) -> NDArray[Any]:
        if len(data) != (wanted := math.prod(shape) * dtype.itemsize):
            raise Damage(f"is damaged: it holds {len(data):,} bytes instead of {wanted:,}")
        values = np.frombuffer(data, dtype).reshape(shape)
        return values.byteswap() if self.is_big_endian else values


def _strings(shape: Shape, dtype: np.dtype[Any], data: Any) -> NDArray[Any]:
    try:
        return np.array(_native.split_counted(data, math.prod(shape), dtype.kind == "T"), object).reshape(shape)
    except UnicodeDecodeError:
        raise Damage("is damaged: one of its strings is not UTF-8") from None


def _whole_shard(shard: Shard, index: Decode, inner: Decode, fill: NDArray[Any], data: Any) -> NDArray[Any]:
    data, size, sides = memoryview(data), shard.index_bytes, shard.chunk_shape
    table = index(data[-size:] if shard.is_index_last else data[:size])
    shape = [count * side for count, side in zip(shard.chunks, sides, strict=True)]
    whole = np.full(shape, fill, object if fill.dtype.hasobject else fill.dtype)
    for place in np.ndindex(shard.chunks):
        offset, length = table[place].tolist()
        if (offset, length) != (ABSENT, ABSENT):
            if offset + length > len(data):
                raise Damage("is damaged: the index of its shard points past the shard's end")
            where = tuple(slice(at * side, (at + 1) * side) for at, side in zip(place, sides, strict=True))
            whole[where] = inner(data[offset : offset + length])
    return whole


def of_version_2(document: dict[str, Any], shape: Shape, dtype: np.dtype[Any]) -> tuple[Pipeline, str | None]:
    """A version 2 array's pipeline, and the name of its codec for strings if it has one."""
    filters, order = document.get("filters") or [], document.get("order")
    if not isinstance(filters, list) or len(filters) >= MOST_CODECS:
        raise invalid("filters", filters)
    if order not in ("C", "F"):
        raise invalid("order", order)
    pipeline, strings = Pipeline(shape, tuple(range(len(shape)))[:: 1 if order == "C" else -1]), None
    for position, codec in enumerate(filter(None, [*filters, document.get("compressor")])):
        if not isinstance(name := as_object(codec, "codec").get("id"), str):
            raise invalid("codec", codec)
        if name in STRINGS and not position:
            strings = name
        elif name == "bitround":
            pipeline.rounding = None if pipeline.steps else Step(name, {"keepbits": codec.get("keepbits")})
        else:
            settings = {key: codec[key] for key in codec.keys() - {"id"}}
            if name == "shuffle" and re.fullmatch("[0-9]{1,9}", size := str(settings.get("elementsize"))):
                settings["elementsize"] = int(size) or dtype.itemsize  # netCDF's library writes 0, and as text
            pipeline.steps.append(Step.known(name, settings))
    return pipeline, strings


def of_version_3(codecs: Any, shape: Shape, dtype: np.dtype[Any], depth: int = 0) -> Pipeline:
    if not isinstance(codecs, list) or len(codecs) > MOST_CODECS:
        raise invalid("codecs", codecs)
    pipeline, serializer = Pipeline(shape, tuple(range(len(shape)))), None
    for codec in codecs:
        name, settings = extension(codec, "codec")
        name = name.removeprefix("numcodecs.")
        is_serializer = name in ("bytes", "endian", "sharding_indexed", *STRINGS, *OF_ARRAYS)
        if not is_serializer and name not in ("transpose", "bitround"):
            pipeline.steps.append(Step.known(name, settings))
        if (is_serializer or name in ("transpose", "bitround", *OF_ELEMENTS)) != (serializer is None):
            raise Damage(f"is damaged: its codec {name!r} is out of order")
        if name == "transpose":
            _check_filters(pipeline, "before a transposition")
            order = as_shape(settings.get("order"), "order of axes", rank=len(shape))
            if sorted(order) != list(range(len(shape))):
                raise invalid("order of axes", order)
            pipeline.order = tuple(pipeline.order[axis] for axis in order)
        elif name == "bitround" and not pipeline.steps:
            pipeline.rounding = Step(name, settings)
        elif is_serializer:
            _add_serializer(pipeline, serializer := name, settings, dtype, depth)
    if serializer is None:
        raise Damage("is damaged: none of its codecs makes bytes")
    return pipeline


def _add_serializer(pipeline: Pipeline, name: str, settings: dict[str, Any], dtype: np.dtype[Any], depth: int) -> None:
    if name == "sharding_indexed":
        pipeline.shard = _shard(settings, pipeline.stored_shape, dtype, depth)
    elif {"T": STRINGS[0], "O": STRINGS[1]}.get(dtype.kind) != (name if name in STRINGS else None):
        raise Damage(f"is damaged: its codec {name!r} does not suit its data type")
    elif name not in STRINGS and name not in OF_ARRAYS:
        if (endian := settings.get("endian") or "little") not in ("little", "big"):
            raise invalid("byte order", endian)
        pipeline.is_big_endian = endian == "big"
    # These filters are undone on the bytes, which gives the same only if nothing else has changed or cut them.
    if pipeline.steps and (pipeline.shard or pipeline.is_big_endian):
        raise Unknown(
            f"has the codec {pipeline.steps[0].name!r} around a shard or big-endian bytes, which cannot be read"
        )
    long_axes = [axis for axis in pipeline.order if pipeline.shape[axis] > 1]
    if len(long_axes) > 1 and long_axes == sorted(long_axes, reverse=True):
        _check_filters(pipeline, "after a reversal of its axes")
    if name in OF_ARRAYS:
        pipeline.steps.append(Step.known(name, settings))


def _check_filters(pipeline: Pipeline, place: str) -> None:
    """numcodecs flattens a chunk in the order that it has in memory, which the metadata does not always tell."""
    if name := next((step.name for step in pipeline.steps if step.name not in ("astype", "quantize")), None):
        raise Unknown(
            f"has the codec {name!r} {place}, where zarr-python may not read back what it wrote, so the order of its "
            "values is unknown. Write it again without the transposition"
        )


def _shard(settings: dict[str, Any], shape: Shape, dtype: np.dtype[Any], depth: int) -> Shard:
    if depth >= MOST_SHARD_DEPTH:
        raise Damage(f"has shards that are nested past the limit of {MOST_SHARD_DEPTH} levels")
    sides = as_shape(settings.get("chunk_shape"), "inner chunk shape", least=1, rank=len(shape))
    if any(size % side for size, side in zip(shape, sides, strict=True)):
        raise Damage(f"is damaged: its chunks of {sides} do not divide its shards of {shape}")
    chunks, location = grid_of(shape, sides), settings.get("index_location", "end")
    if math.prod(chunks) > MOST_CHUNKS_PER_SHARD:
        raise Damage(f"has {math.prod(chunks):,} chunks in a shard; the limit is {MOST_CHUNKS_PER_SHARD:,}")
    if location not in ("start", "end"):
        raise invalid("index location", location)
    index = of_version_3(settings.get("index_codecs"), (*chunks, 2), np.dtype("u8"), MOST_SHARD_DEPTH)
    if any(step.name != "crc32c" for step in index.steps):
        raise Unknown(
            f"has the codec {index.steps[0].name!r} for the index of its shards, which slabwise does not know"
        )
    return Shard(sides, chunks, of_version_3(settings.get("codecs"), sides, dtype, depth + 1), index, location == "end")
