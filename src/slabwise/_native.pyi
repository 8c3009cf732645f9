"""The C++ core, built from native/. It releases the GIL around all reading and decoding."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Column: TypeAlias = NDArray[np.int64]
_Memory: TypeAlias = NDArray[Any] | bytes | bytearray | memoryview
_Token: TypeAlias = tuple[int, int]
_Range: TypeAlias = tuple[int, int, int, int]  # axis, start, step, count
_Picks: TypeAlias = tuple[int, _Column, _Column, _Column]  # slowest axis, chunk keys, offsets in chunks, positions

PAGE_CHUNKS: int

class Failure(Exception):
    """Its args: "damaged" or "cast"; the cause, or the value that did not fit; the chunk's key, or -1."""

class Codec(enum.Enum):
    gzip = ...
    shuffle = ...
    fletcher32 = ...
    lzf = ...
    lz4 = ...
    zstd = ...
    blosc = ...
    bitshuffle = ...
    bitshuffle_lz4 = ...
    bitshuffle_zstd = ...

class File:
    """Takes over the descriptor."""

    def __init__(self, descriptor: int, path: bytes, /) -> None: ...
    @property
    def stamp(self) -> list[int]: ...  # device, inode, size, mtime_ns, ctime_ns
    @property
    def descriptor(self) -> int: ...
    def changed(self) -> bool: ...
    def read_into(self, offset: int, to: _Memory, /) -> None: ...
    def read_rows(self, offsets: _Column, sizes: _Column, to: NDArray[np.uint8], /) -> None: ...

class Fetched:
    """Parts of a remote file of that size: where each starts, and its bytes. They ascend."""

    def __init__(self, size: int, parts: list[tuple[int, memoryview]], /) -> None: ...

class Layout:
    def __init__(
        self,
        shape: Sequence[int],
        chunk_shape: Sequence[int],
        fortran: bool,
        item_bytes: int,
        filters: Sequence[tuple[Codec, int, int]],
        fill: bytes,
        token: _Token,
        /,
    ) -> None: ...

class Plan:
    """Lane i fills axis i of `out`. `locations` has a row (address, bytes, skipped filters) for each key."""

    def __init__(
        self, layout: Layout, lanes: list[_Range | _Picks], out: NDArray[Any] | None, cast: tuple[str, str] | None
    ) -> None: ...
    @property
    def chunks(self) -> int: ...
    def keys(self, to: _Column, /) -> None: ...
    def run(
        self,
        source: File | Fetched | _Memory,
        locations: _Column,
        threads: int,
        memory_bytes: int,
        use_cache: bool,
        check: Callable[[], None] | None,
    ) -> None: ...
    def measure(self, source: File | _Memory, locations: _Column, /) -> tuple[int, int]: ...  # bytes read, decoded
    def stretches(
        self, source: Fetched, locations: _Column, use_cache: bool, max_gap_bytes: int, most: int, /
    ) -> bytes | None:
        """Pairs of int64, the start and stop of the stored bytes that `run` needs; None if there are more than `most`.

        Cached chunks need none, and the plan holds on to them.
        """

class Records:
    """Row i holds `counts[i]` records, from `start` on and `step` bytes apart."""

    def __init__(self, rows: NDArray[np.uint8], counts: _Column, start: int, step: int, /) -> None: ...
    def __len__(self) -> int: ...
    def fields(self, offsets_and_widths: Sequence[tuple[int, int]], to: _Column, /) -> None: ...
    def ranks(self, offset: int, grid: Sequence[int], to: _Column, /) -> None:
        """Twice each chunk's key, and for a place outside the grid the odd number that keeps the order."""

_ReadRows: TypeAlias = Callable[[list[int], list[int]], NDArray[np.uint8]]  # offsets, sizes

class BTree1:
    def __init__(
        self, root: int, base: int, address_bytes: int, most_levels: int, sides: Sequence[int], grid: Sequence[int], /
    ) -> None: ...
    def search(self, source: File | tuple[int, _ReadRows], keys: _Column, locations: _Column, threads: int, /) -> None:
        """Any other file is given by its size and a function that reads from it."""

class ShortPath:
    def __init__(
        self, layout: Layout, allocate: Callable[..., Any], dtype: np.dtype[Any], integer: type, /
    ) -> None: ...
    def keep_page(self, page: int, locations: _Column, /) -> None: ...
    def read(self, key: object, file: File, threads: int, memory_bytes: int) -> Any:
        """The result; or, as an int, a page of locations that it lacks; or None to ask for the general path."""

def set_entry_point(name: str, address: int, /) -> None: ...
def allow_vector_code(allowed: bool, /) -> None: ...
def shuffle_bytes(elements: NDArray[np.uint8], size: int, to: NDArray[np.uint8], /) -> None: ...
def first_bad_checksum(rows: NDArray[np.uint8], sizes: _Column, /) -> int: ...
def can_cast(source: str, target: str, /) -> bool: ...
def resize_cache(capacity_bytes: int, /) -> None: ...
def cached_bytes() -> int: ...
def keep_chunk(token: _Token, key: int, data: _Memory, /) -> None: ...
def find_chunk(token: _Token, key: int, /) -> NDArray[np.uint8] | None: ...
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

def read_samples(
    layout: Layout,
    header: bytes,
    paths: list[bytes],
    corners: _Column,
    window: Sequence[int],
    out: NDArray[Any],
    cast: tuple[str, str] | None,
    threads: int,
    check: Callable[[], None] | None,
) -> list[int]:
    """Read a window of each file that starts with `header` into its row of `out`. Returns the rows not read."""
