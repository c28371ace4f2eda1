"""The manual's route from an AnnData object and back, with the real package."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from skuot import BatchAligner, SinkhornUOT, TimeCourseUOT, TransportClassifier

anndata = pytest.importorskip("anndata")


@pytest.fixture
def adata(rng):
    types, treated = np.arange(200) % 2, np.arange(200) >= 80
    counts = sparse.csr_array(
        rng.poisson(np.c_[5 * types, np.full(200, 0.2)]).astype(np.float32)
    )
    cells = anndata.AnnData(counts)
    cells.obs["condition"] = np.where(treated, "treated", "control")
    cells.obs["cell_type"] = np.array(["B", "T"])[types]
    cells.obsm["X_pca"] = (
        rng.normal(size=(200, 3)) + (8 * types + 2 * treated)[:, None]
    ).astype(np.float32)
    return cells


def test_the_manuals_route(adata):
    page = (Path(__file__).parents[1] / "docs/anndata.md").read_text("utf-8")
    names = {"adata": adata}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    aligned, control = adata.obsm["X_aligned"], names["control"]
    assert aligned.dtype == np.float32
    assert aligned[control].mean() == pytest.approx(aligned[~control].mean(), abs=0.1)
    assert (adata.obs.predicted_type == adata.obs.cell_type)[control].mean() > 0.95
    assert names["expression"][1::2, 0].mean() == pytest.approx(5, abs=1)
    assert names["links"].shape == (80, 120)


def test_the_object_itself_gets_a_message(adata):
    x = adata.obsm["X_pca"]
    for call in (
        lambda: SinkhornUOT().fit(adata, x),
        lambda: SinkhornUOT().fit(x, adata),
        lambda: BatchAligner().fit(adata, adata.obs.condition),
        lambda: TransportClassifier().fit(adata, adata.obs.cell_type),
        lambda: TimeCourseUOT().fit(adata, np.arange(200) % 2),
        lambda: SinkhornUOT().fit(x, x).transform(adata),
    ):
        with pytest.raises(TypeError, match="obsm"):
            call()
