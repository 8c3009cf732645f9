"""A sparse matrix as the three arrays and the attributes that anndata reads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._formats import sparse
from slabwise._handles.tracker import ArrayTracker
from slabwise._sparse.lines import check_dtype, index_dtype
from slabwise._sparse.matrix import Matrix
from slabwise._sparse.runs import starts_of
from slabwise._sparse.sources import MatrixSource
from slabwise._write.values.array import Values, Where


class Compressed(NamedTuple):
    attrs: dict[str, Any]
    arrays: dict[str, Values]


def described(value: Any, dtype: np.dtype[Any] | None, label: str) -> Compressed | None:
    """Convert a sparse matrix of SciPy's or of ours. None for any other value."""
    if hasattr(type(value), "_as_sparse"):
        major, shape, arrays = _streamed(value._as_sparse())
        attrs = dict(value.attrs)
    elif sparse.is_scipys(value):
        if value.ndim != 2:
            raise BadValueError(f"{label}: a sparse array is saved with two axes, not {value.ndim}. Reshape it.")
        value, major = (value, 1) if value.format == "csc" else (value.tocsr(), 0)
        shape, attrs, entries = value.shape, {}, value.indptr[-1]
        arrays = [Values.of(each) for each in (value.data[:entries], value.indices[:entries], value.indptr)]
    else:
        return None
    if dtype is not None:
        check_dtype(dtype, label)
        arrays[0] = arrays[0].as_dtype(dtype, label)
    names = sparse.Layout._field_defaults["arrays"]
    return Compressed(attrs | sparse.attributes_for(major, shape), dict(zip(names, arrays, strict=True)))


def _streamed(tracker: ArrayTracker) -> tuple[int, tuple[int, ...], list[Values]]:
    matrix: Any = tracker.current()
    assert isinstance(matrix, Matrix) and isinstance(tracker.handle.source, MatrixSource)
    shape, major, file = matrix.info.shape, matrix.major, matrix.info.file
    whole = [range(size) for size in shape]
    indptr = starts_of(matrix.counts(whole, major, Operation()))
    dtype = index_dtype(*shape, int(indptr[-1]))

    def values(field: str, dtype: np.dtype[Any]) -> Values:
        def read(where: Where) -> NDArray[Any]:
            start, stop, _ = (where[0] if where else slice(None)).indices(indptr[-1])
            if start >= stop:
                return np.empty(0, dtype)
            lines = range(indptr.searchsorted(start, "right") - 1, indptr.searchsorted(stop))
            taken = matrix.take([whole[0], lines] if major else [lines, whole[1]], major, Operation())
            if file.changed() and not file.is_ours:
                raise file.changed_error()
            part: NDArray[Any] = getattr(taken, field)[start - indptr[lines.start] : stop - indptr[lines.start]]
            return part.astype(dtype, copy=False)

        return Values((int(indptr[-1]),), dtype, read)

    return major, shape, [values("data", matrix.dtype), values("indices", dtype), Values.of(indptr.astype(dtype))]
