"""What a job is, and the values that all jobs share."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Digest, Work, checksum
from benchmarks.inputs import FOLDER, Input


class Size(NamedTuple):
    name: str
    shape: tuple[int, int, int]
    chunks: tuple[int, int, int]  # they do not divide the shape
    rows: int  # of tables and text
    repeats: int  # of files, members and small calls

    def input(self, name: str, write: Callable[[Path], object]) -> Input:
        return Input(f"surface-{self.name}-{name}", write)


TINY = Size("tiny", (6, 14, 22), (4, 8, 12), 20, 3)
LARGE = Size("large", (150, 330, 470), (8, 70, 110), 500_000, 500)


@dataclass(frozen=True)
class Job:
    name: str
    ours: Work
    peers: Mapping[str, Work]
    inputs: Sequence[Input] = ()
    digest: Digest = checksum
    is_cold: bool = False
    tiny_calls: int = 10  # in one lap, since one is too short to time


@cache
def volume(size: Size, dtype: str = "f4") -> Any:
    """A slope with noise, which compresses to about half."""
    noise = np.random.default_rng(7).integers(0, 40, size.shape, "u1")
    return (noise + np.linspace(0, 200, size.shape[-1]).astype("u1")).astype(dtype)


@cache
def words(size: Size) -> Any:
    return np.array([f"sample é {number * 7919 % 100_003}" for number in range(size.rows)], object)


@cache
def records(size: Size) -> Any:
    table = np.zeros(size.rows * 4, [("id", "i8"), ("energy", "f4"), ("place", "i2", (3,)), ("tag", "S6")])
    table["id"], table["energy"], table["tag"] = np.arange(len(table)), np.arange(len(table)) % 977, b"ok"
    return table


def output(suffix: str) -> Path:
    """A name that is free."""
    (folder := FOLDER / "surface-output").mkdir(parents=True, exist_ok=True)
    return folder / f"{np.random.default_rng().integers(2**62)}{suffix}"


def remove_outputs() -> None:
    shutil.rmtree(FOLDER / "surface-output", ignore_errors=True)


def as_list(result: Any) -> Any:
    return hash(tuple(np.ravel(result).tolist()))
