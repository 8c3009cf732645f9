"""Access, limits and bad requests."""

import os
import time
from unittest import mock

import h5py
import numpy as np
import pytest

import slabwise as sw
from slabwise._cli.main import main
from slabwise._conventions import nexus
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._viewer import first_view, tree
from slabwise._viewer.routes import Routes
from slabwise._viewer.sources import OneArray, source_for

ROUTES = Routes(OneArray(np.ones(1), "data"))


@pytest.mark.parametrize("route", [*ROUTES.light, *ROUTES.heavy, "progress"])
def test_each_route_needs_the_token_and_the_right_host(get, route):
    assert get(f"api/{route}", path="stack").status in (200, 404, 422)
    for target in (f"/api/{route}", f"/wrong/api/{route}", f"{get.address.path[:-2]}/api/{route}"):
        answer = get(target, path="stack")
        assert answer.status == 403 and "stack" not in answer.text
    assert get(f"api/{route}", {"Host": "rebound.example"}, path="stack").status == 403


def test_only_the_page_is_served_and_nobody_may_frame_it(get):
    assert get.address.hostname == "127.0.0.1"
    assert [get(target).status for target in ("/", "/app.js", "/vendor/d3.js")] == [403] * 3
    assert get(get.address.path[:-1], {"Host": "rebound.example"}).status == 403
    assert get("../app.py").status == get("api/details", path="../../etc/passwd").status == 404
    assert "frame-ancestors 'none'" in get("").headers["content-security-policy"]


@pytest.mark.parametrize(
    ("route", "query", "status", "cause"),
    [
        ("pixels", {"path": "hot", "y": 0, "x": 1, "width": 10**5, "height": 10**5}, 413, "pixels"),
        ("pixels", {"path": "hot", "along": 0, "x": 1}, 413, "frames"),
        (
            "pixels",
            {"path": "huge", "index": ":99", "along": 0, "y": 1, "x": 2, "width": 999, "height": 999},
            413,
            "pix",
        ),
        ("pixels", {"path": "hot", "y": 0, "x": 1}, 413, "in each pixel"),
        ("cells", {"path": "hot", "y": 0, "x": 1}, 413, "10,000"),
        ("cells", {"path": "text", "y": 0, "whole": 1}, 413, "in full"),
        ("details", {"attributes": 10**6}, 413, "attributes"),
        ("export", {"path": "hot", "y": 0, "x": 1, "suffix": ".npy"}, 413, "exported"),
        ("export", {"path": "stack", "suffix": ".exe"}, 422, ".npy and .csv"),
        ("cells", {"path": "hot", "index": "exit()"}, 422, "not an index"),
        ("cells", {"path": "hot", "index": "None"}, 422, "integers and slices"),
        ("cells", {"path": "hot", "index": "5000"}, 422, "out of range"),
        ("cells", {"path": "hot", "index": "1,2,3"}, 422, "2 axes"),
        ("cells", {"path": "hot", "x": 2}, 422, "axes"),
        ("cells", {"path": "entry"}, 422, "not an array"),
        ("children", {"path": "hot"}, 422, "not a group"),
        ("coordinates", {"path": "hot", "axis": 2}, 422, "no axis 2"),
        ("attribute", {"path": "entry", "name": "sgnal"}, 404, "signal"),
        ("histogram", {"path": "stack", "low": "x", "high": 1}, 422, "must be a number"),
        ("histogram", {"path": "stack", "low": 0, "high": 1, "log": 1}, 422, "cannot run"),
        ("histogram", {"path": "stack", "low": 0, "high": "inf"}, 422, "cannot run"),
        ("pixels", {"path": "hot", "width": "0"}, 422, "width"),
        ("pixels", {"path": "text", "x": 0}, 422, "table"),
        ("pixels", {"path": "angle", "x": 0, "from": 1, "to": "nan"}, 422, "cannot run"),
        ("pixels", {"path": "angle", "x": 0, "index": "::2"}, 422, "steps of 1"),
        ("pixels", {"path": "stack", "x": 0, "region": "1,x"}, 422, "whole number"),
        ("extreme", {"path": "hot", "y": 0, "x": 1}, 413, "in each pixel"),
        ("latest", {"path": "stack", "axes": "0,0"}, 422, "different axes"),
        ("export", {"path": "angle", "x": 0, "suffix": ".csv", "kept0": "path=stack&x=1&y=0"}, 422, "one axis"),
    ],
)
def test_a_bad_request_gets_its_reason(get, route, query, status, cause):
    answer = get(f"api/{route}", **query)
    assert answer.status == status and cause in answer.text


@pytest.mark.parametrize("route", ["pixels", "cells", "histogram", "export", "python"])
def test_no_route_reads_more_than_the_limit(serve, route):
    answer = serve(np.broadcast_to(0, (2**21, 2**20)))(f"api/{route}", path="/array")
    assert answer.status == 413 and "elements read" in answer.text


def test_an_abandoned_request_stops_the_engine(get):
    def wait_for(condition):
        deadline = time.monotonic() + 30
        while not condition(get("api/progress", job="slow").json()):
            assert time.monotonic() < deadline

    connection = get.send("api/pixels", path="huge", y=1, x=2, width=500, height=500, projection="mean", job="slow")
    wait_for(lambda state: state["done"] > 0)
    connection.close()
    wait_for(lambda state: state["jobs"] == 0)


def test_browsing_a_folder_never_leaves_it(tmp_path, serve):
    (folder := tmp_path / "shown").mkdir()
    sw.save(tmp_path / "outside.h5", "private", [7])
    with h5py.File(folder / "inside.h5", "w") as file:
        file.update(own=[1], near=h5py.ExternalLink("inside.h5", "own"), far=h5py.ExternalLink("../outside.h5", "/"))
    for name, target in {"up": "..", "out.h5": "../outside.h5", "loop": ".", "again.h5": "inside.h5"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    for store in (tmp_path / "outside.zarr", folder / "inside.zarr"):
        sw.save(store, "private" if "out" in store.name else "own", [7])
    (folder / "inside.zarr/far").symlink_to("../../outside.zarr")
    get = serve(folder)
    for path in ("/inside.zarr/../../outside.zarr/private", "/inside.zarr/far/private"):
        assert get("api/cells", path=path).status == 403
    for path in ("/inside.h5/own", "/inside.h5/near", "/again.h5/own", "/loop/inside.h5/own"):
        assert get("api/cells", path=path).json() == {"rows": [["1"]]}
    ways_out = ["/../outside.h5", "/up/outside.h5", "/out.h5", "/loop/../outside.h5", "/inside.h5/far", "/a\0b"]
    for route in ("children", "details", "attribute", "coordinates", "latest", "python", *ROUTES.heavy):
        for path in ways_out:
            assert get(f"api/{route}", path=path if route == "children" else f"{path}/private").status == 403
    assert get("api/details", path=f"/{tmp_path}/outside.h5").status == get("api/details", path="/pipe").status == 404
    for text in ("outside", "private"):
        for file in ("/inside.h5", "/inside.zarr"):
            assert get("api/search", text=text, path=file).json()["total"] == 0
    assert [entry["path"] for entry in get("api/search", text="inside.h").json()["entries"]] == ["/inside.h5"]


def test_a_large_tree_opens_without_a_look_at_each_member(scan):
    source = source_for(scan)
    with mock.patch.object(Hdf5Node, "_link", autospec=True, side_effect=Hdf5Node._link) as looks:
        page = tree.children(source, "/many", 0, "n054321")
        with mock.patch.object(nexus, "signal_of", return_value=None):
            assert first_view.first_plot(source.find("/").member._handle.root(), "/") == "/huge"
    assert (len(page["entries"]), page["offset"], page["total"]) == (200, 54_200, 100_000)
    assert looks.call_count < 10_000


def test_a_port_in_use(get, scan, capsys):
    assert main(["view", str(scan), "--port", str(get.address.port), "--no-browser"]) == 1
    assert "is in use" in capsys.readouterr().err
