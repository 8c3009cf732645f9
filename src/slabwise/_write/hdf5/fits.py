"""Whether values survive being stored. libhdf5 would cut or clip those that do not."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from slabwise._base.errors import MisfitError
from slabwise._formats.dtypes import enum_members, ragged_item
from slabwise._formats.hdf5.file import encode
from slabwise._write.hdf5.datatypes import has_numpy_bytes, memory_type_for
from slabwise._write.values.fits import Check


def check_for(stored: Any, dtype: np.dtype[Any], *, is_member: bool = False) -> Check | None:
    """A check for a stored type that is narrower than its dtype. None if it holds every value."""
    kind = stored.get_class()
    if kind == h5t.ARRAY:
        return check_for(stored.get_super(), dtype.base, is_member=True)
    if kind == h5t.COMPOUND and dtype.names:
        members = {name: stored.get_member_type(stored.get_member_index(encode(name))) for name in dtype.names}
        checks = {name: check_for(member, dtype[name], is_member=True) for name, member in members.items()}
        return partial(_check_fields, checks) if any(checks.values()) else None
    if kind == h5t.VLEN and (item := ragged_item(dtype)) is not None:
        check = check_for(stored.get_super(), item, is_member=True)
        return partial(_check_rows, check) if check else None
    if members_of_enum := enum_members(dtype):
        return partial(_check_enum, members_of_enum)
    if kind not in (h5t.INTEGER, h5t.FLOAT, h5t.STRING) or dtype.hasobject:
        return None
    is_plain = has_numpy_bytes(stored, dtype) if is_member else memory_type_for(stored, dtype)[1]
    return None if is_plain else partial(_check_round_trip, stored)


def _check_fields(checks: dict[str, Check | None], block: NDArray[Any], label: str) -> None:
    for name, check in checks.items():
        if check is not None:
            check(block[name], f"{label}, field {name!r}")


def _check_rows(check: Check, block: NDArray[Any], label: str) -> None:
    for row in block.flat:
        check(row, label)


def _check_enum(members: dict[str, int], block: NDArray[Any], label: str) -> None:
    if not (known := np.isin(block, list(members.values()))).all():
        raise MisfitError(f"{label}: the value {block[~known].flat[0]} is not in its enumeration {members!s:.200}.")


def _check_round_trip(stored: Any, block: NDArray[Any], label: str) -> None:
    values, memory = np.ascontiguousarray(block).reshape(-1), h5t.py_create(block.dtype)
    if stored.get_class() == h5t.STRING:
        memory.set_cset(stored.get_cset())
    room = np.zeros(values.size * max(values.itemsize, stored.get_size()), np.uint8)
    room[: values.nbytes] = values.view(np.uint8)
    for source, target in ((memory, stored), (stored, memory)):
        h5t.convert(source, target, values.size, room)
    back = room[: values.nbytes].view(values.dtype)
    kept = np.isfinite(back) == np.isfinite(values) if values.dtype.kind == "f" else back == values
    if kept.all():
        return
    what = f"numbers of {stored.get_precision()} bits" if values.dtype.kind != "S" else None
    if what is None:
        size, is_terminated = stored.get_size(), stored.get_strpad() == h5t.STR_NULLTERM
        what = f"strings of up to {size - 1} bytes and a NUL" if is_terminated else f"{size} bytes padded with spaces"
    raise MisfitError(f"{label}: the value {values[~kept][0].item()!r:.60} does not fit, since it holds {what}.")
