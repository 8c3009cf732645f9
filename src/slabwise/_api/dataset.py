from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise._api import hints, writing
from slabwise._api.arithmetic import BINARY
from slabwise._api.named import NamedObject
from slabwise._api.numpy_calls import call_function
from slabwise._api.view import View
from slabwise._arrays.read import read
from slabwise._base.errors import BadIndexError, BadTypeError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._compute.calculation import Input
from slabwise._conventions.transforms import AsText, Transform, Unpacked
from slabwise._dask.array import token_of
from slabwise._devices.device import Device
from slabwise._devices.region import Region
from slabwise._formats.hdf5.library import empty, is_reference
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.properties import compression_of, fill_value_of
from slabwise._handles import fields, following
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import ArrayTracker, Tracker
from slabwise._selection.keys import numpy_selection, outer_selection
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import FAULTS

if TYPE_CHECKING:
    import dask.array

    from slabwise._write.values.array import Values
    from slabwise._write.values.sources import Original

T = TypeVar("T")


class Indexer(Generic[T]):
    def __init__(self, index: Callable[[Any], T], assign: Callable[[Any, Any], None]) -> None:
        self._index, self._assign = index, assign

    def __getitem__(self, key: Any) -> T:
        return self._index(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign(key, value)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute_of_array(self, name, {})


class Dataset(NamedObject, kind="dataset"):
    """An array in a file. Indexing it reads the selected elements into a NumPy array.

    `dataset[key]` takes every key that NumPy takes, and also the field names of a compound dtype. It raises IndexError
    for a key that does not fit the shape, OSError if the file is damaged or the array has changed its shape or dtype,
    MemoryError if the result is too large, and ValueError if the file is closed.

    In a file that is open for writing, `dataset[key] = value` takes the same keys and broadcasts the value. It raises
    ValueError if the stored type would change a value, except that a float may round to a narrower one.
    """

    _VIEW = View

    def __init__(self, tracker: ArrayTracker) -> None:
        super().__init__(Tracker(tracker.handle, tracker.name, tracker.found))  # attributes survive a change of shape
        self._latest = tracker

    @classmethod
    def _at(cls, handle: Handle, path: str, found: OpenNode) -> Dataset:
        return cls(ArrayTracker(handle, path, found))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise hints.no_attribute_of_array(self, name, hints.OF_DATASETS)

    @property
    def _tracker(self) -> ArrayTracker:
        if self._handle.writer:
            self._latest = self._latest.renewed()
        return self._latest

    @property
    def shape(self) -> Shape:
        """The length of each axis. As in h5py, it is None for an HDF5 dataset with a null dataspace."""
        return self._tracker.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, with the byte order that h5py or `numpy.load` would give."""
        return self._tracker.dtype

    @property
    def chunks(self) -> Shape | None:
        """The shape of a stored chunk, or None if the array is not chunked."""
        return self._tracker.chunks

    @property
    def dims(self) -> tuple[str | None, ...]:
        """The name of each axis, or None for an axis without one."""
        return self._place.ask(lambda found: found.node.dims())

    @property
    def maxshape(self) -> tuple[int | None, ...] | None:
        """The shape that the array can grow to without being rewritten, with None for an axis without limit."""
        return self._place.ask(lambda found: found.node.maxshape())

    @property
    def compression(self) -> str | None:
        """The name of the compression, such as `"gzip"` or `"bitshuffle-lz4"`, or None."""
        return compression_of(self._tracker.current().info)

    @property
    def fillvalue(self) -> Any:
        """The value of elements that were never written."""
        return self._place.ask(lambda found: fill_value_of(found.array().info))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._tracker.shape or ())

    @property
    def size(self) -> int:
        """The number of elements."""
        return 0 if self._tracker.shape is None else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes that the whole array would take in memory."""
        return self.size * self.dtype.itemsize

    @property
    def lazy(self) -> Indexer[View]:
        """`dataset.lazy[key]` selects a View without reading it. It takes every key that NumPy takes."""
        return Indexer(self._view, self.__setitem__)

    @property
    def oindex(self) -> Indexer[Any]:
        """`dataset.oindex[key]` reads or assigns so that each list or mask picks along its own axis."""
        return Indexer(self._read_outer, partial(self._assign, outer_selection))

    @property
    def unpacked(self) -> View:
        """A View of the whole array in physical units, with NaN where data is missing.

        It applies the attributes `scale_factor`, `add_offset`, `_FillValue`, `missing_value` and `_Unsigned` as xarray
        does, except that it compares fill values with the stored values, and gives float64 where an integer scale could
        overflow. As netCDF4 does, it also masks what is outside the valid range, and netCDF's default fill value.

        Raises:
            TypeError: The array has a scale or an offset, but does not hold real numbers.
            ValueError: The scale or the offset is not a single real number.
        """
        return self._transformed(Unpacked())._view(...)

    def asstr(self, encoding: str | None = None, errors: str = "strict") -> Dataset:
        """Return a Dataset that reads this one's text as `str` instead of `bytes`.

        Args:
            encoding: The encoding of the stored text. The default is UTF-8.
            errors: What to do with bytes that are not in that encoding, as in `bytes.decode`. By default, reading them
                raises ValueError.

        Raises:
            TypeError: The dataset does not hold text.
            ValueError: The encoding is unknown.
        """
        return self._transformed(AsText(encoding, errors))

    def _transformed(self, transform: Transform) -> Dataset:
        return Dataset(self._tracker.ask(lambda found: ArrayTracker(self._handle, self._name, found, transform)))

    def __getitem__(self, key: Any) -> Any:
        result = self._latest.read_small(key)
        if result is not None:
            return result
        if self._tracker.shape is None and (key is Ellipsis or (isinstance(key, tuple) and not key)):
            return self._tracker.run(lambda _: empty(self.dtype))
        if self.dtype.base.names and (split := fields.split_key(key)):
            return fields.read_fields(self._tracker, self._indexed_shape(), *split)
        return self._read(self._selection(key, self._indexed_shape(), self._tracker.label))

    def _selection(self, key: Any, shape: Shape, label: str) -> Selection:
        if not is_reference(key):
            return numpy_selection(key, shape, label)

        def of_region(found: OpenNode) -> Selection:
            node = found.node
            target, region = node.dereference(key) if isinstance(node, Hdf5Node) else (None, None)
            if target is None or region is None or target.identity != node.identity:
                raise BadIndexError(f"{label}: this reference is not to a region of it.")
            try:
                return region.selection(shape, label)
            except FAULTS as fault:
                raise node.file.explained(fault, f"a reference to {self._name}") from None

        return self._place.ask(of_region)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Takes every key that reading takes. The value is broadcast, and must survive the cast to the stored type."""
        self._assign(self._selection, key, value)

    def _assign(self, select: Callable[[Any, Shape, str], Selection], key: Any, value: Any) -> None:
        handle, names = writing.handle.writable(self._handle), None
        if (split := fields.split_key(key)) and self.dtype.names:
            names, key = split
            fields.check_names(self._tracker, names)
        handle.assign(self._name, partial(select, key), value, names)

    def resize(self, size: int | Shape, axis: int | None = None) -> None:
        """Change the shape. Elements keep their indices, and new elements read as `fillvalue`.

        Args:
            size: The new shape, or the new length of `axis`.
            axis: The one axis to change.

        Raises:
            PermissionError: The file is open for reading.
            ValueError: The shape has the wrong number of axes, there is no such axis, or the dataset would have to be
                rewritten and has several hard links.
            TypeError: The dataset has no axes.
        """
        writing.handle.writable(self._handle).resize(self._name, size, axis)

    def refresh(self) -> None:
        """Update this Dataset to the shape and dtype that the array has now. A joined array looks at its parts again.

        Raises:
            KeyError: The array has been deleted.
            OSError: The file is gone or cannot be read.
        """
        self._refresh()

    def _refresh(self) -> ArrayTracker:
        Dataset.__init__(self, following.refreshed(self._latest))
        return self._latest

    def follow(self, start: int = 0, timeout: float | None = None) -> Generator[tuple[int, NDArray[Any]], None, None]:
        """Yield the rows of an array that another program is writing, once each and in order, as they arrive.

        The loop ends when a SWMR writer closes the file, or when the timeout runs out. Without a timeout, it also ends
        when no writer has the file open.

        Args:
            start: The first row to yield. A negative number counts from the present end.
            timeout: How many seconds to wait for a new row.

        Yields:
            A pair of the number of a row, and an array of one or more rows that begins with it.

        Raises:
            OSError: The array was replaced or has shrunk.
            TypeError: The array has no axes.
            ValueError: The timeout is negative.
        """
        return following.follow(self._tracker, self._refresh, start, timeout)

    def to_dask(self, chunks: Any = "auto") -> dask.array.Array:
        """Return the whole array as a Dask array. `chunks` and the errors are those of `View.to_dask`."""
        return self._view(...).to_dask(chunks)

    def __dask_tokenize__(self) -> str:
        return token_of(self._tracker, None)

    def _as_values(self) -> Values:
        return self._view(...)._as_values()

    def _as_original(self) -> Original:
        transform = self._tracker.transform
        variable = self._place.ask(lambda found: found.variable(self._name, transform))
        return writing.sources.Original(variable, None if transform is None else self._as_values())

    def _indexed_shape(self) -> Shape:
        if self._tracker.shape is None:
            raise BadIndexError(f"{self._tracker.label} has a null dataspace, so it has no elements to index.")
        return self._tracker.indexed_shape

    def _view(self, key: Any) -> View:
        whole = self._VIEW(self._tracker, Selection.everything(self._indexed_shape()))
        return whole if key is Ellipsis else whole[key]

    def _as_input(self) -> Input:
        return self._view(...)._as_input()

    def _read_outer(self, key: Any) -> Any:
        return self._read(outer_selection(key, self._indexed_shape(), self._tracker.label))

    def _read(self, selection: Selection) -> Any:
        result = self._tracker.run(lambda array: read(array, selection, Operation()))
        return result[()] if selection.scalar else result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._view(...).__array__(dtype, copy)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        return call_function(function, types, arguments, options)

    __array_priority__ = 1  # so that `array + dataset` is refused as `dataset + array` is

    def _refuse_operator(self, other: object = None) -> Any:
        return NotImplemented if isinstance(other, View) else hints.refuse_arithmetic()

    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = __invert__ = _refuse_operator

    def _as_region(self, dtype: np.dtype[Any] | None, device: Device | None, copy: bool | None) -> Region:
        return self._view(...)._as_region(dtype, device, copy)

    def __len__(self) -> int:
        if not self._tracker.shape:
            raise BadTypeError(f"{self._tracker.label} has no axes, so it has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return not self._handle.closed  # as in h5py

    def __repr__(self) -> str:
        return f"<slabwise.Dataset {self._name} in {self.source}: shape {self.shape}, {self.dtype}>"


for _name in (*BINARY, "divmod"):
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(Dataset, _form, Dataset._refuse_operator)
