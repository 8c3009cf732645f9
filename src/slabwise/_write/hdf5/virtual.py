"""Writing a virtual dataset. docs/many-files.md describes what is stored."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from h5py import h5s

from slabwise._base.errors import BadValueError
from slabwise._base.limits import MOST_VIRTUAL_DEPTH
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.hdf5.virtual import TABLES, WHOLE, Mapped, StoredSource, Virtual
from slabwise._write.hdf5.creation import new_dataset
from slabwise._write.hdf5.datatypes import storage_for
from slabwise._write.hdf5.library import dataset_list, select_box
from slabwise._write.hdf5.names import label_of, make_groups, place_of
from slabwise._write.hdf5.writer import Writer

# Opening a virtual dataset parses all its mappings. So a long list becomes a tree of small ones, and a read opens few.
_MOST_FLAT, _BRANCHES = 1024, 64


class NewVirtual:
    """The constructor checks everything, and `create` then changes the file."""

    def __init__(self, writer: Writer, path: str, target: bytes, virtual: Virtual, unwritten: Any) -> None:
        self._unwritten = unwritten  # netCDF's default fill value, which readers mask
        self._writer, self._label, self._virtual = writer, label_of(writer, path), _branched(virtual)
        self._target, self._names = target, (encode(f"{TABLES}/{number}") for number in itertools.count())
        sources = list(_below(self._virtual, 1))
        if max((depth for _, depth in sources), default=0) > MOST_VIRTUAL_DEPTH:
            raise BadValueError(f"{self._label} would be over {MOST_VIRTUAL_DEPTH} levels deep.")
        replaced = (f"{path}/", f"{decode(target)}/")
        if any(f"{used}/".startswith(replaced) or not writer.root().has(used) for used in virtual.uses):
            raise BadValueError(f"{self._label} would replace one of its own sources. Choose another name or file.")
        for each in (virtual, *(source for source, _ in sources if isinstance(source, Virtual))):
            storage_for(each.dtype, self._label)
        if any(isinstance(source, Virtual) for source, _ in sources):
            place_of(writer, f"{TABLES}/0")

    def create(self) -> None:
        self._create(self._target, self._virtual)

    def _create(self, target: bytes, virtual: Virtual) -> None:
        writer, (dtype, stored_type) = self._writer, storage_for(virtual.dtype, self._label)
        creation = dataset_list().copy()
        if dtype.kind == "f":  # libhdf5 reads a missing source as the fill value
            creation.set_fill_value(np.array(np.nan, dtype))
        elif self._unwritten is not None:
            creation.set_fill_value(np.array(self._unwritten, dtype))
        for box, source, ranges in virtual.mapped:
            if isinstance(source, Virtual):
                make_groups(writer, encode(TABLES))
                self._create(name := next(itertools.filterfalse(writer.handle.links.exists, self._names)), source)
                file = b"."
            else:
                is_whole = source.is_final and ranges == tuple(map(range, source.shape))
                file, name = encode(source.file), encode((WHOLE if is_whole else "/") + source.name.lstrip("/"))
            file, name = file.replace(b"%", b"%%"), name.replace(b"%", b"%%")
            creation.set_virtual(_space(virtual.shape, box), file, name, _space(source.shape, ranges))
        new_dataset(writer, target, stored_type, _space(virtual.shape, ()), creation)
        writer.checkpoint()


def _space(shape: Shape, ranges: tuple[range, ...]) -> Any:
    space = h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)
    select_box(space, ranges)
    return space


def _below(virtual: Virtual, depth: int) -> Iterator[tuple[Virtual | StoredSource, int]]:
    for each in virtual.mapped:
        yield each.source, depth
        if isinstance(each.source, Virtual):
            yield from _below(each.source, depth + 1)


def _branched(virtual: Virtual) -> Virtual:
    mapped = [
        each._replace(source=_branched(each.source)) if isinstance(each.source, Virtual) else each
        for each in virtual.mapped
    ]
    most = _MOST_FLAT
    while len(mapped) > most:
        firsts, most = range(0, len(mapped), _BRANCHES), _BRANCHES
        mapped = [_table(mapped[first : first + _BRANCHES], virtual.dtype) for first in firsts]
    return virtual._replace(mapped=mapped)


def _table(neighbours: list[Mapped], dtype: np.dtype[Any]) -> Mapped:
    """One virtual dataset for mappings that lie end to end, and so fill a box."""
    box = tuple(range(a.start, b.stop) for a, b in zip(neighbours[0].box, neighbours[-1].box, strict=True))

    def moved(each: Mapped) -> Mapped:
        sides = zip(each.box, box, strict=True)
        return each._replace(box=tuple(range(own.start - at.start, own.stop - at.start) for own, at in sides))

    shape = tuple(map(len, box))
    return Mapped(box, Virtual(shape, dtype, list(map(moved, neighbours))), tuple(map(range, shape)))
