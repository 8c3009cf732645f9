"""Finding devices by name."""

from __future__ import annotations

import importlib
import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

from slabwise import _system
from slabwise._base.errors import BadTypeError, DeviceError, Error, NoSuchDeviceError, nearest_names
from slabwise._base.threads import Lock
from slabwise._devices.device import Device, forked_error
from slabwise._devices.driver import PROTOCOL, Driver
from slabwise._devices.drivers.disk import DiskDriver
from slabwise._devices.drivers.host import HostMemory

_ENTRY_POINTS = "slabwise.devices"
_ACCELERATORS = ("cuda", "opencl")

_lock = Lock()
_devices: dict[str, Device] = {}
_drivers: dict[str, tuple[int, Sequence[Driver]]] = {}  # by kind, with the process that started them


def device(name: str | Device) -> Device:
    """Return the device of this name.

    Args:
        name: `"host"` or `"cpu"`, `"pinned"`, `"disk"`, `"disk:FOLDER"`, `"cuda:N"`, `"opencl:N"`, or the name of a
            plug-in's device. A Device or a `torch.device` is accepted too.

    Raises:
        ValueError: There is no such device, or its extra or its driver is not installed.
        RuntimeError: The driver failed, or this process was forked after the driver had started.
    """
    if type(name) is str and name in _devices:
        return _devices[name]
    if isinstance(name, Device):
        return name
    if not isinstance(name, str) and type(name).__module__ != "torch":
        raise BadTypeError(f"A device is given by its name, such as 'host' or 'cuda:0', not by {name!r}.")
    name = _plain_name(str(name))
    if name not in _devices:
        with _lock:
            if name not in _devices:
                _devices[name] = Device(name, _driver(name), device)
    return _devices[name]


def devices() -> list[Device]:
    """Return the devices that are present, with `"host"` first."""
    return survey()[0]


def survey() -> tuple[list[Device], dict[str, str]]:
    """The devices that are present, and why each other kind is not."""
    present, absent = [device("host"), device("pinned"), device("disk")], {}
    for kind in _numbered_kinds():
        try:
            present += [device(f"{kind}:{number}") for number in range(len(_drivers_of(kind)))]
        except Error as error:
            absent[kind] = str(error)
            if kind not in _ACCELERATORS and not isinstance(error, NoSuchDeviceError):
                warnings.warn(str(error), stacklevel=3)
    return present, absent


def staging_for(target: Device) -> Device:
    """Only an accelerator gains from page-locked memory, and looking for it starts drivers."""
    if not getattr(target._driver, "is_accelerator", False):
        return device("host")
    if hasattr(target._driver, "start"):  # the pages are locked through a GPU in use, which this one is about to be
        target._driver.start()
    return device("pinned")


def _plug_ins() -> Any:
    from importlib.metadata import entry_points  # which takes long to import

    return entry_points(group=_ENTRY_POINTS)


def _numbered_kinds() -> list[str]:
    return list(dict.fromkeys([*_ACCELERATORS, *sorted(_plug_ins().names)]))


def _plain_name(name: str) -> str:
    if name in _devices:
        return name
    kind, colon, rest = name.partition(":")
    kind = kind.strip().lower()
    if kind == "disk" and colon:
        return f"disk:{os.path.abspath(os.path.expanduser(rest))}"
    if kind in ("host", "cpu", "pinned", "disk") and not colon:
        return "host" if kind == "cpu" else kind
    if kind not in _numbered_kinds() or not re.fullmatch(r"\s*[0-9]{1,9}\s*", rest if colon else "0"):
        known = ["host", "pinned", "disk", *(f"{kind}:0" for kind in _numbered_kinds())]
        raise NoSuchDeviceError(
            f"There is no device {name!r}.{nearest_names(name, known)}".replace("It has", "Devices have names like")
        )
    return f"{kind}:{int(rest or 0)}"


def _driver(name: str) -> Driver:
    kind, _, rest = name.partition(":")
    if kind == "host":
        return HostMemory("ordinary memory")
    if kind == "disk":
        return DiskDriver(rest or _system.large_temporary_folder())
    if kind == "pinned":
        return _pinned_driver()
    drivers = _drivers_of(kind)
    if int(rest) >= len(drivers):
        raise NoSuchDeviceError(f"There is no device {name}. The last of its kind is {kind}:{len(drivers) - 1}.")
    return drivers[int(rest)]


def _pinned_driver() -> Driver:
    for kind in _ACCELERATORS:
        try:
            drivers: Sequence[Any] = _drivers_of(kind)
        except Error:
            continue
        for driver in drivers:
            if driver.is_accelerator:
                pinned: Driver = driver.pinned_memory()
                return pinned
    return HostMemory("ordinary memory, not page-locked, since no accelerator's driver is present")


def _drivers_of(kind: str) -> Sequence[Driver]:
    """One or more, or an error that says what to install."""
    with _lock:
        if kind not in _drivers:
            _drivers[kind] = os.getpid(), _start_accelerator(kind) if kind in _ACCELERATORS else _start_plug_in(kind)
        process, drivers = _drivers[kind]
    if process != os.getpid() and not all(hasattr(driver, "host_view") for driver in drivers):
        raise forked_error(kind)
    return drivers


def _start_accelerator(kind: str) -> Sequence[Driver]:
    try:
        module = importlib.import_module(f"slabwise._devices.drivers.{kind}")
    except ImportError as error:
        raise NoSuchDeviceError(f"{kind} devices need an extra: pip install 'slabwise[{kind}]' ({error}).") from None
    drivers: Sequence[Driver] = module.drivers()
    return drivers


def _start_plug_in(kind: str) -> Sequence[Driver]:
    entry = _plug_ins()[kind]
    try:
        plug_in = entry.load()
        protocol = getattr(plug_in, "PROTOCOL", None)
        drivers = list(plug_in.drivers()) if protocol == PROTOCOL else None
    except Exception as error:
        raise DeviceError(f"The device plug-in {kind} ({entry.value}) failed to start: {error!r}.") from error
    if drivers is None:
        raise DeviceError(f"The device plug-in {kind} has protocol {protocol}, but this slabwise needs {PROTOCOL}.")
    if not drivers:
        raise NoSuchDeviceError(f"The device plug-in {kind} found no device.")
    return drivers


def _before_fork() -> None:
    _lock.acquire()
    for known in _devices.values():
        known._before_fork()


def _after_fork(*, in_child: bool) -> None:
    for known in _devices.values():
        known._after_fork(in_child=in_child)
    _lock.release()


_system.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
