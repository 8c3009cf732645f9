"""obstore gives the cause of an error only as text. These fail when its wording changes."""

import socket
from datetime import timedelta

import obstore
import pytest
from helpers import assert_same, raises, run_python, values, write

import slabwise as sw

FAULTS = {
    503: (OSError, "in 2 tries: the server answered 503 Service Unavailable (Nope)"),
    404: (FileNotFoundError, "404 Not Found"),
    403: (PermissionError, "403 Forbidden (Nope)"),
    412: (OSError, "was replaced"),
    301: (OSError, "another region"),
    "drop": (OSError, "in 2 tries: the connection was dropped"),
    "cut body": (OSError, "in 2 tries: the connection was dropped"),
    "short body": (OSError, "bytes instead of"),
    "silence": (OSError, "in 2 tries: the request timed out"),
    "no ranges": (OSError, "ignores Range"),
    "other range": (OSError, "another range"),
}
QUICK = {"retry_config": {"max_retries": 1, "backoff": {"init_backoff": timedelta(milliseconds=1)}}}


@pytest.fixture
def array(tmp_path, server):
    (tmp_path / "bucket").mkdir()
    server.validator = "both"
    return write(tmp_path / "bucket" / "x.h5", values((40, 100, 100)))


@pytest.mark.parametrize("fault", FAULTS)
def test_each_cause_is_recognised(server, array, fault):
    options = {**QUICK, "endpoint": server.address, "access_key_id": "the-key", "secret_access_key": "hushhush"}
    options |= {"read_timeout": "700ms"} if fault == "silence" else {}
    dataset = sw.dataset("s3://bucket/x.h5", storage_options=options)
    assert_same(dataset[10], array[10])
    server.fail(fault)
    with raises(*FAULTS[fault], "s3://bucket/x.h5") as caught:
        dataset[20]
    assert caught.value.__context__ is None


def test_a_refused_connection():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = {**QUICK, "endpoint": f"http://127.0.0.1:{unused.getsockname()[1]}", "skip_signature": True}
        with raises(OSError, "in 2 tries", "no connection"):
            sw.open("s3://bucket/x.h5", storage_options=options)


def test_missing_credentials_of_azure_are_named(server):
    options = {**QUICK, "endpoint": server.address, "account_name": "account", "msi_endpoint": server.url("identity")}
    with raises(PermissionError, "az://bucket/x.h5", "no credentials"):
        sw.open("az://bucket/x.h5", storage_options=options)


def test_a_forked_child_reads_through_its_own_copy(server, array):
    code = """
        import multiprocessing, sys
        import slabwise as sw
        dataset = sw.dataset("s3://bucket/x.h5", storage_options={"endpoint": sys.argv[1], "skip_signature": True})
        def total(row):
            return int(dataset[row].sum())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(sum(pool.map(total, range(20, 30))) + total(30))
    """
    assert run_python(code, server.address, timeout=60) == str(array[20:31].sum())


@pytest.mark.parametrize("fault", [400, 410, 416, 503, "drop"])
def test_the_text_is_still_all_that_tells_these_apart(server, array, fault):
    store = obstore.store.S3Store(
        "bucket",
        endpoint=server.address,
        access_key_id="the-key",
        secret_access_key="hushhush",
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    server.fail(fault)
    with pytest.raises(obstore.exceptions.GenericError) as caught:
        obstore.get_range(store, "x.h5", start=0, end=10)
    assert not vars(caught.value) and len(caught.value.args) == 1 and caught.value.__cause__ is None
