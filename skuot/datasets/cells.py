"""Single cells measured in several batches."""

import os
import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.utils import Bunch

from skuot.datasets._files import RemoteFile


def _read(name: str, sha256: str, data_home: str | os.PathLike[str] | None) -> Any:
    import rdata

    path = RemoteFile(
        "harmony",
        "immunogenomics/harmony",
        "df19af23ae0639bd6ea2da63898f973f08c85862",
        f"data/{name}",
        sha256,
    ).fetch(data_home)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor for R class")
        return rdata.read_rda(path)


def fetch_cell_lines(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Load three batches of two cell lines: Jurkat, 293T, and half of each.

    The data are as shipped with Harmony (Korsunsky et al. 2019) under the GPL-3.
    Reading them needs the ``data`` extra.

    Parameters
    ----------
    data_home : path, default=None
        Where the file is kept, and downloaded to if it is missing (0.4 MB). The
        default is ``SKUOT_DATA`` in the environment, or else scikit-learn's cache.

    Returns
    -------
    Bunch
        ``data`` (2370, 20), the cells' principal components; their ``batch``, "jurkat",
        "t293" or "half"; and their ``cell_type``, "jurkat" or "t293".

    Examples
    --------
    >>> from skuot.datasets import fetch_cell_lines
    >>> fetch_cell_lines().data.shape  # doctest: +SKIP
    (2370, 20)
    """
    checksum = "15452546366b588da963746c1b6257acbd4e19d4c7f63fd53b100448a01c673d"
    tables = _read("cell_lines.rda", checksum, data_home)["cell_lines"]
    return Bunch(
        data=tables["scaled_pcs"].to_numpy(float),
        batch=np.array(tables["meta_data"]["dataset"].tolist()),
        cell_type=np.array(tables["meta_data"]["cell_type"].tolist()),
    )


def fetch_blood_cells(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Load gene counts of control and of interferon-stimulated blood cells.

    The data are from Kang et al. (2018), as shipped with Harmony (Korsunsky et al.
    2019) under the GPL-3. Reading them needs the ``data`` extra.

    Parameters
    ----------
    data_home : path, default=None
        Where the file is kept, and downloaded to if it is missing (2.6 MB). The
        default is ``SKUOT_DATA`` in the environment, or else scikit-learn's cache.

    Returns
    -------
    Bunch
        ``counts``, a sparse array of shape (2000, 9015); each cell's ``batch``,
        "control" or "stimulated"; and the genes' ``feature_names``.

    Examples
    --------
    >>> from skuot.datasets import fetch_blood_cells
    >>> fetch_blood_cells().counts.shape  # doctest: +SKIP
    (2000, 9015)
    """
    checksum = "d85a18ce8ec9dcb4ac86c8e195ed53ff893c5952a7d6bf70035a17856c9dc0ef"
    stored = _read("pbmc_stim.RData", checksum, data_home)
    # R holds a cell in each column.
    parts = stored["pbmc.ctrl"], stored["pbmc.stim"]
    return Bunch(
        counts=vstack([csr_array((m.x, m.i, m.p), tuple(m.Dim[::-1])) for m in parts]),
        batch=np.repeat(["control", "stimulated"], [m.Dim[1] for m in parts]),
        feature_names=parts[0].Dimnames[0].tolist(),
    )
