"""Writing Zarr: whole arrays and groups through a draft, and changes in place object by object."""
