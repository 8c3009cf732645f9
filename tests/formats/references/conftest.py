import pytest
from http_server import serving


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as running:
        yield running


@pytest.fixture(params=["json", "parquet"])
def kind(request):
    return request.param
