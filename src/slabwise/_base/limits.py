"""Limits on what a file or a message may ask for, each far above what real ones do. docs/limits.md lists them.

Those of HDF5's own structures stand in native/hdf5/.
"""

MOST_NPY_HEADER_BYTES = 2**20
MOST_ARROW_METADATA_BYTES = 2**26
MOST_INDEX_CHARACTERS = 2**13

MOST_FILTERED_CHUNK_BYTES = 2**32  # HDF5's own limit before its version 2.0
MOST_TRAILING_BYTES = 2**20  # after the array in a deflated .npz member
MOST_BYTELESS_VALUES = 2**20  # in Arrow lists, past one for each bit of the message: nulls and empty structs take none

MOST_GROUP_DEPTH = 256
MOST_LINKS = 40
MOST_VIRTUAL_DEPTH = 16
MOST_VIRTUAL_BOXES = 2**18  # beside one for each stored mapping
MOST_REPEATED_MEMBERS = 100_000
MOST_DTYPE_DEPTH = 32
MOST_ARROW_DEPTH = 64
MOST_OPERATIONS = 1000  # in one expression
MOST_CALCULATION_DEPTH = 24  # of calculations that are operands of others, each of which deepens the stack
