"""The covariance of a cost fitted to flows: robust, or clustered in any ways."""

from functools import reduce
from itertools import combinations

import numpy as np

from skuot._typing import Array
from skuot.inverse.curvature import invert
from skuot.inverse.gravity import kernels
from skuot.inverse.gravity.flows import Flows
from skuot.inverse.gravity.table import combine, level_sums, weighted_products
from skuot.inverse.loss import DualState
from skuot.pairwise.products import inner

_ACCURACY = 1e-5


def count_clusters(flows: Flows) -> list[int]:
    """How many of each grouping's clusters the fit uses."""
    counts = (
        kernels.count_levels(own[None], flows.used, int(own.max()) + 1)
        for own in flows.data.clusters
    )
    return [int(np.count_nonzero(own)) for own in counts]


def sandwich(
    flows: Flows, dual: DualState, n_clusters: list[int]
) -> tuple[Array, bool]:
    """With the factor G / (G - 1) (N - 1) / (N - K), for the fewest clusters G.

    It is infinite if nothing is left to estimate it from. Also returns whether the
    groupings' overlap had to be left in, to keep the variances positive.
    """
    data, table = flows.data, flows.table
    fitted, left = flows.costs.shares(dual), flows.costs.features.copy()
    table.demean(left, fitted, _ACCURACY)
    bread = invert(weighted_products(left, left, fitted))
    residuals = np.subtract(flows.shares, fitted, out=fitted)
    repeats = None
    if data.frequency and data.weights is not None:
        repeats = table.take(data.weights)
    n = len(residuals) if repeats is None else repeats.sum()
    clusters = [table.take(own) for own in data.clusters]
    groups = min(n_clusters, default=n)
    spare = n - len(left) - _count_effects(flows, clusters)
    if spare <= 0 or groups < 2:
        return np.full_like(bread, np.inf), False
    factor = groups / (groups - 1) * (n - 1) / spare
    if not clusters:
        squares = residuals**2 / (1.0 if repeats is None else repeats)
        meat = weighted_products(left, left, squares)
        return factor * bread @ meat @ bread, False
    left *= residuals
    terms = []
    for k in range(1, len(clusters) + 1):
        meat = np.sum([_meat(left, ways) for ways in combinations(clusters, k)], axis=0)
        terms.append((-1) ** (k + 1) * factor * bread @ meat @ bread)
    covariance = np.sum(terms, axis=0)
    if len(terms) > 1 and (np.diag(covariance) <= 0).any():
        return terms[0], True
    return covariance, False


def _meat(scores: Array, groupings: tuple[Array, ...]) -> Array:
    """The squared sums of the scores, within the intersections of these groupings."""
    codes = reduce(lambda left, right: combine(left, right)[0], groupings)
    codes, size = codes.astype(np.uint32, copy=False), int(codes.max()) + 1
    sums = np.empty((len(scores), size))
    for total, score in zip(sums, scores, strict=True):
        total[:] = level_sums(codes, score, size)
    return inner(sums, sums)


def _count_effects(flows: Flows, clusters: list[Array]) -> int:
    """Those that are free, and not nested in the clusters of some grouping."""
    codes, table = flows.data.codes, flows.table
    blocs = kernels.link(codes[0], codes[1], flows.used, table.size)
    origins = np.flatnonzero(table.counts[: table.bounds[1]])
    count = table.n_levels.sum() - len(np.unique(blocs[origins])) - (len(codes) - 2)
    for own, n_levels in zip(codes, table.n_levels, strict=True):
        if any(kernels.nested(own, way, table.order, table.size) for way in clusters):
            count -= n_levels - 1
    return max(int(count), 1)
