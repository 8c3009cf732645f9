"""Computing each block of Dask arrays once, and handing it over as soon as it is there."""

from __future__ import annotations

import importlib
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.config import one_thread
from slabwise._base.errors import BadValueError, Error, mark_as_users
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._selection.selection import shape_of
from slabwise._selection.tiles import Segments
from slabwise._write.values.array import Where


class Job(NamedTuple):
    label: str
    array: Any
    take: Callable[[Where, Any], object]  # is given each block, on the caller's thread
    in_task: Callable[[Where, Any], object] | None = None  # runs on the worker, and `take` then gets its result


@dataclass
class _Result:
    """One task's result. The scheduler keeps results to the end, so `contents` is cleared once it has been stored."""

    job: int
    where: Where | None
    contents: Any


def cluster_client() -> Any:
    """The client of the cluster in use, or None if Dask computes in this process or in a pool of its own."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if is_instance(owner, "distributed.client", "Client") else None


def aligned_chunks(array: Any, cuts: list[Segments]) -> tuple[Shape, ...]:
    """The array's Dask chunks, with each border moved up to the next border in `cuts`."""
    found = []
    for lengths, cut in zip(array.chunks, cuts, strict=True):
        edges = {cut.edge(cut.part(slice(stop)).segments) for stop in itertools.accumulate(lengths) if stop}
        found.append(tuple(np.diff([0, *sorted(edges)]).tolist()))
    return tuple(found)


def largest_block(chunks: Sequence[Shape]) -> int:
    return math.prod(map(max, chunks))


def compute(jobs: list[Job], check: Callable[[], object]) -> None:
    """Compute all the arrays in one graph, so that the tasks they share run once."""
    import dask
    from dask.callbacks import Callback

    def after_task(_: object, result: Any, *__: object) -> None:
        """Dask calls this on the caller's thread and starts no task meanwhile, which limits the memory."""
        try:
            check()
            if isinstance(result, _Result) and (where := result.where) is not None:
                result.where, contents, result.contents = None, result.contents, None
                jobs[result.job].take(where, contents)
        except Exception as error:
            ours.append(error)
            raise

    ours: list[Exception] = []
    wrapped = [_as_results(number, job) for number, job in enumerate(jobs)]
    try:
        if (client := cluster_client()) is not None:
            _on_cluster(client, wrapped, partial(after_task, None))
            return
        for each in dask.persist(*wrapped, callbacks=[*Callback.active, (None, None, None, after_task, None)]):
            for result in each.dask.values():  # some schedulers ignore callbacks
                after_task(None, result)
    except Exception as error:
        if error not in ours and not isinstance(error, Error):
            mark_as_users(error, f"It was raised by Dask, while computing {jobs[0].label}.")
        raise


def held_by_workers(client: Any, array: Any) -> Any:
    """Compute the array in full and keep it on the workers, which spill to their disks if they must."""
    distributed, array = importlib.import_module("distributed"), client.persist(array)
    for future in distributed.as_completed(distributed.futures_of(array)):
        if future.status != "finished":
            future.result()
    return array


def _on_cluster(client: Any, arrays: list[Any], take: Callable[[Any], None]) -> None:
    distributed = importlib.import_module("distributed")
    futures = distributed.futures_of(client.persist(arrays))
    try:
        for future in distributed.as_completed(futures):
            take(future.result())
            future.release()
    except BaseException:
        client.cancel(futures)
        raise


def _as_results(number: int, job: Job) -> Any:
    return job.array.map_blocks(_Packer(number, job), meta=np.empty((0,) * job.array.ndim, object))


class _Packer:
    __name__ = "slabwise-save"  # of its tasks

    def __init__(self, number: int, job: Job) -> None:
        self._number, self._label, self._in_task, self._token = number, job.label, job.in_task, uuid.uuid4().hex
        self._edges = [np.cumsum((0, *lengths)) for lengths in job.array.chunks]

    def __dask_tokenize__(self) -> str:
        return self._token  # unique, since writing has side effects and Dask must not reuse earlier tasks

    def __call__(self, block: Any, block_id: Shape = ()) -> _Result:
        where = tuple(slice(*each[at : at + 2].tolist()) for each, at in zip(self._edges, block_id, strict=True))
        if np.shape(block) != (wanted := shape_of(where)):
            raise BadValueError(
                f"{self._label}: a block has the shape {np.shape(block)}, but Dask was told {wanted}. Pass the right "
                "chunks= where the array is made."
            )
        if self._in_task is None:
            return _Result(self._number, where, block)
        with one_thread():  # the cluster keeps the cores busy
            return _Result(self._number, where, self._in_task(where, block))
