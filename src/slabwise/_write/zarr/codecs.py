"""Encoding a chunk as its array's document says: in the core where that has the codecs, and otherwise by numcodecs."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, BadValueError, Error, MisfitError, RefusedContentError, StorageError
from slabwise._base.shapes import Shape
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES, Encoding
from slabwise._formats.zarr.datatypes import Unknown
from slabwise._formats.zarr.describe import codecs_of, has_indexed_chunks
from slabwise._formats.zarr.pipeline import ABSENT, Pipeline, Shard
from slabwise._formats.zarr.steps import OF_ARRAYS, OF_ELEMENTS, Step
from slabwise._native import Codec
from slabwise._selection.parts import part_of
from slabwise._stores.snapshot import Damage, as_sentence
from slabwise._write.values.chunking import check_size
from slabwise._write.values.encoder import Encoder
from slabwise._write.zarr.documents import Document

_LENGTH = struct.Struct("<I")
BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
CORE_ENCODES = {Codec.shuffle, Codec.crc32c, Codec.gzip, Codec.gzip_member, Codec.zstd, Codec.blosc}


class Codecs:
    """The codecs of an array's chunks. A shard whose index cannot be used alone counts as one chunk."""

    def __init__(self, document: Document, label: str) -> None:
        try:
            self.fill, pipeline = codecs_of(document)
            self.shard: Shard | None = pipeline.shard if has_indexed_chunks(pipeline) else None
            self._pipeline = self.shard.inner if self.shard else pipeline
            check_size(self._pipeline.shape, self.fill.dtype, label)
            self._encode = _encoder(self._pipeline, self.fill, label)
        except Unknown as unknown:
            raise RefusedContentError(as_sentence(f"{label} {unknown}")) from None
        except Damage as damage:
            raise StorageError(as_sentence(f"{label} {damage}")) from None
        self.dtype, self.label = self.fill.dtype, label
        self.chunks, self.objects = self._pipeline.shape, pipeline.shape  # an object is a shard or a lone chunk
        # Without a fill value, version 2 does not say what an absent chunk holds.
        self.skips_fill = document.get("fill_value") is not None and not self.dtype.hasobject
        self._steps = _all_for_core(self._pipeline, self.dtype)

    def encoder(self, store: Callable[[Shape, Any], object]) -> Encoder[Shape]:
        """A parallel encoder. Pass each chunk through `for_encoder` before adding it."""
        fill, sides = _as_stored(self._pipeline, self.fill), self._pipeline.stored_shape or (1,)
        by_python = self.encode if self._steps is None else None
        return Encoder(self._steps or [], sides, fill, store, skips_fill=self.skips_fill, by_python=by_python)

    def for_encoder(self, elements: NDArray[Any]) -> NDArray[Any]:
        return elements if self._steps is None else np.atleast_1d(_as_stored(self._pipeline, elements))

    def encode(self, elements: NDArray[Any], *, even_if_fill: bool = False) -> Any:
        """Encode one chunk, padded at its far edges with the fill value. None if it need not be stored."""
        chunk = elements
        if elements.shape != self.chunks:
            chunk = self.blank()
            chunk[tuple(map(slice, elements.shape))] = elements
        is_likely = self.skips_fill and not even_if_fill and chunk.flat[:1].tobytes() == self.fill.tobytes()
        if is_likely and chunk.tobytes() == self.fill.tobytes() * chunk.size:
            return None
        try:
            data = self._encode(chunk)
            self._check_kept(elements, data)
        except (Error, MemoryError):
            raise
        except Exception as error:  # each codec raises its own types
            raise RefusedContentError(f"{self.label}: its codecs cannot encode a chunk ({error!s:.100}).") from None
        return data

    def _check_kept(self, elements: NDArray[Any], data: Any) -> None:
        """Raise if a filter has changed values by more than its rounding, as numcodecs does on overflow."""
        if not (steps := [step for step in self._pipeline.all_steps() if step.name in OF_ELEMENTS]):
            return
        back, slack = part_of(self._decode(data), map(slice, elements.shape)), 0.0
        for name, settings in steps:
            slack += 1 / abs(settings["scale"]) if name == "fixedscaleoffset" else 0
            slack += 10.0 ** -settings["digits"] if name == "quantize" else 0
        with np.errstate(all="ignore"):
            is_kept = (back == elements) | ((back != back) & (elements != elements))
            if self.dtype.kind == "f":
                largest = abs(elements[np.isfinite(elements)]).max(initial=0)
                is_kept |= abs(back - elements) <= slack + (2**-10 * largest if not slack else 2**-20 * largest)
        if not is_kept.all():
            names = " and ".join(step.name for step in steps)
            raise MisfitError(f"{self.label}: its filter {names} cannot hold the value {elements[~is_kept].flat[0]}.")

    @cached_property
    def _decode(self) -> Callable[[Any], NDArray[Any]]:
        return self._pipeline.decoder(self.fill)

    def decode(self, data: Any) -> NDArray[Any]:
        """The chunk as a new, writable array."""
        return np.array(self._decode(data), order="C")

    def blank(self) -> NDArray[Any]:
        return np.full(self.chunks, self.fill, object if self.dtype.hasobject else self.dtype)

    @cached_property
    def encode_index(self) -> Callable[[NDArray[Any]], Any]:
        assert self.shard is not None
        return _encoder(self.shard.index_codecs, np.zeros((), "u8"), self.label)

    @cached_property
    def decode_index(self) -> Callable[[Any], NDArray[Any]]:
        assert self.shard is not None
        return self.shard.index_codecs.decoder(np.zeros((), "u8"))


def _as_stored(pipeline: Pipeline, elements: NDArray[Any]) -> NDArray[Any]:
    elements = elements.byteswap() if pipeline.is_big_endian else elements
    return elements.transpose(pipeline.order) if elements.ndim else elements


def blosc_type_size(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.hasobject or dtype.itemsize > 255 else dtype.itemsize


def _blosc_shuffle(step: Step) -> Any:
    return BLOSC_SHUFFLES.get(str(given := step.settings.get("shuffle", 1)), given)


def _for_core(step: Step, dtype: np.dtype[Any]) -> Encoding | None:
    native, settings = step.for_core(), step.settings
    if native is None or native.codec not in CORE_ENCODES or type(level := settings.get("level", 1)) is not int:
        return None
    if native.codec is not Codec.blosc:
        return Encoding(native.codec, native.element_bytes, level=6 if level < 0 and step.name != "zstd" else level)
    is_usual = (
        settings.get("cname", "lz4") == "lz4" and settings.get("clevel") != 0 and _blosc_shuffle(step) in (0, 1, 2)
    )
    return Encoding(Codec.blosc, blosc_type_size(dtype), _blosc_shuffle(step)) if is_usual else None


def _all_for_core(pipeline: Pipeline, dtype: np.dtype[Any]) -> list[Encoding] | None:
    steps = [_for_core(step, dtype) for step in pipeline.steps]
    return (
        None if dtype.hasobject or pipeline.shard or pipeline.rounding or None in steps else list(filter(None, steps))
    )


def _by_core(steps: list[Encoding], shape: Shape, item_bytes: int) -> Callable[[NDArray[Any]], Any]:
    core = _native.ChunkEncoder(steps, shape or (1,), bytes(item_bytes), False)
    return lambda elements: core.encode([np.atleast_1d(elements)], 1)[0]


def _encoder(pipeline: Pipeline, fill: NDArray[Any], label: str) -> Callable[[NDArray[Any]], Any]:
    """A function that encodes one whole chunk, into bytes or a uint8 array."""
    if (natives := _all_for_core(pipeline, fill.dtype)) is not None:
        by_core = _by_core(natives, pipeline.stored_shape, fill.itemsize)
        return lambda chunk: by_core(_as_stored(pipeline, chunk))
    steps = [_step(step, fill.dtype) for step in pipeline.steps]
    rounding = pipeline.rounding.of_numcodecs() if pipeline.rounding and fill.dtype.kind == "f" else None
    if shard := pipeline.shard:
        inner, index = _encoder(shard.inner, fill, label), _encoder(shard.index_codecs, np.zeros((), "u8"), label)

    def encode(chunk: NDArray[Any]) -> Any:
        if rounding is not None:
            rounded = rounding.decode(rounding.encode(np.array(chunk, fill.dtype.name)))
            chunk = rounded.astype(fill.dtype).reshape(chunk.shape)
        data: Any = np.asarray(_as_stored(pipeline, chunk), order="C")
        if shard:
            data = _whole_shard(shard, index, inner, data)
        elif fill.dtype.hasobject:
            data = _length_prefixed(data.ravel().tolist(), fill.dtype.kind == "T", label)
        with np.errstate(all="ignore"):
            for step in steps:
                data = step(data)
        return _bytes(data)

    return encode


def _bytes(data: Any) -> NDArray[np.uint8]:
    return data.ravel().view(np.uint8) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


def _step(step: Step, dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    if (native := _for_core(step, dtype)) is not None:
        return lambda data: _by_core([native], (len(flat := _bytes(data)),), 1)(flat)
    if step.name == "blosc":  # Zarr 3 names its settings differently from numcodecs
        known = {name: step.settings[name] for name in ("cname", "clevel", "blocksize") if name in step.settings}
        codec, size = Step("blosc", known | {"shuffle": _blosc_shuffle(step)}).of_numcodecs(), blosc_type_size(dtype)
        return lambda data: codec.encode(flat.view(f"V{size}") if len(flat := _bytes(data)) % size == 0 else flat)
    codec = step.of_numcodecs()
    return codec.encode if step.name in OF_ELEMENTS | OF_ARRAYS else lambda data: codec.encode(_bytes(data))


def _whole_shard(
    shard: Shard, index: Callable[[Any], Any], inner: Callable[[Any], Any], elements: NDArray[Any]
) -> bytes:
    table, pieces = np.full((*shard.chunks, 2), ABSENT, "u8"), []
    size = 0 if shard.is_index_last else shard.index_bytes
    for place in np.ndindex(shard.chunks):
        where = (slice(at * side, (at + 1) * side) for at, side in zip(place, shard.chunk_shape, strict=True))
        pieces.append(data := inner(part_of(elements, where)))
        table[place] = size, len(data)
        size += len(data)
    return b"".join([*pieces, index(table)] if shard.is_index_last else [index(table), *pieces])


def _length_prefixed(items: list[Any], is_text: bool, label: str) -> bytes:
    """The encoding of vlen-utf8 and vlen-bytes: a count, and then each string after its length."""
    try:
        if set(map(type, items)) != {bytes}:
            items = [item.encode() if isinstance(item, str) else item for item in items]
            if others := [item for item in items if not isinstance(item, bytes)]:
                raise BadTypeError(f"{label} has {others[0]!r:.60}, but among objects only strings can be stored.")
        lengths = list(map(len, items))
        if sum(lengths) + _LENGTH.size * (len(items) + 1) > LARGEST_CHUNK_BYTES:
            raise BadValueError(f"{label}: the strings of one chunk exceed the limit of 1 GiB. Choose smaller chunks.")
        deque(map(bytes.decode, items if is_text else ()), 0)  # only to raise for invalid UTF-8
    except UnicodeError as error:
        raise BadValueError(f"{label}: Zarr's text is UTF-8, which {error.args[1]!r:.60} is not.") from None
    pairs = zip(map(_LENGTH.pack, lengths), items, strict=True)
    return b"".join([_LENGTH.pack(len(items)), *chain.from_iterable(pairs)])
