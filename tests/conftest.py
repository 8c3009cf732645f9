import os

import pytest
from hypothesis import HealthCheck, settings

import slabwise as sw
from slabwise import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", "200")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.h5"


@pytest.fixture(params=["vector", "portable"])
def either_code_path(request):
    _native.allow_vector_code(request.param == "vector")
    yield
    _native.allow_vector_code(True)


@pytest.fixture
def empty_cache():
    with sw.config(cache=0):
        pass
