"""The codecs that turn one run of bytes into another: by the core where it has them, and otherwise by numcodecs."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slabwise import _native
from slabwise._base.errors import missing_extra
from slabwise._codecs.filters import BLOSC_COMPRESSORS, Filter, StoredFilter
from slabwise._formats.json_text import invalid
from slabwise._formats.zarr.datatypes import Unknown, numpy_dtype
from slabwise._native import Codec
from slabwise._stores.snapshot import Damage

OF_THE_CORE = {
    "blosc": Codec.blosc,
    "crc32c": Codec.crc32c,
    "fletcher32": Codec.fletcher32,
    "gzip": Codec.gzip_member,
    "lz4": Codec.lz4_block,
    "shuffle": Codec.shuffle,
    "zlib": Codec.gzip,
    "zstd": Codec.zstd,
}
# A plug-in might run what it decodes, so only these are looked up.
OF_ELEMENTS = frozenset({"astype", "delta", "fixedscaleoffset", "packbits", "quantize"})
OF_ARRAYS = frozenset({"pcodec", "zfpy"})
_OF_PYTHON = ("bz2", "lzma")  # modules of the standard library that some builds lack
_OF_BYTES = frozenset({"adler32", "base64", "bz2", "crc32", "jenkins_lookup3", "lzma"})
_KNOWN = OF_THE_CORE.keys() | OF_ELEMENTS | OF_ARRAYS | _OF_BYTES
_FIRST_ROOM_BYTES = 2**16


class Step(NamedTuple):
    name: str
    settings: dict[str, Any]

    @classmethod
    def known(cls, name: str, settings: dict[str, Any]) -> Step:
        if name == "pickle":
            raise Unknown("has the codec 'pickle'. slabwise never loads a pickle, since one can run code")
        if name not in _KNOWN:
            raise Unknown(f"has the codec {name!r:.80}, which slabwise does not know")
        for key, value in settings.items():
            if key.endswith("type") and value is not None and name in OF_ELEMENTS:
                numpy_dtype(value if not isinstance(value, str) or value[:1] in "<>|" else _spelled(value))
        return cls(name, settings)

    @property
    def shown(self) -> StoredFilter:
        return StoredFilter(0, (), "gzip" if self.name == "zlib" else self.name)

    def for_core(self) -> Filter | None:
        codec = OF_THE_CORE.get(self.name)
        if codec is None or self.settings.get("location") == "start":
            return None
        if codec is Codec.blosc:
            return Filter(codec, 1, BLOSC_COMPRESSORS.get(str(self.settings.get("cname", "lz4")), 0))
        size = self.settings.get("elementsize", 4) if codec is Codec.shuffle else 1
        if type(size) is not int or size >= 2**31:
            raise invalid("shuffle's element size", size)
        return Filter(codec, max(size, 1))

    def decoder(self, most_bytes: int) -> Callable[[Any], Any]:
        if native := self.for_core():
            return partial(_by_core, native, most_bytes)
        if self.name in _OF_PYTHON:  # numcodecs would not stop a decompression bomb
            try:
                module = importlib.import_module(self.name)
            except ImportError:
                raise Unknown(f"has the codec {self.name!r}, but this Python was built without that module") from None
            return partial(self._guarded, partial(self._by_python, module, most_bytes))
        return partial(self._guarded, self.of_numcodecs().decode)

    def of_numcodecs(self) -> Any:
        try:
            numcodecs = importlib.import_module("numcodecs")
            if self.name in OF_ARRAYS:  # each needs a package of its own
                importlib.import_module(self.name)
        except ImportError as error:
            if self.name in OF_ARRAYS:
                raise Unknown(f"has the codec {self.name!r}: pip install 'numcodecs[{self.name}]'") from None
            raise missing_extra(f"The codec {self.name!r}", "zarr", error) from None
        try:
            return numcodecs.get_codec({**self.settings, "id": self.name})
        except Exception as error:
            raise Unknown(f"has the codec {self.name!r} with settings that numcodecs refuses ({error})") from None

    @property
    def library(self) -> str | None:
        return None if self.for_core() else self.name if self.name in _OF_PYTHON else "numcodecs"

    def _by_python(self, module: Any, most_bytes: int, data: Any) -> bytes:
        if self.name == "bz2":
            state = module.BZ2Decompressor()
        else:
            form = self.settings.get("format", module.FORMAT_XZ)
            filters = self.settings["filters"] if form == module.FORMAT_RAW else None
            state = module.LZMADecompressor(form, filters=filters)
        decoded: bytes = state.decompress(data, most_bytes + 1)
        if not state.eof or state.unused_data:
            raise ValueError("it does not end where it should")
        return decoded

    def _guarded(self, decode: Callable[[Any], Any], data: Any) -> Any:
        try:
            decoded = decode(data)
            return decoded.ravel("A").view(np.uint8) if isinstance(decoded, np.ndarray) else decoded
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own kinds
            raise Damage(f"is damaged: its {self.name} data is invalid ({error!s:.100})") from None


def _spelled(name: str) -> str:
    """numcodecs also takes names such as "float32"."""
    return np.dtype(name).str if name in np.sctypeDict and name.isalnum() else name


def _by_core(native: Filter, most_bytes: int, data: Any) -> bytes:
    """Decode into ever larger buffers, since the size is unknown and too small a buffer looks like damage."""
    room = _FIRST_ROOM_BYTES + 8 * len(data)
    while room < most_bytes and room < 2**16 * len(data):
        try:
            return _native.undo_filter(*native, data, room)
        except Damage:
            room *= 16
    return _native.undo_filter(*native, data, min(room, most_bytes))
