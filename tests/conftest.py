import ctypes
import gc
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest
import stand_in_cuda
from helpers import DEVICES, device_named
from hypothesis import HealthCheck, settings

import slabwise as sw
from slabwise import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
if (
    vendors := Path(sys.prefix, "pocl/etc/OpenCL/vendors")
).exists():  # PyOpenCL's own cannot compile for all processors
    os.environ.setdefault("OCL_ICD_VENDORS", str(vendors))


def pytest_collection_finish():
    gc.freeze()  # each full collection would otherwise walk all of torch, pandas and the tests themselves


@pytest.fixture(scope="session", autouse=True)
def stores_stay_on_loopback():
    """Left to its defaults, obstore would ask a cloud's metadata address for credentials, and then the cloud."""
    with socket.socket() as deaf, pytest.MonkeyPatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
            patch.delenv(name)
        for name in (
            "AWS_ENDPOINT",
            "AWS_METADATA_ENDPOINT",
            "AZURE_ENDPOINT",
            "AZURE_MSI_ENDPOINT",
            "GOOGLE_BASE_URL",
        ):
            patch.setenv(name, f"https://{host}")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            patch.setenv(name, host)
        yield


@pytest.fixture(scope="session", autouse=True)
def children_keep_their_own_plugins():
    """Importing netCDF4 names its plugins here, and h5py cannot write through those of another libhdf5."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HDF5_PLUGIN_PATH", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell's background job ignores it, and so would the processes that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.h5"


@pytest.fixture(params=["vector", "portable"])
def either_code_path(request):
    _native.allow_vector_code(request.param == "vector")
    yield
    _native.allow_vector_code(True)


@pytest.fixture
def new_threads():
    """Gives the live threads that the test started. Those of earlier tests may end at any time."""
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


@pytest.fixture
def empty_cache():
    with sw.config(cache=0):
        pass


@pytest.fixture(scope="session", autouse=True)
def cuda_driver(tmp_path_factory):
    """The real driver where there is one, and otherwise the stand-in. Child processes get only a real one."""
    if sys.platform != "linux":
        return None
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0:
            return "real"
    except OSError:
        pass
    stand_in_cuda.load(library := stand_in_cuda.build(tmp_path_factory.mktemp("cuda")))
    return library


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    return device_named(request.param)


@pytest.fixture(scope="session", params=["opencl:0", "cuda:0"])
def opaque(request):
    return device_named(request.param)
