"""Values that come from the very array or file which they are about to change."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from slabwise._arrays.spill import block_bytes
from slabwise._formats.info import ArrayInfo
from slabwise._write.values.array import Values
from slabwise._write.values.blocks import block_elements, set_aside_in, slab_places


class TemporaryCopies:
    """Call it on Values to get a copy if they are read from the target. The copies last until it exits.

    Another library's lazy array may read from anywhere. It sees only what is committed, so it needs a copy only for a
    target `without_commit`, where changes show at once.
    """

    def __init__(self, folder: str, is_own: Callable[[ArrayInfo], bool], *, without_commit: bool = False) -> None:
        self._folder, self._is_own, self._is_without_commit = folder, is_own, without_commit
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __call__(self, values: Values) -> Values:
        if values.stored is not None and self._is_own(values.stored.array.info):
            self._stack = self._stack or ExitStack()
            return self._stack.enter_context(values.stored.set_aside(self._folder))
        if not (self._is_without_commit and values.is_foreign and values.size):
            return values
        from slabwise._write.values import dask_blocks

        if values.dask is not None and (client := dask_blocks.cluster_client()) is not None:
            return Values.of_dask(dask_blocks.held_by_workers(client, values.dask))
        if values.nbytes <= block_bytes():
            return Values.of(np.array(values.everything()))
        self._stack = self._stack or ExitStack()
        add, aside = self._stack.enter_context(set_aside_in(self._folder, values.shape, values.dtype))
        if values.dask is not None:
            dask_blocks.compute([dask_blocks.Job("the value", values.dask, add)], int)
        else:
            for where in slab_places(values, block_elements(values, values.dtype)):
                add(where, values.read(where))
        return aside

    def __exit__(self, *details: Any) -> None:
        if self._stack is not None:
            self._stack.__exit__(*details)
