"""Measures of a fitted map."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import mean_squared_error
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import MetadataRequest

from skuot._sklearn import WeightedScorer
from skuot._validation import check_weights

__all__ = ["SemiDualScorer", "map_error"]


def map_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    r"""The percentage of the true images' variance that a map leaves unexplained.

    This is L2-UVP, :math:`100\, E|\hat T(x) - T(x)|^2 / \mathrm{Var}\, T(x)`. It is 0
    for the true map, and 100 for the map to the target's mean.

    Parameters
    ----------
    y_true : array-like of shape (n_samples, n_features)
        The true images of some source points.
    y_pred : array-like of shape (n_samples, n_features)
        Their images under the map.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each point.

    Returns
    -------
    float
        Lower is better.

    Examples
    --------
    >>> from skuot.metrics import map_error
    >>> map_error([[-1, 0], [1, 0]], [[-1, 0.5], [1, 0.5]])
    25.0
    """
    truth = check_array(y_true, dtype=np.float64, input_name="y_true")
    weights = None
    if sample_weight is not None:
        weights = check_weights(sample_weight, len(truth), "sample_weight")
    means = np.average(truth, axis=0, weights=weights)
    error, variance = (
        mean_squared_error(truth, other, sample_weight=weights)
        for other in (y_pred, np.broadcast_to(means, truth.shape))
    )
    if not np.ptp(truth, axis=0).any() or not variance:
        raise ValueError("y_true has no variance to explain.")
    return float(100 * error / variance)


class SemiDualScorer(WeightedScorer):
    """Minus the held-out semi-dual, for the ``scoring`` argument of a search.

    It is a map's own ``score``, in a form that can stand beside other metrics. With
    metadata routing on it asks for ``sample_domain`` and both kinds of weight.

    Examples
    --------
    >>> from sklearn.model_selection import cross_validate
    >>> from skuot import SemiDualUOT
    >>> from skuot.datasets import make_transport
    >>> from skuot.metrics import SemiDualScorer
    >>> data = make_transport(200, random_state=0)
    >>> scoring = {"semi_dual": SemiDualScorer(), "steps": lambda m, X, y: m.n_iter_}
    >>> X, y = data.source, data.target
    >>> results = cross_validate(SemiDualUOT(), X, y, scoring=scoring)
    >>> results["test_semi_dual"].shape
    (5,)
    """

    def __call__(
        self,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        **metadata: Any,
    ) -> float:
        """Score a fitted map, or a pipeline that ends in one."""
        if sample_weight is not None:
            metadata["sample_weight"] = sample_weight
        return estimator.score(X, y, **metadata)

    def get_metadata_routing(self) -> MetadataRequest:
        """The metadata that a search must pass on.

        Returns
        -------
        MetadataRequest
        """
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_weight", "target_weight", "sample_domain"):
            request.score.add_request(param=name, alias=True)
        return request
