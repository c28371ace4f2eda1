"""A table of flows as a market: Poisson regression with two sets of fixed effects."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.curvature import invert
from skuot.inverse.gravity.separation import linked_blocs, separating_mix
from skuot.inverse.gravity.table import Pairs, Table
from skuot.inverse.loss import DualState, Loss, Market, Population
from skuot.inverse.metric import COLLINEAR, Gram, Metric
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import solve_forward
from skuot.pairwise.products import inner, mix

# Features are demeaned roughly, and again exactly if little is left of one.
_ROUGH, _EXACT, _SUSPECT, _ABSORBED = 1e-4, 1e-12, 1e-4, 1e-14


def sort_pairs(origins: Array, destinations: Array) -> tuple[Pairs, Array]:
    """The distinct pairs of codes, and a row of the table for each."""
    coordinates = origins.astype(np.int32), destinations.astype(np.int32)
    matrix = coo_array((np.arange(len(origins)), coordinates)).tocsr()
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    return Pairs(rows, matrix.indices, matrix.shape), matrix.data


def _loss(
    table: Table, totals: tuple[Array, Array], observed: Array, metric: Metric
) -> Loss:
    market = Market(table, Population(totals[0]), Population(totals[1]), observed)
    return Loss([market], metric, every_column=True)


@dataclass(frozen=True)
class Equilibrium:
    """Fitted flows exp(origins_i + destinations_j - cost), and the totals they keep."""

    pairs: Pairs
    costs: Array
    totals: tuple[Array, Array]
    origins: Array
    destinations: Array

    def respond(
        self, rows: Array, columns: Array, costs: Array, tol: float, progress: Progress
    ) -> tuple[Array, SolverResult]:
        """The flows of these pairs, once those among the fitted have these costs."""
        pairs, width = self.pairs, np.int64(self.pairs.shape[1])
        keys, wanted = pairs.rows * width + pairs.columns, rows * width + columns
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        fitted, changed = keys[places] == wanted, self.costs.copy()
        changed[places[fitted]] = costs[fitted]
        changed -= self.origins[pairs.rows] + self.destinations[pairs.columns]
        loss = _loss(Table(pairs, changed[None]), self.totals, np.zeros(1), Metric())
        start = -np.log(self.totals[1] / self.totals[1].sum())
        estimate = solve_forward(loss, np.ones(1), tol, progress, start)
        (dual,) = estimate.state.duals
        origins = self.origins + dual.row_bias + np.log(self.totals[0].sum())
        destinations = self.destinations + dual.column_bias
        return np.exp(origins[rows] + destinations[columns] - costs), estimate


class Flows:
    """The pairs whose flow the marginals leave open, with demeaned features.

    ``features`` is (p, rows of the table), and ``order`` sorts it into ``pairs``.
    """

    def __init__(
        self, pairs: Pairs, order: Array, features: Array, flows: Array
    ) -> None:
        self.blocs = linked_blocs(pairs, flows[order] > 0)
        kept = self.blocs[0][pairs.rows] == self.blocs[1][pairs.columns]
        # Each origin's and destination's index here; -1 if it has no flow.
        self.indices = np.arange(pairs.shape[0]), np.arange(pairs.shape[1])
        if not kept.all():
            rows, columns, order = pairs.rows[kept], pairs.columns[kept], order[kept]
            self.indices = (
                _renumber(rows, pairs.shape[0]),
                _renumber(columns, pairs.shape[1]),
            )
            shape = int(self.indices[0].max() + 1), int(self.indices[1].max() + 1)
            pairs = Pairs(self.indices[0][rows], self.indices[1][columns], shape)
        self.pairs, self.order, flows = pairs, order, flows[order]
        self.totals = np.bincount(pairs.rows, flows), np.bincount(pairs.columns, flows)
        self.shares = flows / flows.sum()
        self.separated: tuple[Array, int] | None = None
        """Which features separate zero flows, and how many such flows."""

        # The last row, log flow, gives the first step of least squares as a start.
        stacked = np.empty((len(features) + 1, len(order)))
        np.take(features, order, axis=1, out=stacked[:-1])
        np.log(np.where(flows > 0, self.shares, 1.0), out=stacked[-1])
        self.centre = stacked[:-1, self.shares.argmax()].copy()
        stacked[:-1] -= self.centre[:, None]
        self._demean(stacked, self.shares, _ROUGH)
        if self._suspect:
            self._examine(stacked)
        table, metric = Table(pairs, self._left[:-1]), Metric(self.gram)
        observed = inner(self.shares[None], table.features)[0]
        self.table, self.loss = table, _loss(table, self.totals, observed, metric)

    def _demean(self, stacked: Array, weights: Array, accuracy: float) -> None:
        self._left, self._u, self._v = self.pairs.demean(stacked, weights, accuracy)
        moments = inner(self._left[:-1] * weights, self._left)
        gram, self._with_log_flow = moments[:, :-1], moments[:, -1]
        size = np.einsum("ke,ke,e->k", stacked[:-1], stacked[:-1], weights)
        kept = np.diag(gram) > _ABSORBED * size
        self.gram = Gram(gram * np.outer(kept, kept))
        unexplained = 1 / np.diag(self.gram.inverse)
        self._suspect = self.gram.singular or (unexplained < _SUSPECT * size).any()

    def _examine(self, stacked: Array) -> None:
        """Tell absorbed or collinear features from those that only vary on zeros."""
        self._demean(stacked, self.shares, _EXACT)
        positive = self.shares > 0
        if self.gram.singular and not positive.all():
            scale = self.gram.scale
            values, vectors = np.linalg.eigh(self.gram.given / np.outer(scale, scale))
            null = vectors[:, values < COLLINEAR].T / scale
            candidates = mix(null, self._left[:-1])
            typical = self.shares[positive].mean()
            stacked[-1, ~positive] = np.log(typical)
            self._demean(stacked, np.where(positive, self.shares, typical), _EXACT)
            if not self.gram.singular:
                weights, count = separating_mix(self.pairs, positive, candidates)
                sizes = np.abs(weights @ null) * self.gram.scale
                self.separated = (sizes > 1e-4 * sizes.max(), count) if count else None
        self._left[:-1][self.gram.absorbed] = 0.0

    def start(self, free: Array) -> Array:
        """The point of a weighted regression of log flow on the ``free`` features."""
        coef = np.zeros(len(free))
        gram = self.gram.matrix[np.ix_(free, free)]
        coef[free] = -invert(gram) @ self._with_log_flow[free]
        h = self._v[:, -1] - np.log(self.loss.markets[0].columns.shares)
        return np.r_[h, coef]

    def equilibrium(self, dual: DualState, costs: Array) -> Equilibrium:
        """The fit in terms of ``costs``, θ·(features - centre) of each table row."""
        coef, total = dual.coef, np.log(self.totals[0].sum())
        origins = dual.row_bias + self._u[:, :-1] @ coef + total
        destinations = dual.column_bias + self._v[:, :-1] @ coef
        return Equilibrium(
            self.pairs, costs[self.order], self.totals, origins, destinations
        )

    def covariance(self, dual: DualState, free: Array, clusters: Array | None) -> Array:
        """The sandwich, with its small-sample factor; infinite for an exact fit."""
        fitted = self.table.shares(dual)
        left = self.pairs.demean(self.table.features[free], fitted, 1e-6)[0]
        bread = invert(inner(left * fitted, left))
        scores, n = left * (self.shares - fitted), len(fitted)
        blocs = len(np.unique(self.blocs[0][self.indices[0] >= 0]))
        effects, groups = sum(self.pairs.shape) - blocs, n
        if clusters is not None:
            clusters = clusters[self.order]
            groups = int(np.count_nonzero(np.bincount(clusters)))
            scores = np.array([np.bincount(clusters, score) for score in scores])
            for members in self.pairs.rows, self.pairs.columns:
                # Effects nested in the clusters cost no degrees of freedom.
                home = np.empty(members.max() + 1, clusters.dtype)
                home[members] = clusters
                effects -= (len(home) - 1) * (home[members] == clusters).all()
        spare = n - len(left) - max(effects, 1)
        if spare <= 0 or groups < 2:
            return np.full_like(bread, np.inf)
        scores = scores.reshape(len(left), -1 if len(left) else 0)
        factor = groups / (groups - 1) * (n - 1) / spare
        return factor * bread @ inner(scores, scores) @ bread


def _renumber(codes: Array, size: int) -> Array:
    used = np.bincount(codes, minlength=size) > 0
    return np.where(used, np.cumsum(used) - 1, -1).astype(np.int32)
