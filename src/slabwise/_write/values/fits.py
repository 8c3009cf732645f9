"""A dry run of the cast to the stored dtype, before anything changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._write.values.array import Values
from slabwise._write.values.blocks import block_elements, is_one_block, slab_places
from slabwise._write.values.casts import as_stored, check_fits

Check: TypeAlias = Callable[[NDArray[Any], str], None]  # takes a block and its label


def check_values(values: Values, dtype: np.dtype[Any], label: str, check: Check | None = None) -> None:
    """Raise if a value would not survive. `check` adds the limits of a stored type narrower than `dtype`."""
    if values.dtype is dtype and check is None and not values.may_fail:
        return
    check_fits(values.dtype, dtype, label)
    is_safe = values.dtype == dtype or (
        dtype.kind == values.dtype.kind in "biufcS" and np.can_cast(values.dtype, dtype)
    )
    if (is_safe and check is None and not values.may_fail) or not values.size:
        return
    if values.dask is not None:  # it is computed only once, so each block is checked as it is written
        return
    is_one = is_one_block(values, dtype)  # planning would take longer than checking
    for block in map(values.read, [values.whole] if is_one else slab_places(values, block_elements(values, dtype))):
        stored = as_stored(block, dtype, label)
        if check is not None:
            check(stored, label)
