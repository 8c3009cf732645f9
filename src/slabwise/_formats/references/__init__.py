"""kerchunk's reference sets: Zarr stores whose chunks are ranges of other files."""
