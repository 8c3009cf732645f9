"""One reader, by folder and pattern, whose batches move to the accelerator."""

from __future__ import annotations

import tempfile
from typing import Any

import numpy as np

from slabwise.mediapipe import fn
from slabwise.mediapipe.media_types import dtype
from slabwise.mediapipe.mediapipe import MediaPipe


class Volumes(MediaPipe):
    def __init__(self, folder: str) -> None:
        super().__init__("mixed", 2, 2, 1, "volumes")
        self.reader = fn.ReadNumpyDatasetFromDir(dir=folder, pattern="case_*.npy", dtype=dtype.FLOAT32, shuffle=False)
        self.move = fn.MemCpy(dtype=dtype.FLOAT32, device="hpu")

    def definegraph(self) -> Any:
        return self.move(self.reader())


with tempfile.TemporaryDirectory() as scratch:
    for number in range(4):
        np.save(f"{scratch}/case_{number}.npy", np.full((4, 8, 8, 8), number, "f4"))
    pipe = Volumes(scratch)
    pipe.build()
    pipe.iter_init()
    for _ in range(2):
        tensor = pipe.run()
        batch = tensor.as_cpu().as_nparray()
        print(tensor.device, batch.shape, batch[:, 0, 0, 0, 0])
