import http.client
import json
from urllib.parse import urlsplit

import pytest
from hanging import CRASH, HANG, viewing, write_hanging

import slabwise as sw


def get(address, route):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(address).port, timeout=30)
    try:
        connection.request("GET", f"{urlsplit(address).path}api/{route}")
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize(("fault", "outcome"), [(HANG, "hung"), (CRASH, "crashed")], ids=["hang", "crash"])
def test_the_viewer_answers_and_goes_on(path, fault, outcome):
    with viewing(fault, write_hanging(path)) as (address, errors):
        for expected in (503, 422):  # the second time, libhdf5 is not asked
            status, text = get(address, "cells?path=text&y=0")
            assert status == expected and f"/text is probably damaged: libhdf5 {outcome}" in text
        assert get(address, "details?path=entry/labelled")[0] == 503
        attributes = dict(json.loads(get(address, "details?path=entry/labelled")[1])["attributes"])
        assert attributes["number"] == "7" and outcome in attributes["units"]
        assert json.loads(get(address, "cells?path=entry/labelled&y=0")[1]) == {"rows": [["4"], ["5"]]}

        with sw.open(path, "w") as repaired:
            repaired.write("text", [8])
        assert json.loads(get(address, "cells?path=text&y=0")[1]) == {"rows": [["8"]]}
    assert [outcome in line for line in errors] == [True, True]
