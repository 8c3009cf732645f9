from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, Self

from slabwise._arrow import host
from slabwise._arrow.data import Data
from slabwise._arrow.export import export
from slabwise._base.errors import BadIndexError, BadTypeError, BadValueError
from slabwise._devices.array import Array
from slabwise._devices.device import Device
from slabwise._selection.parts import check_index, narrow


class Holder:
    """The base of Column and RecordBatch. It holds its memory as an Array does."""

    def __init__(self, data: Data, *, trusted: bool) -> None:
        self._open_data: Data | None = data
        self._device, self._length = data.device, data.length
        self._trusted = trusted  # its offsets and indices have been checked

    @property
    def _data(self) -> Data:
        data = self._open_data
        self._device._check_process()
        if data is None:
            raise BadValueError(f"This {type(self).__name__} on {self._device} is closed.")
        return data

    @property
    def device(self) -> Device:
        """The device that holds the data."""
        return self._device

    def __len__(self) -> int:
        return self._length

    def close(self) -> None:
        """Let go of the memory now. Columns, slices and exports that you have taken stay valid."""
        self._open_data = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rows(self, key: slice) -> Data:
        rows = narrow(range(self._length), key, 0, f"{type(self).__name__} on {self._device}")
        if rows.step != 1:
            raise BadIndexError("A slice of Arrow data is a view, so its step must be 1.")
        return self._data.slice(rows.start, len(rows))

    def _export(self, schema: Any, options: dict[str, Any]) -> tuple[object, object]:
        if unknown := [name for name, value in options.items() if value is not None]:
            raise NotImplementedError(f"Unsupported keywords: {unknown}")  # as the protocol prescribes
        data = self._data
        if not self._trusted:
            host.check_references(data)
            self._trusted = True
        return schema.__arrow_c_schema__(), export(data)


class Column(Holder):
    """A column of a RecordBatch. An integer index gives a Python value or None, and a slice gives a view."""

    def __init__(self, data: Data, *, trusted: bool) -> None:
        super().__init__(data, trusted=trusted)
        self._type, self._offset = data.type, data.offset

    @property
    def type(self) -> Any:
        """The type of the values, as a `pyarrow.DataType`."""
        return self._type

    @property
    def offset(self) -> int:
        """The element of the buffers at which this column starts."""
        return self._offset

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return Column(self._rows(key), trusted=self._trusted)
        if not hasattr(key, "__index__"):
            raise BadTypeError(f"A column takes an integer or a slice, not {key!r}.")
        check_index(operator.index(key), 0, self._length, f"column on {self._device}")
        return host.element(self._data, operator.index(key) % self._length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def buffers(self) -> list[Array | None]:
        """Return the column's own buffers and then those of its children, in the order that pyarrow uses."""

        def flattened(data: Data) -> Iterator[Array | None]:
            yield from (None if buffer is None else Array(buffer) for buffer in data.buffers or [None])
            for child in data.children:
                yield from flattened(child)

        return list(flattened(self._data))

    def to_arrow(self) -> Any:
        """Return a pyarrow array on the host. Only these rows and any dictionary are copied."""
        return host.to_pyarrow(self._data)

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: Any) -> tuple[object, object]:
        return self._export(self._type, options)

    def __repr__(self) -> str:
        return f"<slabwise column on {self._device}: {self._length} of {self._type}>"
