"""Batches and saved values as torch tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from slabwise._api.tensors import load
from slabwise._base.errors import BadValueError
from slabwise._base.foreign import is_instance
from slabwise._devices.array import Array, asarray
from slabwise._devices.driver import CPU, CUDA
from slabwise._loader import loader
from slabwise._loader.epoch import Batch

__all__ = ["Loader", "load"]


def _tensor(values: Any) -> Any:
    if isinstance(values, list):
        return [_tensor(sample) for sample in values]
    if is_instance(values, "scipy.sparse", "csr_array"):
        arrays = map(torch.from_numpy, (values.indptr, values.indices, values.data))
        return torch.sparse_csr_tensor(*arrays, size=values.shape, check_invariants=False)
    if not isinstance(values, np.ndarray | Array) or values.dtype.kind in "OSUTMm" or values.dtype.names:
        return values  # it is a tensor already, or torch has no such type
    return torch.from_dlpack(asarray(values))


class _Batch(Batch):
    """A batch whose fields, `indices`, `valid` and `shapes` are tensors."""

    @classmethod
    def _of(cls, batch: Batch, convert: Callable[[Any], Any]) -> _Batch:
        converted = cls({name: convert(values) for name, values in batch.items()})
        converted.indices, converted.valid = convert(batch.indices), convert(batch.valid)
        converted.shapes = {name: convert(shapes) for name, shapes in batch.shapes.items()}
        return converted

    def to(self, device: Any, non_blocking: bool = False) -> _Batch:
        """Return the batch on another device.

        Lightning and accelerate call this. Without it they would build a new dict, and lose `indices`.

        Args:
            device: A torch device.
            non_blocking: As in `torch.Tensor.to`.
        """

        def moved(values: Any) -> Any:
            if isinstance(values, list):
                return list(map(moved, values))
            return values.to(device, non_blocking=non_blocking) if isinstance(values, torch.Tensor) else values

        return self._of(self, moved)


class Loader(loader.Loader):
    """A `slabwise.Loader` whose batches hold torch tensors, which share the memory that the samples were read into.

    A `transform` gets tensors too. A field of a type that torch lacks, such as text, stays a NumPy array. With
    `sparse=True`, the rows of a sparse matrix are a CSR tensor.

    Args:
        sources: As in `slabwise.Loader`.
        **options: The keywords of `slabwise.Loader`.

    Raises:
        ValueError: torch has no tensors on this `device`, as with OpenCL. The errors of `slabwise.Loader` apply too.
    """

    _MOVES_SPARSE = True

    def __init__(self, sources: Any, **options: Any) -> None:
        super().__init__(sources, **options)
        device = self._outputs[0].device
        if device is not None and device._exchange_id[0] not in (CPU, CUDA):
            raise BadValueError(f"torch has no tensors on the device {device}. Use slabwise.Loader, or another device.")
        if self._transform is not None:
            self._transform = partial(_on_tensors, self._transform)

    @property
    def sampler(self) -> Loader:
        """The loader itself, because Lightning and loops written for a DataLoader call `sampler.set_epoch`."""
        return self

    def _presented(self, batch: Batch) -> Batch:
        batch, device = _Batch._of(batch, _tensor), self._outputs[0].device
        if device is not None and device._exchange_id[0] == CUDA:
            for name, values in batch.items():
                if getattr(values, "is_sparse_csr", False):
                    batch[name] = values.to(torch.device("cuda", device._exchange_id[1]))
        return batch


def _on_tensors(transform: Callable[[Batch, np.random.Generator], Any], batch: Batch, rng: np.random.Generator) -> Any:
    return transform(_Batch._of(batch, _tensor), rng)
