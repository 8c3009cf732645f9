"""An array to show, whether it lies in a file or in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from slabwise._api.dataset import Dataset
from slabwise._api.view import View
from slabwise._conventions.packing import PACKING, SCALING
from slabwise._viewer.quantities import Quantity

Values: TypeAlias = View | NDArray[Any]


@dataclass(frozen=True)
class Variable:
    name: str
    array: Dataset | Values

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.array.attrs if isinstance(self.array, Dataset) else {}

    @property
    def is_packed(self) -> bool:
        return not set(PACKING).isdisjoint(self.attrs)

    def values(self, *, stored: bool) -> Values:
        if not isinstance(self.array, Dataset):
            return self.array
        return self.array.lazy[...] if stored else self.array.unpacked

    def quantity(self, *, stored: bool) -> Quantity:
        dtype = self.array.dtype.base
        quantity = Quantity.of(dtype, self.attrs)
        if not stored or dtype.kind == "M":
            return quantity
        return Quantity("" if set(SCALING) & set(self.attrs) else quantity.units)
