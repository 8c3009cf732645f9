"""HDF5's registered filters, as settings for the core."""

from __future__ import annotations

from typing import NamedTuple

from slabwise._native import Codec

_CODECS = {
    1: Codec.gzip,
    2: Codec.shuffle,
    3: Codec.fletcher32,
    32000: Codec.lzf,
    32001: Codec.blosc,
    32004: Codec.lz4,
    32008: Codec.bitshuffle,
    32015: Codec.zstd,
}
_OTHER_NAMES = {4: "szip", 5: "nbit", 6: "scaleoffset", 305: "lzo", 307: "bzip2", 32013: "zfp", 32026: "blosc2"}
_INSIDE_BITSHUFFLE = {0: Codec.bitshuffle, 2: Codec.bitshuffle_lz4, 3: Codec.bitshuffle_zstd}

# Each compressor's code in a Blosc frame, in the order of the HDF5 filter's numbers. It only decides where to decode.
BLOSC_COMPRESSORS = {"blosclz": 0, "lz4": 1, "lz4hc": 1, "snappy": 2, "zlib": 3, "zstd": 4}


class Filter(NamedTuple):
    codec: Codec
    element_bytes: int = 1
    block_elements: int = 0  # for a predictor, those of a row; for Blosc, its number in `BLOSC_COMPRESSORS`
    samples: int = 1  # how many elements back a predictor looks


class StoredFilter(NamedTuple):
    """An entry of a dataset's filter pipeline."""

    number: int
    parameters: tuple[int, ...]
    stored_name: str

    @property
    def name(self) -> str:
        if decodable := self._settings():
            return decodable.codec.name.replace("_", "-")
        return _OTHER_NAMES.get(self.number) or self.stored_name.split(";")[0].strip() or f"filter {self.number}"

    @property
    def is_impossible(self) -> bool:
        """Whether the core knows this filter but its settings are invalid, which means damage."""
        return self.number in _CODECS and self._settings() is None

    def for_core(self) -> Filter | str:
        """The settings, or why the core cannot decode this filter."""
        return self._settings() or f"the filter {self.name} has no native decoder"

    def _settings(self) -> Filter | None:
        codec = _CODECS.get(self.number)
        if codec is Codec.shuffle:
            return Filter(codec, self.parameters[0]) if len(self.parameters) == 1 and self.parameters[0] else None
        if codec is Codec.blosc:
            named = dict(enumerate(BLOSC_COMPRESSORS.values()))
            return Filter(codec, 1, named.get(self.parameters[6], 0) if len(self.parameters) > 6 else 0)
        if codec is not Codec.bitshuffle:
            return Filter(codec) if codec else None
        _, _, element_bytes, block_elements, compression = (*self.parameters, 0, 0, 0, 0, 0)[:5]
        if not element_bytes or block_elements >= 2**31 or compression not in _INSIDE_BITSHUFFLE:
            return None
        default_block = max(8192 // element_bytes // 8 * 8, 128)  # fixed by bitshuffle's format
        # A compressed chunk states its own block size, where 0 means the default whatever the dataset says.
        block_elements = default_block if compression else block_elements or default_block
        return Filter(_INSIDE_BITSHUFFLE[compression], element_bytes, block_elements)
