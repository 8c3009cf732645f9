"""Virtual detectors and the centre of mass of a 4D-STEM scan: python examples/stem_scan.py"""

from __future__ import annotations

import tempfile

import numpy as np

import slabwise as sw

SCAN, DETECTOR, DISC_RADIUS = 48, 64, 10
Y, X = np.mgrid[:DETECTOR, :DETECTOR] - (DETECTOR - 1) / 2


def make_scan(path: str) -> None:
    """A particle in the middle scatters electrons, and a field pushes the beam further right as the scan goes right."""
    rng, across = np.random.default_rng(0), np.linspace(-1, 1, SCAN)
    with sw.open(path, "w") as file:
        for down in across:
            is_particle = (np.hypot(down, across) < 0.4)[:, None, None]
            disc = np.hypot(Y, X - 2 * across[:, None, None]) < DISC_RADIUS
            row = rng.poisson(disc * np.where(is_particle, 12, 20) + is_particle * 0.5).astype("u2")
            file.append("frames", row[None], compression="bitshuffle-lz4")


def analyse(path: str, results: str) -> None:
    frames = sw.dataset(path, "frames").lazy[...]  # two axes of the scan, and two of the detector
    radius = np.hypot(Y, X)

    # Every detector is a weighted sum of a frame's pixels, so one pass through the file gives them all.
    weights = np.stack([radius < 1.5 * DISC_RADIUS, radius > 2 * DISC_RADIUS, np.ones_like(X), Y, X], axis=-1)
    bright, dark, total, moment_y, moment_x = np.moveaxis(np.tensordot(frames, weights.astype("f4"), 2), -1, 0)

    images = {"bright_field": bright, "dark_field": dark, "shift_y": moment_y / total, "shift_x": moment_x / total}
    sw.save(results, "/", images)
    sw.save(results, "particle_pattern", frames.mean(axis=(0, 1), where=(dark > dark.max() / 2)[..., None, None]))
    sw.save(results, "profiles", frames.mean(axis=(2, 3), by=(radius // 2).astype(int)))
    sw.save(results, "binned", frames.coarsen((1, 1, 4, 4), "sum"))  # streams from one file to the other


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make_scan(f"{folder}/scan.h5")
        analyse(f"{folder}/scan.h5", f"{folder}/results.h5")
        found = sw.load(f"{folder}/results.h5")
    print(f"share of the scan that the particle covers: {np.mean(found['dark_field'] > 100):.2f}")
    print(f"shift of the beam at the right edge, in pixels: {found['shift_x'][:, -1].mean():.2f}")
