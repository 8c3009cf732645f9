"""Where the chunks of a read onto a device are decoded, and the staging that this takes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

from slabwise import _native
from slabwise._arrays.kernel_check import check_kernels
from slabwise._base.config import Settings
from slabwise._base.errors import BadValueError, DeviceError, OutOfMemoryError
from slabwise._devices.device import Device
from slabwise._devices.staging import Slots, Staging, slots_for

Decode: TypeAlias = Literal["auto", "host", "device"]
_LEAST_DECODED_BYTES, _MOST_WASTE = 2**21, 4
# A compressed stream decodes serially. A GPU needs this many at once to beat one CPU core: see docs/devices.md.
_STREAMS_PER_THREAD = {"lz4": 8, "deflate": 32}
# A staging slot of such streams takes long, and CUDA runs only eight queues at once. So those slots are few and large.
_SERIAL_SLOTS, _SERIAL_SLOT_BYTES = 8, 2**26

_DIVISIBLE_BYTES: dict[str | None, int] = {"store": 0, "blocks": 2**24}  # the host reads a larger chunk in parts


class Load(NamedTuple):
    """The size of one read, from which its staging memory is chosen."""

    layout: _native.Layout  # of the largest chunks, if there are several arrays
    chunks: float
    nbytes: int  # of the selected elements, in the stored dtype


def checked_decode(decode: Any) -> Decode:
    if (plain := decode.strip().lower() if isinstance(decode, str) else None) not in ("auto", "host", "device"):
        raise BadValueError(f"decode must be 'auto', 'host' or 'device', not {decode!r:.60}.")
    return plain  # type: ignore[return-value]


def uses_kernels(device: Device, decode: str) -> bool:
    """Compiling the kernels takes seconds, so a device that is a CPU uses them only on request."""
    if decode == "auto" and not getattr(device._driver, "is_accelerator", False):
        return False
    device._check_process()  # a compiler may hang after a fork
    try:
        check_kernels(device)
    except OutOfMemoryError:
        if decode == "device":
            raise
        return False
    if (problem := device._kernel_problem()) and decode == "device":
        raise DeviceError(f"{device} cannot decode, since {problem}. Pass decode='auto'.")
    return not problem


def refuse_to_decode(label: str, cause: str) -> BadValueError:
    return BadValueError(f"{label} cannot be decoded on a device, since {cause}. Pass decode='auto'.")


def _slots_to_decode(load: Load, settings: Settings) -> Slots:
    chunk_bytes = load.layout.chunk_bytes
    piece_bytes, total_bytes = chunk_bytes + chunk_bytes // 32, int(load.chunks * chunk_bytes)
    sizes = (
        {"most": _SERIAL_SLOTS, "slot_bytes": _SERIAL_SLOT_BYTES} if load.layout.kernel in _STREAMS_PER_THREAD else {}
    )
    slots = slots_for(total_bytes, settings, piece_bytes=piece_bytes, **sizes)
    return slots._replace(scratch_bytes=2 * slots.nbytes)  # a chunk needs room before and after each codec


def decodes_on_device(load: Load, decode: str, settings: Settings) -> bool:
    """Whether a device that has the kernels should decode this read."""
    kernel, decoded_bytes = load.layout.kernel, load.chunks * load.layout.chunk_bytes
    if kernel in (None, "store") or decode != "auto":
        return kernel not in (None, "store") and decode == "device"
    if decoded_bytes < _LEAST_DECODED_BYTES or decoded_bytes > _MOST_WASTE * load.nbytes or kernel == "shuffle":
        return False
    count, slot_bytes, scratch_bytes = _slots_to_decode(load, settings)
    if slot_bytes > settings.ahead_bytes:
        return False
    at_once = min(load.chunks, count * (scratch_bytes // load.layout.chunk_bytes))
    return at_once >= _STREAMS_PER_THREAD.get(kernel or "", 0) * settings.threads


def staging_for(device: Device, load: Load, decode: str, settings: Settings) -> Staging | None:
    """The staging memory for a read, or None if there is too little memory."""
    if decodes_on_device(load, decode, settings):
        with suppress(*[OutOfMemoryError] * (decode == "auto")):
            return Staging(device, _slots_to_decode(load, settings), decodes=True)
    layout = load.layout
    piece_bytes = min(layout.chunk_bytes, load.nbytes, _DIVISIBLE_BYTES.get(layout.kernel, load.nbytes))
    with suppress(OutOfMemoryError):
        return Staging(device, slots_for(load.nbytes, settings, piece_bytes=max(piece_bytes, layout.item_bytes)))
    return None
