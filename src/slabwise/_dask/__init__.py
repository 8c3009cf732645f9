"""Selections as Dask arrays."""
