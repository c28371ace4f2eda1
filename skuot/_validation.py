"""Checks of arguments that several estimators share."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from skuot._sklearn import Interval, StrOptions, check_feature_names_in
from skuot._typing import Array
from skuot.pairwise import DEVICES

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0, np.inf, closed="right")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
DEVICE = StrOptions(set(DEVICES))


def feature_names(estimator: BaseEstimator) -> list[str]:
    """Those of the columns seen in ``fit``, or else x0, x1 and so on."""
    return list(check_feature_names_in(estimator))


def check_weights(weights: ArrayLike, n_rows: int, name: str) -> Array:
    """One finite, non-negative float64 weight a row, not all zero."""
    if np.ndim(weights := _as_array(weights, name)) != 1 or len(weights) != n_rows:
        raise ValueError(
            f"{name} must have shape ({n_rows},), one a row; got {weights.shape}."
        )
    if weights.min() < 0:
        raise ValueError(f"Negative values in {name}: weights are masses.")
    if not weights.any():
        raise ValueError(f"All weights in {name} are zero: there is no mass to fit.")
    return weights


def _as_array(values: ArrayLike, name: str) -> Array:
    return check_array(
        values, dtype=np.float64, ensure_2d=False, ensure_min_samples=0, input_name=name
    )


def check_rho(rho: float | ArrayLike) -> tuple[float, float]:
    """The source's and the target's rho, from one number or a pair."""
    pair = [rho, rho] if isinstance(rho, Real) else list(rho)  # type: ignore[arg-type]
    if len(pair) != 2 or not all(isinstance(r, Real) and r > 0 for r in pair):  # type: ignore[operator]
        raise ValueError(
            "rho must be a positive number or a (source, target) pair of them, with "
            f"inf for a hard constraint; got {rho!r}."
        )
    return float(pair[0]), float(pair[1])  # type: ignore[arg-type]


def check_times(times: Any, name: str) -> Array:
    """Finite numbers, as floats."""
    given = np.asarray(times)
    text = given.dtype == object and any(isinstance(t, str) for t in given.flat)
    problem = f"{name} must be numeric times, such as days since the start"
    if text or given.dtype.kind not in "iufbO" or times is None:
        raise ValueError(f"{problem}; got values such as {given.ravel()[:2].tolist()}.")
    try:
        values = given.astype(np.float64)
    except TypeError as error:
        raise ValueError(f"{problem}: {error}.") from error
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity: every row needs its time.")
    return values


def check_domain(sample_domain: ArrayLike, n_rows: int) -> Array:
    """Which rows are source rows. A scalar stands for all of them."""
    domain = np.asarray(sample_domain)
    if domain.dtype.kind not in "iuf":
        raise TypeError(
            "sample_domain must be numbers, >= 0 for source rows and < 0 for target "
            f"rows; got dtype {domain.dtype}. Booleans would all count as source."
        )
    if domain.ndim and domain.shape != (n_rows,):
        raise ValueError(
            f"sample_domain must be a scalar or have shape ({n_rows},); got "
            f"{domain.shape}."
        )
    if np.isnan(domain).any():
        raise ValueError("sample_domain contains NaN.")
    return np.broadcast_to(domain >= 0, n_rows)


def check_aligned(X: Any, **others: Any) -> None:
    """Refuse pandas objects that hold the rows of X in another order.

    Rows are paired by position, as in scikit-learn; pandas would pair them by label.
    """
    labelled = pd.Series | pd.DataFrame
    for name, other in others.items():
        if not (isinstance(X, labelled) and isinstance(other, labelled)):
            continue
        rows, own = X.index, other.index
        if len(own) == len(rows) and not own.equals(rows) and own.isin(rows).all():
            raise ValueError(
                f"The index of {name} has the labels of the rows that it describes, "
                f"but in another order. Pass {name}.loc[X.index] to pair them by "
                f"label, or {name}.to_numpy() to pair them by position."
            )


def refuse_anndata(X: Any, name: str) -> None:
    """It holds several tables, and only the user knows which one is meant."""
    if type(X).__name__ == "AnnData":
        raise TypeError(
            f"{name} is an AnnData object. Pass the table of coordinates in it, such "
            "as adata.obsm['X_pca'], and any labels from adata.obs."
        )
