"""The text of a JSON set as blocks of UTF-8, however it is compressed or encoded."""

from __future__ import annotations

import codecs
import itertools
import json
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import TypeAlias

from zlib_ng import zlib_ng

from slabwise import _native
from slabwise._formats.references.limits import MOST_TEXT_BYTES
from slabwise._stores.remote import transfers
from slabwise._stores.snapshot import Damage, Snapshot

Blocks: TypeAlias = Iterator[bytes | memoryview]
_BLOCK_BYTES, _REQUEST_BYTES, _AHEAD_BYTES = 2**18, 2**22, 2**24
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CUT = "ends inside its compressed data. Was it copied in full?"


def json_blocks(file: Snapshot) -> Generator[bytes | memoryview, None, None]:
    """The text in non-empty blocks. It yields nothing unless the text starts like a JSON object."""
    with closing(_stored(file)) as stored:
        start, blocks = _with_start(stored)
        if start.startswith((_GZIP, _ZSTD)):
            try:
                start, blocks = _with_start((_gzip if start.startswith(_GZIP) else _zstd)(blocks))
            except Damage:  # nothing says that it was meant to be a set
                return
        if not start.decode(encoding := json.detect_encoding(start), "ignore").lstrip().startswith("{"):
            return
        if encoding != "utf-8":
            blocks = (text.encode() for text in codecs.iterdecode(map(bytes, blocks), encoding))
        _check_length(file.size)
        passed = 0
        try:
            for block in filter(len, blocks):
                _check_length(passed := passed + len(block))
                yield block
        except UnicodeError:
            raise Damage(f"is damaged: it starts as {encoding} text, but does not go on so") from None


def _check_length(size: int) -> None:
    if size > MOST_TEXT_BYTES:
        raise Damage(f"has more text than the limit of {MOST_TEXT_BYTES:,} bytes. Store such a set as Parquet")


def _with_start(blocks: Blocks) -> tuple[bytes, Blocks]:
    first = next(filter(len, blocks), b"")
    return bytes(first[: 2**12]), itertools.chain([first], blocks)


def _stored(file: Snapshot) -> Generator[memoryview, None, None]:
    yield memoryview(file.read(0, first := min(file.size, 2**16)))  # enough to rule out other formats
    step = _REQUEST_BYTES if file.is_remote else _BLOCK_BYTES
    requests = (partial(file.fetch, at, min(at + step, file.size)) for at in range(first, file.size, step))
    yield from transfers.answers(requests, ahead=_AHEAD_BYTES // step, is_remote=file.is_remote)


def _gzip(blocks: Blocks) -> Blocks:
    state = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS)
    try:
        for block in blocks:
            while block:
                state = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS) if state.eof else state
                yield state.decompress(block, _BLOCK_BYTES)
                block = state.unused_data if state.eof else state.unconsumed_tail
    except zlib_ng.error:  # type: ignore[misc]
        raise Damage("is damaged: its gzip data is invalid") from None
    if not state.eof:
        raise Damage(_CUT)


def _zstd(blocks: Blocks) -> Blocks:
    stream, is_whole = _native.ZstdStream(), False
    for block in blocks:
        is_full = False
        while block or (is_full and not is_whole):
            taken, made, is_whole = stream.decode(block, room := memoryview(bytearray(_BLOCK_BYTES)))
            block, is_full = block[taken:], made == len(room)
            yield room[:made]
    if not is_whole:
        raise Damage(_CUT)
