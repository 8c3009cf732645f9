"""From the engine's arguments to one file or many."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from xarray import Dataset

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._joins.files import Files, files
from slabwise._joins.patterns import files_matching
from slabwise._stores.python_store import is_store
from slabwise._xarray.datasets import read_undecoded
from slabwise._xarray.many import joined


def open_groups(
    source: Any,
    decoders: dict[str, Any],
    *,
    below: bool,
    concat_dim: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    lazy: bool = False,
    **options: Any,
) -> dict[str, Dataset]:
    if isinstance(source, bytes | memoryview):  # to xarray, these are a file's content
        source = io.BytesIO(source)
    if not isinstance(drop_variables, Iterable | None):
        raise BadTypeError(f"drop_variables must be a name or several, not {drop_variables!r}.")
    if not isinstance(lazy, bool):
        raise BadTypeError(f"lazy is True or False, not {lazy!r}.")
    names = () if drop_variables is None else drop_variables
    dropped = [names] if isinstance(names, str) else list(names)
    listed = _several(source, options.get("storage_options"))
    if listed is None and concat_dim is None:
        stores = read_undecoded(source, dropped, below=below, **options)
        try:
            return {path: store.decoded(decoders, dropped, lazy=lazy) for path, store in stores.items()}
        except BaseException:
            for store in stores.values():
                store.file.release()
            raise
    if below:
        raise BadValueError("Only open_dataset() joins files. Open one group at a time, with group=.")
    if concat_dim is None:
        raise BadValueError("To open several files as one, name the dimension that they follow: concat_dim='time'.")

    listed = listed or files([source], storage_options=options.get("storage_options"))
    listed._check_order()
    (first,) = read_undecoded(listed[0], dropped, below=False, **options).values()
    return {"/": joined(listed, concat_dim, first, dropped).decoded(decoders, dropped, lazy=lazy)}


def _several(source: Any, storage_options: Any) -> Files | None:
    if isinstance(source, Files):
        return source
    if isinstance(source, Iterable) and not (isinstance(source, str) or hasattr(source, "read") or is_store(source)):
        return files(source, storage_options=storage_options)
    return files_matching(source, storage_options)
