import os

import pytest
from helpers import device_named

import slabwise as sw


@pytest.fixture(scope="module", params=["opencl:0", "cuda:0"])
def gpu(request):
    """A device with kernels. One that is the host's own processor is taken for an accelerator."""
    device = device_named(request.param)
    if problem := device._kernel_problem():
        assert not os.environ.get("REQUIRE_KERNELS"), problem
        pytest.skip(problem[:200])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device._driver, "is_accelerator", True)
        yield device


@pytest.fixture
def stand_in(cuda_driver):
    if cuda_driver in (None, "real"):
        pytest.skip("only the stand-in counts its calls")
    return sw.device("cuda:0")
