"""References of a source file, made again to point into the copy."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from h5py import h5d, h5r, h5s

from slabwise._base.errors import BadValueError, StorageError
from slabwise._formats.hdf5 import library
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.regions import Region, target_of
from slabwise._write.hdf5.attachments import address_of
from slabwise._write.hdf5.change import Change
from slabwise._write.hdf5.pointers import StoredElements
from slabwise._write.tree.omissions import leave_out


class References:
    def __init__(self, change: Change, targets: dict[tuple[int, ...], bytes]) -> None:
        """`targets` has the place of each object that is copied, by its identity."""
        self._change, self._targets = change, targets

    def is_here(self, hdf5: Hdf5File) -> bool:
        return self._change.reads_itself and hdf5 is self._change.root.hdf5

    def retarget(self, hdf5: Hdf5File, stored: bytes, is_region: bool) -> bytes:
        """The bytes of the reference in the copy. They are empty for a null reference."""
        writer = self._change.writer
        address, region = target_of(hdf5, stored, is_region=is_region)
        if address is None:
            return b""
        if (target := self._targets.get((*hdf5.file.stamp[:2], address))) is None:
            return stored if self.is_here(hdf5) else b""
        if region is None:
            return address_of(writer, target).to_bytes(8, "little")
        space = h5d.open(writer.handle, target).get_space()
        region.check(space.shape or ())
        select(space, region)
        return library.bytes_of(h5r.create(writer.handle, target, h5r.DATASET_REGION, space))

    def check(self, elements: StoredElements, blocks: Iterable[Any]) -> None:
        """Report references to objects outside the copy. One to a deleted object may become null silently."""
        lost: list[str] = []

        def visit(hdf5: Hdf5File, stored: bytes, is_region: bool, subject: str) -> None:
            address = target_of(hdf5, stored, is_region=is_region)[0]
            if not (lost or address is None or (*hdf5.file.stamp[:2], address) in self._targets or self.is_here(hdf5)):
                with suppress(BadValueError, StorageError):
                    path = (root := Hdf5Node.root(hdf5)).path_of(root.at(address))
                    lost.append(f"{hdf5.file.path}: {subject} refers to {path}, which is outside the copy")

        for block in blocks:
            elements.visit_references(block, visit)
        for cause in lost:
            leave_out(cause, "Copy a group that holds both")


def select(space: Any, region: Region) -> None:
    """A negative count or block stands for an unlimited one."""
    numbers = region.numbers
    if region.kind == "all":
        space.select_all()
    elif region.kind == "points":
        space.select_elements(numbers.astype(np.uint64))
    elif region.kind == "regular":
        start, stride, count, block = (tuple(h5s.UNLIMITED if n < 0 else n for n in row) for row in numbers.T.tolist())
        space.select_hyperslab(start, count, stride, block)
    else:
        space.select_none()
        for first, last in zip(numbers[::2], numbers[1::2], strict=True):
            sides = tuple((last - first + 1).tolist())
            space.select_hyperslab(tuple(first.tolist()), (1,) * len(sides), None, sides, op=h5s.SELECT_OR)
