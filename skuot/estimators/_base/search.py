"""What the searches for a cost's penalty share: their strengths and their folds."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_array, check_random_state, column_or_1d

from skuot._progress import Progress
from skuot._sklearn import Interval
from skuot._typing import Array
from skuot._validation import COUNT
from skuot.inverse.loss import Loss
from skuot.inverse.solvers.sista import Sista
from skuot.penalties import Norm, Support

PATH: dict[str, list[Any]] = {
    "alphas": [COUNT, "array-like"],
    "eps": [Interval(Real, 0, 1, closed="right")],
    "cv": ["cv_object"],
    "n_jobs": [Integral, None],
    "random_state": ["random_state"],
}
_MOST_REPEATS = 10**6


class Search(Protocol):
    """The parameters of a search."""

    alphas: Any
    eps: float
    cv: Any
    random_state: Any
    tol: float
    max_iter: int


def alpha_grid(
    search: Search, loss: Loss, norm: Norm, weights: Array, start: Array | None = None
) -> Array:
    """The strengths given, falling; or that many from the least that fits zero."""
    if np.ndim(search.alphas):
        given = check_array(
            search.alphas, dtype=float, ensure_2d=False, input_name="alphas"
        )
        if given.ndim != 1 or given.min() < 0:
            raise ValueError("alphas must be a count, or non-negative numbers.")
        return np.sort(given)[::-1]
    size, solver = len(weights), Sista(loss, start)
    zero = Support(np.arange(len(loss.metric.scale)) >= size)
    solver.solve(zero, search.tol, Progress(search.max_iter))
    state = loss(solver.state.point)
    largest = norm.dual(state.gradient[len(state.potentials) :][:size] / weights)
    return (largest * (1 + 1e-6) or 1.0) * np.geomspace(1, search.eps, search.alphas)


def split_weights(
    search: Search, X: Any, y: Array, weights: Array, counts: bool, groups: Any
) -> Iterator[tuple[Array, Array]]:
    """Each fold's weights for training and for testing.

    If the weights are ``counts``, K-fold splits the repeats that a row stands for.
    """
    cv: Any = 5 if search.cv is None else search.cv
    n = len(weights)
    if groups is not None:
        groups = column_or_1d(np.asarray(groups))
        if len(groups) != n or pd.isna(groups).any():
            raise ValueError(
                f"groups needs a label, not NaN, for each of the {n} rows."
            )
    if isinstance(cv, Integral):
        kind = KFold if groups is None else GroupKFold
        cv = kind(cv, shuffle=True, random_state=search.random_state)
    rows, units = np.arange(n), np.ones(n)
    if counts and type(cv) is KFold and weights.max() >= 1.5:
        units = np.where(weights > 0, np.clip(np.round(weights), 1, 1e15), 0)
        if units.sum() > max(_MOST_REPEATS, 2 * n):
            yield from _draw(search, weights, units, cv.n_splits)
            return
        X = y = rows = np.repeat(rows, units.astype(int))
    each = weights / np.maximum(units, 1)
    for train, test in check_cv(cv).split(X, y, groups):
        yield (
            each * np.bincount(rows[train], minlength=n),
            each * np.bincount(rows[test], minlength=n),
        )


def _draw(
    search: Search, weights: Array, units: Array, n_folds: int
) -> Iterator[tuple[Array, Array]]:
    """Deal each repeat to a random fold, without listing the repeats."""
    seed = check_random_state(search.random_state).randint(2**31)
    shares = np.full(n_folds, 1 / n_folds)
    dealt = np.random.default_rng(seed).multinomial(units.astype(np.int64), shares)
    each = weights / np.maximum(units, 1)
    for held_out in dealt.T:
        yield each * (units - held_out), each * held_out
