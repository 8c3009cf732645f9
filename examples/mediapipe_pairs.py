"""Two readers, by lists of files: float32 data moves to the accelerator, and uint8 labels stay on the host."""

from __future__ import annotations

import contextlib
import tempfile
from typing import Any

import numpy as np

from slabwise.mediapipe import fn
from slabwise.mediapipe.media_types import dtype
from slabwise.mediapipe.mediapipe import MediaPipe


class Pairs(MediaPipe):
    def __init__(self, images: list[str], masks: list[str]) -> None:
        super().__init__(device="mixed", prefetch_depth=2, batch_size=3, num_threads=2, pipe_name="pairs")
        self.images = fn.ReadNumpyDatasetFromDir(file_list=images, dtype=dtype.FLOAT32, seed=7)
        self.masks = fn.ReadNumpyDatasetFromDir(file_list=masks, dtype=dtype.UINT8, seed=7)
        self.move = fn.MemCpy(dtype=dtype.FLOAT32, device="hpu")

    def definegraph(self) -> Any:
        return self.move(self.images()), self.masks()


with tempfile.TemporaryDirectory() as scratch:
    for number in range(6):
        np.save(f"{scratch}/{number}_x.npy", np.full((4, 8, 8), number, "f4"))
        np.save(f"{scratch}/{number}_y.npy", np.full((1, 8, 8), number, "u1"))
    pipe = Pairs(*([f"{scratch}/{number}_{part}.npy" for number in range(6)] for part in "xy"))
    pipe.build()
    for epoch in range(2):
        pipe.iter_init()
        with contextlib.suppress(StopIteration):
            while True:
                image, mask = pipe.run()
                numbers = [tensor.as_cpu().as_nparray()[:, 0, 0, 0] for tensor in (image, mask)]
                print(
                    epoch,
                    image.device,
                    mask.device,
                    numbers[1],
                    "aligned" if all(numbers[0] == numbers[1]) else "apart",
                )
