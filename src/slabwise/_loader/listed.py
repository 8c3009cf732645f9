"""Fields whose samples are arrays of their own: the items of a list, or the ragged rows of a dataset."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.view import View
from slabwise._arrays.read import read_into
from slabwise._base import casting
from slabwise._base.errors import BadValueError
from slabwise._loader.crops import slices
from slabwise._loader.fields import BatchRequest, Field, Values, WindowField, check_scaling, scaling_of
from slabwise._loader.grouping import Groups
from slabwise._loader.uneven import UnevenBatch, fill_value

Item = View | NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class _ItemField(Field):
    item_dtype: np.dtype[Any]  # the common dtype of all items

    @abstractmethod
    def _items(self, order: BatchRequest) -> list[Item]:
        """The samples of a batch, which all have the same number of axes."""

    def read(self, order: BatchRequest) -> Values:
        items, dtype = self._items(order), self.item_dtype if self.dtype is None else self.dtype
        casting.check_castable(self.item_dtype, dtype, self.name)
        shapes = np.array([item.shape for item in items], np.int64)
        windows = self.crop.windows(shapes, lambda slot: f"Sample {order.indices[slot]} of {self.name!r}")
        batch = UnevenBatch(windows, dtype, order.allocate, is_padded=not self.ragged)
        if self.pad is not None:
            batch.block[...], order.shapes[self.name] = fill_value(self.pad, dtype, self.name), windows
        if (windows != shapes).any():
            places = zip(items, order.places.corners_of_each(self.name, self.crop, shapes), windows, strict=True)
            items = [item[slices(corner, tuple(window.tolist()))] for item, corner, window in places]
        outs, stored = batch.samples(), []
        for slot, item in enumerate(items):
            if isinstance(item, View):
                stored.append(slot)
            else:
                casting.cast_into(outs[slot], item, self.name)

        def read(slot: int) -> None:
            view: Any = items[slot]
            view._tracker.run(lambda array: read_into(array, view._selection, outs[slot], order.share))

        order.in_parallel(read, stored)
        return outs if self.ragged else batch.block


@dataclass(frozen=True, kw_only=True)
class ListField(_ItemField):
    items: list[Item]

    @classmethod
    def of(cls, items: list[Item], **common: Any) -> ListField:
        try:
            dtype = np.result_type(
                *{item.dtype for item in items if item.size} or [items[0].dtype]
            )  # ignore empty lists
        except TypeError:
            raise BadValueError(f"The samples of the field {common['name']!r} have no common dtype.") from None
        field = cls(items=items, item_dtype=dtype, **common)
        if len({item.ndim for item in items}) > 1:
            raise BadValueError(f"The samples of the field {field.name!r} differ in their number of axes.")
        if views := [item for item in items if isinstance(item, View)]:
            first = scaling_of(views[0])
            for view in views[1:]:
                check_scaling(first, view, "Pass each one's .unpacked, in the same units.")
        shapes = np.array([item.shape for item in items], np.int64)
        windows = field.crop.windows(shapes, lambda slot: f"Sample {slot} of {field.name!r}")
        for index in np.flatnonzero((windows != windows[0]).any(axis=1))[: not field.is_uneven]:
            raise BadValueError(
                f"Sample {index} of {field.name!r} has shape {items[index].shape}, but the first has {items[0].shape}. "
                "Pass pad, a crop, or ragged=True."
            )
        return field

    def __len__(self) -> int:
        return len(self.items)

    def _sample(self, index: int) -> Item:
        return self.items[index]

    def _items(self, order: BatchRequest) -> list[Item]:
        return [self.items[index] for index in order.indices.tolist()]


@dataclass(frozen=True, kw_only=True)
class RaggedRowField(_ItemField):
    rows: WindowField  # whose elements are arrays with one axis

    def __len__(self) -> int:
        return len(self.rows)

    def _sample(self, index: int) -> Item:
        return self.rows._sample(index)

    def _names(self) -> Iterable[str]:
        return self.rows._names()

    def groups(self) -> Groups | None:
        return self.rows.groups()

    @property
    def is_remote(self) -> bool:
        return self.rows.is_remote

    @property
    def has_own_chunks(self) -> bool:
        return self.rows.has_own_chunks

    def release(self) -> None:
        self.rows.release()

    def _items(self, order: BatchRequest) -> list[Item]:
        return list(self.rows.read(replace(order, allocate=np.empty)))
