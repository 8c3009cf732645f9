"""A group that holds a sparse matrix is shown as one array."""

import numpy as np
import pytest
import scipy.sparse
from helpers import assert_same, values

import slabwise as sw

DENSE = values((6, 8), "f4") * (values((6, 8)) % 3 == 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparse")
    for name in ("cells_1.h5", "cells_2.h5"):
        sw.save(folder / name, "X", scipy.sparse.csr_array(DENSE))
        sw.save(folder / name, "obs/size", np.arange(30))
    scipy.sparse.save_npz(folder / "matrix.npz", scipy.sparse.csc_array(DENSE))
    return folder


def test_a_file_opens_on_its_matrix(page, show, folder):
    show(folder / "cells_1.h5")
    assert page("#tree [aria-current=true]").text.split() == ["X", "6×8"]  # noqa: RUF001
    assert "sparse, as CSR" in page.texts("#storage dd")
    assert [float(page.value_at(0.95, (column + 0.5) / 8)) for column in range(3)] == DENSE[5, :3].tolist()
    page.go("path=/X&view=line&slab=0:6,&projection=sum")
    assert_same(page.python(), DENSE.sum(0))
    assert_same(np.load(page.export(".npy")), DENSE.sum(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: (folder / "matrix.npz",),
        lambda folder: (folder, "matrix.npz"),
        lambda folder: (folder, "cells_2.h5/X"),
        lambda folder: (sw.open(folder / "cells_1.h5")["X"],),
        lambda folder: (sw.dataset(folder / "cells_1.h5", "X").T.T,),
        lambda folder: (sw.concat([sw.dataset(folder / "cells_1.h5", "X")]),),
    ],
)
def test_each_way_to_a_matrix(serve, folder, make):
    source, *name = make(folder)
    get = serve(source, *name)
    assert get("").status == 200 and get("api/children", path="/").json()["entries"]
    query = {"path": get("api/start").json()["path"], "y": 0, "x": 1}
    assert get("api/details", **query).json()["kind"] == "dataset"
    assert get("api/latest", **query, axes=0).json()["shape"] == [6, 8]
    assert get("api/cells", **query).json()["rows"] == DENSE.astype(str).tolist()
    exec(get("api/python", **query).json(), names := {"data": source})
    assert_same(names["values"], DENSE)


def test_a_pattern_of_matrices_is_refused(serve, folder):
    assert "does not join sparse matrices" in serve(folder / "cells_*.h5")("api/details", path="X").text
