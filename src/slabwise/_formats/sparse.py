"""The groups that hold a compressed sparse matrix, as anndata, 10x Genomics, MATLAB and SciPy lay them out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import StorageError
from slabwise._base.foreign import import_extra, is_instance
from slabwise._formats.hdf5.scales import text_attribute
from slabwise._formats.node import Node

KIND = "sparse"  # in the checkpoint format
FORMATS = ("csr", "csc")  # by the axis that `indptr` runs along
ENCODING, VERSION, SHAPE = "encoding-type", "encoding-version", "shape"
_OLD_FORMAT, _OLD_SHAPE = "h5sparse_format", "h5sparse_shape"  # anndata's before version 0.7
MATLAB_ROWS, MATLAB_CLASS = "MATLAB_sparse", "MATLAB_class"
STRUCTURE = (ENCODING, VERSION, SHAPE, _OLD_FORMAT, _OLD_SHAPE, MATLAB_ROWS, MATLAB_CLASS, "MATLAB_int_decode")


class Layout(NamedTuple):
    """How a group stores its matrix. Where `format` or `shape` is None, a member of the group holds it."""

    format: str | None
    shape: Any
    arrays: tuple[str, str, str] = ("data", "indices", "indptr")

    @property
    def is_matlabs(self) -> bool:
        """In MATLAB's layout, `shape` is only the number of rows."""
        return self.arrays[2] == "jc"


def layout_of(node: Node) -> Layout | None:
    if node.kind != "group":
        return None
    names = node.attribute_names()
    if ENCODING in names and (encoding := text_attribute(node, ENCODING)) in ("csr_matrix", "csc_matrix"):
        return Layout(encoding[:3], node.attribute(SHAPE))
    if _OLD_FORMAT in names:
        return Layout(text_attribute(node, _OLD_FORMAT), node.attribute(_OLD_SHAPE))
    if MATLAB_ROWS in names:
        return Layout("csc", node.attribute(MATLAB_ROWS), ("data", "ir", "jc"))
    if not all(map(node.has, ("indptr", "indices", "data", "shape"))):
        return None
    # Nothing else says which way a matrix runs, and a guess would transpose a square one.
    return Layout(None, None) if node.has("format") else Layout("csc", None) if node.has("barcodes") else None


def is_categorical(node: Node) -> bool:
    """Whether it is one of anndata's columns that has `codes` and `categories`."""
    return node.kind == "group" and text_attribute(node, ENCODING) == "categorical"


def scipy_sparse() -> Any:
    return import_extra("scipy.sparse", "A sparse result", "sparse")


def is_scipys(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "sparray") or is_instance(value, "scipy.sparse", "spmatrix")


def attributes_for(major: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """The attributes of a sparse matrix's group, as anndata writes them."""
    return {ENCODING: f"{FORMATS[major]}_matrix", VERSION: "0.1.0", SHAPE: np.array(shape, np.int64)}


def decoded(node: Node, members: Mapping[str, Any], label: str) -> Any:
    """Rebuild a SciPy matrix from the members of its group."""
    scipy, layout = scipy_sparse(), layout_of(node)
    try:
        if layout is None or layout.format not in FORMATS:
            raise ValueError("its format is unknown")
        arrays = tuple(members[name] for name in layout.arrays)
        if any(each.dtype.kind not in "iu" for each in arrays[1:]) or (arrays[2][1:] < arrays[2][:-1]).any():
            raise ValueError("its indices are not integers, or its indptr falls")
        matrix = getattr(scipy, f"{layout.format}_array")(arrays, shape=tuple(layout.shape))
        matrix.check_format(full_check=True)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise StorageError(f"{label} is marked as a sparse matrix, but is damaged: {error!s:.200}.") from None
    return matrix
