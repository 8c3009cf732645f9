"""One Arrow array as regions of device memory, and the physical layout of its type."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, Error, RefusedContentError
from slabwise._base.foreign import import_extra
from slabwise._base.limits import MOST_ARROW_DEPTH
from slabwise._devices.device import Device
from slabwise._devices.region import Region


class _Pyarrow:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_extra("pyarrow", "A record batch", "arrow"), name)


pa = _Pyarrow()


class Form(enum.Enum):
    """The physical layout of a type, with its number of buffers."""

    NULL = "null", 0
    BITS = "bits", 2
    FIXED = "fixed", 2
    BYTES = "bytes", 3
    LIST = "list", 2
    FIXED_LIST = "fixed list", 1
    STRUCT = "struct", 1
    DICTIONARY = "dictionary", 2

    @property
    def buffer_count(self) -> int:
        return self.value[1]


def storage_of(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def form_of(kind: Any) -> Form:
    kind, types = storage_of(kind), pa.types
    tests = {
        Form.NULL: [types.is_null],
        Form.BITS: [types.is_boolean],
        Form.DICTIONARY: [types.is_dictionary],
        Form.BYTES: [types.is_string, types.is_binary, types.is_large_string, types.is_large_binary],
        Form.LIST: [types.is_list, types.is_large_list, types.is_map],
        Form.FIXED_LIST: [types.is_fixed_size_list],
        Form.STRUCT: [types.is_struct],
        Form.FIXED: [types.is_primitive, types.is_decimal, types.is_fixed_size_binary],
    }
    for form, checks in tests.items():
        if any(check(kind) for check in checks):
            return form
    raise BadTypeError(f"The Arrow type {kind} is not supported on devices. Cast it to a plain string, list or struct.")


def check_depth(schema: Any) -> None:
    """Refuse a schema that is nested too deeply for the recursion in this package."""
    level = schema.types
    for _ in range(MOST_ARROW_DEPTH + 1):
        kinds = [storage_of(kind) for kind in level]
        level = [kind.field(number).type for kind in kinds for number in range(kind.num_fields)]
        level += [kind.value_type for kind in kinds if pa.types.is_dictionary(kind)]
        if not level:
            return
    raise BadTypeError(f"The Arrow schema is nested past the limit of {MOST_ARROW_DEPTH} levels.")


def offset_dtype(kind: Any) -> np.dtype[Any]:
    types, kind = pa.types, storage_of(kind)
    is_large = types.is_large_string(kind) or types.is_large_binary(kind) or types.is_large_list(kind)
    return np.dtype(np.int64 if is_large else np.int32)


def index_dtype(kind: Any) -> np.dtype[Any]:
    return np.dtype(str(storage_of(kind).index_type))


def damaged(cause: str) -> Error:
    return RefusedContentError(f"The Arrow data is damaged: {cause}.")


@dataclass(frozen=True)
class Data:
    """As Arrow's ArrayData. The buffers are long enough for `offset + length`; offsets and indices are unchecked."""

    type: Any
    form: Form
    device: Device
    length: int
    offset: int
    buffers: tuple[Region | None, ...]  # flat uint8; only the validity may be None
    children: tuple[Data, ...] = ()
    dictionary: Data | None = None

    def slice(self, start: int, length: int) -> Data:
        return replace(self, offset=self.offset + start, length=length)

    def bytes_in(self, buffer: int, start: int, stop: int) -> Region:
        region = self.buffers[buffer]
        assert region is not None
        if not 0 <= start <= stop <= region.size:
            raise damaged(f"bytes {start:,} to {stop:,} are asked of a buffer of {region.size:,}")
        return replace(region, offset=region.offset + start, shape=(stop - start,))
