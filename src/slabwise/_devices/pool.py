"""The allocator that every device shares."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from slabwise._base.errors import OutOfMemoryError
from slabwise._base.threads import Lock
from slabwise._base.units import format_bytes
from slabwise._devices.driver import Driver, Event

ALIGNMENT = 256
_LARGEST_CARVED_BYTES = 2**18
_FIRST_PAGE_BYTES, _LARGEST_PAGE_BYTES = 2**21, 2**27


@lru_cache(maxsize=256)
def rounded_size(nbytes: int) -> int:
    """Eight sizes to each doubling, so that at most an eighth is wasted."""
    step = max(ALIGNMENT, 1 << max(0, nbytes.bit_length() - 4))
    return max(step, -(-nbytes // step) * step)


@dataclass(eq=False, slots=True)
class Page:
    """One allocation by the driver: a large block, or many small ones."""

    memory: Any
    size: int
    for_small_blocks: bool
    carved: int = 0
    live: int = 0
    retired: bool = False  # nothing of it is handed out again


class Block(NamedTuple):
    page: Page
    offset: int
    size: int


@dataclass(eq=False, slots=True)
class _Fence:
    """Blocks that other libraries have let go of, and that are free once the event has passed."""

    event: Event
    blocks: list[Block]


class Pool:
    def __init__(self, name: str, driver: Driver, *, most_cached_bytes: int, fence: Callable[[], Event | None]) -> None:
        """`fence` gives an event behind all the work that other libraries have queued, or None if it may not now."""
        self._name, self._driver, self._most_cached_bytes, self._fence = name, driver, most_cached_bytes, fence
        self.limit: int | None = None
        self.in_use = self.reserved = self.peak = self.allocations = 0
        self.lock = Lock()
        self._pages: dict[Page, None] = {}
        self._carving: Page | None = None
        self._free: dict[int, list[Block]] = {}
        self._idle: dict[Page, None] = {}  # the large blocks in `_free`, oldest first
        self._idle_bytes = 0
        self._returned: deque[tuple[Block, bool]] = deque()
        self._unfenced: deque[Block] = deque()
        self._fences: list[_Fence] = []  # oldest first

    def take(self, nbytes: int, may_fence: bool = True) -> Block:
        size = rounded_size(nbytes)
        try:  # a small block that has just come back still counts as in use, so handing it on needs no lock
            block, needs_fence = returned = self._returned.pop()
        except IndexError:
            pass
        else:
            if block.size == size and not needs_fence and not block.page.retired:
                return block
            self._returned.append(returned)
        if self._returned or self._unfenced or self._fences:
            self._wait_for_block(size, may_fence)
        with self.lock:
            is_small = size <= _LARGEST_CARVED_BYTES
            block = self._reuse(size) or (self._carve(size) if is_small else self._take_large(size, nbytes))
            block.page.live += 1
            self.in_use += block.size
            self.peak = max(self.peak, self.in_use)
            return block

    def give_back(self, block: Block, needs_fence: bool) -> None:
        """Finalizers call this, and may interrupt the lock's holder, so the block is queued to be collected later."""
        self._returned.append((block, needs_fence))
        if needs_fence:
            self._unfenced.append(block)
        if needs_fence or not block.page.for_small_blocks or block.page.retired:
            self.lock.if_free(self._collect)

    def fence_returned(self) -> None:
        """Fence the shared blocks that have come back. It takes no lock, which a growing pool seldom leaves free."""
        blocks = []
        with suppress(IndexError):  # another thread took the last
            while self._unfenced:
                blocks.append(self._unfenced.popleft())
        event = None
        try:
            event = self._fence() if blocks else None
        finally:
            if event is None:
                self._unfenced.extend(blocks)
            else:
                self._fences.append(_Fence(event, blocks))

    def usage(self) -> tuple[int, int]:
        """The bytes in use, and those cached."""
        with self.lock:
            self._collect()
            return self.in_use, self.reserved - self.in_use

    def can_reuse(self, nbytes: int) -> bool:
        """Whether `take` would find a cached block. Those of other sizes do not help it."""
        size = rounded_size(nbytes)
        with self.lock:
            self._collect()
            fenced = (block for fence in list(self._fences) for block in fence.blocks)
            return bool(self._free.get(size)) or any(block.size == size for block in fenced)

    def trim(self) -> None:
        with self.lock:
            self._trim()

    def retire(self) -> None:
        """Hand out nothing that exists now, since another process shares it. The caller holds the lock."""
        for page in self._pages:
            page.retired = True
        self._carving, self._free = None, {}
        self._trim()

    def _collect(self) -> None:
        while True:
            try:
                block, needs_fence = self._returned.popleft()
            except IndexError:
                return
            self.in_use -= block.size
            if not needs_fence:
                self._cache(block)

    def _wait_for_block(self, size: int, may_fence: bool) -> None:
        """Wait for fences until a block of this size is free. The lock is not held during a wait."""
        with self.lock:
            self._collect()
            if may_fence and not self._free.get(size):
                self.fence_returned()
            fences = list(self._fences)
        for fence in fences:
            if self._free.get(size):
                return
            fence.event.wait()
            with self.lock:
                self._pass(fence)

    def _pass(self, fence: _Fence) -> None:
        self._collect()
        while fence.blocks:
            self._cache(fence.blocks.pop())
        if fence in self._fences:  # several threads may have waited for it
            self._fences.remove(fence)

    def _cache(self, block: Block) -> None:
        page = block.page
        page.live -= 1
        if page.retired or (not page.for_small_blocks and page.size > self._most_cached_bytes):
            if not page.live:
                self._release(page)
            return
        self._free.setdefault(block.size, []).append(block)
        if not page.for_small_blocks:
            self._idle[page] = None
            self._idle_bytes += page.size
            while self._idle_bytes > self._most_cached_bytes:
                oldest = next(iter(self._idle))
                self._free[oldest.size].remove(Block(oldest, 0, oldest.size))
                self._release(oldest)

    def _reuse(self, size: int) -> Block | None:
        if not self._free.get(size):
            return None
        block = self._free[size].pop()
        self._end_idling(block.page)
        return block

    def _end_idling(self, page: Page) -> None:
        if page in self._idle:
            del self._idle[page]
            self._idle_bytes -= page.size

    def _take_large(self, size: int, nbytes: int) -> Block:
        page = self._new_page(size, -(-nbytes // ALIGNMENT) * ALIGNMENT, for_small_blocks=False)
        return Block(page, 0, page.size)

    def _carve(self, size: int) -> Block:
        page = self._carving
        if page is None or page.size - page.carved < size:
            small = [page for page in self._pages if page.for_small_blocks and not page.retired]
            page = next((page for page in small if not page.live and page.size >= size), None)
            if page is None:  # pages grow with the demand, so that their number hardly does
                wanted = min(max(_FIRST_PAGE_BYTES, 3 * sum(page.size for page in small)), _LARGEST_PAGE_BYTES)
                if self.limit is not None:
                    wanted = max(size, min(wanted, self.limit // 16 // ALIGNMENT * ALIGNMENT))
                page = self._new_page(wanted, size, for_small_blocks=True)
            else:
                self._forget_blocks({page})
            self._carving, page.carved = page, 0
        page.carved += size
        return Block(page, page.carved - size, size)

    def _new_page(self, wanted: int, least: int, *, for_small_blocks: bool) -> Page:
        """When short of memory, trim and try again, and then settle for the least that will do."""
        cause = ""
        for attempt, size in enumerate((wanted, wanted, least)):
            if attempt == 1:
                self._trim()
            if self.limit is not None and self.reserved + size > self.limit:
                cause = f"its limit is {format_bytes(self.limit)}"
                continue
            self.allocations += 1
            try:
                page = Page(self._driver.allocate(size), size, for_small_blocks)
            except MemoryError as error:
                cause = str(error) or "the driver has no more"
                continue
            self._pages[page] = None
            self.reserved += size
            return page
        raise OutOfMemoryError(
            f"{self._name} cannot allocate {format_bytes(least)} beside the {format_bytes(self.in_use)} in use: "
            f"{cause}. Close or drop arrays that you no longer need."
        )

    def _trim(self) -> None:
        self._collect()
        self.fence_returned()
        for fence in list(self._fences):
            fence.event.wait()
            self._pass(fence)
        empty = {page for page in self._pages if not page.live}
        self._forget_blocks(empty)
        for page in empty:
            self._release(page)

    def _forget_blocks(self, pages: set[Page]) -> None:
        self._free = {size: [b for b in blocks if b.page not in pages] for size, blocks in self._free.items()}

    def _release(self, page: Page) -> None:
        del self._pages[page]
        self._end_idling(page)
        self.reserved -= page.size
        if page is self._carving:
            self._carving = None
        memory, page.memory = page.memory, None
        self._driver.free(memory)
