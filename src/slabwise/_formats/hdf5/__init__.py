"""HDF5. h5py gives names, attributes and types; layouts and chunk indexes are parsed here.

Section numbers refer to the HDF5 File Format Specification, version 3.0.
"""
