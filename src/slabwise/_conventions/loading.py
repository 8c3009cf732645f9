"""A file's tree as Python's values: checkpoints, references and MATLAB's types are resolved."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read
from slabwise._arrays.to_device import Delivery, read_to_regions
from slabwise._base.errors import BadValueError, NoSuchNameError, RefusedContentError, StorageError
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._base.operation import Operation
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._devices import region as device_region
from slabwise._formats import checkpoint, sparse, tables
from slabwise._formats.dtypes import UTF8_BYTES_PER_CHARACTER, ragged_item, text_of
from slabwise._formats.expansion import check_expansion
from slabwise._formats.hdf5 import library, scales
from slabwise._formats.hdf5.datatypes import has_references
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.regions import Region
from slabwise._formats.hdf5.virtual import TABLES
from slabwise._formats.node import Node
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import FAULTS, unless_changed

# For a shape and a dtype: a tensor on a device, and its memory. None for a dtype that no tensor has.
NewTensor: TypeAlias = Callable[[Shape, np.dtype[Any]], tuple[Any, device_region.Region] | None]
_USUAL_DEPTH = 16
_LEVELS_FOR_A_REFERENCE = 4  # following one takes as much of Python's stack as this many groups
_INTERNALS = ("/#refs#", "/#subsystem#", TABLES)  # of MATLAB, and of saved recipes
_MATLAB_DTYPES = {"double": "f8", "single": "f4", "logical": "u1", "cell": "O", "struct": "O", "canonical empty": "f8"}
_MATLAB_DTYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


class Loading:
    """One call of `load`. `as_tensor` takes each array that was saved as a tensor, unless `new_tensor` makes one."""

    def __init__(self, top: Node, as_tensor: Callable[[Any], Any], new_tensor: NewTensor | None = None) -> None:
        self._top, self._as_tensor, self._new_tensor = top, as_tensor, new_tensor
        self._deliveries: list[Delivery] = []  # the reads into new tensors, which run as one batch at the end
        self._check_limits = cache(lambda: check_expansion(top))
        self._under_way: dict[tuple[int, ...], int] = {}  # the nodes being loaded, each with its depth in references
        self._seen: set[tuple[int, ...]] = set()
        self._referred: dict[tuple[int, ...], Any] = {}  # many references to one object share its value
        self._references = 0

    def load(self, path: str) -> Any:
        value = self.value(self._top, path)
        if self._deliveries:
            linked = {
                id(file): file for each in self._deliveries if (file := each.array.info.file) is not self._top.file
            }
            unless_changed(list(linked.values()), read_to_regions, self._deliveries, Operation())
        return value

    def _unread_tensor(self, node: Node) -> Any:
        if self._new_tensor is None or (info := node.describe()).is_null or info.refusal:
            return None
        if (made := self._new_tensor(info.shape, info.exact_dtype)) is None:
            return None
        self._deliveries.append(Delivery(array_for(info), Selection.everything(info.shape), made[1]))
        return made[0]

    def value(self, node: Node, path: str) -> Any:
        if node.kind == "datatype":
            return node.datatype()
        label, names, identity = f"{node.file.path}: {path}", node.attribute_names(), node.identity
        if self._under_way.get(identity) == self._references and node.kind == "group":
            raise BadValueError(f"{label} links to a group above it. Load only a part.")
        if identity in self._under_way:  # a reference has led back to it
            return node.path_of(node)
        if len(self._under_way) + _LEVELS_FOR_A_REFERENCE * self._references > MOST_GROUP_DEPTH + 1:
            raise RefusedContentError(f"{label} is nested past the limit of {MOST_GROUP_DEPTH} levels. Load a part.")
        kind = checkpoint.kind_of(node.attribute(checkpoint.TYPE), label) if checkpoint.TYPE in names else None
        is_tensor = node.kind != "group" and (kind == "tensor" or node.is_tensor)
        if is_tensor and (tensor := self._unread_tensor(node)) is not None:
            return tensor
        self._under_way[identity] = self._references
        stored = self._members(node, path) if node.kind == "group" else self._array(node, names, kind)
        del self._under_way[identity]
        if isinstance(stored, checkpoint.Members) and checkpoint.METADATA in names and kind in (None, "ordereddict"):
            return checkpoint.with_metadata(stored.pairs, node.attribute(checkpoint.METADATA), label)
        if isinstance(stored, checkpoint.Members) and kind in (None, *tables.KINDS):
            return tables.decoded(kind, stored, label) if kind else dict(stored.pairs)
        if isinstance(stored, checkpoint.Members) and kind == sparse.KIND:
            return sparse.decoded(node, dict(stored.pairs), label)
        if is_tensor and isinstance(stored, np.ndarray | np.generic):
            return self._as_tensor(stored)
        if kind == "tensors" and isinstance(stored, np.ndarray) and stored.ndim:
            stacked = self._as_tensor(stored)
            return stacked if stacked is stored else list(stacked)
        return stored if kind in (None, "records") else checkpoint.decoded(kind or "", stored, label)

    def _members(self, group: Node, path: str) -> checkpoint.Members:
        is_again = group.identity in self._seen
        if (is_again or len(self._under_way) > _USUAL_DEPTH) and not self._references:
            self._check_limits()  # a plain tree is spared this second pass
        elif is_again:
            check_expansion(group)
        self._seen.add(group.identity)
        pairs = []
        for name in group.names():
            below = f"{path.rstrip('/')}/{name}"
            try:
                node = group.find(name)
            except NoSuchNameError:  # a link that leads nowhere
                pairs.append((name, None))
                continue
            key, names = name, node.attribute_names()
            if checkpoint.KEY in names:
                key = checkpoint.key_from(node.attribute(checkpoint.KEY), f"{node.file.path}: {below}")
            if not (below in _INTERNALS or ("CLASS" in names and scales.is_only_a_dimension(node))):
                pairs.append((key, self.value(node, below)))
        return checkpoint.Members(pairs)

    def _array(self, node: Node, names: list[str], kind: str | None, region: Region | None = None) -> Any:
        linked = () if node.file is self._top.file else (node.file,)  # the caller watches the top one
        return unless_changed(linked, self._read, node, names, kind, region)

    def _read(self, node: Node, names: list[str], kind: str | None, region: Region | None) -> Any:
        array = array_for(info := node.describe())
        if info.is_null:
            return None if kind == "none" else library.empty(info.outer_dtype)
        values = array.read_small(...) if region is None and info.narrow_dtype is None else None
        if values is None:
            try:
                selection = region.selection(info.shape, info.label) if region else Selection.everything(info.shape)
            except FAULTS as fault:
                raise node.file.explained(fault, f"a reference to {info.name}") from None
            values = read(array, selection, Operation(), dtype=info.exact_dtype)
        values = np.asarray(values)
        if kind == "ndarray":  # a scalar would lose its byte order
            return _with_text(values, info.dtype)
        if "MATLAB_class" in names and (own := _as_in_matlab(node, values, info.label)) is not None:
            return own
        if has_references(info.dtype) and isinstance(node, Hdf5Node):
            values = self._resolved(node, values, info.dtype)
        elif info.dtype.kind in "OS" or kind == "records":
            values = _with_text(values, info.dtype)
            if not values.shape and values.dtype.kind == "U":
                return str(values[()])
        return values[()]

    def _resolved(self, node: Hdf5Node, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """With each reference replaced by what it points to."""
        if dtype.names:
            for name in dtype.names:
                if has_references(dtype[name]):
                    values[name] = self._resolved(node, values[name], dtype[name].base)
            return values
        inner, result = ragged_item(dtype), np.empty(values.shape, object)
        for at, item in np.ndenumerate(values):
            result[at] = self._referent(node, item) if inner is None else self._resolved(node, item, inner.base)
        return result

    def _referent(self, node: Hdf5Node, reference: Any) -> Any:
        target, region = node.dereference(reference)
        if target is None:
            return None
        if target.identity in self._under_way:
            return node.path_of(target)
        self._references += 1
        try:
            if region is not None:
                self._under_way[target.identity] = self._references
                value = self._array(target, [], None, region)
                del self._under_way[target.identity]
                return value
            if target.identity not in self._referred:
                self._referred[target.identity] = self.value(target, target.path)
            return self._referred[target.identity]
        finally:
            self._references -= 1


def _with_text(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """With `str` for text of variable length and for UTF-8, which stands for NumPy's dtype U."""
    if dtype.names:
        columns = {name: _with_text(values[name], dtype[name].base) for name in dtype.names}
        records = np.empty(values.shape, [(name, part.dtype, dtype[name].shape) for name, part in columns.items()])
        for name, column in columns.items():
            records[name] = column
        return records
    text = text_of(dtype)
    if not text or not (text.length is None or text.is_utf8):
        return values
    strings = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in values.flat]
    width = max([(text.length or 0) // UTF8_BYTES_PER_CHARACTER, 1, *map(len, strings)])
    return np.array(strings, f"U{width}" if text.length else object).reshape(values.shape)


def _as_in_matlab(node: Node, values: NDArray[Any], label: str) -> Any:
    """Text and empty arrays; None for anything else. MATLAB's axes are the stored ones in reverse."""
    kind = scales.text_attribute(node, "MATLAB_class")
    if any(scales.numbers(node.attribute("MATLAB_empty"))) and values.dtype.kind in "iu":
        shape = values.reshape(-1)[::-1].tolist()  # it holds its shape in place of values
        if kind == "char":
            return ""
        if 0 not in shape or len(shape) > MOST_AXES or min(shape) < 0 or np.prod(np.maximum(shape, 1.0)) > 2**48:
            raise StorageError(f"{label} is damaged: it is marked as empty, but has the shape {shape[:8]}.")
        return np.empty(shape, _MATLAB_DTYPES.get(kind, "f8"))
    if kind != "char" or values.dtype.kind != "u" or values.dtype.itemsize not in (1, 2, 4) or values.ndim < 2:
        return None
    encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[values.dtype.itemsize]
    rows = np.moveaxis(values, -2, -1).astype(values.dtype.newbyteorder("<"))
    text = np.empty(rows.shape[:-1], object)
    for at in np.ndindex(text.shape):
        text[at] = rows[at].tobytes().decode(encoding, "replace")
    return text.item() if text.size == 1 else text
