"""The text of the kernels, and its translation for CUDA."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

from slabwise._base.errors import DeviceError

_FILES = ("platform.h", "tables.h", "lz4.c", "inflate.c", "store.c")


def kernel_source() -> str:
    return "".join((files("slabwise._devices") / "kernels" / name).read_text("ascii") for name in _FILES)


def compiled_for_cuda(architecture: int) -> bytes:
    """It needs no GPU. From version 12.9 on, NVRTC keeps its results in the driver's cache."""
    from cuda.bindings import nvrtc

    def call(name: str, *arguments: Any) -> Any:
        try:
            status, *results = getattr(nvrtc, name)(*arguments)
        except (RuntimeError, OSError):
            raise DeviceError("NVIDIA's compiler, NVRTC, is not installed: pip install 'slabwise[cuda]'") from None
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            call("nvrtcGetProgramLog", program, log := bytearray(call("nvrtcGetProgramLogSize", program)))
            raise DeviceError(f"NVRTC cannot compile the kernels: {log.decode(errors='replace'):.2000}")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise DeviceError(f"NVRTC cannot compile for sm_{architecture}: {name} gave {status.name}")
        return results[0] if results else None

    program = call("nvrtcCreateProgram", kernel_source().encode(), b"slabwise.cu", 0, [], [])
    try:
        call("nvrtcCompileProgram", program, 2, [b"--gpu-architecture=sm_%d" % architecture, b"-DCASTS"])
        call("nvrtcGetCUBIN", program, image := bytearray(call("nvrtcGetCUBINSize", program)))
        return bytes(image)
    finally:
        call("nvrtcDestroyProgram", program)
