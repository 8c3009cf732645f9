import os

import pytest
from helpers import device_named

import slabwise as sw
from slabwise._arrays.kernel_check import check_kernels


def needs_kernels(device):
    check_kernels(device)  # now, so that no test counts its bytes
    if problem := device._kernel_problem():
        assert not os.environ.get("REQUIRE_KERNELS") and "wrongly" not in problem, problem
        pytest.skip(problem[:200])


@pytest.fixture(scope="module", params=["opencl:0", "cuda:0"])
def gpu(request):
    """A device with kernels. One that is the host's own processor is taken for an accelerator."""
    device = device_named(request.param)
    needs_kernels(device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device._driver, "is_accelerator", True)
        yield device


@pytest.fixture
def stand_in(cuda_driver):
    if cuda_driver in (None, "real"):
        pytest.skip("only the stand-in counts its calls")
    return sw.device("cuda:0")


@pytest.fixture
def stand_in_with_kernels(stand_in):
    needs_kernels(stand_in)
    return stand_in
