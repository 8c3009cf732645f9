"""What `definegraph` builds: for each tensor, where it comes from and what is done to it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.read import checked_cast
from slabwise._base.errors import BadValueError
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._joins.files import files
from slabwise._loader.crops import Crop, slices
from slabwise._loader.epoch import Output
from slabwise._loader.fields import FileField, Values
from slabwise._selection.parts import part_of


class Sampling(NamedTuple):
    """The settings on which the readers of one pipe must agree."""

    shuffle: bool
    shuffle_across_dataset: bool
    num_slices: int
    slice_index: int
    drop_remainder: bool
    pad_remainder: bool


@dataclass(frozen=True)
class Node:
    field: FileField
    sampling: Sampling
    seed: int | None
    threads: int
    is_listed: bool  # the program gave the order of the files
    steps: tuple[Crop | np.dtype[Any], ...] = ()
    device: str = "cpu"

    def then(self, crop: Crop | None, dtype: np.dtype[Any] | None, device: str | None) -> Node:
        field, steps = self.field, self.steps
        if crop is not None and not field.crop.sides:  # a first crop is done by reading only its window
            field = replace(field, crop=crop, ragged=False)
        elif crop is not None:
            steps += (crop,)
        if dtype is not None and field.dtype is None and not steps:
            field = replace(field, dtype=dtype)
        elif dtype is not None:
            steps += (dtype,)
        return replace(self, field=field, steps=steps, device=device or self.device)

    def output(self, name: str, device: Device) -> Output:
        return Output(replace(self.field, name=name), device, self._finish)

    def _finish(self, values: Values) -> Values:
        if isinstance(values, list):
            return [self._apply(sample[None])[0, ...] for sample in values]
        return self._apply(values)

    def _apply(self, batch: NDArray[Any]) -> NDArray[Any]:
        label = self.field.files[0]
        for step in (self.field.crop, *self.steps):
            if isinstance(step, Crop):
                shape = batch.shape[1:]
                if step.sides and not step.applies_to(shape):
                    raise BadValueError(
                        f"{label}: Crop needs {len(step.sides)} axes, but the sample has shape {shape}."
                    )
                window = slices(step.corners(shape, np.zeros(1, np.int64), 0)[0], step.window(shape, label))
                batch = part_of(batch, (slice(None), *window))
            else:
                batch = checked_cast(batch, step, label)
        return batch


def check_pairing(nodes: list[Node], pipe_name: str) -> None:
    """Refuses files that would pair up otherwise if the numbers in their names were sorted as numbers."""
    sources = list({id(node.field.files): node for node in nodes}.values())
    if len(sources) < 2:
        return
    by_name = [list(node.field.files) for node in sources]
    by_number = (
        paths if node.is_listed else files(paths, order="natural") for node, paths in zip(sources, by_name, strict=True)
    )
    if doubtful := set(zip(*by_name, strict=True)) - set(zip(*by_number, strict=True)):
        raise BadValueError(
            f"{pipe_name}: sorting by name pairs {' with '.join(min(doubtful))}, but sorting by the numbers in the "
            "names does not. Give each reader its files in the right order, with file_list."
        )


def find_device(name: str) -> Device:
    if name != "hpu":
        return registry.device(name)
    accelerators = [device for device in registry.devices() if ":" in device.name]
    named = [device for device in accelerators if device.name.startswith("hpu:")]
    if not accelerators:
        warnings.warn("No accelerator is present, so tensors for 'hpu' stay on the host.", stacklevel=4)
    return (*named, *accelerators, registry.device("host"))[0]
