"""Trade between countries."""

import os

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skuot.datasets._files import RemoteFile

_FILE = RemoteFile(
    "wto_gravity",
    "pachadotdev/tradepolicy",
    "342a6553e67f53912212a35674e066f9344dd655",
    "00-application-files/Chapter1/Datasets/Chapter1Application1.dta",
    "90f70f002e107cd91e4e2bed5e3dd9df535d555934c04fb86eec02995826eea6",
)


def fetch_trade(
    *,
    every: int = 4,
    domestic: bool = False,
    data_home: str | os.PathLike[str] | None = None,
) -> Bunch:
    """Manufacturing trade between 69 countries, 1986 to 2006.

    From Yotov, Piermartini, Monteiro and Larch, An Advanced Guide to Trade Policy
    Analysis, WTO and UNCTAD, 2016 (CC BY 4.0). The defaults give its 28,152 rows.

    Parameters
    ----------
    every : int, default=4
        Keep one year in this many, from 1986.
    domestic : bool, default=False
        Keep each country's trade with itself.
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data``, a DataFrame with the labels exporter, importer, year and pair (the
        same in both directions) and the features log_distance, contiguous,
        common_language and colony; and ``target``, the flows.

    Examples
    --------
    >>> fetch_trade().data.shape  # doctest: +SKIP
    (28152, 8)
    """
    table = pd.read_stata(_FILE.fetch(data_home))
    kept = ((table.year - 1986) % every == 0) & (
        domestic | (table.exporter != table.importer)
    )
    table = table[kept].reset_index(drop=True)
    data = table[["exporter", "importer"]].assign(
        year=table.year.astype(int),
        pair=table.pair_id.astype(int),
        log_distance=np.log(table.DIST.astype(float)),
        contiguous=table.CNTG.astype(int),
        common_language=table.LANG.astype(int),
        colony=table.CLNY.astype(int),
    )
    return Bunch(data=data, target=table.trade.astype(float))
