"""One epoch's batches, made ahead of the consumer."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slabwise._arrays.decoding import uses_kernels
from slabwise._base.config import Settings
from slabwise._base.errors import BadTypeError, BadValueError, Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import element_bytes
from slabwise._base.threads import Event, Task, Workers
from slabwise._devices import registry
from slabwise._devices.array import Array, asarray
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region
from slabwise._loader.buffers import Buffers
from slabwise._loader.crops import CropAt, CropPlaces
from slabwise._loader.fields import BatchRequest, Field
from slabwise._loader.sampler import Draw
from slabwise._loader.shuffle import generator, key_of
from slabwise._native import REQUESTS_IN_FLIGHT, Team

_TOGETHER_BYTES, _MOST_TOGETHER = 2**24, 32  # small batches are read together, as the hand-over costs more


class Batch(dict[str, Any]):
    """One batch of a Loader: a dict from the name of each field to its samples.

    Attributes:
        indices: The number of each sample in the whole source.
        valid: For each sample, False if it is only padding.
        shapes: For each field with `pad`, a row for each sample with the shape that it had before.
    """

    indices: Any
    valid: Any
    shapes: dict[str, Any]


class Output(NamedTuple):
    field: Field
    device: Device | None  # None for NumPy arrays
    finish: Callable[[Any], Any] | None = None  # on the loader's thread, before the move to the device


class Steps(NamedTuple):
    """What turns a draw into a batch."""

    outputs: Sequence[Output]
    crop_at: CropAt | None
    transform: Callable[[Batch, np.random.Generator], Any] | None
    decode: str


class _Queued(NamedTuple):
    """Batches that are read together."""

    positions_after: list[int | None]
    made: Task[list[Batch | Exception]]
    due: Event  # set once the consumer waits for it, or it has waited long enough for memory


def stopped() -> BadValueError:
    return BadValueError("This loop cannot go on: its loader was closed, moved to another place, or forked.")


def _read_device(output: Output, steps: Steps) -> Device:
    """The device that samples are read onto: the final one if possible, or else staging memory on the host."""
    field, device, finish = output
    if device is None or device._addressable:
        return device or registry.device("host")
    is_sent = not (steps.transform or finish) and field.can_send(steps.decode) and uses_kernels(device, steps.decode)
    return device if is_sent else registry.staging_for(device)


def _on(device: Device | None, values: Any) -> Any:
    """Move values to a device. What a transform has added may be no array, and then stays as it is."""
    if isinstance(values, list):
        return [_on(device, sample) for sample in values]
    if isinstance(values, Region):
        return Array(values)
    if device is None or not hasattr(values, "__dlpack__") or getattr(values, "is_sparse_csr", False):
        return values
    if isinstance(values, np.ndarray) and (region := Region.behind(values)) is not None and region.device is device:
        return Array(region)
    with in_private():
        return asarray(values, device=device)


def _split(whole: Batch, size: int) -> list[Batch | Exception]:
    batches: list[Batch | Exception] = []
    for start in range(0, len(whole.indices), size):
        batch, own = Batch(), slice(start, start + size)
        for name, values in whole.items():
            batch[name] = values[own]
        batch.indices, batch.valid, batch.shapes = whole.indices[own], whole.valid[own], {}
        batches.append(batch)
    return batches


class Epoch:
    """Holds no reference to its Loader, so that dropping either ends the work."""

    def __init__(
        self, steps: Steps, draws: Iterator[Draw], seed: int, number: int, settings: Settings, prefetch: int
    ) -> None:
        self._steps, self._draws, self._prefetch = steps, draws, prefetch
        self._draw, self._queued_of_draw = next(draws, None), 0
        self._crop_key, self._transform_key = key_of(seed, number, "crop"), key_of(seed, number, "transform")
        self._cancelled = Event()
        self._operation = self._share = Operation(settings, self._cancelled, decode=steps.decode)
        devices = [_read_device(output, steps) for output in steps.outputs]
        # Where batches share no chunks, Python prepares one while the core reads another.
        are_apart = all(output.field.has_own_chunks for output in steps.outputs)
        producers = min(max(prefetch, 1), settings.threads) if steps.transform or are_apart else 1
        if not all(device._addressable for device in devices):  # one thread reads while another waits for the device
            producers = max(producers, min(prefetch, 2))
        readers, is_remote = settings.threads, any(output.field.is_remote for output in steps.outputs)
        if is_remote:  # most threads wait for the network, so there can be many
            producers, readers = max(prefetch, 1), REQUESTS_IN_FLIGHT
            self._share = self._operation.share(readers)
        elif producers > 1:
            self._operation.team = Team(settings.threads)
        self._producers = Workers(producers, "loader")
        self._readers = Workers(readers, "loader")
        # A copy to another memory has a thread of its own, so that the next batch is read meanwhile.
        is_far = any(output.device is not None and not output.device._addressable for output in steps.outputs)
        self._mover = Workers(1, "loader") if is_far else None
        self._buffers = [
            Buffers(device, is_uneven=each.field.is_uneven) for device, each in zip(devices, steps.outputs, strict=True)
        ]
        self._ahead: deque[_Queued] = deque()
        self._ready: deque[tuple[Batch | Exception, int | None]] = deque()
        is_plain = not any(each.device or each.finish or each.field.is_uneven for each in steps.outputs)
        self._may_merge = is_plain and not (steps.transform or steps.crop_at or is_remote) and prefetch > 0
        self._together, self._is_over = 1, False

    def has_batch(self) -> bool:
        if not self._is_over and (self._cancelled.is_set() or self._producers.is_forked):
            raise stopped()
        return bool(self._ready or self._ahead or self._draw)

    def next_batch(self) -> tuple[Batch, int | None]:
        """The next batch, and the sampler's position after it, which is None at the end of the epoch."""
        if not self._ready:
            self._wait_for_batches()
        batch, position_after = self._ready.popleft()
        if isinstance(batch, Exception):
            raise batch
        self._is_over = position_after is None
        return batch, position_after

    def _wait_for_batches(self) -> None:
        self._queue(1)
        positions_after, made, due = self._ahead.popleft()
        due.set()
        self._queue(self._prefetch)
        batches = made.result()
        self._ready.extend(zip(batches, positions_after, strict=False))  # the list ends early at an error
        if self._may_merge and isinstance(first := batches[0], Batch):
            nbytes = sum(values.size * element_bytes(values.dtype) for values in first.values())
            most_bytes = min(_TOGETHER_BYTES, self._operation.settings.buffer_bytes)
            samples = min(output.field.samples_at_once for output in self._steps.outputs)
            self._together = max(min(most_bytes // max(nbytes, 1), samples // len(first.indices), _MOST_TOGETHER), 1)

    def _queue(self, count: int) -> None:
        while len(self._ahead) < count and self._draw:
            draw, due = self._draw.part(self._queued_of_draw, self._together), Event()
            made = self._producers.submit(self._make_all, draw, due)
            if self._mover:
                made = self._mover.submit(self._move, made)
            self._ahead.append(_Queued(draw.positions_after, made, due))
            self._queued_of_draw += self._together
            if self._queued_of_draw >= len(self._draw.positions_after):
                self._draw, self._queued_of_draw = next(self._draws, None), 0

    def _make_all(self, draw: Draw, due: Event) -> list[Batch | Exception]:
        if (count := len(draw.positions_after)) == 1:
            batch = self._make(draw, due)
            return [batch if self._mover else self._placed(batch)]
        with suppress(Error):
            return _split(self._make(draw, due), draw.batch_size)
        made: list[Batch | Exception] = []
        for number in range(count):  # so that the fault is raised at its own batch
            try:
                made.append(self._make(draw.part(number, 1), due))
            except Error as error:
                return [*made, error]
        return made

    def _in_parallel(self, work: Callable[[int], Any], items: Iterable[int]) -> list[Any]:
        return list(self._readers.map(work, items))

    def _make(self, draw: Draw, due: Event) -> Batch:
        outputs, crop_at, transform, _ = self._steps
        batch, places = Batch(), CropPlaces(draw, self._crop_key, crop_at)
        batch.indices, batch.valid, batch.shapes = draw.indices, draw.valid, {}
        for (field, _, finish), buffers in zip(outputs, self._buffers, strict=True):
            self._operation.check()
            allocate = partial(buffers.allocate, due)
            order = BatchRequest(
                draw.indices, places, self._operation, self._share, allocate, self._in_parallel, batch.shapes
            )
            batch[field.name] = finish(field.read(order)) if finish else field.read(order)
        if transform is not None:
            changed = transform(batch, generator(self._transform_key, int(draw.positions[0])))
            if not isinstance(changed, Mapping):
                raise BadTypeError(f"transform must return the batch, or another dict, not {type(changed).__name__}.")
            before, batch = batch, Batch(changed)
            for name in ("indices", "valid", "shapes"):
                setattr(batch, name, getattr(changed, name, getattr(before, name)))
        return batch

    def _move(self, made: Task[list[Batch | Exception]]) -> list[Batch | Exception]:
        return [self._placed(batch) if isinstance(batch, Batch) else batch for batch in made.result()]

    def _placed(self, batch: Batch) -> Batch:
        outputs = self._steps.outputs
        if any(output.device is not None for output in outputs):
            devices = {output.field.name: output.device for output in outputs}
            for name, values in batch.items():
                self._operation.check()
                batch[name] = _on(devices.get(name, outputs[0].device), values)
        return batch

    def stop(self) -> None:
        """On return none of its work runs, unless the garbage collector called it on one of those very threads."""
        self._cancelled.set()
        self._producers.shutdown()
        self._readers.shutdown()
        if self._mover:
            self._mover.shutdown()
        self._ahead.clear()
        self._ready.clear()
