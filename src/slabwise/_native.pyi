"""The C++ core, built from native/. It releases the GIL around all reading and decoding."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Column: TypeAlias = NDArray[np.int64]
_Memory: TypeAlias = NDArray[Any] | bytes | bytearray | memoryview
_Shape: TypeAlias = tuple[int, ...]
_Cast: TypeAlias = tuple[str, str] | None  # NumPy's names of two types, or of a type and a fold
_Settings: TypeAlias = tuple[int, int, int]  # threads, memory, cache
_Check: TypeAlias = Callable[[], None] | None  # called now and then; it raises to stop the work

class Damage(Exception):
    """Stored bytes make no sense. The text continues a sentence; whoever knows its subject raises the real error."""

    chunk: int  # its key, where one is at fault; otherwise -1

class Misfit(Exception):
    """The text is the value that did not survive a cast."""

class Codec(enum.Enum):
    gzip = ...
    gzip_member = ...
    deflate = ...
    crc32c = ...
    lzw = ...
    packbits = ...
    lz4_block = ...
    predictor = ...
    big_endian_predictor = ...
    float_predictor = ...
    shuffle = ...
    fletcher32 = ...
    lzf = ...
    lz4 = ...
    zstd = ...
    blosc = ...
    bitshuffle = ...
    bitshuffle_lz4 = ...
    bitshuffle_zstd = ...

class Snapshot:
    @property
    def stamp(self) -> list[int]: ...
    def read_into(self, offset: int, to: _Memory, /) -> None: ...

class LocalFile(Snapshot):
    """Its stamp is the device, the inode, the size, and the times of modification and change in ns."""

    def __init__(self, path: bytes, /) -> None: ...
    def changed(self) -> bool: ...
    def is_locked_by_writer(self) -> bool: ...
    def is_being_written(self) -> bool: ...
    def release(self) -> None: ...
    def is_settled(self) -> bool: ...

class LiveFile(Snapshot):
    """A file that a writer has open, under a stamp of the caller's making. It takes a copy of the descriptor."""

    def __init__(self, path: bytes, descriptor: int, stamp: Sequence[int], grows: bool, /) -> None: ...
    def release(self) -> None: ...

class ScratchFile(Snapshot):
    def __init__(self, descriptor: int, stamp: Sequence[int], /) -> None: ...

# Here and elsewhere in the core, a descriptor is what `_system.for_core` gives.
def stamp_of(descriptor: int, /) -> list[int]: ...
def stamp_at(path: bytes, /) -> list[int] | None: ...
def is_link(path: bytes, /) -> bool: ...
def is_locked(descriptor: int, /) -> bool: ...
def is_on_local_disk(descriptor: int, /) -> bool: ...

class PythonSnapshot(Snapshot):
    """Calls the owner's `read` and `expect`, and does not keep it alive."""

    def __init__(self, stamp: Sequence[int], owner: object, /) -> None: ...

class ChunkIndex: ...

def one_location(address: int, stored_bytes: int, /) -> ChunkIndex: ...
def regular_locations(address: int, stored_bytes: int, step_bytes: int, /) -> ChunkIndex: ...
def listed_locations(table: _Column, /) -> ChunkIndex:
    """A row for each chunk, in storage order: its address or -1, its size, and the number that a decoder is given."""

class ObjectIndex: ...

def object_index(layout: Layout, size: int, table: _Memory, /) -> ObjectIndex: ...  # the size is -1 if it is absent

class Layout:
    """`objects` and the options after it are described in native/plan/layout.h."""

    def __init__(
        self,
        source: Snapshot,
        address: int,
        index: ChunkIndex,
        shape: Sequence[int],
        chunk_shape: Sequence[int],
        fortran: bool,
        item_bytes: int,
        codecs: Sequence[tuple[Codec, int, int, int]] | Callable[[bytes, int], _Memory],
        fill: bytes,
        /,
        objects: tuple[Sequence[int], bytes, str, int, bool, int] | None = None,
        swapped_unit: int = 0,
        trimmed_axis: int = -1,
        is_reentrant: bool = False,
    ) -> None: ...

class Plan:
    """Indexer i fills axis i of `out`. It is an axis with a range, or several axes with a column for each."""

    def __init__(self, layout: Layout, indexers: Sequence[Any], out: NDArray[Any] | None, cast: _Cast) -> None: ...
    @property
    def chunks(self) -> int: ...
    def measure(self, settings: _Settings, check: _Check) -> tuple[int, int]: ...  # bytes read, and decoded

    # The rest is for bytes that Python has to fetch.
    def halves(self, within_chunk: bool, /) -> list[Plan]: ...  # none if it cannot be cut
    def locate(self) -> None: ...  # searches the index, once for this plan and all its halves
    def written_chunks(self) -> int: ...
    def ranges(self, use_cache: bool, max_gap_bytes: int, most: int, /) -> bytes | None:
        """Pairs of int64, the start and stop of the stored bytes that it needs; None if there are more than `most`.

        Cached chunks need none, and the plan holds on to them.
        """

    # For an array that is spread over objects.
    def by_object(self) -> list[tuple[int, Plan]]: ...  # parts that each lie in one, with its number
    def enter(self, object: ObjectIndex, /) -> None: ...  # from then on, addresses count in that object
    def hold_cached(self) -> bool: ...  # whether all its chunks are cached, so that it runs without any bytes
    @property
    def first_key(self) -> int: ...

def run_fetched(
    plans: list[Plan], parts: list[list[tuple[int, memoryview]]], use_cache: bool, settings: _Settings, check: _Check
) -> None: ...
def run_plans(plans: list[Plan], settings: _Settings, check: _Check) -> None: ...  # on local files, in any order

class WholeMap:
    def __init__(self, file: LocalFile, /) -> None: ...

def run_mapped(plan: Plan, map: WholeMap, probe: int, settings: _Settings, check: _Check) -> bool:
    """False if the byte at `probe` is not cached or the map fails. The plan then has to be run in the usual way."""

def chunks_per_piece(settings: _Settings, /) -> int: ...
def read_key(layout: Layout, key: object, dtype: np.dtype[Any], settings: _Settings) -> Any:
    """The result of a small read from a local file; None for a key that is not made of integers and slices."""

class Hdf5File:
    """Addresses count from the start of the file."""

    root: int
    base: int  # from which stored addresses count
    address_bytes: int
    def __init__(self, snapshot: Snapshot, superblock: int, is_unfinished: bool, /) -> None: ...
    def read_heap_object(self, address: int, index: int, /) -> bytes: ...
    def read_heap_objects(
        self, pointers: _Memory, item_bytes: int, is_text: bool, to: NDArray[Any], threads: int, /
    ) -> None: ...

# As in native/hdf5/dataset.h: the datatype, shape, largest shape, chunks, index, filters, fill value, external files
# and virtual mappings.
Dataset: TypeAlias = tuple[
    bytes, _Shape | None, _Shape, _Shape | None, ChunkIndex | None, bytes, bytes, Sequence[Any], Sequence[Any] | None
]

class Hdf5Object:
    kind: int  # a group, a dataset or a named datatype
    def __init__(self, file: Hdf5File, address: int, /) -> None: ...
    def names(self) -> tuple[str, ...]: ...
    def link(self, name: bytes, /) -> int | tuple[bytes | None, str] | None: ...  # an address, or a file and a path
    def attribute_names(self) -> tuple[str, ...]: ...
    def attribute(self, name: bytes, /) -> tuple[bytes, _Shape | None, bytes] | None: ...  # datatype, shape and data
    def holders_of_references(self) -> tuple[tuple[int, str], ...]: ...  # see native/hdf5/references.h
    def datatype(self) -> bytes: ...
    def named_datatype(self) -> int: ...  # the address of the one that a dataset uses, or negative
    def dataset(self) -> Dataset: ...

def find_superblock(snapshot: Snapshot, /) -> tuple[int, int]: ...  # its address or -1, and a writer's flags
def parse_datatype(message: bytes, address_bytes: int, /) -> tuple[Any, ...]: ...
def parse_filters(message: bytes, /) -> tuple[tuple[int, tuple[int, ...], str], ...]: ...
def pad_with_nuls(strings: _Memory, size: int, ends_in_spaces: bool, /) -> None: ...
def allow_vector_code(allowed: bool, /) -> bool: ...
def wrap_zstd_filter(plugin: int, /) -> int: ...
def use_zstd_checksums(is_on: bool, /) -> None: ...
def shuffle_bytes(elements: NDArray[np.uint8], size: int, to: NDArray[np.uint8], /) -> None: ...
def undo_filter(
    codec: Codec, element_bytes: int, block_elements: int, samples: int, stored: _Memory, room: int, /
) -> bytes: ...
def split_counted(stored: _Memory, count: int, is_text: bool, /) -> list[Any]: ...  # items that follow their lengths

class EncodedBatch:
    nbytes: int
    def __getitem__(self, index: int, /) -> bytes | NDArray[np.uint8] | None: ...

class ChunkEncoder:
    """A step is a codec, an element's size, an option and a level, as in native/codecs/encoders.h."""

    def __init__(
        self, steps: Sequence[tuple[Codec, int, int, int]], chunk_shape: Sequence[int], fill: bytes, skips_fill: bool, /
    ) -> None: ...
    def encode(self, arrays: list[NDArray[Any]], threads: int, check: _Check = None) -> EncodedBatch:
        """Arrays smaller than a chunk are padded with the fill value. With `skips_fill`, one of only that is None."""

def can_cast(source: str, target: str, /) -> bool: ...
def resize_cache(capacity_bytes: int, /) -> None: ...
def cached_bytes() -> int: ...
def work_done() -> tuple[int, int, int]: ...  # bytes of data read, decoded and hinted by this process so far
def map_file(descriptor: int, size: int, /) -> NDArray[np.uint8]: ...
def pack_nested(
    value: object,
    shape: Sequence[int],
    dtype: str,
    item_bytes: int,
    takes: int,
    next_buffer: Callable[[], NDArray[Any]],
    convert_items: Callable[[Sequence[Any], tuple[int, ...]], NDArray[Any]],
    convert_block: Callable[[Any, tuple[int, ...]], NDArray[Any]],
    /,
) -> None:
    """Write nested lists and tuples in C order into one buffer after another.

    The core converts Python's bools, and as `takes` grows to 1 and 2 its ints and floats, to the plain `dtype`. A run
    of items with anything else goes to `convert_items`, and whatever stands where a list should to `convert_block`.
    """

_DLDevice: TypeAlias = tuple[int, int]
_DLType: TypeAlias = tuple[int, int, int]  # code, bits, lanes
_DLTensor: TypeAlias = tuple[int, int, _DLDevice, _DLType, Sequence[int], Sequence[int] | None, int]

def export_dlpack(owner: object, tensor: _DLTensor, versioned: bool, /) -> object:
    """A tensor is its data, byte offset, device, type, shape, strides in elements, and flags."""

def import_dlpack(capsule: object, /) -> tuple[object, _DLTensor]:
    """Consumes the capsule. The memory stays valid while the first result lives."""

def export_arrow(array: tuple[Any, ...], device_type: int, device_id: int, /) -> object:
    """An array is its owner, length, null count, offset, buffer addresses, children, and dictionary or None."""

class Likeness:
    """Compares other HDF5 files with a model by their stored bytes. See native/files/likeness.h."""

    def __init__(
        self, model: Layout, probes: list[tuple[list[bytes], int]], attribute_names: list[bytes], /
    ) -> None: ...

class Finder:
    """Finds an array in other files that are stored like a model's. See native/files/finder.h."""

    @staticmethod
    def by_header(model: Layout, header: bytes, /) -> Finder: ...
    @staticmethod
    def by_member(model: Layout, member: bytes, header: bytes, is_only: bool, /) -> Finder | None: ...
    @staticmethod
    def by_path(model: Layout, path: list[bytes], is_only: bool, journal_suffix: str, /) -> Finder | None: ...
    def only_like(self, likeness: Likeness, /) -> Finder: ...
    def find_all(
        self, paths: list[str], rank: int, settings: _Settings, check: _Check, likeness: Likeness | None = None
    ) -> tuple[list[Layout | None], bytes]:
        """Also a row of int64 for each file: its size, its time of modification, its differences, and the shape."""

def read_boxes(
    model: Layout,
    sources: Sequence[Layout | str | None],
    finder: Finder | None,
    table: _Column,
    steps: Sequence[int],
    out: NDArray[Any],
    cast: _Cast,
    settings: _Settings,
    check: _Check,
) -> list[int]:
    """A row of the table has a source, a place in `out` in bytes, a corner and counts. Returns the rows not read."""

def bin_frames(
    frames: NDArray[Any], tall: int, wide: int, out: NDArray[Any], least: NDArray[np.float64], places: _Column, /
) -> bool:
    """Fill `out` with the greatest of each bin. Where a frame goes below `least`, lower that and note the first place.

    Other places are -1. False for a rare dtype, for rows with gaps, and for values that are not finite.
    """
