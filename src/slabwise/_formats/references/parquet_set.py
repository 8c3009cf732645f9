"""A set in Parquet: a folder with all documents in .zmetadata, and each array's references in partitions.

Row n of an array is its chunk n in C order. A partition is read when one of its chunks is first needed.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import ChangedError, Error, StorageError
from slabwise._base.foreign import import_extra
from slabwise._formats.json_text import as_object, invalid
from slabwise._formats.references.addresses import Addresses, Home
from slabwise._formats.references.limits import MOST_HELD_BYTES, MOST_NAME_BYTES, MOST_PARTITION_ROWS
from slabwise._formats.references.listing import WHOLE, ChunkNames, Listing, Locate, Numbering, rows_of
from slabwise._formats.references.sources import Embedded, Sources, Target, Versions, as_text
from slabwise._formats.references.templates import encoded
from slabwise._formats.zarr.hierarchy import joined
from slabwise._formats.zarr.metadata import PARTITION_ROWS, V2_CONSOLIDATED
from slabwise._selection.indexers import Column
from slabwise._stores.recent import Recent
from slabwise._stores.remote import transfers
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._stores.store import Head, Store

_KEPT_ROWS, _MOST_KEPT, _AT_ONCE, _LARGEST = 2**20, 256, 16, 2**61


class _Texts(NamedTuple):
    """A column whose values repeat, as Arrow's dictionaries hold it."""

    codes: NDArray[np.int32]  # of each row's value, or -1
    ends: NDArray[np.int32]  # of each value in `data`, after the start of the first
    data: memoryview

    def value(self, code: int) -> bytes:
        return bytes(self.data[self.ends[code] : self.ends[code + 1]])


class _Partition(NamedTuple):
    paths: _Texts
    offsets: Column
    sizes: Column
    raw: _Texts


class ParquetSet(Listing):
    def __init__(self, file: Snapshot, home: Home, store: Store, summary: dict[str, Any]) -> None:
        """`file` stands for the version of `summary`, which is the content of .zmetadata."""
        self.file, self._store, self._rows = file, store, summary[PARTITION_ROWS]
        if type(self._rows) is not int or self._rows < 1:
            raise invalid(PARTITION_ROWS, self._rows)
        if self._rows > MOST_PARTITION_ROWS:
            raise Damage(f"has partitions of {self._rows:,} references; the limit is {MOST_PARTITION_ROWS:,}")
        self._documents = as_object(summary.get("metadata"), "metadata")
        self._kept: Recent[_Partition | bool] = Recent(max(min(_KEPT_ROWS // self._rows, _MOST_KEPT), 1))
        self._latest: list[_Texts] = []
        self.addresses = Addresses(file.path, home, partial(_paths_in, self._latest))
        self.versions = Versions(file.path, {})

    def listed(self) -> Iterable[str]:
        return self._documents

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        if (document := self._documents.get(name)) is None:
            return None
        return Head.of(encoded(document if isinstance(document, str) else json.dumps(document)))

    def sample(self, folder: str) -> Iterable[str]:
        with suppress(Error):  # a read that needs this partition raises
            if not self.file.is_remote and (first := self._partition(folder, 0)) and len(first.paths.ends) > 1:
                return [as_text(first.paths.value(0))]
        return ()

    def locator(self, names: ChunkNames, sources: Sources) -> Locate:
        folder, numbering = names.folder, Numbering(sources, self._source)

        def locate(keys: Column) -> Column:
            numbers, rows = np.divmod(keys, self._rows)
            order, found = np.argsort(numbers, kind="stable"), np.full((3, len(keys)), -1, np.int64)
            distinct, starts = np.unique(numbers[order], return_index=True)
            groups = zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
            for (number, places), partition in zip(groups, self._partitions(folder, distinct.tolist()), strict=True):
                if partition:
                    found[:, places] = self._located(folder, number, partition, rows[places], numbering)
            return rows_of(*found)

        return locate

    def _located(self, folder: str, number: int, partition: _Partition, rows: Column, numbering: Numbering) -> Any:
        """The objects, offsets and lengths of some rows."""
        paths, offsets, sizes, raw = partition
        self._latest[:] = [paths]
        if rows.max() >= len(offsets):
            raise self._damaged(folder, number, f"ends after {len(offsets):,} rows, before a chunk that it should have")
        codes, offsets, sizes = (each[rows].astype(np.int64) for each in (raw.codes, offsets, sizes))
        is_embedded = codes >= 0
        objects = numbering.numbers(np.where(is_embedded, -1, paths.codes[rows]), paths.value)
        if ((objects >= 0) & ((np.minimum(offsets, sizes) < 0) | (np.maximum(offsets, sizes) >= _LARGEST))).any():
            raise self._damaged(folder, number, "is damaged: it has a path without a valid offset and size")
        sizes = np.where((offsets == 0) & (sizes == 0), WHOLE, sizes)
        if is_embedded.any():
            codes = codes[is_embedded]
            objects[is_embedded] = numbering.number((folder, number, len(raw.data), hash(raw.ends.tobytes())))
            offsets[is_embedded], sizes[is_embedded] = raw.ends[codes], raw.ends[codes + 1] - raw.ends[codes]
        return objects, offsets, sizes

    def _source(self, key: bytes | tuple[str, int, int, int]) -> Target | Embedded | None:
        if isinstance(key, bytes):
            if len(key) > MOST_NAME_BYTES:
                raise Damage(f"has a path of {len(key):,} bytes; the limit is {MOST_NAME_BYTES:,}")
            return self.target(as_text(key)) if key else None
        folder, number, size, digest = key

        def read(start: int, stop: int) -> memoryview:
            """The cache may have dropped the partition, so check that the one read now is the same."""
            if not (now := self._partition(folder, number)) or hash(now.raw.ends.tobytes()) != digest:
                raise self._changed()
            return now.raw.data[start:stop]

        return Embedded(read, size)

    def _changed(self) -> ChangedError:
        return ChangedError(f"{self.file.path} was replaced or deleted after it was opened. Open it again.")

    def _damaged(self, folder: str, number: int, cause: object) -> StorageError:
        return StorageError(as_sentence(f"{self.file.path}: {_name_of(folder, number)} {cause}"))

    def _partitions(self, folder: str, numbers: list[int]) -> Iterator[_Partition | None]:
        """Several are fetched at once, but only one at a time takes its decoded size."""
        for start in range(0, len(numbers), _AT_ONCE):
            some = numbers[start : start + _AT_ONCE]
            wanted = [number for number in some if self.file.is_remote and self._kept.get((folder, number)) is None]
            heads = transfers.answers([partial(self._fetch, folder, number) for number in wanted])
            fetched = dict(zip(wanted, heads, strict=True))
            for number in some:
                if number in fetched:
                    yield self._keep(folder, number, fetched[number])
                else:
                    yield self._partition(folder, number)

    def _partition(self, folder: str, number: int) -> _Partition | None:
        if (kept := self._kept.get((folder, number))) is None:
            return self._keep(folder, number, self._fetch(folder, number, None))
        return None if isinstance(kept, bool) else kept

    def _fetch(self, folder: str, number: int, abandoned: threading.Event | None) -> Head | None:
        """None for a missing partition, since kerchunk writes no file for one without references."""
        if not self.file.is_remote and folder and not all(map(_system.is_file_name, folder.split("/"))):
            raise self._damaged(folder, number, "cannot be the name of a file")
        head = self._store.head(_name_of(folder, number), MOST_HELD_BYTES, abandoned)
        if head is None and self._store.head(V2_CONSOLIDATED, 1, abandoned) is None:
            raise self._changed()
        return head

    def _keep(self, folder: str, number: int, head: Head | None) -> _Partition | None:
        try:
            partition = head and _decoded(head, self._rows)
        except Damage as damage:
            raise self._damaged(folder, number, damage) from None
        self._kept.put((folder, number), partition or False)
        return partition


def _name_of(folder: str, number: int) -> str:
    return joined(folder, f"refs.{number}.parq")


def _paths_in(columns: list[_Texts]) -> Iterator[str]:
    return (as_text(paths.value(code)) for paths in columns[:] for code in range(len(paths.ends) - 1))


def _decoded(head: Head, most_rows: int) -> _Partition:
    arrow = import_extra("pyarrow", "A reference set in Parquet", "arrow")
    parquet = import_extra("pyarrow.parquet", "A reference set in Parquet", "arrow")
    try:
        if head.size > MOST_HELD_BYTES:
            raise Damage(f"has {head.size:,} bytes; the limit is {MOST_HELD_BYTES:,}")
        metadata = parquet.read_metadata(stored := arrow.BufferReader(head.data))
        if metadata.num_rows > most_rows:
            raise Damage(f"is damaged: it has {metadata.num_rows:,} rows, where the set has {most_rows:,} in each")
        if sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups)) > MOST_HELD_BYTES:
            raise Damage(f"holds more than the limit of {MOST_HELD_BYTES:,} bytes")
        texts = [name for name in ("path", "raw") if name in metadata.schema.names]
        if not texts:
            raise Damage("is damaged: it has neither the column 'path' nor 'raw'")
        file = parquet.ParquetFile(stored, metadata=metadata, read_dictionary=texts)
        wanted = [name for name in ("path", "offset", "size", "raw") if name in metadata.schema.names]
        table = file.read(wanted, use_threads=False).unify_dictionaries().combine_chunks()
        table.validate(full=True)
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise Damage(f"is cut or damaged: it cannot be read as Parquet ({error!s:.100})") from None
    columns = {name: column.chunk(0) for name, column in zip(wanted, table.columns, strict=True) if column.num_chunks}
    paths, raw = (_texts(arrow.types, columns.get(name), table.num_rows) for name in ("path", "raw"))
    offsets, sizes = (_numbers(arrow.types, columns.get(name), table.num_rows) for name in ("offset", "size"))
    return _Partition(paths, offsets, sizes, raw)


def _texts(types: Any, column: Any, rows: int) -> _Texts:
    """An all-null column may have any type, since pandas writes it as floats."""
    if column is None or column.null_count == rows:
        return _Texts(np.broadcast_to(np.int32(-1), rows), np.zeros(1, np.int32), memoryview(b""))
    values = column.dictionary if types.is_dictionary(column.type) else None
    kinds = types.is_string, types.is_binary, types.is_large_string, types.is_large_binary
    if values is None or values.null_count or not any(is_kind(values.type) for is_kind in kinds):
        raise Damage(f"is damaged: it has a column of {column.type} in place of text")
    width = 4 if any(is_kind(values.type) for is_kind in kinds[:2]) else 8
    ends = np.frombuffer(values.buffers()[1], f"i{width}", len(values) + 1, values.offset * width)
    data = memoryview(values.buffers()[2] or b"").cast("B")
    return _Texts(_numbers(types, column.indices, rows).astype(np.int32, copy=False), ends, data)


def _numbers(types: Any, column: Any, rows: int) -> Column:
    """Integers, with -1 for a null or a fraction. It reads the buffers, since Arrow's `to_numpy` imports pandas."""
    if column is None or column.null_count == rows:
        return np.broadcast_to(np.int64(-1), rows)
    if not (types.is_integer(column.type) or types.is_float64(column.type)):
        raise Damage(f"is damaged: it has a column of {column.type} in place of integers")
    dtype, (validity, data) = np.dtype(str(column.type)), column.buffers()
    values = np.frombuffer(data, dtype, rows, column.offset * dtype.itemsize)
    if dtype.kind == "i" and not column.null_count:
        return values
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int64)
    numbers[numbers != values] = -1
    if column.null_count:
        is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[column.offset :][:rows]
        numbers[is_valid == 0] = -1
    return numbers
