"""Sparse matrices and categorical columns, which a file holds as groups, as Datasets."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, cast

import numpy as np

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._api.reductions import Axes
from slabwise._api.view import View
from slabwise._arrays.indices import as_column, axes_of
from slabwise._arrays.read import read
from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._compute.reduce import Options
from slabwise._conventions.main_array import only_array
from slabwise._formats.node import Node
from slabwise._formats.sparse import FORMATS, is_categorical, layout_of, scipy_sparse
from slabwise._handles.tracker import ArrayTracker, Tracker
from slabwise._selection.axes import checked_axes
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection
from slabwise._sparse import totals
from slabwise._sparse.categories import Codes, categories_of, has_codes
from slabwise._sparse.matrix import Matrix, wanted_of
from slabwise._sparse.names import Names, SameNames, names_along
from slabwise._sparse.sources import JoinedMatrix, MatrixSource, StoredMatrix
from slabwise._sparse.submatrix import submatrix_of


class _SparseView(View):
    def _reduce(self, name: str, axis: Axes, out: None, options: Options) -> Any:
        cut, axes = submatrix_of(self._tracker, self._selection), checked_axes(axis, self.ndim, self._tracker.label)
        if cut is None or out is not None or not totals.handles(name, self.dtype, self.shape, axes, options):
            return super()._reduce(name, axis, out, options)
        return cut.tracker.run(lambda array: totals.total(cast(Matrix, array), cut, self.shape, name, axes, options))


class SparseDataset(Dataset):
    """A sparse matrix in a file, as `slabwise.dataset` returns it for a group in CSR or CSC format.

    Indexing it takes the keys of a Dataset, and gives what SciPy would: a `scipy.sparse` array in the stored format, or
    dense values for pairs of rows and columns. That needs the extra `sparse`, and raises OSError if `indptr` or
    `indices` is damaged. `lazy` selects a View of the dense values, which needs no extra.
    """

    _VIEW = _SparseView

    @property
    def _source(self) -> MatrixSource:
        return cast(MatrixSource, self._handle.source)

    @property
    def format(self) -> str:
        """`"csr"` if whole rows are quick to read, and `"csc"` if whole columns are."""
        return FORMATS[cast(Matrix, self._tracker.current()).major]

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self._tracker.run(lambda array: cast(Matrix, array).entries(Operation()))

    @property
    def chunks(self) -> None:
        """None, since only the three arrays that hold the matrix have chunks."""
        return None

    @property
    def parent(self) -> Any:
        """The Group above the matrix."""
        return Group(self._source.place).parent if isinstance(self._source, StoredMatrix) else super().parent

    @property
    def T(self) -> SparseDataset:
        """The transposed matrix. Nothing is read."""
        return SparseDataset(self._source.transposed().tracker())

    def _read(self, selection: Selection) -> Any:
        return self._tracker.run(lambda array: _as_in_scipy(cast(Matrix, array), selection))

    def _as_sparse(self) -> ArrayTracker:
        return self._tracker

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, sparse>"


def _as_in_scipy(matrix: Matrix, selection: Selection) -> Any:
    are_pairs = any(not isinstance(each, Range) and len(each.axes) > 1 for each in selection.indexers)
    if not selection.shape or (are_pairs and len(selection.shape) == 1):
        return read(matrix, selection, Operation())[()]
    scipy = scipy_sparse()
    if are_pairs or not selection.size:
        result = scipy.coo_array(read(matrix, selection, Operation()) if selection.size else selection.shape)
        result = result.astype(matrix.dtype)
    else:
        ((_, listed),) = selection.batches(selection.size)
        wanted = wanted_of(listed)
        result = matrix.take(wanted, matrix.major, Operation()).as_scipy((len(wanted[0]), len(wanted[1])))
        result = result.T if axes_of(listed[0]) == (1,) else result
        result = result if result.shape == selection.shape else result.tocoo().reshape(selection.shape)
    return result.asformat(FORMATS[matrix.major]) if result.ndim == 2 else result


def as_array(member: Any) -> Any:
    """A Dataset for a Group that holds a sparse matrix or a categorical column. Anything else is returned as it is."""
    if not isinstance(member, Group):
        return member
    place = member._place
    is_matrix, is_column = place.ask(lambda found: (layout_of(found.node) is not None, is_categorical(found.node)))
    if is_matrix:
        return SparseDataset(StoredMatrix(place).tracker())
    return Dataset(Codes(place).tracker()) if is_column else member


def only_array_or_matrix(root: Node) -> str:
    try:
        return only_array(root)
    except BadValueError:
        names = list(islice(root.names(), 2))
        for name in ["/", *names] if len(names) == 1 else ["/"]:
            if layout_of(root.find(name)):
                return name
        raise


def are_annotated(parts: Sequence[Any]) -> bool:
    """Whether the parts of a join have categories, or names of rows and columns, that must be compared."""
    if any(isinstance(part, Group | SparseDataset | _SparseView) for part in parts):
        return True
    first = parts[0]  # only the first is inspected, since there may be very many
    if not isinstance(first, Dataset | View):
        return False
    return _categories(first) is not None or (first.ndim == 2 and any(_names(first, axis) for axis in (1, 0)))


def joined_matrix(parts: Sequence[SparseDataset], axis: int, dtype: np.dtype[Any] | None, check: bool) -> Dataset:
    along = checked_axes(axis, 2, "concat()")[0]
    return SparseDataset(JoinedMatrix([part._source for part in parts], along, dtype, check=check).tracker())


def _names(part: Dataset | View, axis: int) -> Names | None:
    """The names of the rows or the columns of a sparse or dense matrix."""
    view = part.lazy[...] if isinstance(part, Dataset) else part
    if cut := submatrix_of(tracker := view._tracker, view._selection):
        tracker, wanted, own = cut.tracker, cut.wanted, cut.axes[axis]
    else:
        wanted, own = [*view._selection.ranges], view._selection.axes[axis]
    if own is None or len(tracker.indexed_shape) != 2:
        return None
    if isinstance(source := tracker.handle.source, MatrixSource):
        names = source.names(own)
    else:
        size = tracker.indexed_shape[own]
        names = tracker.ask(lambda found: names_along(found.root, tracker.name, found.node, own, size))
    return names and [names[index] for index in as_column(wanted[own]).tolist()]


def check_names(parts: Sequence[Any], axes: Sequence[int]) -> None:
    for axis in axes:
        same = SameNames(axis)
        for part in parts:
            if isinstance(part, Dataset | View) and part.ndim == 2:
                same.add(_names(part, axis), part._tracker.label)


def _place(part: Dataset | View) -> Tracker:
    return Tracker(part._tracker.handle, part._tracker.name, part._tracker.found)


def _categories(part: Any) -> list[Any] | None:
    if not isinstance(part, Dataset | View) or part.dtype.kind not in "iu" or part._tracker.transform is not None:
        return None
    return (place := _place(part)).ask(lambda found: categories_of(place, found))


def with_shared_categories(parts: list[Any]) -> list[Any]:
    """Recode categorical columns into the union of their categories, in the order in which those first appear."""
    listed = list(map(_categories, parts))
    if listed.count(listed[0]) == len(listed) and (
        listed[0] is None or all(has_codes(part._tracker.handle.source) for part in parts)
    ):
        return parts
    if None in listed:
        raise BadValueError(f"{parts[listed.index(None)]!r} is not categorical, so it cannot join a column that is.")
    shared = list(dict.fromkeys(name for names in listed for name in names or ()))
    trackers = [Codes(_place(part), shared).tracker() for part in parts]
    pairs = zip(parts, trackers, strict=True)
    return [View(tracker, part._selection) if isinstance(part, View) else Dataset(tracker) for part, tracker in pairs]
