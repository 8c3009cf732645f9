"""Transactions on HDF5 files. libhdf5 lays the file out; what reaches the disk, and when, is decided here."""
