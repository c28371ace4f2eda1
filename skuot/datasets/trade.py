"""Trade between countries."""

import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skuot.datasets._files import RemoteFile

_SOURCE = partial(
    RemoteFile,
    "wto_gravity",
    "pachadotdev/tradepolicy",
    "342a6553e67f53912212a35674e066f9344dd655",
)
_FILE = _SOURCE(
    "00-application-files/Chapter1/Datasets/Chapter1Application1.dta",
    "90f70f002e107cd91e4e2bed5e3dd9df535d555934c04fb86eec02995826eea6",
)
_AGREEMENTS = _SOURCE(
    "data/agtpa_applications.rda",
    "b12e7e336d5d444aba1e38014a8776ccee58c9110d8dcf6d50fe0a4195375610",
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
    table = pd.read_stata(_FILE.fetch(data_home)).rename(columns=str.lower)
    return _bunch(table, every, domestic, [])


def fetch_trade_agreements(
    *,
    every: int = 4,
    domestic: bool = True,
    data_home: str | os.PathLike[str] | None = None,
) -> Bunch:
    """The panel of :func:`fetch_trade`, with regional trade agreements.

    From Yotov, Piermartini, Monteiro and Larch, An Advanced Guide to Trade Policy
    Analysis, WTO and UNCTAD, 2016 (CC BY 4.0). The defaults give the 28,566 rows behind
    its estimates of the agreements' effects. Reading it needs the ``data`` extra.

    Parameters
    ----------
    every : int, default=4
        Keep one year in this many, from 1986.
    domestic : bool, default=True
        Keep each country's trade with itself.
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data``, a DataFrame with the columns of :func:`fetch_trade` and these dummies:
        international; rta, for an agreement in force; rta_lag4, rta_lag8 and rta_lag12,
        for one in force that many years before; and rta_lead4, for one in force four
        years on. ``target`` has the flows.

    Examples
    --------
    >>> fetch_trade_agreements().data.shape  # doctest: +SKIP
    (28566, 14)
    """
    import rdata

    frames: dict[str | bytes, Any] = {
        "tbl_df": rdata.conversion.DEFAULT_CLASS_MAP["data.frame"]
    }
    (table,) = rdata.read_rda(
        _AGREEMENTS.fetch(data_home), constructor_dict=frames
    ).values()
    table = table.rename(columns=str).astype({"exporter": str, "importer": str})
    table["international"] = table.exporter != table.importer
    dummies = ["international", "rta", "rta_lag4", "rta_lag8", "rta_lag12", "rta_lead4"]
    return _bunch(table, every, domestic, dummies)


def _bunch(
    table: pd.DataFrame, every: int, domestic: bool, dummies: list[str]
) -> Bunch:
    kept = ((table.year - 1986) % every == 0) & (
        domestic | (table.exporter != table.importer)
    )
    table = table[kept].reset_index(drop=True)
    data = table[["exporter", "importer"]].assign(
        year=table.year.astype(int),
        pair=table.pair_id.astype(int),
        log_distance=np.log(table.dist.astype(float)),
        contiguous=table.cntg.astype(int),
        common_language=table.lang.astype(int),
        colony=table.clny.astype(int),
        **{name: table[name].astype(int) for name in dummies},
    )
    return Bunch(data=data, target=table.trade.astype(float))
