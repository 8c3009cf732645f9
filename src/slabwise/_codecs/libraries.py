"""Finds the codecs' C entry points in the wheels of `deflate` and `hdf5plugin`, and hands them to the core."""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path

import deflate
import hdf5plugin

from slabwise import _native
from slabwise._native import Codec

_DEFLATE, _PLUGINS = Path(deflate.__file__).parent, Path(hdf5plugin.PLUGIN_PATH)
_ZLIB = ("libdeflate_alloc_decompressor", "libdeflate_free_decompressor", "libdeflate_zlib_decompress")
_ZSTD = (_PLUGINS, "libh5zstd.*", ("ZSTD_createDCtx", "ZSTD_freeDCtx", "ZSTD_decompressDCtx"))
_LZ4 = (_PLUGINS, "libh5lz4.*", ("LZ4_decompress_safe",))
_NEEDS: dict[Codec, tuple[Path, str, tuple[str, ...]]] = {
    Codec.gzip: (_DEFLATE, "_deflate*.so", _ZLIB),
    Codec.zstd: _ZSTD,
    Codec.lz4: _LZ4,
    Codec.blosc: (_PLUGINS, "libh5blosc.*", ("blosc_decompress_ctx", "blosc_getitem")),
    Codec.bitshuffle_lz4: _LZ4,
    Codec.bitshuffle_zstd: _ZSTD,
}


def missing_entry_point(codec: Codec) -> str | None:
    """Make the codec ready for the core, or say what it lacks."""
    return _load(*_NEEDS[codec]) if codec in _NEEDS else None


@cache
def _load(folder: Path, pattern: str, names: tuple[str, ...]) -> str | None:
    try:
        library = ctypes.CDLL(str(next(folder.glob(pattern))))  # ctypes never unloads it
    except (StopIteration, OSError):
        return f"the library {folder / pattern} cannot be loaded"
    for name in names:
        if not hasattr(library, name):
            return f"the library {folder / pattern} does not export {name}"
        _native.set_entry_point(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0)
    return None
