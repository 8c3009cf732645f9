"""Lets the core compare other HDF5 files' attributes and coordinates with this one's, byte for byte."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from contextlib import suppress

from slabwise import _native
from slabwise._base.errors import Error
from slabwise._conventions.encoding import ENCODING
from slabwise._conventions.nodes import NAMING_OTHERS
from slabwise._conventions.variables import Variable
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import path_parts
from slabwise._stores.snapshot import FAULTS

_PLACE, _ATTRIBUTES, _VALUES = range(3)
_NAMES = list(map(encode, (*ENCODING, *NAMING_OTHERS, "start", "axes", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS")))
OWN_BIT = 1  # in the core's mask of differences, the bit for the array itself


def likeness_of(
    model: Variable, layout: _native.Layout, axes: Collection[int] = (), *, with_values: bool = False
) -> _native.Likeness | None:
    """It compares the array's attributes and dimensions, and the coordinates of these axes. None if the core cannot."""
    node, root = model.node, model.root
    if not isinstance(node, Hdf5Node):
        return None
    with suppress(Error, ValueError, *FAULTS):  # too many coordinates, or damage that only matters if it is read
        attached = enumerate(scales.attached_scales(node, len(model.shape)))
        depths = {root.path_of(each): _ATTRIBUTES if axis in axes else _PLACE for axis, own in attached for each in own}
        depths |= {model.owner.path: _ATTRIBUTES} if model.owner else {}
        for each, along, _ in model.labels if axes else ():
            if set(along).issubset(axes):
                depths[each.path] = _VALUES if each.shape else _ATTRIBUTES
        names, above = list(_NAMES), posixpath.dirname(model.path)
        if root.has(above) and (group := root.find(above)).attribute("axes") is not None:
            depths[above] = _ATTRIBUTES  # NeXus says there which array labels which axis
            names += (encode(name) for name in group.attribute_names() if name.endswith(("signal", "_indices")))
        others = [(list(map(encode, path_parts(path))), depth) for path, depth in depths.items()]
        return _native.Likeness(layout, [([], _VALUES if with_values else _ATTRIBUTES), *others], names)
    return None
