import runpy
from pathlib import Path

import numpy as np
import pytest


def printed_by(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    return [line.split()[-1] for line in capsys.readouterr().out.splitlines()]


def test_the_scan_shows_its_particle_and_its_field(capsys):
    share, shift = map(float, printed_by("stem_scan.py", capsys))
    assert (share, shift) == pytest.approx((np.pi * 0.4**2 / 4, 2), rel=0.1)


def test_the_year_shows_its_heat_wave(capsys):
    mean, day = printed_by("daily_climate.py", capsys)
    assert float(mean) == pytest.approx(300 - 40 / 3, abs=0.2) and day == "2023-07-19"
