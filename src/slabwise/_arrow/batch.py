from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from slabwise._arrow import host
from slabwise._arrow.column import Column, Holder
from slabwise._arrow.data import Data, Form, check_depth, pa
from slabwise._arrow.message import read_columns
from slabwise._base.config import whole_number
from slabwise._base.errors import BadIndexError, BadTypeError, BadValueError, NoSuchNameError, nearest_names
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._devices.intake import as_region
from slabwise._selection.parts import check_index


class RecordBatch(Holder):
    """Arrow columns of one length on a device, as `from_arrow` and `slabwise.read_record_batch` return them.

    Other libraries can share a batch or a column through `__arrow_c_device_array__`. An OpenCL buffer is exported as a
    `cl_mem`, after a copy on the device if it is not aligned.
    """

    def __init__(self, data: Data, schema: Any, *, trusted: bool) -> None:
        super().__init__(data, trusted=trusted)
        self._schema = schema

    @classmethod
    def from_arrow(cls, batch: Any, *, device: str | Device | None = None) -> RecordBatch:
        """Copy a pyarrow batch to a device. On the host, its memory is shared instead.

        Args:
            batch: A `pyarrow.RecordBatch` in host memory.
            device: The device to copy it to. The default is the host.

        Raises:
            TypeError: `batch` is something else, or a column is a union, a view or run-end encoded.
            ValueError: There is no such device.
            ImportError: The extra `arrow` is not installed.
        """
        if not isinstance(batch, pa.RecordBatch) or not batch.is_cpu:
            raise BadTypeError(f"from_arrow needs a pyarrow.RecordBatch on the host, not {type(batch).__name__}.")
        check_depth(batch.schema)
        place = registry.device("host" if device is None else device)
        columns = [host.from_pyarrow(column, place) for column in batch.columns]
        return cls(_as_struct(batch.schema, place, batch.num_rows, columns), batch.schema, trusted=True)

    @property
    def schema(self) -> Any:
        """The names and types of the columns, as a `pyarrow.Schema`."""
        return self._schema

    @property
    def num_rows(self) -> int:
        """The number of rows."""
        return self._length

    @property
    def columns(self) -> list[Column]:
        """All the columns, in order."""
        return [self.column(number) for number in range(len(self._schema))]

    def column(self, name: str | int) -> Column:
        """Return one column, without copying it.

        Args:
            name: The name or the number of the column.

        Raises:
            KeyError: No column has this name, or several have.
            IndexError: The number is out of range.
        """
        if isinstance(name, str):
            numbers = self._schema.get_all_field_indices(name)
            if not numbers:
                raise NoSuchNameError(f"The batch has no column {name!r}.{nearest_names(name, self._schema.names)}")
            if numbers[1:]:
                raise NoSuchNameError(f"The batch has several columns {name!r}. Use a number: {numbers}.")
            name = numbers[0]
        check_index(
            whole_number(name, "A column's number", least=-(2**63)), 0, len(self._schema), "The batch's columns"
        )
        data = self._data
        return Column(data.children[name].slice(data.offset, data.length), trusted=self._trusted)

    def slice(self, offset: int = 0, length: int | None = None) -> RecordBatch:
        """Return some of the rows, without copying them.

        Args:
            offset: The first row.
            length: The number of rows. By default, and if there are fewer, the slice runs to the end.

        Raises:
            IndexError: `offset` is negative.
            ValueError: `length` is negative.
        """
        if offset < 0:
            raise BadIndexError(f"A slice's offset cannot be negative, as {offset} is.")
        start = whole_number(offset, "offset", least=0)
        data = self._rows(slice(start, None if length is None else start + whole_number(length, "length", least=0)))
        # Consumers of the C interface want a batch's offset in its columns.
        columns = tuple(child.slice(data.offset, data.length) for child in data.children)
        return RecordBatch(replace(data, offset=0, children=columns), self._schema, trusted=self._trusted)

    def to_arrow(self) -> Any:
        """Return a `pyarrow.RecordBatch` on the host. Only these rows and any dictionaries are copied."""
        batch = pa.RecordBatch.from_struct_array(host.to_pyarrow(self._data))
        return batch.replace_schema_metadata(self._schema.metadata)

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: Any) -> tuple[object, object]:
        return self._export(self._schema, options)

    def __repr__(self) -> str:
        return f"<slabwise.RecordBatch on {self._device}: {self._length} rows of {', '.join(self._schema.names)}>"


def _as_struct(schema: Any, device: Device, rows: int, columns: list[Data]) -> Data:
    return Data(pa.struct(list(schema)), Form.STRUCT, device, rows, 0, (None,), tuple(columns))


def read_record_batch(message: Any, schema: Any, *, dictionaries: Mapping[str, Any] | None = None) -> RecordBatch:
    """Read an Arrow IPC message where it lies. Only its metadata moves, and the columns are slices of the message.

    Its offsets and dictionary indices are checked when the batch or a column is first shared with another library.

    Args:
        message: The bytes of `batch.serialize()`, as a uint8 array on any device.
        schema: The `pyarrow.Schema` of the batch.
        dictionaries: The values of each dictionary column as a pyarrow array, because the message does not hold them.
            The keys are column names, or paths such as `"outer.inner"` for nested columns.

    Raises:
        TypeError: The message is not a contiguous uint8 array, or the schema is not one that is supported.
        ValueError: A dictionary is missing, or the message is compressed or is not a record batch.
        OSError: The message is damaged.
        ImportError: The extra `arrow` is not installed.
    """
    if not isinstance(schema, pa.Schema):
        raise BadTypeError(f"schema must be a pyarrow.Schema, not {type(schema).__name__}.")
    check_depth(schema)
    region = as_region(message, None, None, None)
    if region.dtype.str not in ("|u1", "|i1") or region.ndim != 1 or not region.is_contiguous:
        raise BadTypeError(f"A message is a contiguous uint8 array with one axis, not {region.shape} {region.dtype}.")
    region = replace(region, dtype=np.dtype(np.uint8), strides=(1,))

    def dictionary_for(path: str, kind: Any) -> Data:
        values = (dictionaries or {}).get(path)
        if not isinstance(values, pa.Array) or values.type != kind:
            raise BadValueError(
                f"A record batch message does not hold the dictionary of {path!r}. "
                f"Pass dictionaries={{{path!r}: values}}, with a pyarrow array of {kind}."
            )
        return host.from_pyarrow(values, region.device)

    rows, columns = read_columns(region, schema, dictionary_for)
    return RecordBatch(_as_struct(schema, region.device, rows, columns), schema, trusted=False)
