"""A Loader's arguments, checked."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from slabwise._api.opening import dataset
from slabwise._api.sparse import SparseDataset, as_array
from slabwise._api.view import View
from slabwise._base.casting import as_dtype
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError, nearest_names
from slabwise._base.foreign import is_instance
from slabwise._formats.dtypes import ragged_item
from slabwise._formats.sparse import is_scipys, scipy_sparse
from slabwise._joins.files import Files
from slabwise._loader.columns import from_categorical, from_list, from_pandas
from slabwise._loader.crops import Crop, CropAt
from slabwise._loader.fields import Field, FileField, MemoryField, StoredField
from slabwise._loader.listed import ListField, RaggedRowField
from slabwise._loader.row_cache import MOST_ROW_BYTES, RowCache
from slabwise._loader.sampler import Sampler
from slabwise._loader.sparse import ReadGroups, ScipyField, SparseField, SparseRows
from slabwise._loader.windows import Windows, as_data
from slabwise._sparse.lines import check_dtype
from slabwise._sparse.submatrix import submatrix_of

_NOT_SPARSE = "is dense. A sparse batch needs a sparse matrix, or a View that only selects from one"


def one_of(value: Any, name: str, choices: Sequence[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise BadValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def flag(value: Any, name: str) -> bool:
    """Accept only a bool, since a dict, a list or the text "False" would count as True."""
    if not isinstance(value, bool | np.bool_):
        raise BadTypeError(f"{name} is True or False, not {value!r:.80}.")
    return bool(value)


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")  # which another thread may be halfway through importing
    found: list[Any] = [os.environ.get("RANK"), os.environ.get("WORLD_SIZE")]
    if distributed and hasattr(distributed, "get_world_size") and distributed.is_initialized():
        found = [distributed.get_rank(), distributed.get_world_size()]
    try:
        if world_size is None:
            world_size = int(found[1] or 1)
        world_size = whole_number(world_size, "world_size", least=1)
        if rank is None and world_size > 1 and found[0] is None:
            raise BadValueError(f"With world_size={world_size}, rank must be given too.")
        if rank is None:
            rank = int(found[0]) if world_size > 1 else 0
    except ValueError as error:
        raise BadValueError(f"{error} (RANK is {found[0]!r}, and WORLD_SIZE {found[1]!r}).") from None
    if whole_number(rank, "rank", least=0) >= world_size:
        raise BadValueError(f"rank {rank} is out of range for world_size={world_size}.")
    return int(rank), world_size


def _by_field(setting: Any, what: str, names: list[str]) -> dict[str, Any]:
    if not isinstance(setting, Mapping):
        return dict.fromkeys(names, setting)
    for name in setting:
        if name not in names:
            raise BadValueError(f"{what} names {name!r}, which is no field.{nearest_names(str(name), names)}")
    return {name: setting.get(name) for name in names}


def _crop(sides: Any, is_centred: bool) -> Crop:
    if isinstance(sides, Set | Mapping):
        raise BadTypeError(f"A crop is a tuple with a side for each axis, not {sides!r:.80}.")
    given = () if sides is None else sides if np.iterable(sides) else [sides]
    checked = tuple(whole_number(side, "Each side of crop", least=1) for side in given)
    return Crop(checked, (0.5,) * len(checked) if is_centred else None)


def crop_function(crop_at: Any, crop: Any) -> CropAt | None:
    if not (crop_at is None or callable(crop_at) or (isinstance(crop_at, str) and crop_at == "center")):
        raise BadValueError(f"crop_at is 'center' or a function of a sample's index and a Generator, not {crop_at!r}.")
    if crop_at is not None and crop is None:
        raise BadValueError("crop_at places a crop, so it needs the shape of one in crop.")
    return crop_at if callable(crop_at) else None


def _dtype(given: Any) -> np.dtype[Any] | None:
    is_torchs = type(given).__module__ == "torch"
    return None if given is None else as_dtype(str(given).removeprefix("torch.") if is_torchs else given)


class ByField(NamedTuple):
    """Each is one setting for all fields, or a dict of them by field."""

    crop: Any
    dtype: Any
    ragged: Any
    pad: Any
    sparse: Any


def fields_from(sources: Any, settings: ByField, is_centred: bool) -> list[Field]:
    if not isinstance(sources, Mapping) or not sources or not all(isinstance(name, str) for name in sources):
        raise BadTypeError("A Loader takes a dict from names to sources, such as {'x': slabwise.files(folder)}.")
    given, fields = [_by_field(each, what, [*sources]) for what, each in settings._asdict().items()], []
    for name, source in sources.items():
        crop, dtype, _, pad, _ = (each[name] for each in given)
        ragged, sparse = _flag_for(name, settings.ragged, "ragged"), _flag_for(name, settings.sparse, "sparse")
        if ragged and pad is not None:
            raise BadValueError(f"The field {name!r} is either ragged or padded. Give both settings as dicts by field.")
        crop = replace(_crop(crop, is_centred), is_limit=pad is not None)
        common = {"name": name, "crop": crop, "dtype": _dtype(dtype), "ragged": ragged, "pad": pad}
        source = dataset(source) if is_instance(source, "h5py", "HLObject") else as_array(source)
        field = _sparse_field(source, sparse, **common)
        if field is None and sparse and isinstance(settings.sparse, Mapping):
            raise BadValueError(f"The field {name!r} {_NOT_SPARSE}.")
        fields.append(_field(source, **common) if field is None else field)
    if settings.sparse is True and not any(isinstance(field, SparseRows) for field in fields):
        raise BadValueError(f"With sparse=True, each field {_NOT_SPARSE}.")
    return fields


def _flag_for(name: str, setting: Any, what: str) -> bool:
    return flag(setting.get(name, False) if isinstance(setting, Mapping) else setting, what)


def _sparse_field(source: Any, is_sparse: bool, **common: Any) -> SparseRows | None:
    rows, part = source.lazy[...] if isinstance(source, SparseDataset) else source, None
    if not is_scipys(rows) and not (isinstance(rows, View) and (part := submatrix_of(rows._tracker, rows._selection))):
        return None
    if rows.ndim != 2:
        return None
    if common["ragged"] or common["pad"] is not None or common["crop"].applies_to(rows.shape[1:]):
        if is_sparse or part is None:
            raise BadValueError(f"The sparse field {common['name']!r} takes no crop or pad, and cannot be ragged.")
        return None
    if is_sparse:
        scipy_sparse()
        check_dtype(rows.dtype if common["dtype"] is None else common["dtype"], f"The field {common['name']!r}")
    if part is None:
        return ScipyField(matrix=source.tocsr(), is_sparse=is_sparse, **common)
    axis = part.axes[0] if part.axes[0] is not None else 1 - (1 if part.axes[1] is None else part.axes[1])
    return SparseField(view=rows, part=part, axis=axis, is_sparse=is_sparse, **common)


def with_read_groups(fields: list[Field], sampler: Sampler) -> list[Field]:
    """Unless the shuffle is uniform, sparse rows are read before they are due, with those that lie near them."""

    def read_groups(field: SparseField) -> ReadGroups | None:
        if sampler.chunking is not None:
            return ReadGroups.of(sampler.chunking, sampler.count, sampler.indices)
        return None if sampler.shuffle else field.in_order(sampler.indices)

    return [replace(each, read_groups=read_groups(each)) if isinstance(each, SparseField) else each for each in fields]


def with_row_caches(fields: list[Field]) -> list[Field]:
    """Cache fields with tiny rows in memory. Only a uniform shuffle needs it, as other orders read neighbours."""
    stored = [each for each in fields if isinstance(each, StoredField)]
    tiny = [each for each in stored if each.view.nbytes <= MOST_ROW_BYTES * len(each.view)]
    cached = {each.name: replace(each, row_cache=RowCache(each.view._selection, 1 / len(tiny))) for each in tiny}
    return [cached.get(each.name, each) for each in fields]


def _field(source: Any, **common: Any) -> Field:
    if isinstance(source, Files):
        return FileField(files=source, **common)
    name, is_uneven = common["name"], common["ragged"] or common["pad"] is not None
    source = from_pandas(source, name)
    holds_arrays = isinstance(source, np.ndarray) and source.dtype.hasobject and source.ndim == 1 and is_uneven
    if isinstance(source, list | tuple | range) or (holds_arrays and all(map(np.ndim, source))):
        source = from_list(source, name)
        if isinstance(source, list):
            return ListField.of(source, **common)
    if (codes := from_categorical(source)) is not None:
        source, common["dtype"] = codes, source.dtype if common["dtype"] is None else common["dtype"]
    if not isinstance(source, Windows):
        if (data := as_data(source)) is None:
            raise BadTypeError(
                f"The field {name!r} is a {type(source).__name__}, not files(), windows(), a Dataset or an array."
            )
        if not data.ndim:
            raise BadValueError(f"The field {name!r} has no axis along which to take samples.")
        source = Windows(data, (1,), (1,), are_rows=True)
    if not isinstance(data := source._data, View):
        return MemoryField(windows=source, array=data, **common)
    if is_uneven and len(source.shape) == 1 and (item := ragged_item(data.dtype)) is not None:
        return RaggedRowField(rows=StoredField(name=name, windows=source, view=data), item_dtype=item, **common)
    return StoredField(windows=source, view=data, **common)


def sample_count(fields: Sequence[Field]) -> int:
    if len({len(field) for field in fields}) > 1:
        counts = ", ".join(f"{field.name!r} has {len(field):,}" for field in fields)
        raise BadValueError(f"The fields of sources must have equally many samples, but {counts}.")
    if not len(fields[0]):
        raise BadValueError(f"The field {fields[0].name!r} has no samples.")
    return len(fields[0])
