"""The attributes that go with an array into a file of any format."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._formats.hdf5 import scales
from slabwise._formats.node import Node
from slabwise._write import attributes
from slabwise._write.omissions import leave_out


def portable_attributes(node: Node) -> dict[str, Any]:
    """Those that mean the same in another file. What is JSON and no array, as Zarr may have, becomes its text."""
    kept, structure = {}, scales.structure_of(node)
    for name in node.attribute_names():
        value = None
        try:
            if name not in structure:
                kept[name] = value = node.attribute(name)
                attributes.checked({name: value}, node.file.path)
        except (BadTypeError, BadValueError) as error:
            if isinstance(value, dict | list | int | str | None) and name in kept:
                kept[name] = Json(value)
            else:
                kept.pop(name, None)
                leave_out(error)
    return kept


class Json(str):
    """As text, for HDF5. A format that has JSON can store `value`."""

    value: Any

    def __new__(cls, value: Any) -> Json:
        text = super().__new__(cls, json.dumps(value, default=lambda item: np.asarray(item).tolist()))
        text.value = value
        return text
