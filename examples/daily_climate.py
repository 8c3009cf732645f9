"""A climatology, anomalies and an area mean from a year of daily files: python examples/daily_climate.py"""

from __future__ import annotations

import tempfile

import numpy as np

import slabwise as sw

DAYS = np.arange("2023-01-01", "2024-01-01", dtype="datetime64[D]")
LATITUDE = np.linspace(-88, 88, 45)


def make_archive(folder: str) -> None:
    """Seasons, noise, and a heat wave on 19 July. Each file is packed into 16 bits."""
    rng, north = np.random.default_rng(0), np.sin(np.radians(LATITUDE))[:, None]
    for number, day in enumerate(DAYS):
        kelvin = 300 - 40 * north**2 - 10 * north * np.cos(number / len(DAYS) * 2 * np.pi) + rng.normal(0, 1, (45, 90))
        kelvin += 3 * (day == np.datetime64("2023-07-19"))
        packed, attrs = np.round((kelvin - 280) * 100).astype("i2"), {"scale_factor": 0.01, "add_offset": 280.0}
        sw.save(f"{folder}/{day}.nc", "t2m", packed[None], dims=("time", "lat", "lon"), attrs=attrs, compression="gzip")


def analyse(folder: str) -> None:
    kelvin = sw.concat(sw.files(folder, "*.nc", member="t2m")).unpacked
    months = DAYS.astype("datetime64[M]").astype(int) % 12

    climatology = kelvin.mean(axis=0, by=months)
    sw.save(f"{folder}/results.h5", "climatology", climatology)

    # Picking from a view is lazy too, so no month's map is repeated in memory for each of its days.
    anomalies = kelvin - sw.dataset(f"{folder}/results.h5", "climatology").lazy[months]
    sw.save(f"{folder}/anomalies.zarr", "t2m", anomalies.astype("f4"), dims=("time", "lat", "lon"))

    areas = np.cos(np.radians(LATITUDE))[:, None] * np.ones(kelvin.shape[2])
    global_mean = np.average(anomalies, axis=(1, 2), weights=areas)
    print(f"global mean temperature in kelvin: {np.average(climatology.mean(axis=0), weights=areas):.1f}")
    print(f"the warmest day for its month: {DAYS[global_mean.argmax()]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_archive(temporary)
        analyse(temporary)
