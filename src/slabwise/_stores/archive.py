"""A zip archive whose members are stored or deflated."""

from __future__ import annotations

import struct
import threading
import zipfile

from zlib_ng import zlib_ng

from slabwise import _native
from slabwise._base.errors import Error, NoSuchFileError, StorageError
from slabwise._stores.file_object import FileObject
from slabwise._stores.inflated import Inflated
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.store import Head, ListedStore, Stored

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty archive
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the magic, and the lengths of the name and the extra field
_USUAL_HEADER_BYTES = 2**9
_ENCRYPTED = 1
_CHECKSUM_STEP_BYTES, _MOST_PARTS = 2**18, 2**12


class Archive(ListedStore):
    def __init__(self, file: Snapshot) -> None:
        self._file = file
        file.read(file.size - 1, 1)  # let a network error raise here; zipfile would report "not a zip file"
        try:
            with zipfile.ZipFile(FileObject(file)) as archive:
                self.members = {member.filename: member for member in archive.infolist()}
        except Error:
            raise
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error) as error:
            raise StorageError(
                f"{file.path} is a cut or damaged .npz or zip archive: its list of members cannot be read ({error}). "
                "Was it copied in full?"
            ) from None

    def listed(self) -> list[str]:
        return [name for name in self.members if not name.endswith("/")]

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        if (member := self.members.get(name)) is None:
            return None
        if count < member.file_size:
            source, offset, size, _ = self.open(name)

            def fetch(start: int, stop: int, abandoned: threading.Event | None) -> memoryview:
                return source.fetch(offset + start, offset + stop, abandoned)

            return Head(fetch(0, min(count, size), abandoned), size, fetch)
        return Head.of(self._whole(member, abandoned))

    def _whole(self, member: zipfile.ZipInfo, abandoned: threading.Event | None) -> memoryview:
        """A member's checked bytes. They come in one request with its header, unless that is unusually long."""
        file, start = self._file, member.header_offset
        file.check(start, _LOCAL_HEADER.size + member.compress_size)
        if member.compress_size > 2 * member.file_size + _USUAL_HEADER_BYTES:
            raise Damage("is damaged: the archive's list of members gives it impossible sizes")
        data = file.fetch(start, min(start + _USUAL_HEADER_BYTES + member.compress_size, file.size), abandoned)
        offset = self._offset_of(member, data[: _LOCAL_HEADER.size])
        if len(data := data[offset - start :][: member.compress_size]) < member.compress_size:
            data = file.fetch(offset, offset + member.compress_size, abandoned)
        if member.compress_type == zipfile.ZIP_DEFLATED and member.file_size:
            data = memoryview(_native.undo_filter(_native.Codec.deflate, 1, 0, 1, data, member.file_size))
        if zlib_ng.crc32(data := data[: member.file_size]) != member.CRC:
            raise Damage("is damaged: its CRC-32 checksum is wrong")
        return data

    def _offset_of(self, member: zipfile.ZipInfo, header: bytes | memoryview) -> int:
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damage("is encrypted or compressed in a way other than deflate. Unpack the archive first")
        magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
        offset: int = member.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes
        if magic != MAGICS[0] or offset + member.compress_size > self._file.size:
            raise Damage("is damaged: it is not where the archive's list of members says")
        return offset

    def open(self, name: str) -> Stored:
        file, member = self._file, self.members.get(name)
        if member is None:
            raise NoSuchFileError(f"{file.path} has no member {name!r}.")
        offset = self._offset_of(member, file.read(member.header_offset, _LOCAL_HEADER.size))
        size = member.compress_size
        if member.compress_type == zipfile.ZIP_STORED:
            return Stored(file, offset, size, _Checksum(file, offset, size, member.CRC))
        stream = Inflated(file, offset, size, member.file_size, member.CRC)
        return Stored(stream, 0, stream.size, stream)


class _Checksum:
    """A stored member's CRC-32, put together from the parts that reads fetch, in whatever order those arrive."""

    def __init__(self, file: Snapshot, offset: int, size: int, expected: int) -> None:
        self._file, self._start, self._stop, self._expected = file, offset, offset + size, expected
        self._up_to: Recent[int] = Recent(_MOST_PARTS)  # by a position, the checksum of all before it
        self._later: Recent[tuple[int, int]] = Recent(_MOST_PARTS)  # by its start, a part's size and checksum
        self._furthest = offset, 0

    def verify(self) -> None:
        position, crc = self._furthest
        self._note(self._stop, self._read(position, self._stop, crc))

    def watch(self, start: int, data: memoryview) -> None:
        position, crc = self._furthest
        if position == self._start and start - position <= _CHECKSUM_STEP_BYTES:  # no read fetches the header
            self._note(start, self._read(position, start, crc))
        elif start < position < start + len(data):
            self._note(start + len(data), zlib_ng.crc32(data[position - start :], crc))
        self._later.put(start, (len(data), zlib_ng.crc32(data)))
        for at in (start, self._furthest[0]):
            while (before := self._up_to.get(at)) is not None and (part := self._later.take(at)):
                self._note(at := at + part[0], zlib_ng.crc32_combine(before, part[1], part[0]))
        self._note(*self._furthest)  # so that damage, once seen, fails every read

    def _read(self, start: int, stop: int, crc: int) -> int:
        buffer = memoryview(bytearray(min(stop - start, _CHECKSUM_STEP_BYTES)))
        for position in range(start, stop, _CHECKSUM_STEP_BYTES):
            part = buffer[: stop - position]
            self._file.read_into(position, part)
            crc = zlib_ng.crc32(part, crc)
        return crc

    def _note(self, position: int, crc: int) -> None:
        self._up_to.put(position, crc)
        self._furthest = max(self._furthest, (position, crc))
        if position == self._stop and crc != self._expected:
            raise Damage("is damaged: its CRC-32 checksum is wrong")
