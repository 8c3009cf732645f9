"""Transactions on HDF5 files. libhdf5 lays the file out; what reaches the disk, and when, is decided here."""

from slabwise._write.hdf5.handle import Hdf5Handle
from slabwise._write.hdf5.mappings import virtual_of

__all__ = ["Hdf5Handle", "virtual_of"]
