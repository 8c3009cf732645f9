"""Reference sets on a real S3 server."""

import pytest
import xarray as xr
from helpers import raises
from reference_sets import write_days

import slabwise as sw

pytestmark = pytest.mark.xdist_group("s3")


def test_an_archive_in_a_bucket_is_listed_there_or_here(s3, tmp_path):
    paths, expected = write_days(tmp_path)
    for path in paths:
        s3.upload(path, f"archive é/{path.name}")
    days = sw.concat(sw.files("s3://data/archive é", "*.nc", member="t2m", storage_options=s3.options))
    for output in ("s3://data/sets/refs.json", tmp_path / "refs.json"):
        for name in ("t2m", "again"):
            sw.save(output, name, days, virtual=True, storage_options=s3.options)
        dataset = xr.load_dataset(output, engine="slabwise", storage_options=s3.options)
        xr.testing.assert_equal(dataset["t2m"], expected["t2m"])
        xr.testing.assert_equal(dataset["again"], expected["t2m"])
    assert s3.options["secret_access_key"] not in output.read_text()
    with raises(ValueError, "may not lead to a local file"):
        sw.save("s3://data/sets/local.json", "x", sw.dataset(paths[0], "t2m"), virtual=True, storage_options=s3.options)
    s3.upload(paths[0], f"archive é/{paths[2].name}")
    with raises(OSError, "day_2.nc", "changed since the set was written"):
        sw.dataset(output, "t2m", storage_options=s3.options)[-1]
