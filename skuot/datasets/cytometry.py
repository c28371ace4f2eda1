"""Two laboratories' measurements of the same T-cell panel."""

import os

import numpy as np
from sklearn.utils import Bunch

from skuot._typing import Array
from skuot.datasets._files import RemoteFile

_CHECKSUMS = {
    "FTV_1_clust": "e02483ea70309d7ad9ea891bd6fe5f7856db68c23ba3f222f476392fd99fceb1",
    "FTV_1_values": "541a69a5ac75e57dc91b1defad2df3e38cb5c0fb85e24ca422e6479d05a1b493",
    "W2_1_clust": "6f646e80ae10168c6cb74ff8b6aec261ecc2a946a5781d64d4993cac2151c3ff",
    "W2_1_values": "a2073f5ebe89c5bf32c5c69c68090d7b9f41690c59161b071e7d1e143c9b5ead",
}
_MARKERS = ("CCR7", "CD4", "CD45RA", "CD3", "HLADR", "CD38", "CD8")


def fetch_cytometry(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Load flow cytometry of T cells from Yale (source) and Stanford (target).

    The data are from the HIPC Lyoplate study (Maecker et al. 2012; Finak et al. 2016),
    as shipped with CytOpT under the MIT licence. The study's authors gated the ten
    cell types manually. Their proportions differ between the laboratories.

    Parameters
    ----------
    data_home : path, default=None
        Where the files are kept, and downloaded to if they are missing (7 MB). The
        default is ``SKUOT_DATA`` in the environment, or else scikit-learn's cache.

    Returns
    -------
    Bunch
        ``source`` (21900, 7) and ``target`` (31342, 7), their ``source_labels`` and
        ``target_labels`` from 1 to 10, and the markers' ``feature_names``.

    Examples
    --------
    >>> from skuot.datasets import fetch_cytometry
    >>> fetch_cytometry().source.shape  # doctest: +SKIP
    (21900, 7)
    """

    def read(name: str, width: int, dtype: type) -> Array:
        path = RemoteFile(
            "hipc_cytometry",
            "sistm/CytOpT-python",
            "2986f398dfbf28e570562645177064f9568d29fc",
            f"tests/data/{name}.csv",
            _CHECKSUMS[name],
        ).fetch(data_home)
        columns = range(1, width + 1)
        return np.loadtxt(path, dtype, delimiter=",", skiprows=1, usecols=columns)

    return Bunch(
        source=read("FTV_1_values", len(_MARKERS), float),
        target=read("W2_1_values", len(_MARKERS), float),
        source_labels=read("FTV_1_clust", 1, int),
        target_labels=read("W2_1_clust", 1, int),
        feature_names=list(_MARKERS),
    )
