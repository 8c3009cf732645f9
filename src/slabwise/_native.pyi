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
    object: int  # likewise, the number of an object

class Stopped(Exception):
    """Ends a call from the core because another of its threads has failed. It never reaches a user."""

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
    def __init__(self, descriptor: int, stamp: Sequence[int], is_borrowed: bool, /) -> None: ...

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

def asked_locations(locate: Callable[[_Column], _Column], /) -> ChunkIndex:
    """On any thread, it takes ascending keys in storage order, and gives such rows with an object's number as well.

    A size of -1 stands for all of the object.
    """

class ListedObjects:
    def __init__(self, most_stored_bytes: int, /) -> None: ...  # of a chunk that is a whole object
    def add(self, path: bytes | None, size: int = -1, modified_ns: int = -1) -> int:
        """Gives its number. The core reads a local file, and checks what is given of it. Any other is fetched."""

# The chunks along each axis of one object, the start of a local path or nothing, the separator, the bytes of a shard's
# table, whether that comes last, and the most stored bytes of a chunk.
Grid: TypeAlias = tuple[Sequence[int], bytes, str, int, bool, int]

class Layout:
    """The options are described in native/plan/layout.h. `fetcher` is an `Objects` of _stores/objects.py."""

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
        objects: ListedObjects | Grid | None = None,
        fetcher: object = None,
        swapped_unit: int = 0,
        trimmed_axis: int = -1,
        is_reentrant: bool = False,
    ) -> None: ...
    chunk_shape: list[int]
    chunk_bytes: int
    item_bytes: int
    kernel: str | None  # as native/device/decoding.h names it
    def mapped(self) -> Layout: ...  # one that reads its local file through a lasting map, while that is cached

class Plan:
    """Indexer i fills axis i of `out`. It is an axis with a range, or several axes with a column for each."""

    def __init__(
        self, layout: Layout, indexers: Sequence[Any], out: NDArray[Any] | OnDevice | None, cast: _Cast
    ) -> None: ...
    @property
    def chunks(self) -> int: ...
    def measure(self, settings: _Settings, check: _Check) -> tuple[int, int, int, int, int]:
        """The chunks that were looked at; their bytes read and decoded; their requests, and where the last ends."""

    def locations(self, settings: _Settings, check: _Check) -> _Column:
        """A row for each written chunk, by key: that key, its address, size, skipped filters and object."""

class Team:
    """Calls that share one decode on at most this many threads at a time."""

    def __init__(self, threads: int, /) -> None: ...

_Faults: TypeAlias = list[tuple[int, BaseException]]  # each with the number of its item

KERNELS: tuple[str, ...]
MOST_LANES: int  # in a group of any of them

class DriverFailure(Exception): ...

class Driver:
    """`find` gives the address of a function by its name. A buffer is an address for CUDA, and a handle for OpenCL."""

    kernels: Sequence[int]  # the handles of `KERNELS`
    casts: bool
    @staticmethod
    def cuda(find: Callable[[str], int], context: int, /) -> Driver: ...
    @staticmethod
    def opencl(find: Callable[[str], int | None], queue: int, /) -> Driver: ...
    def upload(self, buffer: int, offset: int, source: NDArray[Any], /) -> None: ...
    def download(self, target: NDArray[Any], buffer: int, offset: int, /) -> None: ...

class OnDevice:
    def __init__(
        self, buffer: int, offset: int, shape: Sequence[int], strides: Sequence[int], item_bytes: int, /
    ) -> None: ...

class Staging:
    """The slots of one call, as in native/device/staging.h. Its memory must stay until it is closed."""

    def __init__(
        self,
        driver: Driver,
        host: NDArray[np.uint8],
        host_start: int,
        buffer: int,
        start: int,
        slots: int,
        slot_bytes: int,
        scratch_bytes: int,
        decodes: bool,
        /,
    ) -> None: ...
    def copy(
        self, target: NDArray[Any] | OnDevice, source: NDArray[Any] | OnDevice, cast: _Cast, threads: int
    ) -> None: ...
    def close(self) -> int: ...  # gives the bytes that have crossed the bus

def read_plans(
    plans: list[Plan], settings: _Settings, check: _Check, team: Team | None, staging: Staging | None = None
) -> _Faults:
    """In any order. Damage to one leaves the others to go on, and any other exception ends them."""

def checkpoint() -> None: ...  # in a call from the core, raises if its work is to stop

REQUESTS_IN_FLIGHT: int
REQUEST_BYTES: int

def merge_ranges(ranges: Sequence[tuple[int, int]], /) -> list[tuple[int, int]]:
    """Sort offsets and sizes, and join those whose gap is cheaper to fetch than to skip."""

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
    def __getitem__(self, index: int, /) -> bytes | NDArray[np.uint8] | None: ...

class ChunkEncoder:
    """A step is a codec, an element's size, an option and a level, as in native/codecs/encoders.h."""

    def __init__(
        self, steps: Sequence[tuple[Codec, int, int, int]], chunk_shape: Sequence[int], fill: bytes, skips_fill: bool, /
    ) -> None: ...
    def encode(self, arrays: list[NDArray[Any]], threads: int, check: _Check = None) -> EncodedBatch:
        """Arrays smaller than a chunk are padded with the fill value. With `skips_fill`, one of only that is None."""

def can_cast(source: str, target: str, /) -> bool: ...
def fold_block(
    block: NDArray[Any],
    dtype: str,
    name: str,
    fields: NDArray[Any],
    group_axis: int,
    groups: NDArray[np.int32] | None,
    mask: NDArray[np.bool_] | None,
    /,
) -> None:
    """Fold as native/copy/fold.h names it, or by "moments" or "nanmoments". The fields lie along a last axis.

    All have the block's axes, of length 1 where they are broadcast. The block is in native byte order.
    """

def add_products(values: NDArray[Any], dtype: str, weights: NDArray[Any], sums: NDArray[np.float64], /) -> None:
    """`sums += values @ weights.T`. All are contiguous and in native byte order, and the weights are floats."""

def tally_values(block: NDArray[Any], tally: NDArray[np.int64], /) -> None: ...  # of 8 or 16 bits each
def count_in_bins(
    block: NDArray[Any], dtype: str, edges: NDArray[np.float64], counts: NDArray[np.int64], /
) -> None: ...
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
    @staticmethod
    def by_tags(model: Layout, ignored: Sequence[int], /) -> Finder | None: ...
    @staticmethod
    def by_documents(model: Layout, documents: list[tuple[bytes, bool, bytes | None]], prefix: bytes, /) -> Finder: ...
    def only_like(self, likeness: Likeness, /) -> Finder: ...
    def find_all(
        self, paths: list[str], rank: int, settings: _Settings, check: _Check, likeness: Likeness | None = None
    ) -> tuple[list[Layout | None], _Column]:
        """Also a row of int64 for each file: its size, its time of modification, its differences, and the shape."""

class Paths:
    """Each name ends in a NUL. An empty one stands for a source that only Python can open."""

    def __init__(self, folder: bytes, names: bytes, /) -> None: ...

class Samples:
    """Files whose arrays differ in shape. See native/python/samples.cpp."""

    def __init__(
        self,
        model: Layout,
        paths: Paths,
        finder: Finder,
        numbers: _Column,
        settings: _Settings,
        check: _Check,
        team: Team | None,
    ) -> None: ...
    def shapes(self) -> _Column: ...
    def read(
        self,
        table: _Column,
        out: NDArray[Any],
        fill: bytes,
        cast: _Cast,
        settings: _Settings,
        check: _Check,
        team: Team | None,
    ) -> tuple[list[int], _Faults]: ...

def read_boxes(
    model: Layout,
    sources: Sequence[Layout | None] | Paths,
    finder: Finder | None,  # for Paths
    table: _Column,
    steps: Sequence[int],
    out: NDArray[Any] | OnDevice,
    cast: _Cast,
    settings: _Settings,
    check: _Check,
    team: Team | None,
    staging: Staging | None = None,
) -> tuple[list[int], _Faults]:
    """As `read_plans`, for a table whose rows have a source, a place in `out` in bytes, a corner and counts.

    It first gives the rows whose arrays have to be opened afresh, and those that a fault kept from being read.
    """

# These four are described in native/python/sparse.cpp.
def copy_runs(
    source: NDArray[Any], starts: _Column, out: NDArray[Any], places: _Column, counts: _Column, threads: int, /
) -> None: ...
def pick_entries(
    indptr: _Column,
    indices: NDArray[Any],
    wanted: tuple[int, int, int],
    keys: _Column,
    firsts: _Column,
    new_indptr: _Column,
    entries: _Column,
    ranks: _Column,
    /,
) -> None: ...
def sort_lines(indptr: _Column, indices: NDArray[Any], data: NDArray[Any], threads: int, /) -> bool: ...
def scatter_lines(
    out: NDArray[Any],
    slots: _Column,
    starts: _Column,
    stops: _Column,
    indices: NDArray[Any],
    data: NDArray[Any],
    clears: bool,
    threads: int,
    /,
) -> None: ...
def bin_frames(
    frames: NDArray[Any], tall: int, wide: int, out: NDArray[Any], least: NDArray[np.float64], places: _Column, /
) -> bool:
    """Fill `out` with the greatest of each bin. Where a frame goes below `least`, lower that and note the first place.

    Other places are -1. False for a rare dtype, for rows with gaps, and for values that are not finite.
    """

class ReferenceTable:
    """A kerchunk set's references by name. A source has a number from 1, and 0 stands for the embedded bytes."""

    sources: int  # the number that the next would get
    embedded_bytes: int
    def add(
        self, names: NDArray[np.bytes_], sources: NDArray[np.bytes_], offsets: _Column, lengths: _Column, /
    ) -> None: ...
    def finish(self) -> None: ...  # after adding, and before looking up
    def locate(self, prefix: bytes, separator: bytes, grid: Sequence[int], keys: _Column, out: _Column, /) -> None:
        """For chunks that are counted in C order, a row of the source or -1, the offset, and the length or -1."""

    def entries(self, first: bytes, most: int, /) -> list[tuple[bytes, int, int, int]]: ...  # from that name on
    def documents(self) -> list[bytes]: ...  # the names that end in no digit
    def source(self, number: int, /) -> bytes: ...
    def embedded(self, start: int, stop: int, /) -> bytes: ...

def scan_references(
    next_block: Callable[[], _Memory], limits: Sequence[int], /
) -> tuple[ReferenceTable, dict[str, bytes], str]:
    """As `Scanned` and `Limits` in native/references/."""

class ZstdStream:
    def decode(self, stored: _Memory, room: _Memory, /) -> tuple[int, int, bool]:
        """The bytes that it took and made, and whether a frame ends there."""
