from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise._api import writing
from slabwise._api.arithmetic import Arithmetic
from slabwise._api.numpy_calls import call_function, call_ufunc
from slabwise._api.reductions import Reductions
from slabwise._arrays.blocks import block_places, blocks
from slabwise._arrays.decoding import Decode, checked_decode
from slabwise._arrays.explain import Explanation, explain
from slabwise._arrays.read import read, read_into
from slabwise._arrays.to_device import Delivery, read_to_regions
from slabwise._base.casting import as_dtype
from slabwise._base.config import size_in_bytes
from slabwise._base.errors import BadTypeError, BadValueError, OutOfMemoryError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._compute.picked import Picked
from slabwise._dask.array import to_dask, token_of
from slabwise._devices import registry
from slabwise._devices.array import Array
from slabwise._devices.device import Device
from slabwise._devices.region import Region
from slabwise._handles import fields
from slabwise._selection.axes import checked_axes
from slabwise._selection.keys import numpy_selection
from slabwise._selection.parts import check_indices, split_key

if TYPE_CHECKING:
    import dask.array

    from slabwise._write.values.array import Values
    from slabwise._write.values.sources import Original

Out = TypeVar("Out", NDArray[Any], Array)


class View(Arithmetic, Reductions):
    """An array that has not been read yet, as `dataset.lazy[key]` returns it.

    It behaves as a read-only NumPy array that is evaluated on demand. Indexing it with any key, operators, ufuncs,
    `numpy.where` and the methods that say so give another View, and read nothing. Their operands are Views, Datasets,
    arrays and scalars, with NumPy's broadcasting and dtypes. `numpy.asarray(view)` reads it, and so does any other
    function of NumPy's that cannot stream. Every method that reads can raise the errors of indexing a Dataset.

    Reductions work while the data is decoded, on all cores and in bounded memory. Their results have NumPy's shape and
    dtype, and do not depend on the number of threads. Floats are summed in double precision, with compensation for
    64-bit elements.
    """

    @property
    def shape(self) -> Shape:
        """The length of each axis of the slice."""
        return self._selection.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._tracker.element_dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The number of bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The number of bytes that the slice would take in memory."""
        return self.size * self.dtype.itemsize

    def __getitem__(self, key: Any) -> View:
        tracker, label = self._tracker, self._tracker.label
        if self.dtype.names and (split := fields.split_key(key)):
            fields.check_names(tracker, names := split[0])
            return self[split[1]]._field(names)
        parts = split_key(key, self.ndim, label)
        if any(isinstance(part, np.ndarray) for part in parts):
            key = tuple(parts)  # a mask that is a View has been read
            return self._of(Picked(self._as_input(), numpy_selection(key, self.shape, label)))
        return type(self)(tracker, self._selection.select_parts(parts, label))

    def _field(self, names: str | list[str]) -> View:
        label, inner = f"the field {names!r}", self.dtype[names].shape if isinstance(names, str) else ()
        if not inner:
            return self._applied(itemgetter(names), [self], label)
        operands = [self[(..., *[None] * len(inner))], np.arange(math.prod(inner)).reshape(inner)]
        return self._applied(partial(_within_field, name=names), operands, label)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise BadTypeError(
            f"{self._tracker.label}: a View cannot be changed. Change what its read() returns, or assign to a Dataset."
        )

    def transpose(self, *axes: Any) -> View:
        """Return a View with its axes in another order, as `numpy.transpose` does.

        Args:
            *axes: The new order. Without it, the axes are reversed.

        Raises:
            ValueError: `axes` does not name each axis once.
        """
        given, label = axes[0] if len(axes) == 1 else axes or None, self._tracker.label
        given = np.ravel(given).tolist() if isinstance(given, np.ndarray | range) else given
        order = range(self.ndim)[::-1] if given is None else checked_axes(given, self.ndim, label)
        if len(order) != self.ndim:
            raise BadValueError(f"{label}: transpose takes each of the {self.ndim} axes once, not {given!r}.")
        return type(self)(self._tracker, self._selection.transpose(order))

    @property
    def T(self) -> View:
        """A View with its axes reversed."""
        return self.transpose()

    @overload
    def read(
        self, *, out: None = None, dtype: DTypeLike | None = None, device: None = None, decode: Decode = "auto"
    ) -> NDArray[Any]: ...
    @overload
    def read(
        self, *, out: None = None, dtype: DTypeLike | None = None, device: str | Device, decode: Decode = "auto"
    ) -> Array: ...
    @overload
    def read(
        self, *, out: Out, dtype: DTypeLike | None = None, device: str | Device | None = None, decode: Decode = "auto"
    ) -> Out: ...

    def read(
        self,
        *,
        out: Any = None,
        dtype: DTypeLike | None = None,
        device: str | Device | None = None,
        decode: Decode = "auto",
    ) -> Any:
        """Read the slice. The values are decoded straight into the result, with no second copy.

        Args:
            out: A NumPy array or an Array of the slice's shape to read into. It may be strided. If the read fails, it
                may have been partly written.
            dtype: The type to convert the values to. A conversion to a float may round, as in NumPy. One that would
                overflow, drop a fraction or an imaginary part, or cut a string is an error.
            device: The device to read onto, such as `"cuda:0"`.
            decode: Where compressed chunks are decoded: `"host"`, `"device"`, or with `"auto"` where that is faster.

        Returns:
            `out` if it was given, otherwise an Array if `device` was given, and otherwise a NumPy array.

        Raises:
            ValueError: A value does not fit the dtype, there is no such device, or `out` is read-only or disagrees with
                the shape, `dtype` or `device`. Or `decode` is `"device"`, and there is no kernel for these values.
            TypeError: The values cannot be converted to this dtype at all, or `out` is not an array.
            MemoryError: The result does not fit in memory or on the device.
        """
        selection, wanted = self._selection, None if dtype is None else as_dtype(dtype)
        place = None if device is None else registry.device(device)
        decode = self._checked_decode(decode, out.device if isinstance(out, Array) else place)
        if out is None and place is None:
            return self._tracker.run(lambda array: read(array, selection, Operation(), dtype=wanted))
        if out is None:
            return Array(self._as_region(wanted, place, None, decode))
        self._check_out(out, wanted, place)
        if isinstance(out, Array):
            self._read_to(out._region, decode)
        else:
            self._tracker.run(lambda array: read_into(array, selection, out.view(np.ndarray), Operation()))
        return out

    def item(self, *index: Any) -> Any:
        """Read the element at `index` as a Python value, as `numpy.ndarray.item` does.

        Raises:
            ValueError: There is no index, and the View does not have exactly one element.
        """
        place = index[0] if len(index) == 1 else index
        if isinstance(place, int | np.integer):
            check_indices(np.asarray(place), 0, self.size, self._tracker.label)
            place = np.unravel_index(place % self.size, self.shape)
        if (chosen := self[place]).size != 1:
            raise BadValueError(f"{self._tracker.label}: item() takes one element, not {chosen.size:,}.")
        return chosen.read().item()

    def _as_region(
        self, dtype: np.dtype[Any] | None, device: Device | None, copy: bool | None, decode: Decode = "auto"
    ) -> Region:
        self._allow_copy(copy)
        try:
            region = Region.allocate(
                device or registry.device("host"), self.shape, self.dtype if dtype is None else dtype
            )
        except (BadTypeError, OutOfMemoryError) as error:
            raise type(error)(f"{self._tracker.label}: {error}") from None
        self._read_to(region, decode)
        return region

    def _as_values(self) -> Values:
        return writing.sources.selected(self._tracker.run, self._tracker.current(), self._selection)

    def _as_original(self) -> Original:
        tracker = self._tracker
        variable = tracker.ask(lambda found: found.variable(tracker.name, tracker.transform, self._selection))
        return writing.sources.Original(variable, self._as_values(), is_view=True)

    def _read_to(self, region: Region, decode: Decode) -> None:
        selection, operation = self._selection, Operation(decode=decode)
        self._tracker.run(lambda array: read_to_regions([Delivery(array, selection, region)], operation))

    def _checked_decode(self, decode: Any, device: Device | None) -> Decode:
        if (checked := checked_decode(decode)) == "device" and (device is None or device._addressable):
            raise BadValueError(f"{self._tracker.label}: decode='device' needs a device such as 'cuda:0'.")
        return checked

    def _allow_copy(self, copy: bool | None) -> None:
        if copy is False:
            raise BadValueError(f"{self._tracker.label} is in a file, so an array of it is always a copy.")

    def _check_out(self, out: object, dtype: np.dtype[Any] | None, device: Device | None) -> None:
        label = self._tracker.label
        if not isinstance(out, np.ndarray | Array):
            raise BadTypeError(f"{label}: out must be a NumPy array or an Array, not {type(out).__name__}.")
        if out.shape != self.shape:
            raise BadValueError(f"{label}: out has shape {out.shape}, but the slice has shape {self.shape}.")
        if not (out._region.writeable if isinstance(out, Array) else out.flags.writeable):
            raise BadValueError(f"{label}: out is read-only.")
        if dtype is not None and dtype != out.dtype:
            raise BadValueError(f"{label}: out has dtype {out.dtype}, but dtype={dtype} was asked for.")
        if device is not None and device is not registry.device(out.device):
            raise BadValueError(f"{label}: out is on {out.device}, but device={device} was asked for.")

    def explain(self, *, device: str | Device | None = None, decode: Decode = "auto") -> Explanation:
        """Work out what reading this slice would cost, from the chunk index alone. Print the result for a summary.

        Args:
            device: A device, to be told where `read` would decode, and how many bytes would cross the bus.
            decode: As in `read`.
        """
        place = None if device is None else registry.device(device)
        operation = Operation(decode=self._checked_decode(decode, place))
        return self._tracker.run(lambda array: explain(array, self._selection, place, operation))

    def blocks(
        self,
        *,
        max_bytes: int | str = 2**26,
        whole: int | Sequence[int] = (),
        device: str | Device | None = None,
        decode: Decode = "auto",
    ) -> Generator[tuple[tuple[slice, ...], Any], None, None]:
        """Read the slice a block at a time, so that your own code can work through more data than fits in memory.

        The next block is read while you work on the current one.

        Args:
            max_bytes: The largest size of a block, in bytes or as text such as `"64MB"`. Blocks end where stored chunks
                do, unless one chunk's part of the slice is larger than this.
            whole: The axes that every block holds entire, even if it then has to be larger.
            device: The device to read onto. Each block is then an Array, and the device holds at most three.
            decode: As in `read`.

        Yields:
            A pair `(where, block)`, in which `where` is the tuple of slices that selects `block` from this View.

        Raises:
            ValueError: `max_bytes` is not a positive size, or there is no such axis or device.
        """
        axes = {self._selection.axes[axis] for axis in checked_axes(whole, self.ndim, self._tracker.label)}
        place = None if device is None else registry.device(device)
        max_bytes, decode = size_in_bytes(max_bytes, "max_bytes", least=1), self._checked_decode(decode, place)
        return self._blocks(max_bytes, [each for each in axes if each is not None], place, decode)

    def _blocks(
        self, max_bytes: int, whole: list[int], device: Device | None, decode: Decode
    ) -> Generator[tuple[tuple[slice, ...], Any], None, None]:
        # The caller's loop may write to the file, so nothing is read ahead.
        if self._tracker.current().info.file.is_ours or self._tracker.handle.writer:
            for where, _, _ in block_places(self._tracker.current(), self._selection, max_bytes, Operation(), whole):
                yield where, self[where].read(device=device, decode=decode)
            return
        with closing(blocks(self._tracker.current(), self._selection, max_bytes, whole, device, decode)) as pairs:
            while True:
                self._tracker.handle.check_open()
                try:
                    yield next(pairs)  # no local variable, so the block is freed when the caller drops it
                except StopIteration:
                    return

    def to_dask(self, chunks: Any = "auto") -> dask.array.Array:
        """Return the slice as a Dask array. Its tasks open the file themselves, so you may close it.

        Args:
            chunks: With `"auto"` or a size such as `"64MB"`, each task covers whole stored chunks, up to that size or
                Dask's `array.chunk-size`. An array without chunks is cut in storage order. An integer, a tuple or a
                dict means what it means in Dask, and may have `"auto"` for an axis.

        Raises:
            ValueError: `chunks` does not fit the shape, or the file is open for writing.
            ImportError: The extra `dask` is not installed.
        """
        return to_dask(self._tracker, self._selection, chunks)

    def __dask_tokenize__(self) -> str:
        return token_of(self._tracker, self._selection)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self._allow_copy(copy)
        return self.read(dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return call_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        return call_function(function, types, arguments, options)

    def __len__(self) -> int:
        if not self.shape:
            raise BadTypeError(f"{self._tracker.label}: this view has no axes, so it has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[View]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        tracker = self._tracker
        return f"<slabwise.View of {tracker.name} in {tracker.handle.source}: shape {self.shape}, {self.dtype}>"


def _within_field(records: NDArray[Any], places: NDArray[Any], name: Any) -> NDArray[Any]:
    """The elements at these flat indices of a field with a subarray dtype."""
    flat = records[name].reshape(*records.shape, math.prod(records.dtype[name].shape))
    return np.take_along_axis(flat, places[..., None], -1)[..., 0]


def _reading(name: str) -> Any:
    def method(self: View, *arguments: Any, **options: Any) -> Any:
        return getattr(self.read(), name)(*arguments, **options)

    method.__name__, method.__doc__ = name, f"Read the slice, and call NumPy's `{name}` with `arguments` and `options`."
    return method


for _name in ("argsort", "ravel", "reshape", "searchsorted", "tolist", "view"):  # xarray and numpy.ma call these
    setattr(View, _name, _reading(_name))
