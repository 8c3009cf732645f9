"""Between pyarrow's arrays and Data. Only the rows concerned move, and what moves is checked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrow.data import Data, Form, damaged, form_of, index_dtype, offset_dtype, pa, storage_of
from slabwise._base.errors import BadValueError
from slabwise._devices import registry, transfer
from slabwise._devices.device import Device
from slabwise._devices.intake import converted
from slabwise._devices.region import Region

_ROWS_CHECKED_AT_ONCE = 2**20


def from_pyarrow(array: Any, device: Device) -> Data:
    shared = _share(array)
    if device is shared.device:
        return shared
    return _moved(_share(to_pyarrow(shared)), device)  # which drops what lies outside a slice


def _share(array: Any) -> Data:
    host, kind, form = registry.device("host"), array.type, form_of(array.type)
    if isinstance(kind, pa.BaseExtensionType):
        array = array.storage
    buffers = []
    for number, buffer in enumerate(array.buffers()[: form.buffer_count]):
        memory = np.frombuffer(b"" if buffer is None else buffer, np.uint8)
        memory.flags.writeable = False  # Arrow's arrays are immutable
        buffers.append(None if number == 0 and not array.null_count else Region.of_numpy(memory, host))
    children: list[Data] = []
    if form is Form.STRUCT:  # pyarrow applies the parent's offset to these
        fields = (_share(array.field(number)) for number in range(array.type.num_fields))
        children = [field.slice(-min(array.offset, field.offset), field.length + array.offset) for field in fields]
    elif form in (Form.LIST, Form.FIXED_LIST):
        children = [_share(array.values)]
    dictionary = _share(array.dictionary) if form is Form.DICTIONARY else None
    return Data(kind, form, host, len(array), array.offset, tuple(buffers), tuple(children), dictionary)


def _moved(data: Data, device: Device) -> Data:
    return replace(
        data,
        device=device,
        buffers=tuple(buffer and converted(buffer, None, device, None) for buffer in data.buffers),
        children=tuple(_moved(child, device) for child in data.children),
        dictionary=data.dictionary and _moved(data.dictionary, device),
    )


def _items(data: Data, buffer: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    start = data.offset * dtype.itemsize
    return transfer.to_numpy(data.bytes_in(buffer, start, start + count * dtype.itemsize)).view(dtype)


def _bits(data: Data, buffer: int) -> NDArray[np.uint8]:
    first, skip = divmod(data.offset, 8)
    stored = transfer.to_numpy(data.bytes_in(buffer, first, first + (skip + data.length + 7) // 8))
    if not skip:
        return stored
    return np.packbits(np.unpackbits(stored, bitorder="little")[skip : skip + data.length], bitorder="little")


def _validity(data: Data) -> NDArray[np.uint8] | None:
    return _bits(data, 0) if data.buffers and data.buffers[0] is not None and data.length else None


def _offsets(data: Data) -> NDArray[Any]:
    dtype = offset_dtype(data.type)
    if not data.length:  # the buffer may be empty then
        return np.zeros(1, dtype)
    offsets = np.array(_items(data, 1, dtype, data.length + 1))
    values = data.buffers[2] if data.form is Form.BYTES else None
    available = values.size if values else data.children[0].length
    if offsets[0] < 0 or offsets[-1] > available or (offsets[1:] < offsets[:-1]).any():
        raise damaged(f"the offsets of a {data.type} column fall, or pass its {available:,} values")
    return offsets


def _indices(data: Data, validity: NDArray[np.uint8] | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """A dictionary column's indices, and those of them that are not null."""
    assert data.dictionary is not None
    indices = np.array(_items(data, 1, index_dtype(data.type), data.length))
    used = indices if validity is None else indices[np.unpackbits(validity, count=data.length, bitorder="little") > 0]
    if used.size and (used.min() < 0 or used.max() >= data.dictionary.length):
        raise damaged(f"an index of a {data.type} column passes its dictionary of {data.dictionary.length:,}")
    return indices, used


def _below(data: Data, offsets: NDArray[Any] | None) -> list[Data]:
    """The parts of the children that belong to these rows."""
    if offsets is not None:
        return [child.slice(int(offsets[0]), int(offsets[-1] - offsets[0])) for child in data.children]
    per_row = storage_of(data.type).list_size if data.form is Form.FIXED_LIST else 1
    return [child.slice(data.offset * per_row, data.length * per_row) for child in data.children]


def _build(data: Data, validity: NDArray[np.uint8] | None, used_values_only: bool) -> Any:
    kind, form = storage_of(data.type), data.form
    buffers: list[NDArray[Any] | None] = [validity]
    offsets = _offsets(data) if form in (Form.BYTES, Form.LIST) else None
    if offsets is not None:
        buffers.append(offsets - offsets[0])
    if offsets is not None and form is Form.BYTES:
        buffers.append(transfer.to_numpy(data.bytes_in(2, int(offsets[0]), int(offsets[-1]))))
    elif form is Form.BITS:
        buffers.append(_bits(data, 1))
    elif form is Form.FIXED:
        width = kind.bit_width // 8
        buffers.append(transfer.to_numpy(data.bytes_in(1, data.offset * width, (data.offset + data.length) * width)))
    elif data.dictionary is not None:
        indices, used = _indices(data, validity)
        parts = [data.dictionary]
        if used_values_only:
            used = np.unique(used)
            indices = np.searchsorted(used, indices).astype(indices.dtype)
            parts = [data.dictionary.slice(index, 1) for index in used.tolist()] or [data.dictionary.slice(0, 0)]
        values = [_build(part, _validity(part), used_values_only) for part in parts]
        buffers.append(indices)

    wrapped = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    if form is Form.NULL:
        array = pa.Array.from_buffers(kind, data.length, [None], data.length)  # pa.nulls takes a bit for each
    elif form is Form.DICTIONARY:
        dictionary = pa.concat_arrays(values) if values[1:] else values[0]
        array = pa.DictionaryArray.from_buffers(kind, data.length, wrapped, dictionary)
    else:
        children = [_build(child, _validity(child), used_values_only) for child in _below(data, offsets)]
        if pa.types.is_map(kind) and (children[0].null_count or children[0].field(0).null_count):
            raise damaged("a map has a null key")  # pyarrow would abort the process
        array = pa.Array.from_buffers(kind, data.length, wrapped, children=children)
    return array if kind is data.type else pa.ExtensionArray.from_storage(data.type, array)


def _validated(data: Data, validity: NDArray[np.uint8] | None, *, used_values_only: bool) -> Any:
    try:
        array = _build(data, validity, used_values_only)
        array.validate(full=True)
    except pa.ArrowInvalid as error:
        raise damaged(str(error)) from None
    return array


def to_pyarrow(data: Data) -> Any:
    """A dictionary comes whole, as it does with a slice in pyarrow."""
    return _validated(data, _validity(data), used_values_only=False)


def element(data: Data, row: int) -> Any:
    one = data.slice(row, 1)
    validity = _validity(one)
    if validity is not None and not validity[0] & 1:
        return None
    scalar = _validated(one, validity, used_values_only=True)[0]
    try:
        return scalar.as_py()
    except (OverflowError, ValueError) as error:
        raise BadValueError(
            f"Row {row} of a {data.type} column has no Python value: {error}. Use to_arrow()."
        ) from None


def check_references(data: Data) -> None:
    """Check every offset and index, which a consumer of the C interface would follow blindly."""
    for start in range(0, data.length, _ROWS_CHECKED_AT_ONCE):
        part = data.slice(start, min(_ROWS_CHECKED_AT_ONCE, data.length - start))
        if data.form in (Form.BYTES, Form.LIST):
            _offsets(part)
        elif data.form is Form.DICTIONARY:
            _indices(part, _validity(part))
        else:
            break
    for child in data.children:
        check_references(child)
