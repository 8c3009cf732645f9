"""What netCDF-4 needs to know of an object beyond a Node, taken in one visit and without opening a chunk index."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5r, h5s

from slabwise._codecs.filters import StoredFilter
from slabwise._errors import Error
from slabwise._formats.hdf5.datatypes import numpy_dtype
from slabwise._formats.hdf5.describe import filters_of
from slabwise._formats.hdf5.file import decode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._shapes import Shape


@dataclass(frozen=True)
class Details:
    """The shape and dtype are those of the dataset's Layout."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None = None
    filters: tuple[StoredFilter, ...] = ()
    unlimited: bool = False  # along axis 0


def details_of(node: Node) -> Details:
    if isinstance(node, Hdf5Node):
        with node._explaining():
            dataset = node._open()
            creation, space = dataset.get_create_plist(), dataset.get_space()
            storage = creation.get_layout()
            if storage != h5d.VIRTUAL and space.get_simple_extent_type() != h5s.NULL:
                element = np.empty(0, numpy_dtype(dataset.get_type(), f"{node.file.path}: {decode(node.path)}"))
                shape = space.shape + element.shape[1:]
                if storage != h5d.CHUNKED:
                    return Details(shape, element.dtype)
                chunks, most = creation.get_chunk() + element.shape[1:], space.get_simple_extent_dims(maxdims=True)
                return Details(shape, element.dtype, chunks, tuple(filters_of(creation)), most[:1] == (h5s.UNLIMITED,))
    layout = node.describe().layout
    return Details(layout.shape, layout.dtype)


def attributes_of(node: Node, wanted: Callable[[str], bool]) -> dict[str, Any]:
    """As h5py gives them, and in its order."""
    return {name: node.attribute(name) for name in node.attribute_names() if wanted(name)}


def fill_value_of(node: Node) -> Any:
    """Of a dataset whose elements have a fixed size."""
    assert isinstance(node, Hdf5Node)
    with node._explaining():
        return h5py.Dataset(node._open()).fillvalue


def referent(node: Node, reference: Any) -> tuple[tuple[int, ...], Shape] | None:
    """The identity and shape of the dataset that a reference in one of the node's attributes leads to, if any.

    Asking for its path instead would search the whole file.
    """
    if not isinstance(node, Hdf5Node) or not isinstance(reference, h5py.Reference):
        return None
    with node._explaining():
        try:
            target = h5r.dereference(reference, node._hdf5.handle)
        except Error:
            raise
        except (KeyError, ValueError):  # deleting a dataset leaves the references to it behind
            return None
        if not isinstance(target, h5d.DatasetID):
            return None
        address = h5g.get_objinfo(target).objno[0] + node._hdf5.metadata.base
        return (*node.identity[:-1], address), target.shape or ()
