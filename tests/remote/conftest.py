import json
import os
import random
import shutil
import socket
import subprocess
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import obstore
import pytest
from http_server import serving

KEY, SECRET = "the-access-key", "the-s3-secret"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as running:
        yield running


@pytest.fixture
def url(server, path):
    return server.url(path.name)


class S3(NamedTuple):
    options: dict
    store: object

    def upload(self, path, key):
        obstore.put(self.store, key, path.read_bytes())
        return f"s3://data/{key}"


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_ports(count):
    """Below those that the system hands out, which another test could be given before the server binds them."""
    ports = list(range(20_000, 32_768))
    random.SystemRandom().shuffle(ports)
    return list(islice(filter(is_free, ports), count))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS, which scripts/test installs."""
    weed = shutil.which("weed", path=f"{Path(__file__).parents[2] / '.venv/seaweedfs/bin'}:{os.environ['PATH']}")
    if weed is None:
        (pytest.fail if os.environ.get("REQUIRE_S3") else pytest.skip)("SeaweedFS is not installed")
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in ("s3", "master", "volume", "filer")]
    flags = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    flags += ["-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json", f"-dir={folder}", "-master.peers=none"]
    flags += ["-volume.max=30", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0"]
    options = {"endpoint": f"http://127.0.0.1:{ports[0]}", "access_key_id": KEY, "secret_access_key": SECRET}
    store = obstore.store.S3Store(
        "data", **options, client_options={"allow_http": True, "timeout": "20s"}, retry_config={"max_retries": 0}
    )
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                obstore.put(store, "ready", b"x" * 2**17)  # the first upload makes the bucket
                break
            except (obstore.exceptions.BaseError, OSError):
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
                time.sleep(0.2)
        yield S3(options, store)
    finally:
        process.kill()
        process.wait()
