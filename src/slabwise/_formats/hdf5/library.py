"""All that reading needs h5py for: its own objects, odd number types, and the filters that the core lacks.

libhdf5 never sees the user's file. It is handed bytes that the core has read, in a file that is made in memory.
"""

from __future__ import annotations

import atexit
import struct
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native, _system
from slabwise._base.foreign import is_instance
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._formats.hdf5 import rare_filters
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import Damage

_FAILURES = (OSError, RuntimeError, ValueError, TypeError, KeyError, OverflowError)
_UNDEFINED = 2**64 - 1

_decoders: Recent[Any] = Recent(8)  # idle ones; each takes about a megabyte
_calls: set[object] = set()  # the calls into h5py that are under way; a lock could deadlock with h5py's own
_exiting = threading.Event()
_system.register_at_fork(after_in_child=_calls.clear)


@contextmanager
def _not_during_exit() -> Iterator[None]:
    """Python stops a daemon thread wherever it is. If that is inside h5py, its lock stays held and the exit hangs."""
    _calls.add(call := object())
    try:
        if _exiting.is_set() and threading.current_thread().daemon:
            raise SystemExit  # which ends a thread silently
        yield
    finally:
        _calls.discard(call)


@atexit.register
def _wait_for_calls() -> None:
    _exiting.set()
    while _calls:
        time.sleep(0.001)


@cache
def _h5py() -> Any:
    from slabwise._base import libhdf5

    # Register it again, so that it runs before h5py's exit handler, which enters libhdf5 without the lock.
    atexit.register(_wait_for_calls)
    return libhdf5.h5py


def empty(dtype: np.dtype[Any]) -> Any:
    return _h5py().Empty(dtype)


def is_empty(value: object) -> bool:
    return is_instance(value, "h5py", "Empty")


def reference_dtype(*, is_region: bool) -> np.dtype[Any]:
    dtype: np.dtype[Any] = _h5py().regionref_dtype if is_region else _h5py().ref_dtype
    return dtype


def is_reference(value: object) -> bool:
    return is_instance(value, "h5py", "Reference")


@cache
def _scratch() -> Any:
    return _h5py().File(uuid.uuid4().hex, "w", driver="core", backing_store=False)


@_not_during_exit()
def _through_dataset(values: NDArray[Any], result: NDArray[Any], *, is_region: bool) -> None:
    """h5py makes and unpacks references only while it reads and writes. One side is bytes, and the other objects."""
    h5py = _h5py()
    stored = h5py.h5t.STD_REF_DSETREG if is_region else h5py.h5t.STD_REF_OBJ
    dataset = h5py.h5d.create(_scratch().id, None, stored, h5py.h5s.create_simple((len(values),)))
    for transfer, array in ((dataset.write, values), (dataset.read, result)):
        transfer(h5py.h5s.ALL, h5py.h5s.ALL, array, h5py.h5t.PYTHON_OBJECT if array.dtype.hasobject else stored)


def references(stored: NDArray[np.uint8], *, is_region: bool) -> NDArray[Any]:
    """h5py's reference objects, from one stored reference in each row."""
    rows = np.zeros((len(stored), 12 if is_region else 8), np.uint8)
    width = min(rows.shape[1], stored.shape[1])
    rows[:, :width] = stored[:, :width]
    result = np.empty(len(stored), reference_dtype(is_region=is_region))
    if len(rows):
        _through_dataset(rows.view(f"V{rows.shape[1]}")[:, 0], result, is_region=is_region)
    return result


def is_region(reference: Any) -> bool:
    return isinstance(reference, _h5py().RegionReference)


def bytes_of(reference: Any) -> bytes:
    """The stored form of a reference object."""
    region = is_region(reference)
    row = np.zeros(1, "V12" if region else "V8")
    _through_dataset(np.array([reference], reference_dtype(is_region=region)), row, is_region=region)
    return row.tobytes()


@_not_during_exit()
def convert_numbers(values: NDArray[Any], message: bytes | None, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert with libhdf5, which clips. `message` is the values' stored type, if their dtype cannot express it."""
    h5t = _h5py().h5t
    room = np.zeros(values.size * max(values.itemsize, dtype.itemsize), np.uint8)
    room[: values.nbytes] = values.reshape(-1).view(np.uint8)
    try:
        stored = h5t.py_create(values.dtype) if message is None else h5t.decode(b"\3\0" + message)
        h5t.convert(stored, h5t.py_create(dtype), values.size, room, np.zeros_like(room))
    except _FAILURES as error:
        raise Damage(f"has a type that cannot be converted to {dtype}: {_cause(error)}") from None
    return room[: values.size * dtype.itemsize].view(dtype).reshape(values.shape)


def decode_chunk(filters: tuple[StoredFilter, ...], size: int, chunk: bytes, skipped: int) -> bytes:
    """Undo the filters one at a time, so that libhdf5 sees only checked input, for the filters that need it."""
    applied = [each for number, each in enumerate(filters) if not skipped >> number & 1]
    while applied:
        stage = applied.pop()
        room = 3 * size + 2**16 if applied else size  # as in the core
        if isinstance(native := stage.for_core(), Filter):
            chunk = _native.undo_filter(*native, chunk, room)
        elif stage.number == rare_filters.BZIP2:
            chunk = rare_filters.undo_bzip2(chunk, room)
        elif (decoded_size := rare_filters.checked_size(stage, chunk)) is None:
            # A plugin does not say what it decodes to, so libhdf5 has to go on to the chunk's own size.
            for each in (*applied, stage):
                rare_filters.check_settings(each)
            return _through_library((*applied, stage), size, chunk)
        elif decoded_size > room:
            raise Damage("is damaged: it decodes past the chunk's size")
        else:
            chunk = _through_library((stage,), decoded_size, chunk)
    if len(chunk) != size:
        raise Damage(f"is damaged: it holds {len(chunk):,} bytes instead of {size:,}")
    return chunk


@_not_during_exit()
def _through_library(applied: tuple[StoredFilter, ...], size: int, chunk: bytes) -> bytes:
    h5py, decoded = _h5py(), np.empty(size, np.uint8)
    try:
        dataset = _decoders.take((applied, size)) or _open_decoder(applied, size)
        dataset.write_direct_chunk((0,), chunk)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, decoded, h5py.h5t.NATIVE_UINT8)
    except _FAILURES as error:
        raise Damage(f"is damaged: its filters cannot be undone: {_cause(error)}") from None
    _decoders.put((applied, size), dataset)
    return decoded.tobytes()


def _open_decoder(filters: tuple[StoredFilter, ...], size: int) -> Any:
    h5py = _h5py()
    for each in filters:
        if not h5py.h5z.filter_avail(each.number):
            raise Damage(
                f"needs the filter {each.name} (number {each.number}), which is not installed. "
                "Put its plugin in a folder named by HDF5_PLUGIN_PATH"
            )
        rare_filters.check_name(each)
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(1, 0, 1.0)
    file = h5py.h5f.open_file_image(_image(filters, size), h5py.h5f.FILE_IMAGE_OPEN_RW)
    return h5py.h5d.open(file, b"d", access)


def _image(filters: tuple[StoredFilter, ...], size: int) -> bytes:
    """A file with one dataset of bytes, in one unwritten chunk.

    Asking libhdf5 to create it would let each filter change its settings, which must stay as they were stored.
    """

    def header(*messages: tuple[int, bytes]) -> bytes:
        padded = [(kind, data + bytes(-len(data) % 8)) for kind, data in messages]
        body = b"".join(struct.pack("<HH4x", kind, len(data)) + data for kind, data in padded)
        return struct.pack("<BxHII4x", 1, len(messages), 1, len(body)) + body

    pipeline = bytes([2, len(filters)])
    for number, parameters, _ in filters:
        no_name = bytes(2 * (number >= 256))
        pipeline += struct.pack(
            f"<H{len(no_name)}sHH{len(parameters)}I", number, no_name, 0, len(parameters), *parameters
        )
    superblock_bytes = 96
    dataset = header(
        (0x01, struct.pack("<BB6xQ", 1, 1, size)),  # dataspace
        (0x03, struct.pack("<B3xIHH", 0x10, 1, 0, 8)),  # datatype
        (0x0B, pipeline),
        (0x08, struct.pack("<BBBQII", 3, 2, 2, _UNDEFINED, size, 1)),  # data layout
    )
    root = header(
        (0x02, struct.pack("<2xQQ", _UNDEFINED, _UNDEFINED)),  # link info
        (0x0A, bytes(2)),  # group info
        (0x06, struct.pack("<BxB1sQ", 1, 1, b"d", superblock_bytes)),  # link
    )
    at = superblock_bytes + len(dataset)
    fields = (8, 8, 4, 16, 0, _UNDEFINED, at + len(root), _UNDEFINED, 0, at)
    return b"\x89HDF\r\n\x1a\n" + struct.pack("<5xBBxHH4x6Q24x", *fields) + dataset + root


def _cause(error: Exception) -> str:
    """h5py puts libhdf5's own words in brackets."""
    return str(error).partition("(")[2].removesuffix(")") or str(error)
