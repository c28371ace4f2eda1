"""Samples whose optimal map is known, because they are built from it.

The gradient of a convex f is optimal between any law and its image. Dividing the two
laws' weights by exp((f - q) / ρ) and exp((f* - q) / ρ) makes it optimal for the
unbalanced problem with KL penalties of strength ρ.
"""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.utils import Bunch, check_random_state

from skuot._sklearn import Interval, StrOptions, validate_params
from skuot._typing import Array
from skuot.pairwise.products import half_squared_norm

Truth = Callable[[Array], tuple[Array, Array]]
_COUNT = Interval(Integral, 1, None, closed="left")
_COMMON = {
    "n_samples": [_COUNT],
    "n_features": [_COUNT],
    "n_target": [_COUNT, None],
    "rho": [Interval(Real, 0, np.inf, closed="right")],
    "random_state": ["random_state"],
}


def _linear(matrix: Array, shift: Array, x: Array) -> tuple[Array, Array]:
    images = x @ matrix
    return np.einsum("ij,ij->i", x, images / 2 + shift), images + shift


def _separable(centres: Array, x: Array) -> tuple[Array, Array]:
    t = 2 * (x - centres)
    values = half_squared_norm(x) / 2 + np.logaddexp(t, -t).sum(axis=1) / 2
    return values, x / 2 + np.tanh(t)


def _clusters(slopes: Array, x: Array) -> tuple[Array, Array]:
    scores = 3 * (x @ slopes.T)
    values = half_squared_norm(x) / 2 + logsumexp(scores, axis=1) / 3
    return values, x / 2 + softmax(scores, axis=1) @ slopes


def _cone(norm: str, x: Array) -> tuple[Array, Array]:
    if norm == "l1":
        return half_squared_norm(x) + np.abs(x).sum(axis=1), x + np.sign(x)
    lengths = np.linalg.norm(x, axis=1)
    return half_squared_norm(x) + lengths, x + x / np.maximum(lengths, 1e-300)[:, None]


def _part(truth: Truth, index: int, X: Array) -> Array:
    return truth(np.asarray(X, dtype=float))[index]


def _problem(truth: Truth, x: Array, preimages: Array, rho: float) -> Bunch:
    values, y = truth(preimages)
    conjugates = np.einsum("ij,ij->i", preimages, y) - values
    return Bunch(
        source=x,
        target=y,
        source_weight=np.exp((half_squared_norm(x) - truth(x)[0]) / rho) / len(x),
        target_weight=np.exp((half_squared_norm(y) - conjugates) / rho) / len(y),
        potential=partial(_part, truth, 0),
        transport=partial(_part, truth, 1),
    )


@validate_params(
    {
        **_COMMON,
        "kind": [StrOptions({"linear", "separable", "clusters"})],
        "outliers": [Interval(Real, 0, 1, closed="left")],
    },
    prefer_skip_nested_validation=True,
)
def make_transport(
    n_samples: int = 1000,
    n_features: int = 2,
    *,
    kind: str = "clusters",
    n_target: int | None = None,
    rho: float = np.inf,
    outliers: float = 0.0,
    random_state: Any = None,
) -> Bunch:
    """Draw a standard normal source, and an independent sample of its image.

    Parameters
    ----------
    n_samples : int, default=1000
        The size of the source.
    n_features : int, default=2
        The dimension.
    kind : {"linear", "separable", "clusters"}, default="clusters"
        The map: stretches from 1/2 to 2 along random axes, a different S-curve in each
        coordinate, or a split into four clusters.
    n_target : int, default=None
        The size of the target, if it is not ``n_samples``.
    rho : float, default=inf
        If finite, the weights make the map optimal for this ``rho`` and KL penalties.
    outliers : float, default=0.0
        The share of the target, its last rows, that is moved to a far cluster with no
        counterpart in the source. The map is then optimal only in so far as ``rho``
        lets that cluster be ignored.
    random_state : int, RandomState or None, default=None
        Seeds the map and the samples.

    Returns
    -------
    Bunch
        ``source``, ``target``, their ``source_weight`` and ``target_weight``, and the
        true ``transport`` and ``potential`` as functions of an array of points.

    Examples
    --------
    >>> from skuot.datasets import make_transport
    >>> data = make_transport(100, 3, n_target=80, random_state=0)
    >>> data.target.shape, data.transport(data.source).shape
    ((80, 3), (100, 3))
    """
    rng, d = check_random_state(random_state), n_features
    truth: Truth
    if kind == "linear":
        axes = np.linalg.qr(rng.normal(size=(d, d))).Q
        matrix = (axes * np.geomspace(2, 0.5, d)) @ axes.T
        truth = partial(_linear, matrix, rng.normal(size=d) / np.sqrt(d))
    elif kind == "separable":
        truth = partial(_separable, rng.uniform(-0.5, 0.5, d))
    else:
        slopes = rng.normal(size=(4, d))
        slopes -= slopes.mean(axis=0)
        truth = partial(_clusters, 2 * slopes / np.linalg.norm(slopes, axis=1)[:, None])
    x, preimages = (rng.normal(size=(n, d)) for n in (n_samples, n_target or n_samples))
    data = _problem(truth, x, preimages, rho)
    if count := round(outliers * len(preimages)):
        direction = rng.normal(size=d)
        centre = (10 + 2 * np.sqrt(d)) * direction / np.linalg.norm(direction)
        data.target[-count:] = centre + rng.normal(size=(count, d)) / 2
        data.target_weight[-count:] = 1 / len(preimages)
    return data


@validate_params(
    {**_COMMON, "norm": [StrOptions({"l1", "l2"})]}, prefer_skip_nested_validation=True
)
def make_cone_transport(
    n_samples: int = 400,
    n_features: int = 6,
    *,
    norm: str = "l2",
    n_target: int | None = None,
    rho: float = 5.0,
    random_state: Any = None,
) -> Bunch:
    """Draw Vacher and Vialard's unbalanced problem, with potential ‖x‖ + ‖x‖² / 2.

    The source is uniform on the unit cube around the origin, where the map jumps.

    Parameters
    ----------
    n_samples : int, default=400
        The size of the source.
    n_features : int, default=6
        The dimension.
    norm : {"l1", "l2"}, default="l2"
        Which norm ``|x|`` is; their paper does not say.
    n_target : int, default=None
        The size of the target, if it is not ``n_samples``.
    rho : float, default=5.0
        The weights make the map optimal for this ``rho`` and KL penalties.
    random_state : int, RandomState or None, default=None
        Seeds the samples.

    Returns
    -------
    Bunch
        As :func:`make_transport`.

    Examples
    --------
    >>> from skuot.datasets import make_cone_transport
    >>> make_cone_transport(n_features=2).transport([[0.3, 0.4]])
    array([[0.9, 1.2]])
    """
    rng, sizes = check_random_state(random_state), (n_samples, n_target or n_samples)
    x, preimages = (rng.uniform(-0.5, 0.5, (n, n_features)) for n in sizes)
    return _problem(partial(_cone, norm), x, preimages, rho)
