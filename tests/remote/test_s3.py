"""Against a real S3 server."""

import json
import os
import subprocess
import sys
import urllib.request
from datetime import timedelta

import numpy as np
import obstore
import pytest
import torch
from helpers import assert_same, raises, run_program, values, write

import slabwise as sw
import slabwise.torch
from slabwise._joins.patterns import files_matching

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def scan(s3, tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.h5"
    array = write(path, values((30, 200, 300)), chunks=(2, 100, 100), compression="gzip", shuffle=True)
    return s3.upload(path, "scans/run 1/scan+é%41.h5"), array


def test_each_format(s3, scan, tmp_path):
    url, array = scan
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "x.npz", data=array)
    np.savez_compressed(tmp_path / "deflated.npz", data=array)
    for each in (url, *(s3.upload(path, f"formats/{path.name}") for path in tmp_path.iterdir())):
        dataset = sw.dataset(each, storage_options=s3.options)
        for key in (..., np.s_[::-4, 150], np.s_[[29, 3], :, 7]):
            assert_same(dataset[key], array[key])


def test_a_signed_url(s3, scan):
    signed = obstore.sign(s3.store, "GET", scan[0].removeprefix("s3://data/"), timedelta(minutes=5))
    dataset = sw.dataset(signed)
    assert_same(dataset[:, 7], scan[1][:, 7])
    assert "Signature" in signed and "Signature" not in repr(dataset)
    with raises(PermissionError, "403", "SignatureDoesNotMatch") as caught:
        sw.open(signed.replace("Expires=300", "Expires=301"))
    assert "X-Amz" not in str(caught.value)


def test_wrong_credentials_and_a_missing_key(s3, scan):
    with raises(PermissionError, scan[0], "403") as caught:
        sw.open(scan[0], storage_options=s3.options | {"secret_access_key": "hushhush"})
    assert "hush" not in str(caught.value)
    with raises(FileNotFoundError, "s3://data/gone.h5", "404"):
        sw.open("s3://data/gone.h5", storage_options=s3.options)


def test_a_credential_provider(s3, scan):
    keys = {name: s3.options[name] for name in ("access_key_id", "secret_access_key")}
    options = {"endpoint": s3.options["endpoint"], "credential_provider": lambda: {**keys, "expires_at": None}}
    assert_same(sw.dataset(scan[0], storage_options=options)[20], scan[1][20])


def test_a_replaced_object_raises(s3, path):
    write(path, values((100, 5000)))
    dataset = sw.dataset(s3.upload(path, "replaced.h5"), storage_options=s3.options)
    write(path, values((100, 5000)) + 1)
    s3.upload(path, "replaced.h5")
    with raises(OSError, "s3://data/replaced.h5", "was replaced"):
        dataset[90]


def test_listing_matches_as_glob_does(s3, tmp_path):
    for name in ("b_x.npy", "a_x.npy", "a_y.npy", ".c_x.npy", "notes.txt", "d/e f_x.npy", "d/g/h_x.npy", "dd/i%_x.npy"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
        s3.upload(tmp_path / name, f"tree/{name}")
    s3.upload(tmp_path / "a_x.npy", "tree2/z_x.npy")
    for pattern in (None, "*_x.npy", "*", "**/*_x.npy", "d/**", "*/*.npy", "d/g/h_x.npy", "[ab]_?.npy", ".*"):
        expected = [os.path.relpath(path, tmp_path) for path in sw.files(tmp_path, pattern)]
        for folder in ("s3://data/tree", "s3://data/tree/"):
            found = sw.files(folder, pattern, storage_options=s3.options)
            assert list(found) == [f"s3://data/tree/{name}" for name in expected], pattern
    assert "s3://data/tree2/z_x.npy" in list(sw.files("s3://data", "*/z*", storage_options=s3.options))
    with raises(FileNotFoundError, "s3://data/nowhere", "matches"):
        sw.files("s3://data/nowhere", storage_options=s3.options)


def test_a_pattern_of_objects(s3, tmp_path):
    for day in (10, 2):
        sw.save(tmp_path / "day.h5", "t", [day], overwrite=True)
        s3.upload(tmp_path / "day.h5", f"days/day_{day}.h5")
    assert sw.concat(files_matching("s3://data/days/day_*.h5", s3.options))[:].tolist() == [2, 10]


def test_a_model_trains_from_the_store(s3, tmp_path):
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(96, 8)).astype("f4"), rng.normal(size=8).astype("f4")
    for number, sample in enumerate(inputs):
        np.save(tmp_path / "sample.npy", sample)
        s3.upload(tmp_path / "sample.npy", f"samples/{number:03}.npy")
    write(tmp_path / "labels.h5", inputs @ weights, chunks=(16,), compression="gzip")
    fields = {
        "x": sw.files("s3://data/samples/", "*.npy", storage_options=s3.options),
        "y": sw.dataset(s3.upload(tmp_path / "labels.h5", "labels.h5"), storage_options=s3.options),
    }
    learned = torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.SGD([learned], 0.2)
    with slabwise.torch.Loader(fields, batch_size=16, seed=1) as loader:
        for _ in range(6):
            for batch in loader:
                assert_same(batch["x"].numpy(), inputs[batch.indices])
                optimizer.zero_grad()
                ((batch["x"] @ learned - batch["y"]) ** 2).mean().backward()
                optimizer.step()
    np.testing.assert_allclose(learned.detach(), weights, atol=0.01)


def test_the_commands_and_the_viewer_take_settings_from_the_environment(s3, scan, tmp_path):
    (url, array), command = scan, [sys.executable, "-m", "slabwise"]
    env = os.environ | {f"AWS_{name.upper()}": value for name, value in s3.options.items()}

    def run(*words):
        return run_program([*command, *words], env=env, cwd=tmp_path).stdout

    assert "(30, 200, 300)" in run("ls", url)
    assert json.loads(run("explain", url, "20", "--json"))["requests"] == 1
    (tmp_path / "out.npy").touch()
    run("slice", url, "3,::2", "-o", "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), array[3, ::2])
    sw.save(tmp_path / "out.h5", "other", 1)
    run("copy", url, "data", "out.h5", "--chunks", "30,10,10")
    assert_same(sw.load(tmp_path / "out.h5", "data"), array)
    with subprocess.Popen(
        [*command, "view", url, "--port", "0", "--no-browser"], env=env, stdout=subprocess.PIPE, text=True
    ) as viewer:
        try:
            page = viewer.stdout.readline().strip()
            with urllib.request.urlopen(
                f"{page}api/pixels?path=/data&index=20,:,:&y=1&x=2&height=200&width=300"
            ) as answer:
                layout, pixels = json.loads(answer.headers["X-Layout"]), answer.read()
        finally:
            viewer.terminate()
    np.testing.assert_array_equal(np.frombuffer(pixels, layout["dtype"]).reshape(200, 300), array[20])
