"""Values that come from the very array or file which they are about to change."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from slabwise._formats.info import ArrayInfo
from slabwise._handles.pinned import in_graphs
from slabwise._handles.tracker import ArrayTracker
from slabwise._write.values.array import Values
from slabwise._write.values.blocks import set_aside_in


class TemporaryCopies:
    """They last until it is left. Dask's tasks read only what is committed, so they matter only `without_commit`."""

    def __init__(self, folder: str, is_own: Callable[[ArrayInfo], bool], *, without_commit: bool = False) -> None:
        self._folder, self._is_own, self._is_without_commit = folder, is_own, without_commit
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __call__(self, values: Values) -> Values:
        if values.stored is not None and self._is_own(values.stored.array.info):
            self._stack = self._stack or ExitStack()
            return self._stack.enter_context(values.stored.set_aside(self._folder))
        if values.dask is None or not self._is_without_commit:
            return values
        read = filter(None, map(in_graphs.get, values.dask.dask.layers))
        if not any(self._is_own(ArrayTracker.open(each.file.handle(), each.name).current().info) for each in read):
            return values
        from slabwise._write.values import dask_blocks

        self._stack = self._stack or ExitStack()
        add, aside = self._stack.enter_context(set_aside_in(self._folder, values.shape, values.dtype))
        dask_blocks.compute([dask_blocks.Job("the value", values.dask, add)], int)
        return aside

    def __exit__(self, *details: Any) -> None:
        if self._stack is not None:
            self._stack.__exit__(*details)
