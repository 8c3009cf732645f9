"""The staging memory for one call of the core: slots on the host, and matching ones on the device."""

from __future__ import annotations

from typing import NamedTuple

from slabwise import _native
from slabwise._base.config import Settings
from slabwise._base.errors import DeviceError
from slabwise._devices import registry
from slabwise._devices.device import Allocation, Device

_LEAST_SLOT_BYTES, _USUAL_SLOT_BYTES, _SMALL_SLOT_BYTES = 2**13, 2**22, 2**18
_TABLE_BYTES = 2**12


class Slots(NamedTuple):
    count: int  # type: ignore[assignment]
    nbytes: int
    scratch_bytes: int = 0  # that each has beside it on the device


def slots_for(
    total_bytes: int, settings: Settings, *, piece_bytes: int, most: int = 2**31, slot_bytes: int = _USUAL_SLOT_BYTES
) -> Slots:
    """Two slots for each thread, up to `most` and within the budget. Each fits `piece_bytes`, which cannot be cut.

    Their sizes are rounded so that the pools can reuse them, since locking pages is slow.
    """
    count = min(2 * settings.threads, most)
    wanted = min(max(2 * total_bytes // count, _SMALL_SLOT_BYTES), slot_bytes, settings.ahead_bytes // count + 1)
    nbytes = max(1 << wanted.bit_length() - 1, -(-(piece_bytes + _TABLE_BYTES) // 256) * 256, _LEAST_SLOT_BYTES)
    needed = 1 if total_bytes + _TABLE_BYTES <= nbytes else 2 << (total_bytes // nbytes).bit_length()
    return Slots(max(min(count, needed, settings.ahead_bytes // nbytes), 1), nbytes)


def raise_driver_failure(faults: list[tuple[int, BaseException]]) -> None:
    """Such a fault is the device's and not a chunk's. `Staging` turns it into a DeviceError."""
    for _, fault in faults:
        if isinstance(fault, _native.DriverFailure):
            raise fault


class Staging:
    """Leaving it waits for all that is under way, so no memory is freed under the driver."""

    __slots__ = ("_core", "_device", "_is_download", "_memory")

    def __init__(self, device: Device, slots: Slots, *, decodes: bool = False, is_download: bool = False) -> None:
        """Raises MemoryError if either side has too little."""
        count, nbytes, scratch_bytes = slots
        home, driver = registry.staging_for(device), device._driver
        stage = Allocation(device, count * (nbytes + scratch_bytes), is_private=True)
        host = Allocation(home, count * nbytes, is_private=True)
        self._device, self._is_download, self._memory = device, is_download, (stage, host)
        on_host, on_device = home._driver.host_view(host.memory), driver.address(stage.memory)
        self._core = _native.Staging(driver.core, on_host, host.offset, on_device, stage.offset, *slots, decodes)

    def __enter__(self) -> _native.Staging:
        return self._core

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        moved = self._core.close()
        del self._memory  # the traceback of an error would hold it
        self._device._count(to_host=moved * self._is_download, from_host=moved * (not self._is_download))
        if isinstance(error, _native.DriverFailure):
            raise DeviceError(str(error)) from None

    def __del__(self) -> None:
        """Ctrl-C may have cut `__exit__` short."""
        if hasattr(self, "_memory") and hasattr(self, "_core"):
            self._core.close()
