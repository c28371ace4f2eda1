"""Reading stacked snapshots and their times."""

from math import comb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from skuot._sample import Sample
from skuot._typing import Array
from skuot._validation import check_times, check_weights
from skuot.inverse.jko.loss import count_observations
from skuot.inverse.metric import moments

MOST_TERMS = 10_000
MOST_FEATURE_VALUES = 10**9


def read_snapshots(
    estimator: BaseEstimator, X: ArrayLike, y: Any, sample_weight: Any, reset: bool
) -> tuple[Array, list[Sample]]:
    """The times in order, and the points of each."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None. It is the time of each row of X."
        )
    x = validate_data(estimator, X, reset=reset, dtype=np.float64, order="C")
    stamps, weights = column_or_1d(check_times(y, "y"), warn=True), np.ones(len(x))
    if len(stamps) != len(x):
        raise ValueError(f"X has {len(x)} rows and y has {len(stamps)} times.")
    if sample_weight is not None:
        weights = check_weights(sample_weight, len(x), "sample_weight")
    order = np.flatnonzero(weights)
    order = order[np.argsort(stamps[order], kind="stable")]
    times, starts = np.unique(stamps[order], return_index=True)
    if len(times) < 2:
        raise ValueError(
            f"y holds a single snapshot, of n_samples={len(order)} at time "
            f"{times[0]:g}, and a flow needs two. In a search, use "
            "skuot.model_selection.SnapshotKFold."
        )
    samples = [
        Sample.of(x[rows], weights[rows]) for rows in np.split(order, starts[1:])
    ]
    for time, sample in zip(times[1:], samples[1:], strict=True):
        if reset and len(sample.points) < 2:
            raise ValueError(
                f"The snapshot at time {time:g} has only one distinct point. The rows "
                "of a snapshot must share their time exactly."
            )
    return times, samples


def check_size(samples: list[Sample], degree: int, n_centres: int) -> None:
    """Refuse a basis that would not fit in memory."""
    d, n = samples[0].points.shape[1], sum(len(sample.points) for sample in samples)
    size = comb(d + degree, degree) - 1 + min(n_centres, n)
    if size > MOST_TERMS or size * n > MOST_FEATURE_VALUES:
        raise ValueError(
            f"{size:,} terms at {n:,} points are past the limits of {MOST_TERMS:,} "
            f"terms and {MOST_FEATURE_VALUES:,} values. Reduce the dimension, degree "
            "or n_centres."
        )


def default_epsilon(samples: list[Sample]) -> float:
    """About the squared distance over which a snapshot's density can be resolved."""
    d = samples[0].points.shape[1]
    variances = np.array([moments(sample)[1].mean() for sample in samples])
    variances[0] = variances[0] or variances[1]
    variance = np.sqrt(variances[:-1] * variances[1:]).mean()
    n = np.mean([count_observations(sample.weights) for sample in samples])
    return float(variance * np.clip(d / 4 * n ** (-2 / (d + 4)), 0.02, 0.5))
