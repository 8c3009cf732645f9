"""A calculation, presented as the only array of a file that does not exist. So its View does all that any View does."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from slabwise._compute.calculation import Calculation, Input
from slabwise._compute.operands import InFile
from slabwise._formats.flat import FlatRoot
from slabwise._formats.info import ArrayInfo, Calculated
from slabwise._formats.node import Node
from slabwise._formats.synthetic import NoFile, Synthetic
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection
from slabwise._stores import durable
from slabwise._stores.snapshot import digest_of, unique_mark

_PREFIX = "a calculation on "


class _Inputs(NoFile):
    """A Snapshot that stands for one version of each input's file."""

    def __init__(self, source: Expression, opened: list[OpenNode]) -> None:
        files = [file for each in opened for file in each.files]
        # A writer's own changes do not count as a new version. Changes behind a nested calculation do.
        steady = [file for file in files if not (file.is_ours and file.is_stored)]
        digest = digest_of((source.mark, [file.version for file in steady]))[0]
        super().__init__(
            source.label, digest, is_remote=any(file.is_remote for file in files), sources=lambda: [source]
        )
        self.stamp[3:] = digest_of([file.stamp for file in steady if not file.is_growing])
        self.is_ours, self._opened = any(file.is_ours for file in files), opened

    def changed(self) -> bool:
        return any(each.changed() for each in self._opened)

    def release(self) -> None:
        for each in self._opened:
            each.root.release()


class Expression(Synthetic):
    def __init__(self, calculation: Calculation) -> None:
        first = calculation.inputs[0].tracker
        self.calculation, self.mark, self._name = calculation, unique_mark(), first.name
        self.label = _PREFIX + first.handle.source.label.removeprefix(_PREFIX)
        self.is_remote = any(each.tracker.handle.source.is_remote for each in calculation.inputs)

    def _compared(self) -> object:
        return self.mark

    @property
    def token(self) -> object:
        return self.mark

    def part_names(self) -> Iterator[str]:
        return (name for each in self.calculation.inputs for name in each.tracker.handle.source.part_names())

    def draws_on(self, identity: durable.Identity) -> bool:
        return any(each.tracker.handle.source.draws_on(identity) for each in self.calculation.inputs)

    def root(self) -> Node:
        calculation, name = self.calculation, self._name.removeprefix("/")
        trackers = [each.open_tracker for each in calculation.inputs]
        opened = [tracker.ask(lambda found: found) for tracker in trackers]
        operands = [
            InFile(found.array(each.tracker.transform), each.selection)
            for found, each in zip(opened, calculation.inputs, strict=True)
        ]
        is_chunked = math.prod(sides := calculation.sides(operands)) > 1
        storage = Calculated(
            lambda info: calculation.array(info, operands),
            calculation.is_divisible(operands) or not is_chunked,
            any(each.array.info.is_sequential for each in operands),
        )
        file = _Inputs(self, opened)
        sides = sides if is_chunked else tuple(max(size, 1) for size in calculation.shape)
        info = ArrayInfo(file, self._name, 0, calculation.shape, calculation.dtype, sides, is_chunked, storage)
        info.filters = next(filter(None, (each.array.info.filters for each in operands)), ())
        return FlatRoot.of_one(name, info)


def opened(calculation: Calculation) -> tuple[ArrayTracker, Selection]:
    """The tracker and the selection for a View of the whole calculation."""
    source = Expression(calculation)
    return ArrayTracker.open(Handle(source), source._name), Selection.everything(calculation.shape)


def calculation_of(tracker: ArrayTracker) -> Calculation | None:
    source: Any = tracker.handle.source
    return source.calculation if isinstance(source, Expression) and tracker.transform is None else None


def input_of(tracker: ArrayTracker, selection: Selection) -> Input:
    tracker.handle.check_open()
    behind = calculation_of(tracker)
    return Input(tracker, selection, *((behind.depth, behind.operations) if behind else (0, 0)))
