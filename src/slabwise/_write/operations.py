"""The changes that a user can make. Each is checked in full before it touches the file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5o, h5p
from numpy.typing import NDArray

from slabwise._errors import BadTypeError, BadValueError, NameExistsError, NoSuchNameError
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import StoredArray, path_parts
from slabwise._limits import MOST_GROUP_DEPTH
from slabwise._selection.basic import Selection
from slabwise._shapes import Shape, slabs
from slabwise._small_floats import is_bfloat16
from slabwise._write import attributes
from slabwise._write.fill import block_elements, fill
from slabwise._write.storage import Storage
from slabwise._write.values import Values, Where, as_stored, as_values, check_fits, storage_for
from slabwise._write.writer import Writer, ordered


@dataclass(frozen=True)
class _NewArray:
    storage: Storage
    dtype: np.dtype[Any]
    stored_type: Any
    values: Values | None = None
    fill_value: NDArray[Any] | None = None


def _label(writer: Writer, path: str) -> str:
    return f"{writer.path}: {path}"


def own_node(writer: Writer, path: str) -> Hdf5Node:
    root = writer.root()
    node = root.find(path)
    if node.file is not root.file:
        raise BadValueError(
            f"{_label(writer, path)} lies in {node.file.path}, behind an external link. Open that file."
        )
    return node


def _place(writer: Writer, path: str) -> tuple[bytes, bool]:
    """The path as libhdf5 can follow it without links, and whether something has that name."""
    if "\0" in path:
        raise BadValueError(f"{writer.path}: the name {path!r} has a NUL.")
    parts, node = path_parts(path), writer.root()
    for depth, name in enumerate(parts):
        if node.kind != "group":
            above = "/" + "/".join(parts[:depth])
            raise BadValueError(f"{_label(writer, above)} is a {node.kind}, but {path} needs a group there.")
        exists = node.has(name)
        if not exists or depth == len(parts) - 1:
            return node.path.rstrip(b"/") + encode("/" + "/".join(parts[depth:])), exists
        node = own_node(writer, "/" + "/".join(parts[: depth + 1]))
    return b"/", True


def _make_groups(writer: Writer, path: bytes) -> None:
    file, above = writer.file.id, b""
    for name in filter(None, path.split(b"/")):
        above += b"/" + name
        if not file.links.exists(above):
            h5g.create(file, above, _link_list(above), ordered(h5p.create(h5p.GROUP_CREATE)))


def _link_list(path: bytes) -> Any:
    links = h5p.create(h5p.LINK_CREATE)
    links.set_char_encoding(h5py.h5t.CSET_ASCII if path.isascii() else h5py.h5t.CSET_UTF8)
    return links


def _flatten(writer: Writer, path: str, value: Any, found: dict[str, Any]) -> None:
    """Each array by its path, and None for each group."""
    is_group = isinstance(value, Mapping)
    if path in found and not (is_group and found[path] is None):
        raise BadValueError(f"{_label(writer, path)} is named twice in the value.")
    if path.count("/") > MOST_GROUP_DEPTH:
        raise BadValueError(
            f"{writer.path}: the dicts are nested more than {MOST_GROUP_DEPTH} deep. Does one contain itself?"
        )
    if not is_group and path == "/":
        raise BadValueError(
            f"{writer.path}: an array needs a name inside the file, such as 'data'; '/' is the root group."
        )
    found[path] = None if is_group else as_values(value, _label(writer, path))
    for key, member in value.items() if is_group else ():
        if not isinstance(key, str):
            raise BadTypeError(f"{_label(writer, path)}: the key {key!r} is not a string.")
        if not (parts := path_parts(key)):
            raise BadValueError(f"{_label(writer, path)}: the key {key!r} is no name.")
        for count in range(1, len(parts) + 1):
            below = "/".join([path.rstrip("/"), *parts[:count]])
            _flatten(writer, below, member if count == len(parts) else {}, found)


@contextmanager
def _apart_from(writer: Writer) -> Iterator[Any]:
    """Gives a function that sets aside values which lie in the very file that is about to change."""
    with ExitStack() as stack:

        def apart(values: Values) -> Values:
            if values.stored is None or not writer.is_same_file(values.stored.file):
                return values
            return stack.enter_context(values.stored.set_aside(os.path.dirname(writer.path)))

        yield apart


def _check_values(values: Values, dtype: np.dtype[Any], label: str) -> None:
    check_fits(values.dtype, dtype, label)
    is_safe = values.dtype == dtype or (dtype.kind == values.dtype.kind != "U" and np.can_cast(values.dtype, dtype))
    if not is_safe and values.size:
        for where in slabs(values.shape, block_elements(values, dtype)):
            as_stored(values.read(where), dtype, label)


def _array_place(writer: Writer, path: str, *, overwrite: bool) -> bytes:
    target, exists = _place(writer, path)
    if exists:
        parent, _, name = path.rpartition("/")
        group = writer.root().find(parent)
        if not name or (group.link_target(name) is None and group.find(name).kind == "group"):
            raise NameExistsError(
                f"{_label(writer, path)} is a group. Give the array another name, or `del` the group."
            )
        if not overwrite:
            raise NameExistsError(f"{_label(writer, path)} exists. Pass overwrite=True to replace it.")
    return target


def _create(writer: Writer, target: bytes | None, array: _NewArray, label: str) -> Any:
    """Without a target, the dataset has no name yet."""
    creation, file = array.storage.creation_list(array.dtype, array.values), writer.file.id
    if array.fill_value is not None:
        creation.set_fill_value(array.fill_value)
    if target is not None:
        _make_groups(writer, target.rpartition(b"/")[0])
        if file.links.exists(target):
            writer.unlink(target)
    dataset = h5d.create(file, target, array.stored_type, array.storage.space(), creation, _link_list(target or b""))
    if array.values is not None:
        fill(writer, dataset, [range(size) for size in array.values.shape], array.values, array.dtype, label)
    return dataset


def write(
    writer: Writer,
    path: str,
    value: Any,
    *,
    overwrite: bool,
    chunks: Any,
    compression: Any,
    attrs: Any,
    growing: bool = False,
) -> None:
    with writer.using(), _apart_from(writer) as apart:
        found: dict[str, Any] = {}
        _flatten(writer, path, value, found)
        notes = attributes.checked(attrs, _label(writer, path))
        steps: list[tuple[str, bytes, _NewArray | None]] = []
        for name, values in found.items():
            label = _label(writer, name)
            if values is None:
                steps.append((name, _place(writer, f"{name}/member")[0].rpartition(b"/")[0] or b"/", None))
                continue
            target, (dtype, stored_type) = (
                _array_place(writer, name, overwrite=overwrite),
                storage_for(values.dtype, label),
            )
            storage = Storage.choose(values.shape, dtype, chunks, compression, label, growing=growing)
            _check_values(values, dtype, label)
            steps.append((name, target, _NewArray(storage, dtype, stored_type, apart(values))))
            writer.checkpoint()
        with writer.changing(path):
            for name, target, array in steps:
                if array is None:
                    _make_groups(writer, target)
                else:
                    _create(writer, target, array, _label(writer, name))
            attributes.store(writer, steps[0][1], notes)


def create(
    writer: Writer, path: str, shape: Shape, dtype: np.dtype[Any], *, chunks: Any, compression: Any, fill_value: Any
) -> None:
    label = _label(writer, path)
    with writer.using():
        target = _array_place(writer, path, overwrite=False)
        if dtype.shape:
            shape, dtype = shape + dtype.shape, dtype.base
        dtype, stored_type = storage_for(np.dtype("T") if dtype == np.dtype(str) else dtype, label)
        storage = Storage.choose(
            shape, dtype, True if chunks is None else chunks, compression, label, growing=not shape or not shape[0]
        )
        filler = None
        if not (type(fill_value) is int and fill_value == 0):
            given = as_values(fill_value, f"{label}, fill_value", records=dtype if dtype.names else None)
            if given.shape or dtype.hasobject:
                raise BadValueError(f"{label}: fill_value must be one value of a fixed size.")
            check_fits(given.dtype, dtype, label)
            filler = as_stored(given.read(()), dtype, label)
            if is_bfloat16(dtype):
                filler = filler.astype(np.float32)
            elif dtype.kind == "S":  # h5py takes a string only as one of variable length
                filler = np.array(filler.item(), h5py.string_dtype(h5py.check_string_dtype(dtype).encoding))
        with writer.changing(path):
            _create(writer, target, _NewArray(storage, dtype, stored_type, fill_value=filler), label)


def _writable_array(writer: Writer, path: str) -> tuple[Hdf5Node, StoredArray]:
    node = own_node(writer, path)
    array = node.describe()
    if array.elsewhere or array.dtype.shape or array.shape is None:
        kind = "is virtual or has external raw files" if array.elsewhere else "has an array type or a null dataspace"
        raise BadValueError(f"{_label(writer, path)} {kind}, so it can only be replaced, with overwrite=True.")
    return node, array


def _values_for(array: StoredArray, value: Any, label: str) -> Values:
    values = as_values(value, label, records=array.dtype if array.dtype.names else None)
    if values.size:
        _check_values(values, array.exact_dtype, label)
    return values


def append(writer: Writer, path: str, value: Any, *, chunks: Any, compression: Any) -> None:
    label = _label(writer, path)
    with writer.using(), _apart_from(writer) as apart:
        if not _place(writer, path)[1]:
            rows = _as_rows(as_values(value, label))
            write(writer, path, rows, overwrite=False, chunks=chunks, compression=compression, attrs=None, growing=True)
            return
        node, array = _writable_array(writer, path)
        rows, shape = _as_rows(apart(_values_for(array, value, label))), array.shape or ()
        if not shape or rows.shape[1:] != shape[1:]:
            hint = " For a single row, pass value[None]." if shape and rows.shape == shape[1:] else ""
            raise BadValueError(
                f"{label} has shape {shape}, so a value of shape {rows.shape} cannot be appended.{hint}"
            )
        grown = (shape[0] + rows.shape[0], *shape[1:])
        if grown == shape:
            return
        must_rewrite = array.max_rows < grown[0]
        if must_rewrite and node.is_pointed_to():
            raise BadValueError(f"{label} has a fixed size, and other names or dimension scales tie it in place.")
        with writer.changing(path):
            if must_rewrite:
                _make_growable(writer, node.path, array, label)
            dataset = writer.dataset(node.path)
            dataset.set_extent(grown)
            fill(writer, dataset, [range(shape[0], grown[0]), *map(range, shape[1:])], rows, array.exact_dtype, label)


def _as_rows(values: Values) -> Values:
    return values if values.shape else Values.of(values.read(()).reshape(1))


def _make_growable(writer: Writer, path: bytes, array: StoredArray, label: str) -> None:
    """HDF5 fixes a dataset's largest shape for good, so the data moves to a new one with the same settings."""
    old, dtype, shape = h5py.Dataset(h5d.open(writer.file.id, path)), array.exact_dtype, array.shape or ()
    storage, creation = Storage.choose(shape, dtype, array.chunks, None, label, growing=True), old.id.get_create_plist()
    creation.set_chunk(storage.chunks)
    creation.set_alloc_time(h5d.ALLOC_TIME_INCR)
    new = h5d.create(writer.file.id, None, old.id.get_type(), storage.space(), creation)
    fill(writer, new, [range(size) for size in shape], Values(shape, old.dtype, old.__getitem__), dtype, label)
    for name in old.attrs:
        h5py.Dataset(new).attrs.create(name, old.attrs[name], dtype=old.attrs.get_id(name).dtype)
    writer.unlink(path)
    h5o.link(new, writer.file.id, path, _link_list(path))


def assign(writer: Writer, path: str, key: Any, value: Any) -> None:
    label = _label(writer, path)
    with writer.using(), _apart_from(writer) as apart:
        node, array = _writable_array(writer, path)
        selection = Selection.everything(array.shape or ()).select(key, label, role="an assignment")
        values = _spread(apart(_values_for(array, value, label)), selection, label)
        if values.size and all(selection.shape):
            ranges = [span if span.step > 0 else span[::-1] for span in selection.ranges[: selection.rank]]
            with writer.changing(path):
                fill(writer, writer.dataset(node.path), ranges, values, array.exact_dtype, label)


def _spread(values: Values, selection: Selection, label: str) -> Values:
    """The values broadcast to a selection, with one ascending axis for each of the dataset's."""
    ranges, wanted = selection.ranges, selection.shape
    axes = [None] * (len(values.shape) - len(wanted)) + list(selection.kept[max(0, len(wanted) - len(values.shape)) :])
    if any(
        size != 1 and (axis is None or size != len(ranges[axis])) for size, axis in zip(values.shape, axes, strict=True)
    ):
        raise BadValueError(f"{label}: a value of shape {values.shape} does not fit a slice of shape {wanted}.")
    shape = tuple(len(span) for span in ranges[: selection.rank])
    own_axis = {axis: own for own, axis in enumerate(axes) if axis is not None and values.shape[own] != 1}

    def read(where: Where) -> NDArray[Any]:
        parts, flips = [slice(0, 1)] * len(axes), [slice(None)] * len(axes)
        for axis, own in own_axis.items():
            parts[own] = part = where[axis]
            if ranges[axis].step < 0:
                parts[own], flips[own] = slice(shape[axis] - part.stop, shape[axis] - part.start), slice(None, None, -1)
        block, sides = values.read(tuple(parts)), [part.stop - part.start for part in where]
        block = block[tuple(flips)] if flips else block
        return np.broadcast_to(
            block.reshape([side if axis in own_axis else 1 for axis, side in enumerate(sides)]), sides
        )

    return Values(shape, values.dtype, read)


def delete(writer: Writer, path: str) -> None:
    with writer.using():
        if path == "/":
            raise BadValueError(f"{writer.path}: the root group cannot be deleted.")
        if not writer.root().has(path):
            writer.root().find(path)  # raises, with the nearest names
            raise NoSuchNameError(f"{writer.path} has no {path!r}.")
        target = _place(writer, path)[0]
        with writer.changing(path):
            writer.unlink(target)


def set_attribute(writer: Writer, path: str, name: str, value: Any) -> None:
    with writer.using():
        target, notes = own_node(writer, path).path, attributes.checked({name: value}, _label(writer, path))
        with writer.changing(path):
            attributes.store(writer, target, notes)


def delete_attribute(writer: Writer, path: str, name: str) -> None:
    with writer.using():
        target = own_node(writer, path).path
        with writer.changing(path):
            h5py.h5a.delete(h5o.open(writer.file.id, target), encode(name))
