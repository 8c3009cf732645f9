"""Operators. Make them in a pipe's `__init__`, and call them in its `definegraph`."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from slabwise._base.casting import as_dtype
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError, NoSuchFileError
from slabwise._joins.files import files
from slabwise._loader import crops
from slabwise._loader.fields import FileField
from slabwise._loader.options import flag
from slabwise.mediapipe._graph import Node, Sampling

__all__ = ["Crop", "MemCpy", "ReadNumpyDatasetFromDir"]
_MOST_READERS = 8


def _dtype(dtype: Any) -> np.dtype[Any] | None:
    dtype = dtype[0] if isinstance(dtype, list | tuple) and len(dtype) == 1 else dtype
    return None if dtype is None else as_dtype(dtype)


def _flag(value: Any, name: str) -> bool:
    return flag(bool(value) if type(value) is int and value in (0, 1) else value, name)


def _each(setting: Any, name: str, count: int) -> list[Any]:
    entries = list(setting) if isinstance(setting, list | tuple) else [setting] * (count if name == "dtype" else 1)
    if len(entries) != count:
        raise BadValueError(f"With num_outputs={count}, {name} needs {count} entries, not {len(entries)}.")
    return entries


class ReadNumpyDatasetFromDir:
    """An operator that reads one sample from each .npy or .npz file. Call it without arguments.

    The readers of one pipe share one order, so they must agree on shuffling, slices and the remainder.

    Args:
        dir: The folder that holds the files.
        pattern: A glob pattern for the files in `dir`, or one pattern for each output. They are sorted by name.
        file_list: A list of paths to use in place of `dir`, or one list for each output.
        num_outputs: 1, or 2 for data and labels.
        dtype: The type to convert to, or one for each output. By default the data keeps its own.
        device: Must be `"cpu"`. Use `MemCpy` to move the output.
        seed: The seed of the order. The first seed that any reader of the pipe has is used.
        shuffle: Shuffle the files of this slice in each epoch.
        num_slices: The number of processes that share the files.
        slice_index: The number of this process, from 0.
        shuffle_across_dataset: Deal the files out to the slices anew in each epoch.
        drop_remainder: Leave out a short last batch.
        pad_remainder: Pad a short last batch with its last sample. By default it is padded with random samples.
        num_readers: The number of threads, up to 8.
        max_file: The path of the largest file. It is only checked to exist.
        dense: Whether all samples have the same shape.

    Raises:
        FileNotFoundError: No file matches, or `max_file` does not exist.
        ValueError: Neither `dir` nor `file_list` is given, or a setting is out of range.
        TypeError: A flag is neither True nor False.
    """

    def __init__(
        self,
        *,
        dir: str | os.PathLike[str] | None = None,
        pattern: Any = "xyz_*.npz",
        file_list: Any = None,
        num_outputs: int = 1,
        dtype: Any = None,
        device: str = "cpu",
        seed: int | None = None,
        shuffle: bool = True,
        num_slices: int = 1,
        slice_index: int = 0,
        shuffle_across_dataset: bool = False,
        drop_remainder: bool = False,
        pad_remainder: bool = False,
        num_readers: int = 1,
        max_file: Any = None,
        dense: bool = True,
    ) -> None:
        if num_outputs not in (1, 2):
            raise BadValueError(f"num_outputs is 1 or 2, not {num_outputs!r}.")
        if device != "cpu":
            raise BadValueError(f"The reader's device is 'cpu', not {device!r}. Move its output with MemCpy.")
        if whole_number(num_readers, "num_readers", least=1) > _MOST_READERS:
            raise BadValueError(f"num_readers is at most {_MOST_READERS}, not {num_readers}.")
        if whole_number(slice_index, "slice_index", least=0) >= whole_number(num_slices, "num_slices", least=1):
            raise BadValueError(f"slice_index {slice_index} is out of range for num_slices={num_slices}.")
        # Gaudi uses max_file to size its buffers. Ours are sized batch by batch, so it is only checked.
        for path in max_file if isinstance(max_file, list | tuple) else filter(None, [max_file]):
            if not os.path.isfile(path):
                raise NoSuchFileError(f"There is no file {path}, which max_file names.")
        if is_listed := file_list is not None and len(file_list) > 0:
            is_flat = isinstance(file_list[0], str | bytes | os.PathLike)
            sources = [
                files(paths) for paths in _each([file_list] if is_flat else list(file_list), "file_list", num_outputs)
            ]
        elif dir:
            sources = [files(dir, each, order="name") for each in _each(pattern, "pattern", num_outputs)]
        else:
            raise BadValueError("The reader needs dir, or a file_list that is not empty.")
        shuffle, across = _flag(shuffle, "shuffle"), _flag(shuffle_across_dataset, "shuffle_across_dataset")
        drops, pads = _flag(drop_remainder, "drop_remainder"), _flag(pad_remainder, "pad_remainder")
        sampling = Sampling(across or shuffle, across, num_slices, slice_index, drops, pads and not drops)
        dense = _flag(dense, "dense")
        self._nodes = tuple(
            Node(
                FileField(name="", files=source, dtype=_dtype(kind), ragged=not dense, same_shape=dense),
                sampling,
                seed,
                num_readers,
                is_listed,
            )
            for source, kind in zip(sources, _each(dtype, "dtype", num_outputs), strict=True)
        )

    def __call__(self) -> Any:
        return self._nodes if self._nodes[1:] else self._nodes[0]


def _input(tensor: object, operator: str) -> Node:
    if not isinstance(tensor, Node):
        raise BadTypeError(f"{operator} takes one output of another operator, not {type(tensor).__name__}.")
    return tensor


class MemCpy:
    """An operator that moves a tensor to a device. Call it with the output of another operator.

    Args:
        dtype: The type to convert to. By default the data keeps its own.
        device: The name of a device. `"hpu"` means a device of that name, or else the first accelerator, or else the
            host, with a warning.

    Raises:
        TypeError: `dtype` is not a type.
    """

    def __init__(self, *, dtype: Any = None, device: str = "hpu") -> None:
        self._dtype, self._device = _dtype(dtype), device

    def __call__(self, tensor: Any) -> Any:
        return _input(tensor, "MemCpy").then(None, self._dtype, self._device)


class Crop:
    """An operator that cuts each sample to one shape. Call it with the output of another operator.

    Along each axis, the window starts at `position * (size - crop)`.

    Args:
        crop_w: The width of the window, along the last axis.
        crop_h: Its height, along the axis before that.
        crop_d: Its depth, along the third axis from the end, or 0 to leave that axis whole.
        crop_pos_x: The position of the window along the width, from 0 to 1.
        crop_pos_y: Its position along the height.
        crop_pos_z: Its position along the depth.
        dtype: The type to convert to. By default the data keeps its own.
        device: The device for the result, as in `MemCpy`. By default it stays where it is.

    Raises:
        ValueError: A side or a position is out of range.
    """

    def __init__(
        self,
        *,
        crop_w: int = 100,
        crop_h: int = 100,
        crop_d: int = 0,
        crop_pos_x: float = 0.0,
        crop_pos_y: float = 0.0,
        crop_pos_z: float = 0.0,
        dtype: Any = None,
        device: str | None = None,
    ) -> None:
        sides = (
            whole_number(crop_d, "crop_d", least=0),
            whole_number(crop_h, "crop_h", least=1),
            whole_number(crop_w, "crop_w", least=1),
        )
        place = crop_pos_z, crop_pos_y, crop_pos_x
        for axis, position in zip("zyx", place, strict=True):
            if not 0 <= position <= 1:
                raise BadValueError(f"crop_pos_{axis} lies between 0 and 1, unlike {position}.")
        first = 0 if crop_d else 1
        self._crop, self._dtype, self._device = crops.Crop(sides[first:], place[first:]), _dtype(dtype), device

    def __call__(self, tensor: Any) -> Any:
        return _input(tensor, "Crop").then(self._crop, self._dtype, self._device)
