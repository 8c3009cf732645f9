"""Arguments as people type them."""

import numpy as np
import pytest

import slabwise as sw
from slabwise._cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.h5", "b.h5", "c.h5"):
        sw.save(name, "x", np.arange(24).reshape(4, 6))


@pytest.mark.parametrize("chunks", ["2 3", "2 \N{MULTIPLICATION SIGN} 3", "2X3", "( 2, 3 )"])
def test_chunks_and_compression(chunks):
    assert main(["copy", "a.h5", "x", "out.h5", "--chunks", chunks, "--compression", "GZIP: 9"]) == 0
    assert (sw.dataset("out.h5").chunks, sw.dataset("out.h5").compression) == ((2, 3), "gzip")


def test_a_reduction_in_capitals(capsys):
    assert main(["slice", "a.h5", "--reduce", "MAX"]) == 0
    assert capsys.readouterr().out == "23\n"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ls a.h5 b.h5", '"*.h5"'),
        ("copy a.h5 b.h5 c.h5 / out.h5", '"*.h5"'),
        ("copy a.h5 out.zarr", "give / as the PATH"),
        ("copy a.h5 b.h5", "give / as the PATH"),
        ("slice a.h5 --reduce max --axis time", "Give its number"),
        ("copy a.h5 / out.h5 --compression zstandard", "'zstd'? See"),
    ],
)
def test_a_slip_is_answered_with_the_way_out(line, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert advice in capsys.readouterr().err


def test_a_member_may_be_named_like_a_file():
    sw.save("a.h5", "b.h5", 1)
    assert main(["ls", "a.h5", "b.h5"]) == 0
