"""What a read would cost, without doing it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace

from slabwise import _system
from slabwise._arrays.array import Array, Cost
from slabwise._arrays.to_device import would_decode
from slabwise._base.operation import Operation
from slabwise._base.shapes import balanced_chunks
from slabwise._base.units import format_bytes
from slabwise._devices.device import Device
from slabwise._formats.info import ArrayInfo
from slabwise._selection.selection import Selection
from slabwise._stores.remote.file import MOST_AHEAD_BYTES

_SMALL_READ_BYTES = 2**12
_LEAST_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 2**12, 2**20


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What a read would cost with an empty cache, as `View.explain` returns it.

    The sizes leave out the heaps that hold variable-length data, and are estimates for a deflated .npz member.

    Attributes:
        reader: `"native"`, or the name of a library that takes part, such as `"h5py"`.
        reason: Why that library is needed, or None.
        chunks: The number of chunks that the slice touches. An array without chunks counts as one.
        bytes_read: The bytes to fetch from storage. A compressed chunk counts in full.
        bytes_decoded: The bytes to decompress.
        bytes_returned: The size of the result.
        requests: The number of requests for the data of a remote file, or 0 for a local one.
        decode: For a device that the host cannot address, where the chunks would be decoded: `"host"` or `"device"`.
            Otherwise None.
        bytes_to_device: The bytes that would cross the bus to such a device. Unwritten chunks may count less.
        advice: A `slabwise copy` command that would store the array in chunks that suit this slice, or None.
    """

    reader: str
    reason: str | None
    chunks: int
    bytes_read: int
    bytes_decoded: int
    bytes_returned: int
    requests: int
    advice: str | None
    decode: str | None = None
    bytes_to_device: int = 0

    def __str__(self) -> str:
        excess = max(self.bytes_read, self.bytes_decoded) / max(self.bytes_returned, 1)
        lines = [
            f"reader    {self.reader}" + (f", because {self.reason}" if self.reason else ""),
            f"chunks    {self.chunks:,}",
            f"read      {format_bytes(self.bytes_read)}",
            f"decoded   {format_bytes(self.bytes_decoded)}",
            f"returned  {format_bytes(self.bytes_returned)}",
        ]
        if self.requests:
            lines.insert(2, f"requests  {self.requests:,}")
        if self.decode:
            lines.append(f"sent      {format_bytes(self.bytes_to_device)}, decoded on the {self.decode}")
        if excess >= 4:
            lines.append(f"This slice handles {excess:,.0f} times the bytes that it returns.")
        if self.advice:
            lines.append(
                f"It is at odds with the chunks. For many such slices, make a copy that suits them:\n  {self.advice}"
            )
        return "\n".join(lines)


def explain(array: Array, selection: Selection, device: Device | None, operation: Operation) -> Explanation:
    info, bytes_returned = array.info, selection.size * array.dtype.itemsize
    array.begin(0)
    cost = array.measure(selection, operation) if bytes_returned else Cost()
    if info.file.is_remote and info.is_sequential:  # a stream reads ahead as it goes
        cost = cost._replace(requests=-(-cost.bytes_read // MOST_AHEAD_BYTES))
    advice = None
    if bytes_returned and info.file.is_stored and (chunk_shape := array.chunk_shape):
        advice = _advice(replace(info, chunk_shape=chunk_shape), selection, cost, bytes_returned)
    decode, sent = None, 0
    if device is not None and not device._addressable:
        is_stored = bool(bytes_returned) and would_decode(array, selection, cost.chunks, device, operation)
        decode, sent = ("device", cost.bytes_read) if is_stored else ("host", bytes_returned)
    return Explanation(
        decode=decode,
        bytes_to_device=sent,
        reader=info.delegate if info.delegation else "native",
        reason=info.delegation,
        bytes_returned=bytes_returned,
        advice=advice,
        **cost._asdict(),
    )


def _advice(info: ArrayInfo, selection: Selection, cost: Cost, bytes_returned: int) -> str | None:
    wasteful = max(cost.bytes_read, cost.bytes_decoded) >= 4 * bytes_returned
    scattered = cost.chunks >= 64 and 4 * bytes_returned <= cost.chunks * min(info.chunk_bytes, _SMALL_READ_BYTES)
    if not (wasteful or scattered):
        return None
    covered = tuple(abs(span[-1] - span[0]) + 1 for span in selection.ranges)
    sides = list(balanced_chunks(covered, _LARGEST_CHUNK_BYTES // info.dtype.itemsize))
    while math.prod(sides) * info.dtype.itemsize < _LEAST_CHUNK_BYTES and sides != list(info.shape):
        axis = min((axis for axis, size in enumerate(info.shape) if sides[axis] < size), key=sides.__getitem__)
        sides[axis] = min(2 * sides[axis], info.shape[axis])
    if math.prod(
        -(-extent // side) * side for extent, side in zip(covered, sides, strict=True)
    ) * 2 > cost.chunks * math.prod(info.chunk_shape):
        return None  # other chunks would do little better
    output = os.path.splitext(info.file.path.rstrip("/" + os.sep))[0] + "-rechunked.h5"
    if info.file.is_remote:
        output = os.path.basename(output)
    return _system.command_line(
        ["slabwise", "copy", info.file.path, info.name, output, "--chunks", ",".join(map(str, sides))]
    )
