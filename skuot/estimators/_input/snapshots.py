"""Reading stacked snapshots and their times."""

from math import comb
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from skuot._sample import Sample, group_rows
from skuot._typing import Array
from skuot._validation import check_aligned, check_times, check_weights, refuse_anndata
from skuot.inverse.jko.lineages import Lineages, step_variance
from skuot.inverse.jko.snapshots import count_observations

MOST_LOG_GROWTH = 50
MOST_TERMS = 10_000
MOST_FEATURE_VALUES = 10**9


def read_rows(
    estimator: BaseEstimator, X: ArrayLike, y: Any, sample_weight: Any, reset: bool
) -> tuple[Array, Array, Array]:
    """The points, and the time and weight of each."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None. It is the time of each row of X."
        )
    check_aligned(X, y=y, sample_weight=sample_weight)
    refuse_anndata(X, "X")
    x = validate_data(estimator, X, reset=reset, dtype=np.float64, order="C")
    stamps, weights = column_or_1d(check_times(y, "y"), warn=True), np.ones(len(x))
    if len(stamps) != len(x):
        raise ValueError(f"X has {len(x)} rows and y has {len(stamps)} times.")
    if sample_weight is not None:
        weights = check_weights(sample_weight, len(x), "sample_weight")
    return x, stamps, weights


def group_by_time(stamps: Array, weights: Array) -> tuple[Array, list[Array]]:
    """The times in order, and the rows of positive weight at each."""
    kept = np.flatnonzero(weights)
    times, groups = group_rows(stamps[kept])
    if len(times) < 2:
        raise ValueError(
            f"y holds a single snapshot, of n_samples={len(kept)} at time "
            f"{times[0]:g}, and a flow needs two. In a search, use "
            "skuot.model_selection.SnapshotKFold."
        )
    return times, [kept[rows] for rows in groups]


def check_distinct(times: Array, samples: list[Sample]) -> None:
    """Refuse a later snapshot of one point, the sign of times that are all distinct."""
    for time, sample in zip(times[1:], samples[1:], strict=True):
        if len(sample.points) < 2:
            raise ValueError(
                f"The snapshot at time {time:g} has only one distinct point. The rows "
                "of a snapshot must share their time exactly."
            )
        if sample.weights.max() > (1 - 1e-4) * sample.weights.sum():
            raise ValueError(
                f"One point has over 99.99% of the weight of the snapshot at time "
                f"{time:g}, which leaves it no shape to fit. Check sample_weight."
            )


def read_snapshots(
    estimator: BaseEstimator, X: ArrayLike, y: Any, sample_weight: Any, reset: bool
) -> tuple[Array, list[Sample]]:
    """The times in order, and the points of each."""
    x, stamps, weights = read_rows(estimator, X, y, sample_weight, reset)
    times, groups = group_by_time(stamps, weights)
    samples = [Sample.of(x[rows], weights[rows]) for rows in groups]
    if reset:
        check_distinct(times, samples)
    return times, samples


def read_growth(X: ArrayLike, growth: Any, n_rows: int, longest: float) -> Array:
    """A prior growth rate for each row."""
    check_aligned(X, growth=growth)
    if growth is None or isinstance(growth, Real):
        growth = np.full(n_rows, growth or 0.0)
    rates = check_array(growth, dtype=np.float64, ensure_2d=False, input_name="growth")
    if rates.shape != (n_rows,):
        raise ValueError(
            f"growth must be a number or have shape ({n_rows},); got {rates.shape}."
        )
    if (exponent := np.abs(rates).max() * longest) > MOST_LOG_GROWTH:
        raise ValueError(
            f"growth would multiply or divide a cell by exp({exponent:.3g}) in one "
            "step. It is a rate per unit of y: check that their units agree."
        )
    return rates


def read_stops(times: ArrayLike | None, fitted: Array) -> Array:
    """The times of a trajectory."""
    stops = fitted if times is None else check_times(times, "times")
    if stops.ndim != 1 or not len(stops) or (np.diff(stops) <= 0).any():
        raise ValueError("times must be a list of increasing numbers.")
    return stops


def check_size(
    samples: list[Sample], function: Any, degree: int, n_centres: int
) -> None:
    """Refuse a basis that would not fit in memory."""
    d, n = samples[0].points.shape[1], sum(len(sample.points) for sample in samples)
    size = comb(d + degree, degree) - 1 + min(n_centres, n)
    if function is not None:
        size = np.size(function(samples[1].points[:1].copy()))
    if size > MOST_TERMS or size * n > MOST_FEATURE_VALUES:
        raise ValueError(
            f"{size:,} terms at {n:,} points are past the limits of {MOST_TERMS:,} "
            f"terms and {MOST_FEATURE_VALUES:,} values. Reduce the dimension, degree "
            "or n_centres."
        )


def default_epsilon(samples: list[Sample], lineages: Lineages) -> float:
    """About the squared distance over which a lineage's density can be resolved."""
    d = samples[0].points.shape[1]
    variances = list(map(step_variance, samples, samples[1:], lineages))
    n = np.mean([count_observations(sample.weights) for sample in samples])
    # x·y varies by √d variances, and a far smaller ε leaves each point one partner.
    factor = np.clip(d / 4 * n ** (-2 / (d + 4)), 0.02, np.sqrt(d) / 1.5)
    return float(np.mean(variances) * factor)
