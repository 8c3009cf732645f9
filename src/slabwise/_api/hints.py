"""What to call in place of the names that h5py or NumPy have and slabwise lacks."""

from __future__ import annotations

from numbers import Number
from typing import NoReturn

import numpy as np

from slabwise._base.errors import BadTypeError, Error

_WALK = "`for path, member in group.walk()`"
_FILTERS = "`dataset.compression`, or `slabwise ls FILE` for all the filters"
OF_MEMBERS = {
    "file": "`member.source` for the file's path, or `member.parent` for the group above",
    "filename": "`file.source`",
    "id": "h5py itself, since slabwise holds no handle of libhdf5's",
    "ref": "`file.link(name, member.name)`, since references can be read and copied but not made",
}
OF_GROUPS = OF_MEMBERS | {
    "create_dataset": "`group.write(name, values)`, or `group.create(name, shape, dtype)`",
    "create_dataset_like": "`group.create(name, other.shape, other.dtype, chunks=other.chunks)`",
    "require_dataset": "`group[name] if name in group else group.create(name, shape, dtype)`",
    "create_group": "`group.write(name, {})`; the groups above an array are made as needed",
    "require_group": "`group.write(name, {})`, which keeps a group that exists",
    "create_virtual_dataset": "`slabwise.save(file, name, slabwise.concat(parts), virtual=True)`",
    "build_virtual_dataset": "`slabwise.save(file, name, slabwise.concat(parts), virtual=True)`",
    "visit": _WALK,
    "visititems": _WALK,
    "visit_links": f"{_WALK} with `group.getlink(name)`",
    "visititems_links": f"{_WALK} with `group.getlink(name)`",
    "flush": "`file.commit()`",
    "pop": "`del group[name]`",
    "update": "`group.write('.', members)`",
}
OF_DATASETS = OF_MEMBERS | {
    "astype": "`dataset.lazy[key].read(dtype=...)`, or `dataset.lazy[key].astype(dtype)`",
    "read_direct": "`dataset.lazy[key].read(out=...)`",
    "write_direct": "`dataset[key] = values`",
    "fields": "`dataset[names, key]`",
    "iter_chunks": "`for where, block in dataset.lazy[...].blocks()`",
    "len": "`len(dataset)`",
    "value": "`dataset[()]`",
    "flush": "`file.commit()`",
    "make_scale": "`group.write(name, values, dims=(name,))`",
    "is_scale": "`dataset.dims`",
    "compression_opts": _FILTERS,
    "shuffle": _FILTERS,
    "fletcher32": _FILTERS,
    "scaleoffset": _FILTERS,
}
_ONLY_OF_VIEWS = {"min", "max", "sum", "mean", "std", "var", "any", "all", "argmin", "argmax", "median", "quantile"}
_ONLY_OF_VIEWS |= {"histogram", "explain", "blocks", "read", "transpose", "T", "clip", "coarsen", "map"}
OF_ATTRIBUTES = {"create": "`attrs[name] = numpy.asarray(value, dtype)`", "modify": "`attrs[name] = value`"}


class OtherNameError(Error, AttributeError):
    pass


def refuse_arithmetic() -> NoReturn:
    raise BadTypeError("A Dataset takes no operators. Use `dataset.lazy[...]`, which is evaluated on demand.")


def refuse_comparison(owner: object, other: object) -> None:
    """Refuse `dataset == 0`. Python would answer False, which as a mask silently selects nothing."""
    if isinstance(other, Number | bytes | list | tuple | np.ndarray | np.generic) and hasattr(owner, "_as_values"):
        refuse_arithmetic()


def no_attribute(owner: object, name: str, hints: dict[str, str]) -> AttributeError:
    if name in hints:
        return OtherNameError(f"Unlike h5py, slabwise has no {name!r}. Use {hints[name]}.")
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}", name=name, obj=owner)


def no_attribute_of_array(owner: object, name: str, hints: dict[str, str]) -> AttributeError:
    if name in _ONLY_OF_VIEWS:
        return OtherNameError(f"Only a View has {name!r}. Select one first, as in `dataset.lazy[...].{name}`.")
    return no_attribute(owner, name, hints)
