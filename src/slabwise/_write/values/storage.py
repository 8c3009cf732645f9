"""The caller's options for chunks, compression and overwriting."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import BadValueError, nearest_names

# The levels of each, and its default level.
COMPRESSIONS = {
    "gzip": (range(10), 4),
    "zstd": (range(1, 23), 3),
    "lz4": (range(0), 0),
    "bitshuffle-lz4": (range(0), 0),
}


def parse_compression(compression: Any, label: str) -> tuple[str, int] | None:
    if compression is None:
        return None
    name, level = (
        compression if isinstance(compression, tuple | list) and len(compression) == 2 else (compression, None)
    )
    if not isinstance(name, str) or name not in COMPRESSIONS:
        raise BadValueError(f"{label}: there is no compression {name!r}.{nearest_names(str(name), COMPRESSIONS)}")
    levels, default = COMPRESSIONS[name]
    if level is not None and (not isinstance(level, int | np.integer) or level not in levels):
        allowed = f"from {levels[0]} to {levels[-1]}" if levels else "not to be chosen"
        raise BadValueError(f"{label}: the level of {name} is {allowed}, so it cannot be {level!r}.")
    return name, default if level is None else int(level)


class StorageRequest(NamedTuple):
    """The caller's storage options. A copy `keeps_storage`, and then its compression may be "keep"."""

    chunks: Any = None
    compression: Any = None
    keeps_storage: bool = False
    shards: Any = None


AS_STORED = StorageRequest(compression="keep", keeps_storage=True)


def checked_overwrite(overwrite: Any) -> bool | str:
    if isinstance(overwrite, str) and overwrite != "all":
        raise BadValueError(f"overwrite is True, False or 'all', not {overwrite!r:.60}.")
    return overwrite if isinstance(overwrite, str) else bool(overwrite)
