"""NumPy's .npz format: a zip archive of .npy files, stored or deflated."""

from __future__ import annotations

import struct
import zipfile
from functools import partial

import deflate

from slabwise._errors import RefusedContentError, StorageError
from slabwise._formats import npy
from slabwise._formats.flat import FlatArray, FlatRoot
from slabwise._formats.node import StoredArray
from slabwise._storage.file import Damage, StoredFile
from slabwise._storage.file_object import FileObject
from slabwise._storage.inflated import Inflated

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty archive
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the magic, and the lengths of the name and the extra field
_ENCRYPTED = 1
_CHECKSUM_STEP_BYTES = 2**18


def open_npz(file: StoredFile) -> FlatRoot:
    try:
        with zipfile.ZipFile(FileObject(file)) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error) as error:
        raise StorageError(
            f"{file.path} is a cut or damaged .npz archive: its list of members cannot be read ({error}). "
            "Was it copied in full?"
        ) from None
    arrays = {}
    for member in members:
        if member.filename.endswith(".npy"):
            name = member.filename.removesuffix(".npy")
            arrays[name] = FlatArray(file, name, member.header_offset, partial(_describe, file, name, member))
    if members and not arrays:
        raise RefusedContentError(f"{file.path} is a zip archive without .npy members, so it is not an .npz file.")
    return FlatRoot(file, arrays)


def _describe(file: StoredFile, name: str, member: zipfile.ZipInfo) -> StoredArray:
    if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damage("is encrypted or compressed in a way that NumPy does not write. Unpack the archive first")
    magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(member.header_offset, _LOCAL_HEADER.size))
    offset, size = member.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes, member.compress_size
    if magic != MAGICS[0] or offset + size > file.size:
        raise Damage("is damaged: it is not where the archive's list of members says")
    if member.compress_type == zipfile.ZIP_STORED:
        return npy.describe(file, name, offset, size, verify=partial(_verify, file, offset, size, member.CRC))
    stream = Inflated(file, offset, size, member.file_size, member.CRC)
    return npy.describe(file, name, offset, size, stream=stream, verify=stream.verify)


def _verify(file: StoredFile, offset: int, size: int, expected: int) -> None:
    crc, buffer = 0, memoryview(bytearray(min(size, _CHECKSUM_STEP_BYTES)))
    for done in range(0, size, _CHECKSUM_STEP_BYTES):
        part = buffer[: size - done]
        file.read_into(offset + done, part)
        crc = deflate.crc32(part, crc)
    if crc != expected:
        raise Damage("is damaged: its CRC-32 checksum is wrong")
