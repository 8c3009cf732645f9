"""The viewer opens the pyramids that slabwise writes."""

import numpy as np

import slabwise as sw


def test_a_saved_pyramid_is_shown_from_a_coarser_level_with_its_units(page, show, tmp_path):
    sizes = {f"PhysicalSize{axis}{part}": each for axis in "XY" for part, each in [("", 0.5), ("Unit", "um")]}
    stripes = np.broadcast_to(np.arange(4096, dtype="u2") % 2 * 20, (4096, 4096))
    sw.save(store := tmp_path / "a.ome.zarr", "/", stripes, pyramid=True, attrs=sizes, compression="zstd")
    show(store)
    assert "max 10" in page.written() and any("micrometer" in each for each in page.written())
