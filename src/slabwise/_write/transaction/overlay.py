"""The file object that libhdf5 writes through."""

from __future__ import annotations

import contextlib
import heapq
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from slabwise import _system
from slabwise._stores import durable
from slabwise._stores.journal import PAGE_BYTES, Change
from slabwise._write.transaction.other_writers import find_superblock, is_marked
from slabwise._write.transaction.tail import Tail

_WITNESSES = 8


class Overlay:
    """Holds back writes to committed bytes, and passes on those beyond them.

    It never raises, since libhdf5 does not survive a failed write. It keeps the first `error` for its owner, and from
    then on holds every write in memory, so that libhdf5 still reads back what it wrote.
    """

    def __init__(self, descriptor: int, folder: str, most_held_bytes: int) -> None:
        self._descriptor, self._folder, self._most_held = descriptor, folder, max(1, most_held_bytes // PAGE_BYTES)
        self.tail = Tail(descriptor, most_held_bytes)
        self.committed_size = self.size = os.fstat(descriptor).st_size
        self.error: BaseException | None = None
        self._position = 0
        self._held: dict[int, bytearray] = {}
        self._spilled = bytearray()  # a flag for each page, which then lies at its own offset in the spill file
        self._spill: IO[bytes] | None = None
        self._committed_stamp: tuple[int, int] | None = None

    def restart(self) -> None:
        """Forget the held pages after a commit has put them in the file."""
        self.committed_size = self.size
        self._held, self._spilled = {}, bytearray()
        try:
            self.close()
            self._committed_stamp = self._stamp()
            self.committed_size = self.size = self._committed_stamp[0]
            self.tail = Tail(self._descriptor, self._most_held * PAGE_BYTES)
        except OSError as error:
            self.fail(error)

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def is_stale(self) -> bool:
        """Whether the file was written to since the last commit."""
        return self._committed_stamp is not None and self._committed_stamp != self._stamp()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        pass

    def read(self, count: int) -> bytes:
        data = bytearray(count)
        self.readinto(data)
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        try:
            self.read_at(self._position, view)
        except BaseException as error:
            self.fail(error)
        self._position += len(view)
        return len(view)

    def read_at(self, offset: int, buffer: Any) -> None:
        """A read for our own use, which may raise and does not seek. Bytes past the end read as zeros."""
        view = memoryview(buffer).cast("B")
        self.tail.read_at(offset, view)
        if self._held or self._spilled:
            for number, in_page, in_view in _pieces(offset, len(view)):
                if (page := self._page(number)) is not None:
                    # The last committed page is held only as far as it was committed.
                    stop = in_page.stop if self.error else min(in_page.stop, self._page_bytes(number))
                    part = page[in_page.start : stop]
                    view[in_view.start : in_view.start + len(part)] = part

    def has_writer_mark(self) -> bool:
        def read(offset: int, count: int) -> bytes:
            self.read_at(offset, data := bytearray(count))
            return bytes(data)

        return is_marked(find_superblock(read, self.size)[1])

    def write(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        try:
            if self.error is None:
                held = max(0, min(len(view), self.committed_size - start))
                if held:
                    self._hold(start, view[:held])
                if held < len(view):
                    self.tail.write(start + held, view[held:])
        except BaseException as error:
            self.fail(error)
        if self.error is not None:
            with contextlib.suppress(Exception):
                self._hold(start, view)
        self._position += len(view)
        self.size = max(self.size, self._position)
        return len(view)

    def truncate(self, size: int) -> int:
        try:
            if self.error is None and size != self.size:
                self.tail.resize(max(size, self.committed_size))  # shrinking waits for the commit
        except BaseException as error:
            self.fail(error)
        self.size = size
        return size

    def fail(self, error: BaseException) -> None:
        """From here on, nothing reaches the disk."""
        if self.error is None:
            last, used = divmod(self.committed_size, PAGE_BYTES)
            with contextlib.suppress(Exception):  # the held part of the last page must now stand for all of it
                if (page := self._page(last)) is not None:
                    self.tail.read_at(self.committed_size, memoryview(page)[used:])
                    self._held[last] = page
            self.error = error

    def changes(self, *, witnesses: bool = False) -> Iterator[Change]:
        """The held pages that differ from the file. `witnesses` adds a few others, to identify it in recovery."""
        count = -(-self.committed_size // PAGE_BYTES)
        extra = {count * share // _WITNESSES for share in range(_WITNESSES)} if witnesses else set()
        in_memory = extra.union(self._held)
        only_spilled = (number for number, flag in enumerate(self._spilled) if flag and number not in in_memory)
        for number in heapq.merge(sorted(in_memory), only_spilled):
            old = _system.pread(self._descriptor, self._page_bytes(number), number * PAGE_BYTES)
            new = bytes((self._page(number) or old)[: len(old)])
            if old != new or number in extra:
                yield Change(number * PAGE_BYTES, old, new)

    def finish_writes(self) -> None:
        try:
            self.tail.wait()
        except Exception as error:
            self.fail(error)

    def close(self) -> None:
        self.tail.wait(quietly=True)
        spill, self._spill = self._spill, None
        if spill is not None:
            spill.close()

    def _page_bytes(self, number: int) -> int:
        return min(PAGE_BYTES, self.committed_size - number * PAGE_BYTES)

    def _page(self, number: int) -> bytearray | None:
        page = self._held.get(number)
        if page is None and self._spill is not None and number < len(self._spilled) and self._spilled[number]:
            page = bytearray(_system.pread(self._spill.fileno(), PAGE_BYTES, number * PAGE_BYTES))
        return page

    def _hold(self, start: int, data: memoryview) -> None:
        for number, in_page, in_data in _pieces(start, len(data)):
            page = self._page(number)
            if page is None:
                page = bytearray(PAGE_BYTES)
                if in_page != slice(0, PAGE_BYTES):
                    self.tail.read_at(number * PAGE_BYTES, memoryview(page))
            page[in_page] = data[in_data]
            self._held[number] = page
            if len(self._held) > self._most_held and self.error is None:
                self._spill_held()

    def _spill_held(self) -> None:
        if self._spill is None:
            self._spill = tempfile.TemporaryFile(dir=self._folder, prefix="slabwise-")  # noqa: SIM115
            _system.allow_holes(self._spill.fileno())
            self._spilled = bytearray(self.committed_size // PAGE_BYTES + 1)
        for number, page in self._held.items():
            durable.write_all(self._spill.fileno(), page, number * PAGE_BYTES)
            self._spilled[number] = 1
        self._held.clear()


def _pieces(start: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    """Each page that a range touches, with the part of the page and the part of the range."""
    for number in range(start // PAGE_BYTES, -(-(start + count) // PAGE_BYTES)) if count else ():
        first, stop = max(start, number * PAGE_BYTES), min(start + count, (number + 1) * PAGE_BYTES)
        yield number, slice(first - number * PAGE_BYTES, stop - number * PAGE_BYTES), slice(first - start, stop - start)
