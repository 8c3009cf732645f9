from __future__ import annotations

import dataclasses
import secrets
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slabwise._arrays.decoding import Decode, checked_decode
from slabwise._base import config
from slabwise._base.cached import cached_property
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._loader import options
from slabwise._loader.choices import checked_indices, checked_weights, digest_of
from slabwise._loader.crops import CropAt
from slabwise._loader.epoch import Batch, Epoch, Output, Steps, stopped
from slabwise._loader.fields import check_pairing
from slabwise._loader.grouping import chunking_for
from slabwise._loader.sampler import Sampler
from slabwise._loader.shuffle import Chunking, UnevenChunking
from slabwise._loader.sparse import SparseRows

_STATE_VERSION = 1
_CHOICES = ("indices", "weights", "chunks")  # optional keys of a saved state


def _is_chunking(sizes: Any) -> bool:
    if not isinstance(sizes, list) or [type(size) for size in sizes] != [int] * 3:
        return False
    rows, first, window_chunks = sizes
    return bool(0 <= first < rows and 0 < rows * window_chunks < 2**62)  # the shuffle counts in 64 bits


class Loader:
    """Read batches of samples for training, on threads that work ahead of your loop.

    Each loop over the loader is the next epoch, and `len(loader)` is the number of batches in one. A sample that cannot
    be read raises its error when its batch is due. A `with` statement closes the loader.

    Args:
        sources: A dict from the name of each field to its samples. These are `files(...)` with one sample in each file,
            `windows(...)`, a list, a pandas Series, or a Dataset, View, NumPy array or tensor whose rows are the
            samples. A Dataset may be sparse. A categorical column gives its codes, with -1 for a missing value.
        batch_size: The number of samples in a batch, on each rank.
        shuffle: True shuffles all samples uniformly, and False keeps their order. `"chunks"` keeps the samples of a
            stored chunk near each other, which is much faster for compressed rows.
        seed: The seed of the order and of all other randomness. It is random by default, but several ranks that shuffle
            must be given the same one.
        rank: The number of this process in distributed training. By default it comes from `torch.distributed`, or else
            from the variable `RANK`, or else it is 0.
        world_size: The number of processes. It is found in the same way, with the variable `WORLD_SIZE`.
        shard: With `"epoch"`, the samples are dealt out to the ranks anew in each epoch. With `"fixed"`, a rank keeps
            its samples, and with `weights` it draws from an equal part of the total weight.
        last_batch: What becomes of a short last batch. `"partial"` keeps it, and `"drop"` leaves it out. `"repeat"`
            pads it with its last sample, and `"random"` pads it with random ones. With `"partial"` and several ranks,
            the last two batches may be short, so that no sample is repeated. Only if a rank's would still be empty
            does it get one sample of padding.
        crop: The shape of a window over the last axes of each sample, or a dict of shapes by field. Only that window is
            read. Fields of the same size share the window, others get one at the same relative place, and a field with
            fewer axes is left whole.
        pad: The value with which samples that differ in shape are padded to the longest of their batch, at the end of
            each axis, or a dict of values by field. `batch.shapes` then has their own shapes. A sample that is shorter
            than `crop` is taken whole.
        ragged: Give each field as a list of samples, which may then differ in shape. A dict chooses by field.
        sparse: Give the rows of a sparse matrix as one of SciPy's CSR arrays, and not densely. A dict chooses by field.
        dtype: The type to convert to by the rules of `View.read`, or a dict of types by field. Without it, all files of
            a field must have the same dtype.
        device: The device to put batches on, as Arrays. By default they are NumPy arrays.
        decode: Where compressed samples are decoded, as in `View.read`. Samples that are padded, ragged or transformed
            are decoded on the host.
        prefetch: The number of batches to prepare ahead. Small NumPy batches may be read up to 32 at a time, in at
            most 16 MiB, and then count as one.
        threads: The number of threads that read a batch. The default is that of `slabwise.config`.
        indices: The samples to use, as integers or a mask. By default all are used.
        weights: A weight for each sample of the source. Samples are then drawn with replacement.
        samples_per_epoch: How many samples to draw, with replacement, in an epoch. By default an epoch has as many
            samples as are in use.
        crop_at: Where the crop lies: at a random place by default, at the `"center"`, or where a function
            `crop_at(index, rng)` says. That function returns the centre in the first cropped field, or None for a
            random place. A crop that would cross the edge is moved inside.
        transform: A function `transform(batch, rng)` that returns the batch or another dict. It runs on the loader's
            threads, before the batch moves to the device.

    Raises:
        ValueError: The fields differ in their number of samples, a setting is out of range, several ranks shuffle
            without a seed, samples are drawn with replacement and `shuffle` is not True, or files whose order is
            ambiguous are paired with other samples.
        TypeError: `sources` is not a dict of the things above, or a setting has the wrong type.
        IndexError: One of `indices` is out of range.
    """

    _MOVES_SPARSE = False

    def __init__(
        self,
        sources: Mapping[str, Any],
        *,
        batch_size: int = 32,
        shuffle: bool | Literal["chunks"] = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shard: Literal["epoch", "fixed"] = "epoch",
        last_batch: Literal["partial", "drop", "repeat", "random"] = "partial",
        crop: Shape | Mapping[str, Shape | None] | None = None,
        pad: Any = None,
        ragged: bool | Mapping[str, bool] = False,
        sparse: bool | Mapping[str, bool] = False,
        dtype: DTypeLike | Mapping[str, DTypeLike | None] | None = None,
        device: str | Device | None = None,
        decode: Decode = "auto",
        prefetch: int = 2,
        threads: int | None = None,
        indices: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        samples_per_epoch: int | None = None,
        crop_at: Literal["center"] | CropAt | None = None,
        transform: Callable[[Batch, np.random.Generator], Mapping[str, Any]] | None = None,
    ) -> None:
        self._crop_at, self._transform = options.crop_function(crop_at, crop), transform
        if transform is not None and not callable(transform):
            raise BadTypeError(f"transform is a function of a batch and a Generator, not {transform!r:.80}.")
        settings = options.ByField(crop, dtype, ragged, pad, sparse)
        self._outputs = self._outputs_for(sources, settings, device, crop_at == "center")
        fields, self._decode = [output.field for output in self._outputs], checked_decode(decode)
        if self._decode == "device" and (device is None or registry.device(device)._addressable or transform):
            raise BadValueError("decode='device' needs a device such as 'cuda:0', and rules out a transform.")
        self._shuffle = options.one_of(shuffle, "shuffle", (False, True, "chunks"))
        if self._shuffle is True:
            fields = options.with_row_caches(fields)
        total = options.sample_count(fields)
        check_pairing(fields, has_other_rows=not (indices is None and weights is None and self._crop_at is None))
        used = None if indices is None else checked_indices(indices, total)
        count, is_drawn = total if used is None else len(used), weights is not None or samples_per_epoch is not None
        if is_drawn and self._shuffle is not True:
            raise BadValueError(f"weights and samples_per_epoch draw at random, which rules out shuffle={shuffle!r}.")
        self._shard = options.one_of(shard, "shard", ("epoch", "fixed"))
        rank, world_size = options.ranks(rank, world_size)
        if seed is None and shuffle and world_size > 1:
            raise BadValueError(
                f"The {world_size} ranks must agree on the order, so shuffling needs the same seed on each."
            )
        self._sampler = Sampler(
            count=count if samples_per_epoch is None else whole_number(samples_per_epoch, "samples_per_epoch", least=1),
            batch_size=whole_number(batch_size, "batch_size", least=1),
            rank=rank,
            world_size=world_size,
            seed=secrets.randbits(48) if seed is None else whole_number(seed, "seed", least=-(2**63)),
            shuffle=bool(shuffle),
            chunking=chunking_for([field.groups() for field in fields], used) if shuffle == "chunks" else None,
            fixed=shard == "fixed",
            last_batch=options.one_of(last_batch, "last_batch", ("partial", "drop", "repeat", "random")),
            indices=used,
            population=count if is_drawn else None,
            weights=None if weights is None else checked_weights(weights, total, used),
        )
        fields = options.with_read_groups(fields, self._sampler)
        self._outputs = [output._replace(field=field) for output, field in zip(self._outputs, fields, strict=True)]
        self._prefetch = whole_number(prefetch, "prefetch", least=0)
        self._threads = None if threads is None else whole_number(threads, "threads", least=1)
        self._epoch = self._position = 0  # of the next batch not yet handed out
        self._is_begun = self._closed = False  # `_is_begun`: a loop over that epoch has begun
        self._unstarted: object = None  # a token for the latest iterator, until its first batch is asked for
        self._running: weakref.ref[Epoch] | None = None

    def _outputs_for(self, sources: Any, settings: options.ByField, device: Any, is_centred: bool) -> list[Output]:
        place = None if device is None else registry.device(device)
        fields = options.fields_from(sources, settings, is_centred)
        if place and not self._MOVES_SPARSE and any(isinstance(each, SparseRows) and each.is_sparse for each in fields):
            raise BadValueError("SciPy's sparse arrays stay on the host. For a device, use slabwise.torch.Loader.")
        return [Output(field, place) for field in fields]

    def __getstate__(self) -> dict[str, Any]:
        """For spawned processes. A running loop is not pickled."""
        return {**self.__dict__, "_running": None, "_unstarted": None}

    def __len__(self) -> int:
        """The batches of a whole epoch, the same on every rank."""
        return self._sampler.batches()

    def __iter__(self) -> Iterator[Batch]:
        if self._closed:
            raise BadValueError("This loader is closed.")
        self._move_to(*((self._epoch + 1, 0) if self._is_begun else (self._epoch, self._position)))
        self._is_begun, self._unstarted = True, object()
        return self._hand_out(self._unstarted, config.current())

    def _hand_out(self, ticket: object, settings: config.Settings) -> Iterator[Batch]:
        if ticket is not self._unstarted:
            raise stopped()
        self._is_begun, self._unstarted = True, None
        epoch = Epoch(
            Steps(self._outputs, self._crop_at, self._transform, self._decode),
            self._sampler.draws(self._epoch, self._position),
            self._sampler.seed,
            self._epoch,
            settings._replace(threads=self._threads or settings.threads),
            self._prefetch,
        )
        self._running = weakref.ref(epoch)
        try:
            while epoch.has_batch():
                yield self._taken(epoch)  # no local variable, so only the caller holds the batch
        finally:
            epoch.stop()

    def _taken(self, epoch: Epoch) -> Batch:
        batch, position_after = epoch.next_batch()
        batch = self._presented(batch)
        self._epoch, self._position = (self._epoch + 1, 0) if position_after is None else (self._epoch, position_after)
        self._is_begun = position_after is not None
        return batch

    def _presented(self, batch: Batch) -> Batch:
        return batch

    def _stop(self) -> None:
        if self._running and (running := self._running()):
            running.stop()

    def _move_to(self, epoch: int, position: int) -> None:
        self._stop()
        self._epoch, self._position, self._is_begun, self._unstarted = epoch, position, False, None

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. It starts from its beginning, unless you just loaded a state inside it.

        Args:
            epoch: The number of the epoch, from 0.

        Raises:
            ValueError: The number is negative.
        """
        epoch = whole_number(epoch, "epoch", least=0)
        # Lightning calls iter() before set_epoch(), so an iterator that has not started stays valid.
        unstarted, is_fresh = self._unstarted, not self._is_begun or self._unstarted is not None
        self._move_to(epoch, self._position if epoch == self._epoch and is_fresh else 0)
        self._unstarted = unstarted

    @cached_property
    def _data(self) -> dict[str, str]:
        return {output.field.name: output.field.fingerprint() for output in self._outputs}

    @cached_property
    def _choices(self) -> dict[str, str]:
        """Digests of the indices, the weights and the uneven chunks, for those that the loader has."""
        sampler, found = self._sampler, {}
        if sampler.indices is not None:
            found["indices"] = digest_of(sampler.indices)
        if sampler.population is not None:
            found["weights"] = digest_of(sampler.weights, np.array(sampler.population))
        if isinstance(sampler.chunking, UnevenChunking):
            found["chunks"] = digest_of(sampler.chunking.borders, sampler.chunking.order)
        return found

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, as a small dict that JSON can hold. It is the same on every rank."""
        sampler, chunking = self._sampler, self._sampler.chunking
        return {
            "version": _STATE_VERSION,
            "epoch": self._epoch,
            "position": self._position,
            "seed": sampler.seed,
            "shuffle": self._shuffle,
            "shard": self._shard,
            "world_size": sampler.world_size,
            "chunking": chunking and [chunking.rows, chunking.first, chunking.window_chunks],
            "samples": sampler.count,
            "data": dict(self._data),
            **self._choices,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position, at the first batch that had not been handed out, and with the saved seed.

        The batch size may have changed since, and with `shard="epoch"` so may the number of ranks. In those cases a
        `transform` gets other random numbers than it would have.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: The state is damaged, or was saved with other `indices`, `weights`, `shuffle` or `shard`, or for
                other data. Data is recognised by the number of samples, the names of the files, and the start of the
                first and last sample.
        """
        own = {name: value for name, value in self.state_dict().items() if name not in _CHOICES}
        if not isinstance(state, Mapping) or state.get("version") != _STATE_VERSION or not own.keys() <= state.keys():
            raise BadValueError(
                f"This is not a Loader's state of version {_STATE_VERSION}. Is it from a newer slabwise?"
            )
        try:
            repr([state[name] for name in own])  # error messages and the shuffle's keys format these values
        except (ValueError, RecursionError):
            raise BadValueError("The state is damaged: a value is too long or too deeply nested.") from None
        for name in _CHOICES:
            if state.get(name) != self._choices.get(name):
                raise BadValueError(f"The state was saved with other {name} than this loader has.")
        for name in ("samples", "shuffle", "shard", *(["world_size"] if self._sampler.fixed else [])):
            if state[name] != own[name]:
                raise BadValueError(
                    f"The state was saved with {name}={state[name]!r}, but this loader has {own[name]!r}."
                )
        if state["data"] != own["data"]:
            saved = state["data"] if isinstance(state["data"], Mapping) else {}
            names = sorted(str(name) for name in {*saved, *own["data"]} if saved.get(name) != own["data"].get(name))
            raise BadValueError(f"The state was saved for other data: the fields {names} differ.")
        epoch, position = (whole_number(state[name], f"The state's {name}", least=0) for name in ("epoch", "position"))
        seed, sizes = whole_number(state["seed"], "The state's seed", least=-(2**63)), state["chunking"]
        chunking = None
        if sizes is not None:
            if self._shuffle != "chunks" or not _is_chunking(sizes):
                raise BadValueError(f"The state's chunking is damaged: {sizes!r}.")
            chunking = Chunking(*sizes)
        if isinstance(uneven := self._sampler.chunking, UnevenChunking):
            if chunking is None:
                raise BadValueError("The state's chunking is damaged: None.")
            chunking = dataclasses.replace(uneven, rows=chunking.rows, window_chunks=chunking.window_chunks)
        if position >= own["samples"] or (self._sampler.fixed and position % own["world_size"]):
            raise BadValueError(f"The state's position is damaged: {position}.")
        self._sampler = dataclasses.replace(self._sampler, seed=seed, chunking=chunking)
        self._move_to(epoch, position)

    def close(self) -> None:
        """Stop all work and release the buffers. Batches that you already have stay valid."""
        self._closed, self._unstarted = True, None
        self._stop()
        for output in self._outputs:
            output.field.release()
        for device in {registry.device("host"), *(output.device for output in self._outputs if output.device)}:
            device.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
