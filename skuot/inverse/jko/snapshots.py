"""Sizes, parts and axes of weighted snapshots, and the distances between them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from skuot._sample import Sample, effective_size
from skuot._typing import Array

MOST_SCORED_POINTS = 4000
# A point is stray if it is this many times farther out than nine tenths of the mass,
# and has fewer than this many others near it.
_FAR, _COMPANY = 4.0, 8
_MOST_STRAYS = 2000


def count_observations(weights: Array) -> float:
    """Their sum if they are counts; if they are shares, the size that is as precise."""
    return float(max(weights.sum(), effective_size(weights)))


def covariance(features: Array, shares: Array) -> Array:
    """Of (p, n) features."""
    rooted = (features - (features @ shares)[:, None]) * np.sqrt(shares)
    return rooted @ rooted.T


def principal_axes(points: Array, weights: Array) -> Array:
    """As columns, the widest first."""
    return np.linalg.eigh(covariance(points.T, weights / weights.sum()))[1][:, ::-1]


class Part(NamedTuple):
    """Rows that stand for a sample."""

    rows: Array
    weights: Array


def thinned(weights: Array, most: int) -> Part:
    """At most so many rows, at even steps of the cumulative weight."""
    shares = weights / weights.sum()
    if len(weights) <= most:
        index = np.flatnonzero(shares > 1e-6 / len(shares))
        return Part(index, shares[index])
    drawn = np.searchsorted(np.cumsum(shares), (np.arange(most) + 0.5) / most)
    index, counts = np.unique(drawn, return_counts=True)
    return Part(index, counts / most)


def find_strays(sample: Sample) -> Array:
    """The points that lie alone, far from all the rest."""
    x, weights = sample.points, sample.weights
    if len(x) <= _COMPANY:
        return np.empty(0, np.int64)
    inner = np.ones(len(x), bool)
    for _ in range(3):
        centre = np.average(x[inner], axis=0, weights=weights[inner])
        radii = np.linalg.norm(x - centre, axis=1)
        radius = np.quantile(radii, 0.9, weights=weights, method="inverted_cdf")
        radius = max(radius, np.median(radii))
        inner = radii <= radius
    far = np.flatnonzero(radii > _FAR * radius)
    far = far[np.argsort(-radii[far])[:_MOST_STRAYS]]
    company = (cdist(x[far], x[far]) < _FAR * radius / 2).sum(axis=1)
    return far[company <= _COMPANY]


def without_strays(sample: Sample) -> Sample:
    """The rest of its points."""
    if not len(strays := find_strays(sample)):
        return sample
    return Sample.of(
        np.delete(sample.points, strays, 0), np.delete(sample.weights, strays)
    )


def scored_part(sample: Sample) -> tuple[Array, Array]:
    """The points and shares of a sample, or of a fixed random part of a large one."""
    rows = np.random.default_rng(0).permutation(len(sample.points))[:MOST_SCORED_POINTS]
    return sample.points[rows], sample.weights[rows] / sample.weights[rows].sum()


def wasserstein(x: Array, a: Array, y: Array, b: Array) -> float:
    """The exact W1 distance, with each side scaled to mass one."""
    import ot  # It imports every array library that it finds, which takes seconds.

    distances = cdist(x, y)
    unit = distances.max() or 1.0
    distances /= unit
    return float(unit * ot.emd2(a / a.sum(), b / b.sum(), distances, numItermax=10**9))


def sliced_distance(x: Array, a: Array, y: Array, b: Array) -> float:
    """The root mean square of W1 along fixed directions, scaled so a shift is exact."""
    d, rng = x.shape[1], np.random.default_rng(0)
    frames = np.linalg.qr(rng.normal(size=(-(-16 // d), d, d))).Q
    lines = frames.reshape(-1, d) @ np.vstack([x, y]).T
    order = np.argsort(lines, axis=1)
    excess = np.cumsum(np.r_[a / a.sum(), -b / b.sum()][order], axis=1)[:, :-1]
    gaps = np.diff(np.take_along_axis(lines, order, axis=1))
    return float(np.sqrt(d * ((np.abs(excess) * gaps).sum(axis=1) ** 2).mean()))
