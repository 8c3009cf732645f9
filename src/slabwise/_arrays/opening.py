"""From what a format describes to what reads it."""

from __future__ import annotations

from typing import cast

from slabwise._arrays.array import Array
from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.composite import CompositeArray
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.items import ItemsArray
from slabwise._arrays.joined import JoinedArray, Run
from slabwise._arrays.series import SeriesArray
from slabwise._formats.info import ArrayInfo, Calculated, Parts


def array_for(info: ArrayInfo) -> Array:
    if isinstance(info.storage, Calculated):
        return cast(Array, info.storage.array(info))
    if isinstance(info.storage, Parts):
        kind = JoinedArray if isinstance(info.storage.parts, Run) else CompositeArray
        return (SeriesArray if info.storage.series else kind)(info, info.storage, array_for)
    if info.storage.items:
        return ItemsArray(info, info.storage, info.storage.items)
    if info.conversion is None:
        return ChunkedArray(info, info.storage, info.dtype)
    stored, convert = info.conversion
    return ConvertedArray(info, info.dtype, ChunkedArray(info, info.storage, stored), convert)
