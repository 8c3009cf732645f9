"""`sw.view`, by itself and in a real JupyterLab."""

import json
import os
import secrets
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_same, raises, run_python, values
from selenium.webdriver import Keys

import slabwise as sw

STACK = values((3, 4, 5))


@pytest.mark.parametrize(
    "make",
    [
        lambda path: (path, "entry/frames"),
        lambda path: (path.parent, "scan.h5/entry/frames"),
        lambda path: (sw.open(path)["entry"],),
        lambda path: (sw.dataset(path),),
        lambda path: (sw.dataset(path).lazy[::-1][::-1],),
        lambda path: (sw.concat([sw.dataset(path).lazy[:1], sw.dataset(path).lazy[1:]]),),
        lambda path: (STACK.astype(">i4", order="F"), "mine"),
        lambda path: (STACK.tolist(),),
    ],
)
def test_each_kind_of_source(path, serve, make):
    sw.save(path, "entry/frames", STACK)
    source, *name = make(path)
    get = serve(source, *name)
    shown = get("api/start").json()["path"]
    assert [axis["size"] for axis in get("api/details", path=shown).json()["axes"]] == [3, 4, 5]
    assert get("api/latest", path=shown).json()["shape"] == [3, 4, 5]
    query = {"path": shown, "index": "1:3,:,:", "y": 2, "x": 1, "projection": "sum"}
    expected = STACK[1:].sum(0, float if isinstance(source, list) else None).T  # a list's integers have 64 bits
    assert get("api/cells", **query).json()["rows"] == expected.astype(str).tolist()
    exec(get("api/python", **query).json(), names := {"data": np.array(source) if isinstance(source, list) else source})
    assert_same(names["values"], expected)


@pytest.mark.parametrize("index", ["1,::2,1:", "1,::-1,3:0:-2"])
def test_exported_code_keeps_the_steps_of_a_slice(serve, index):
    exec(serve(STACK)("api/python", path="/array", index=index, y=1, x=2).json(), names := {"data": STACK})
    assert_same(names["values"], eval(f"STACK[{index}]"))


def test_masked_elements_are_missing(serve):
    assert serve(np.ma.masked_equal([1, 2], 2))("api/cells", path="/array", x=0).json() == {"rows": [["1.0", "nan"]]}


def test_closing_stops_the_server_and_leaves_the_callers_file_open(path, serve, new_threads):
    sw.save(path, "frames", STACK)
    file = sw.open(path)
    get = serve(file)
    assert get("api/start").status == 200 and get.viewer.url in get.viewer._repr_html_()
    get.viewer.close()
    with pytest.raises(ConnectionRefusedError):
        get("api/start")
    assert file["frames"][0, 0, 0] == STACK[0, 0, 0] and not [each for each in new_threads() if "viewer" in each.name]


def test_bad_arguments(path):
    sw.save(path, "frames", STACK)
    for builtin, cause, source, options in [
        (FileNotFoundError, "no file", path.with_name("gone.h5"), {}),
        (KeyError, "Did you mean 'frames'", path, {"name": "frame"}),
        (TypeError, "holds no Zarr store", {"a": 1}, {}),
        (ValueError, "65535", STACK, {"port": 70_000}),
        (TypeError, "height", STACK, {"height": '"><script>'}),
    ]:
        with raises(builtin, cause):
            sw.view(source, **options)


def test_importing_slabwise_imports_no_server():
    run_python("import sys, slabwise; assert not {'starlette', 'uvicorn', 'cftime'} & set(sys.modules)")


@pytest.fixture
def lab(tmp_path):
    """Gives the address, once it has one, of a JupyterLab that asks no other host for news, updates or extensions."""
    token, home = secrets.token_hex(), tmp_path / "jupyter"
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    (kernel := home / "kernels/python3").mkdir(parents=True)
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": launch, "display_name": "Python", "language": "python"}))
    (settings := home / "lab/user-settings/@jupyterlab/apputils-extension").mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    options = [
        "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}",
        "--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly", "--ServerApp.terminals_enabled=False",
        "--LanguageServerManager.autodetect=False", "--expose-app-in-browser",
    ]  # fmt: skip

    def addresses():
        started = [json.loads(each.read_text()) for each in home.glob("jpserver-*.json") if each.stat().st_size]
        return [f"{each['url']}lab/tree/view.ipynb?token={token}" for each in started]

    env = os.environ | dict.fromkeys(names, str(home)) | {"JUPYTER_PREFER_ENV_PATH": "0"}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            yield addresses
        finally:
            server.terminate()


def test_the_viewer_shows_itself_in_a_cell_of_jupyterlab(browser, lab, tmp_path):
    page = browser
    sw.save(tmp_path / "scan.h5", "frames", STACK)
    code = "import slabwise as sw\nsw.view(sw.dataset('scan.h5').lazy[1:], height=450)"
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": code, "outputs": [], "execution_count": None}
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    (tmp_path / "view.ipynb").write_text(
        json.dumps({"cells": [cell], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5})
    )
    try:
        page.driver.get(page.until(lab, 120)[0])
        is_ready = "return window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        page.until(lambda: page.run(is_ready) and not page.texts("#jupyterlab-splash"), 120)
        page(".jp-CodeCell .cm-content").send_keys(Keys.CONTROL, Keys.ENTER)
        page.driver.switch_to.frame(page.until(lambda: page(".jp-OutputArea iframe"), 120))
        page.until(lambda: page("#plot").get_attribute("data-boxes"))
        page.type("#step-0 .index", "1")
        assert page.value_at(0.9, 0.9) == str(STACK[2, -1, -1])
    finally:
        page.driver.switch_to.default_content()
        page.run("addEventListener('beforeunload', (event) => event.stopImmediatePropagation(), true)")
        page.driver.get("about:blank")
