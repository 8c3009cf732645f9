"""What a read would cost, without doing it."""

from __future__ import annotations

from dataclasses import dataclass

from slabwise._engine.job import Job
from slabwise._engine.reader import Cost, Reader
from slabwise._layout import DelegatedLayout
from slabwise._selection.lanes import Request
from slabwise._units import format_bytes


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The cost of a read with an empty cache.

    `bytes_read` counts a filtered chunk whole. For the h5py reader and deflated .npz members, sizes are estimates.
    """

    reader: str  # "native" or "h5py"
    reason: str | None  # why the reader is not the native one
    chunks: int  # touched; an array without chunks counts as one
    bytes_read: int
    bytes_decoded: int
    bytes_returned: int

    def __str__(self) -> str:
        excess = max(self.bytes_read, self.bytes_decoded) / max(self.bytes_returned, 1)
        lines = [
            f"reader    {self.reader}" + (f", because {self.reason}" if self.reason else ""),
            f"chunks    {self.chunks:,}",
            f"read      {format_bytes(self.bytes_read)}",
            f"decoded   {format_bytes(self.bytes_decoded)}",
            f"returned  {format_bytes(self.bytes_returned)}",
        ]
        if excess >= 4:
            lines.append(f"This slice handles {excess:,.0f} times the bytes that it returns.")
        return "\n".join(lines)


def explain(reader: Reader, request: Request) -> Explanation:
    layout = reader.layout
    bytes_returned = request.size * layout.dtype.itemsize
    cost = reader.measure(request.lanes, Job()) if bytes_returned else Cost(0, 0, 0)
    reason = layout.reason if isinstance(layout, DelegatedLayout) else None
    return Explanation(
        reader="h5py" if reason else "native", reason=reason, bytes_returned=bytes_returned, **cost._asdict()
    )
