"""A test of a device's decoding against known values, since a driver may compile the kernels wrongly."""

from __future__ import annotations

import io

import numpy as np

from slabwise import _native
from slabwise._arrays.chunked import ChunkedArray
from slabwise._base.config import Settings
from slabwise._base.errors import DeviceError
from slabwise._base.operation import Operation
from slabwise._codecs.encoding import Encoding
from slabwise._codecs.filters import BLOSC_COMPRESSORS, Filter
from slabwise._devices import transfer
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region
from slabwise._devices.staging import Slots, Staging, raise_driver_failure
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._native import Codec
from slabwise._selection.selection import Selection
from slabwise._stores.python_file import PythonFile

_CHAINS = {
    "bitshuffle-lz4": [Encoding(Codec.bitshuffle_lz4, 2, 4096)],
    "blosc": [Encoding(Codec.blosc, 2, 2)],  # with its bitshuffle
    "gzip": [Encoding(Codec.shuffle, 2), Encoding(Codec.gzip, level=4)],
    "lz4": [Encoding(Codec.lz4)],
}
_BLOSC_LZ4 = Filter(Codec.blosc, 1, BLOSC_COMPRESSORS["lz4"])
_SLOTS, _SETTINGS = Slots(1, 2**15, 2**16), Settings(threads=1, memory=2**24, cache=0)


def check_kernels(device: Device) -> None:
    """Decode a few small chunks, once for each device. If any comes out wrong, the device loses its kernels.

    Raises OutOfMemoryError if there is too little memory for that. The next call then tries again.
    """
    if device._are_kernels_checked:
        return
    with device._compiling:
        if not device._are_kernels_checked and not device._kernel_problem():
            try:
                if wrong := [name for name, chain in _CHAINS.items() if not _decodes(device, chain)]:
                    device._why_no_kernels = f"its driver decodes {' and '.join(wrong)} wrongly"
            except DeviceError as error:
                device._why_no_kernels = f"a trial of its kernels failed. {error}".rstrip(".")
        device._are_kernels_checked = True


def _decodes(device: Device, chain: list[Encoding]) -> bool:
    values = (np.arange(5000) ** 2 // 700 % 301).astype(np.uint16)  # with runs, repeats and single values
    stored = _native.ChunkEncoder(chain, values.shape, bytes(2), False).encode([values], 1)[0]
    file = PythonFile(io.BytesIO(stored)).open()  # type: ignore[arg-type]
    codecs = tuple(_BLOSC_LZ4 if step.codec is Codec.blosc else Filter(*step[:3]) for step in chain)
    chunks = Chunks(file, _native.one_location(0, file.size), codecs)
    info = ArrayInfo(file, "", 0, values.shape, values.dtype, values.shape, True, chunks)
    with in_private():
        result = Region.allocate(device, values.shape, values.dtype)
        transfer.from_numpy(result, ~values)  # the pool may hand out the last result's memory
        selection, operation = Selection.everything(values.shape), Operation(_SETTINGS)
        plans = list(ChunkedArray(info, chunks, values.dtype).plans(selection, result, operation))
        with Staging(device, _SLOTS, decodes=True) as slots:
            raise_driver_failure(faults := _native.read_plans(plans, _SETTINGS, None, None, slots))
        return not faults and np.array_equal(transfer.to_numpy(result), values)
