from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._devices.array import Array
from slabwise._devices.device import Device
from slabwise._loader.epoch import Batch, Output
from slabwise._loader.loader import Loader
from slabwise._loader.options import one_of
from slabwise.mediapipe._graph import Node, Sampling, check_pairing, find_device

__all__ = ["MediaPipe"]


class _GraphLoader(Loader):
    """Its sources are finished Outputs, each with a device and steps of its own."""

    def _outputs_for(self, sources: dict[str, Output], *_: Any) -> list[Output]:
        return list(sources.values())


class _Tensor:
    """One output of `MediaPipe.run`."""

    def __init__(self, values: Array | list[Array]) -> None:
        self._values = values

    @property
    def device(self) -> Device:
        """The device that holds the batch."""
        return (self._values[0] if isinstance(self._values, list) else self._values).device

    def as_cpu(self) -> _Tensor:
        """Return the batch on the host."""
        values = self._values
        return _Tensor([sample.to("host") for sample in values] if isinstance(values, list) else values.to("host"))

    def as_nparray(self) -> NDArray[Any]:
        """Return a NumPy array with the batch axis first. Samples of different shapes come as an array of arrays."""
        if not isinstance(self._values, list):
            return self._values.numpy()
        samples = [sample.numpy() for sample in self._values]
        if len({sample.shape for sample in samples}) == 1:
            return np.stack(samples)
        return np.fromiter(samples, object, len(samples))

    def as_array(self) -> Array | list[Array]:
        """Return the batch as it lies on its device, for DLPack. Gaudi's tensors have no such method."""
        return self._values


class MediaPipe(ABC):
    """The base class of a pipeline. Subclass it, and write `definegraph`.

    Then call `build` once, `iter_init` for each epoch, and `run` for each batch.

    Args:
        device: `"cpu"`, `"mixed"` or `"legacy"`. They all behave alike, because the operators choose the devices.
        prefetch_depth: The number of batches to prepare ahead.
        batch_size: The number of samples in a batch.
        num_threads: The number of threads that read a batch.
        pipe_name: The name to use in error messages.

    Raises:
        ValueError: The device is unknown, or a number is out of range.
    """

    # The names are mangled, since subclasses written for Gaudi choose theirs freely.
    __loader: Loader | None = None
    __batches: Iterator[Batch] | None = None

    def __init__(
        self,
        device: str = "legacy",
        prefetch_depth: int = 2,
        batch_size: int = 1,
        num_threads: int = 1,
        pipe_name: str | None = None,
    ) -> None:
        one_of(device, "device", ("cpu", "mixed", "legacy"))
        self.__prefetch = whole_number(prefetch_depth, "prefetch_depth", least=0)
        self.__batch_size = whole_number(batch_size, "batch_size", least=1)
        self.__threads = whole_number(num_threads, "num_threads", least=1)
        self.__name = pipe_name or type(self).__name__

    @abstractmethod
    def definegraph(self) -> Any:
        """Connect the operators, and return one output or several."""

    def build(self) -> None:
        """Call `definegraph`, and prepare to read.

        Raises:
            TypeError: `definegraph` did not return the outputs of operators.
            ValueError: The readers differ in their number of files, or in how they shuffle, slice or pad, or their
                files would pair up otherwise if the numbers in their names were sorted as numbers.
        """
        graph = self.definegraph()
        nodes = list(graph) if isinstance(graph, tuple | list) else [graph]
        if not nodes or not all(isinstance(node, Node) for node in nodes):
            raise BadTypeError(f"{self.__name}: definegraph() must return the outputs of operators.")
        sampling: Sampling = nodes[0].sampling
        for node in nodes:
            for name, mine, theirs in zip(Sampling._fields, sampling, node.sampling, strict=True):
                if mine != theirs:
                    raise BadValueError(f"{self.__name}: its readers stay aligned, so they need the same {name}.")
            if len(node.field) != len(nodes[0].field):
                counts = (f"{len(each.field):,} like {each.field.files[0]}" for each in (nodes[0], node))
                raise BadValueError(f"{self.__name}: its readers need equally many files, not {' and '.join(counts)}.")
        check_pairing(nodes, self.__name)
        # Without a common seed, the processes would not agree on their slices.
        seed = next((node.seed for node in nodes if node.seed is not None), 0 if sampling.num_slices > 1 else None)
        devices = {name: find_device(name) for name in {node.device for node in nodes}}
        outputs = {str(number): node.output(str(number), devices[node.device]) for number, node in enumerate(nodes)}
        self.__batches = None
        self.__loader = _GraphLoader(
            outputs,
            batch_size=self.__batch_size,
            shuffle=sampling.shuffle,
            seed=seed,
            rank=sampling.slice_index,
            world_size=sampling.num_slices,
            shard="epoch" if sampling.shuffle_across_dataset else "fixed",
            last_batch="drop" if sampling.drop_remainder else "repeat" if sampling.pad_remainder else "random",
            prefetch=self.__prefetch,
            threads=max(self.__threads, *(node.threads for node in nodes)),
        )

    def iter_init(self) -> None:
        """Begin the next epoch.

        Raises:
            ValueError: `build` has not been called.
        """
        if self.__loader is None:
            raise BadValueError(f"{self.__name}: call build() before iter_init().")
        self.__batches = iter(self.__loader)

    def run(self) -> Any:
        """Return the next batch, as one tensor, or as a tuple if `definegraph` returns several.

        Raises:
            StopIteration: The epoch has ended.
            ValueError: `iter_init` has not been called.
        """
        if self.__batches is None:
            raise BadValueError(f"{self.__name}: call build() and iter_init() before run().")
        tensors = tuple(map(_Tensor, next(self.__batches).values()))
        return tensors if tensors[1:] else tensors[0]
