"""Learn the types of cells from a folder of .h5ad files, as they are: python examples/classify_cells.py"""

from __future__ import annotations

import tempfile

import anndata
import numpy as np
import scipy.sparse
import torch

import slabwise as sw
from slabwise.torch import Loader

GENES, CELLS_OF_A_TYPE = 500, 400
DONORS = {"a": ["B", "T"], "b": ["NK", "T"], "c": ["B", "monocyte"]}


def make_atlas(folder: str) -> None:
    """A file for each donor, who has only some of the types. As in real atlases, its cells are sorted by type."""
    rng = np.random.default_rng(0)
    rates = {kind: rng.gamma(0.2, 0.5, GENES) for kind in ("B", "T", "NK", "monocyte")}
    for donor, kinds in DONORS.items():
        counts = np.concatenate([rng.poisson(rates[kind], (CELLS_OF_A_TYPE, GENES)) for kind in kinds])
        cells = anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype="f4"))
        cells.obs["cell_type"] = np.repeat(kinds, CELLS_OF_A_TYPE)
        cells.write_h5ad(f"{folder}/donor_{donor}.h5ad", compression="gzip")


def train(folder: str) -> None:
    counts = sw.concat(sw.files(folder, "*.h5ad", member="X"))
    types = sw.concat(sw.files(folder, "*.h5ad", member="obs/cell_type"))
    names = types.attrs["categories"]
    genes = np.flatnonzero(counts.lazy[...].mean(axis=0) > 0.05)
    fields = {"counts": counts.lazy[:, genes], "type": types}
    is_held_out = np.arange(len(types)) % 10 == 0
    training = Loader(fields, batch_size=128, shuffle="chunks", seed=0, indices=~is_held_out)
    validation = Loader(fields, batch_size=128, shuffle=False, indices=is_held_out)

    torch.manual_seed(0)
    model = torch.nn.Linear(len(genes), len(names))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(3):
        for batch in training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["counts"].log1p()), batch["type"]).backward()
            optimizer.step()
        right = sum(int((model(batch["counts"].log1p()).argmax(1) == batch["type"]).sum()) for batch in validation)
        print(f"epoch {epoch}: {right / is_held_out.sum():.0%} right among {', '.join(names)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_atlas(scratch)
        train(scratch)
