"""Matched pairs: generated with a known cost, and published couples."""

import os
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, check_array, check_random_state, check_scalar

from skuot._typing import Array
from skuot.datasets._files import RemoteFile
from skuot.inverse.gaussian import joint_covariance

_HUSBANDS, _WIVES = (
    RemoteFile(
        "dupuy_galichon",
        "math-econ-code/mec_optim_2021-01",
        "94e386dc7668e42d261bd12fdadf15dd92ef8549",
        f"data_mec_optim/marriage_personality-traits/{name}",
        sha256,
    )
    for name, sha256 in (
        (
            "Xvals.csv",
            "d4e006ab5da429b42ce11030f560af1f67d07178cad123a03f220bdeaaccddf1",
        ),
        (
            "Yvals.csv",
            "e99e148ef0e9c2548f278e5d6d5b7bd8cd24100670366b5c2879881bea08992e",
        ),
    )
)
_MARRIAGES, _SINGLES = (
    _HUSBANDS._replace(
        folder="choo_siow",
        path=f"data_mec_optim/marriage-ChooSiow/{name}",
        sha256=sha256,
    )
    for name, sha256 in (
        (
            "marr.txt",
            "8d5b8ddadf6a707274a03406cc7be768ab0ec57630c1ab01a74e2eb861620a28",
        ),
        (
            "n_singles.txt",
            "c9ff4ab9c49f1d85bef4b9447ef33b2d151f349d5acd4fc19f7061381e0466e6",
        ),
    )
)
_TRAITS = [
    "education",
    "height",
    "bmi",
    "health",
    "conscientiousness",
    "extraversion",
    "agreeableness",
    "emotional_stability",
    "autonomy",
    "risk_aversion",
]


def make_gaussian_matches(
    n_samples: int = 1000,
    n_features: int | tuple[int, int] = 5,
    *,
    coef: ArrayLike | None = None,
    n_nonzero: int | None = None,
    rank: int | None = None,
    x_covariance: ArrayLike | None = None,
    y_covariance: ArrayLike | None = None,
    epsilon: float = 1.0,
    random_state: Any = None,
) -> tuple[Array, Array, Array]:
    """Exact draws from the entropic plan between two Gaussians at cost xᵀθy.

    Parameters
    ----------
    n_samples : int, default=1000
    n_features : int or (int, int), default=5
        The number of traits on each side. Ignored if ``coef`` is given.
    coef : array-like of shape (d_x, d_y), optional
        θ. Give at most one of ``coef``, ``n_nonzero`` and ``rank``.
    n_nonzero : int, optional
        Draw a θ with this many entries, of sizes 0.5 to 1. The default is as many as
        the narrower side has traits.
    rank : int, optional
        Draw a θ with this many singular values, of sizes 0.5 to 1.
    x_covariance, y_covariance : array-like, optional
        Of the two marginals; the identity by default.
    epsilon : float, default=1.0
    random_state : int, RandomState or None

    Returns
    -------
    X : ndarray of shape (n_samples, d_x)
    y : ndarray of shape (n_samples, d_y)
    coef : ndarray of shape (d_x, d_y)

    Examples
    --------
    >>> X, y, coef = make_gaussian_matches(100, (4, 3), n_nonzero=2, random_state=0)
    >>> X.shape, y.shape, int((coef != 0).sum())
    ((100, 4), (100, 3), 2)
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(epsilon, "epsilon", Real, min_val=0, include_boundaries="neither")
    if sum(given is not None for given in (coef, n_nonzero, rank)) > 1:
        raise ValueError("Give at most one of coef, n_nonzero and rank.")
    rng = check_random_state(random_state)
    shape = np.broadcast_to(n_features, 2).tolist()
    if coef is not None:
        theta = check_array(coef, dtype=float, copy=True, input_name="coef")
    elif rank is not None:
        check_scalar(rank, "rank", Integral, min_val=0, max_val=min(shape))
        left, right = (
            np.linalg.qr(rng.normal(size=(d, d)))[0][:, :rank] for d in shape
        )
        theta = left * rng.uniform(0.5, 1, rank) @ right.T
    else:
        theta, count = np.zeros(shape), min(shape) if n_nonzero is None else n_nonzero
        check_scalar(count, "n_nonzero", Integral, min_val=0, max_val=theta.size)
        entries = rng.uniform(0.5, 1, count) * rng.choice([-1, 1], count)
        theta.flat[rng.choice(theta.size, count, replace=False)] = entries
    covariance = joint_covariance(theta / epsilon, x_covariance, y_covariance)
    pairs = (
        rng.normal(size=(n_samples, len(covariance))) @ np.linalg.cholesky(covariance).T
    )
    return pairs[:, : len(theta)].copy(), pairs[:, len(theta) :].copy(), theta


def fetch_marriage(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """1,158 Dutch couples, with ten traits of each spouse.

    From Dupuy and Galichon, "Personality traits and the marriage market", Journal of
    Political Economy 122(6), 2014. The files state no licence.

    Parameters
    ----------
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``husbands`` and ``wives``: DataFrames in which row i is one couple.

    Examples
    --------
    >>> fetch_marriage().husbands.shape  # doctest: +SKIP
    (1158, 10)
    """
    husbands, wives = (
        pd.read_csv(file.fetch(data_home), header=0, names=_TRAITS, dtype=float)
        for file in (_HUSBANDS, _WIVES)
    )
    return Bunch(husbands=husbands, wives=wives)


def fetch_marriage_by_age(
    *, n_ages: int = 60, data_home: str | os.PathLike[str] | None = None
) -> Bunch:
    """US marriages by the spouses' ages, with those who stayed single.

    From Choo and Siow, "Who marries whom and why", Journal of Political Economy 114(1),
    2006. The files state no licence.

    Parameters
    ----------
    n_ages : int, default=60
        How many years of age to keep, from 16.
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``men`` and ``women``, DataFrames with the column age, and ``counts``. Row i of
        the three is the couples of two ages or, if one side is NaN, the singles of one.

    Examples
    --------
    >>> fetch_marriage_by_age(n_ages=25).counts.shape  # doctest: +SKIP
    (675,)
    """
    check_scalar(n_ages, "n_ages", Integral, min_val=1, max_val=60)
    couples = np.loadtxt(_MARRIAGES.fetch(data_home))[:n_ages, :n_ages]
    singles = np.loadtxt(_SINGLES.fetch(data_home))[:n_ages]
    ages, nobody = 16.0 + np.arange(n_ages), np.full(n_ages, np.nan)
    return Bunch(
        men=pd.DataFrame({"age": np.r_[ages.repeat(n_ages), ages, nobody]}),
        women=pd.DataFrame({"age": np.r_[np.tile(ages, n_ages), nobody, ages]}),
        counts=pd.Series(np.r_[couples.ravel(), singles.T.ravel()], name="count"),
    )
