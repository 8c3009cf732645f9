"""Writing. `values` and `tree` know no format, and each format has a folder. Only `hdf5` imports h5py."""
