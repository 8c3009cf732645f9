"""Step through each pair of the scan's axes as the page does: `python -m benchmarks.viewer`."""

from __future__ import annotations

import http.client
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import h5py

from benchmarks.harness import in_child
from benchmarks.inputs import ROWS

_STEPS, _PEER_STEPS = 200, 5
_SHAPE = (1, 120, 1679, 1475)


def _keys(shown: tuple[int, ...], count: int) -> list[list[int | slice]]:
    fixed = [axis for axis in range(4) if axis not in shown]
    stepped = max(fixed, key=_SHAPE.__getitem__)
    return [
        [slice(None) if axis in shown else step % _SHAPE[axis] if axis == stepped else 0 for axis in range(4)]
        for step in range(count)
    ]


def _median_ms(read: Callable[[list[int | slice]], object], keys: list[list[int | slice]]) -> float:
    seconds = []
    for key in keys:
        start = time.perf_counter()
        read(key)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e3


def _with_h5py(shown: tuple[int, ...]) -> float:
    data = h5py.File(ROWS.path, rdcc_nbytes=0)["data"]
    return _median_ms(lambda key: data[tuple(key)], _keys(shown, _PEER_STEPS))


def _fetch(connection: http.client.HTTPConnection, prefix: str, shown: tuple[int, ...], key: list[int | slice]) -> None:
    index = ",".join(":" if isinstance(part, slice) else str(part) for part in key)
    query = {"path": "data", "index": index, "y": shown[0], "x": shown[1], "width": 1000, "height": 900}
    connection.request("GET", f"{prefix}api/pixels?{urlencode(query)}")
    response = connection.getresponse()
    if not response.read() or response.status != 200:
        raise SystemExit(f"the server answered {response.status}")


def main() -> None:
    in_child(ROWS.make)
    command = [sys.executable, "-m", "slabwise", "view", str(ROWS.path), "--port", "0", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "SLABWISE_CACHE": "128MB"}
    ) as server:
        try:
            assert server.stdout is not None
            address = urlsplit(server.stdout.readline().strip())
            print("| axes shown | median step | h5py's read alone | speed-up |\n|---|--:|--:|--:|")
            for shown in itertools.combinations(range(4), 2):
                connection = http.client.HTTPConnection("127.0.0.1", address.port)
                ours = _median_ms(partial(_fetch, connection, address.path, shown), _keys(shown, _STEPS))
                theirs = in_child(partial(_with_h5py, shown))
                print(f"| {shown} | {ours:,.1f} ms | {theirs:,.2f} ms | {theirs / ours:.2g}x |", flush=True)
            worker = int(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
            peak = Path(f"/proc/{worker}/status").read_text().partition("VmHWM:")[2].split()[0]
            print(f"\nThe server's peak memory: {int(peak) * 1024 / 1e6:.0f} MB")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
