"""Pictures of the same ten objects from four sources."""

import os

import numpy as np
from scipy.io import loadmat
from sklearn.utils import Bunch

from skuot.datasets._files import RemoteFile

_CHECKSUMS = {
    "amazon": "df32548b994e18d364c99e1f317e1fae100597259f0423a41b90f4f68187bb1f",
    "caltech10": "4f9334c8ced489d5054de97a5fd51a61f017f3bcd1f38c9a85c6d78cb9d7bda5",
    "dslr": "44d673c68e1d07b837893aa74dba3b986e4a6cc3fd66f0dd357683bdef059216",
    "webcam": "a6a9c78b4b7181dfbb58bcfd351d4ebd737f171c31247b8884948aa156d3f700",
}


def fetch_office_caltech(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Load Office-Caltech: ten kinds of object, photographed in four domains.

    The features are the SURF histograms of Gong et al. (2012), who extended the data of
    Saenko et al. (2010). Those data sets' authors labelled the pictures.

    Parameters
    ----------
    data_home : path, default=None
        Where the files are kept, and downloaded to if they are missing (0.3 MB). The
        default is ``SKUOT_DATA`` in the environment, or else scikit-learn's cache.

    Returns
    -------
    Bunch
        ``data`` (2533, 800), the counts; ``labels`` from 1 to 10; and each row's
        ``domain``: "amazon", "caltech", "dslr" or "webcam".

    Examples
    --------
    >>> from skuot.datasets import fetch_office_caltech
    >>> fetch_office_caltech().data.shape  # doctest: +SKIP
    (2533, 800)
    """
    files = [
        RemoteFile(
            "office_caltech",
            "LeoGautheron/ECML2018-FeatureSelectionOptimalTransport",
            "097f519e6f3ddaf61ed3e1e88afe6a446685f20a",
            f"features/surf/{name}.mat",
            checksum,
        )
        for name, checksum in _CHECKSUMS.items()
    ]
    tables = [loadmat(file.fetch(data_home)) for file in files]
    names = [name.removesuffix("10") for name in _CHECKSUMS]
    return Bunch(
        data=np.vstack([table["fts"] for table in tables], dtype=float),
        labels=np.concatenate([table["labels"].ravel() for table in tables], dtype=int),
        domain=np.repeat(names, [len(table["fts"]) for table in tables]),
    )
