"""The xarray engine "slabwise", for netCDF-4 and plain HDF5."""
