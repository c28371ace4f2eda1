"""A table of flows as a market: Poisson regression with fixed effects."""

import numpy as np

from skuot._typing import Array
from skuot.inverse.curvature import invert
from skuot.inverse.gravity import kernels
from skuot.inverse.gravity.fitted import Barrier, FittedFlows
from skuot.inverse.gravity.observations import Observations
from skuot.inverse.gravity.separation import forced_by_totals, separate
from skuot.inverse.gravity.table import (
    EXACT,
    Costs,
    Table,
    level_sums,
    weighted_products,
)
from skuot.inverse.metric import COLLINEAR, Gram, Metric, rounding_error
from skuot.inverse.solvers.optimality import SolverResult
from skuot.pairwise.products import inner, mix

# Features are demeaned roughly, and again exactly if little is left of one.
_ROUGH, _SUSPECT, _ABSORBED = 1e-4, 1e-4, 1e-14


class Flows:
    """The loss on the rows that say something of the cost, with demeaned features.

    Without a penalty, the zeros that features separate are dropped too, and the
    features that this leaves unidentified.
    """

    def __init__(self, data: Observations, penalised: bool) -> None:
        self.data, self._masses, counted = data, data.masses, data.counted
        self._positive, size = self._masses > 0, int(data.bounds[-1])
        self.live = counted & ~forced_by_totals(
            data.codes, size, counted, self._positive
        )
        """The rows whose fitted flow is positive."""
        self.free = np.ones(len(data.features), bool)
        """The features that are not omitted."""
        self.barrier: Barrier | None = None
        self._arrange()
        if len(data.codes) > 2:
            self._separate(np.empty((0, len(self.table.order))))
        suspect = self._demean(self.shares, _ROUGH)
        self.identification = self.gram
        """A Gram matrix that is singular where the cost is not identified."""
        if suspect:
            self._examine(penalised)
            self._features[self.gram.absorbed] = 0.0
        self.totals = self.table.by_level(*self.table.totals(self.shares))
        self.costs = Costs(self.table, self._features, self._known())
        observed = inner(self.shares[None], self._features)[0]
        self.loss = self.table.loss(
            self.costs, self.totals, observed, Metric(self.gram)
        )

    def _arrange(self) -> None:
        """Sort the live rows, but for those that a level of their own fits exactly."""
        data = self.data
        self.used, self._singletons = self.live.copy(), np.empty((0, 2), np.int64)
        counts = kernels.count_levels(data.codes, self.live, int(data.bounds[-1]))
        if (counts == 1).any() and not data.keep_singletons:
            single = self._positive  # A zero that is left alone is separated.
            if data.frequency and data.weights is not None:
                single = single & (data.weights <= 1)
            self._singletons = kernels.peel(data.codes, self.used, single, counts)
            if not (self.used & self._positive).any():  # No loss would be left.
                self.used, self._singletons = self.live.copy(), self._singletons[:0]
        self.table = Table(data.codes, data.bounds, self.used)
        self.shares = self.table.take(self._masses)
        self._total = self.shares.sum()
        self.shares /= self._total

    def _separate(self, candidates: Array) -> Array:
        """Drop what the effects and these features separate, and return their mix."""
        separated, coef = separate(self.table, self.shares > 0, candidates)
        if separated.any():
            self.live[self.table.order[separated]] = False
            self._arrange()
        return coef

    def _known(self) -> Array | None:
        """The offset, and the weights as a cost."""
        data, table = self.data, self.table
        known = None if data.offset is None else table.take(data.offset)
        if data.weights is None:
            return known
        return (0.0 if known is None else known) - np.log(table.take(data.weights))

    def _stack(self, table: Table, spare: int = 0) -> Array:
        stacked = np.empty((self.free.sum() + spare, len(table.order)))
        for row, k in zip(stacked, np.flatnonzero(self.free), strict=False):
            table.take(self.data.features[k], row)
        return stacked

    def _demean(self, weights: Array, accuracy: float) -> bool:
        """Returns whether some feature may be absorbed or collinear."""
        # The last row, log flow, gives the first step of least squares as a start.
        stacked = self._stack(self.table, spare=1)
        np.log(np.maximum(weights, 1e-300, out=stacked[-1]), out=stacked[-1])
        if (known := self._known()) is not None:
            stacked[-1] += known
        self._features = stacked[:-1]
        size = kernels.weighted_squares(self._features, weights)
        self._effects = self.table.demean(stacked, weights, accuracy)
        moments = weighted_products(self._features, stacked, weights)
        gram, self._with_log_flow = moments[:, :-1], moments[:, -1]
        kept = np.diag(gram) > _ABSORBED * size
        self.gram = Gram(gram * np.outer(kept, kept))
        doubtful = _SUSPECT * size + 1e-12 * self.data.centre[self.free] ** 2
        return self.gram.singular or (1 / np.diag(self.gram.inverse) < doubtful).any()

    def _identify(self, table: Table, rows: Array | None = None) -> tuple[Gram, Array]:
        """The demeaned features' Gram matrix beyond their rounding, and themselves.

        All ``rows`` weigh the same, since even a tiny flow can identify a feature.
        """
        left = self._stack(table)
        weights = np.ones(len(table.order)) if rows is None else rows.astype(float)
        noise = _ABSORBED * kernels.weighted_squares(left, weights)
        for k, centre in enumerate(self.data.centre[self.free]):
            noise[k] += weights @ rounding_error(left[k] + centre) ** 2
        table.demean(left, weights, EXACT)
        gram = weighted_products(left, left, weights) - np.diag(noise)
        kept = np.diag(gram) > 0
        return Gram(gram * np.outer(kept, kept) / weights.sum()), left

    def _examine(self, penalised: bool) -> None:
        """Tell absorbed or collinear features from those that only vary on zeros."""
        positive = self.shares > 0
        on_positive, left = self._identify(self.table, positive)
        self.identification = on_positive
        if on_positive.singular and not positive.all():
            self.identification = self._identify(self.table)[0]
        if on_positive.singular and not penalised:
            data = self.data
            whole = self._identify(Table(data.codes, data.bounds, data.counted))[0]
            if whole.singular:
                self.identification = whole
                return
            self._drop_separated(on_positive, left, whole.scale)
        positive = self.shares > 0
        typical = self.shares[positive].mean() * on_positive.singular
        self._demean(np.where(positive, self.shares, typical), EXACT)
        kept = ~self.identification.absorbed
        self.gram = Gram(self.gram.given * np.outer(kept, kept))

    def _drop_separated(self, on_positive: Gram, left: Array, spreads: Array) -> None:
        """``left`` is the features less their fit to the positive flows."""
        scale = np.where(on_positive.absorbed, spreads, on_positive.scale)
        values, vectors = np.linalg.eigh(on_positive.given / np.outer(scale, scale))
        null = vectors[:, values < COLLINEAR].T / scale
        null /= np.abs(null * spreads).max(axis=1, keepdims=True)
        candidates = mix(null, left)
        candidates[(np.abs(candidates) < 1e-6) | (self.shares > 0)] = 0.0
        units = np.maximum(np.abs(candidates).max(axis=1, keepdims=True), 1e-6)
        direction = self._separate(candidates / units) @ (null / units)
        if direction.any():
            sizes = np.abs(direction) * spreads
            direction[sizes < 1e-6 * sizes.max()] = 0.0
            rows = Table(self.data.codes, self.data.bounds, self.live)
            raised = rows.take(mix(direction[None], self.data.features)[0])[None]
            effects = rows.demean(raised, np.ones(raised.size), EXACT)[0]
            self.barrier = Barrier(direction, effects)
        gram = self._identify(self.table)[0]
        self.free = gram.independent()
        self.identification = gram.within(self.free)

    def start(self, penalised: bool) -> Array:
        """The point of a weighted regression of log flow; with a penalty, at θ = 0."""
        coef = -invert(self.gram.matrix) @ self._with_log_flow * (not penalised)
        return np.r_[self.table.potentials(self._effects[-1], self.totals), coef]

    def coef(self, estimate: SolverResult) -> Array:
        """For all the features, with zeros for those omitted."""
        coef = np.zeros(len(self.free))
        coef[self.free] = estimate.coef
        return coef

    def effects(self, estimate: SolverResult, costs: Array) -> Array:
        """Those at which a row's flow is exp(the sum of its effects - ``costs``)."""
        data, (dual,) = self.data, estimate.state.duals
        effects = self.table.effects(dual, self._total * self.totals)
        effects += mix(dual.coef[None], self._effects[:-1])[0]
        if len(rows := self._singletons[:, 0]):
            targets = np.log(data.flows[rows]) + costs[rows]
            kernels.unpeel(data.codes, self._singletons, targets, effects)
        return effects

    def fitted(self, estimate: SolverResult) -> FittedFlows:
        """What prediction needs."""
        data, coef = self.data, self.coef(estimate)
        costs = data.costs(coef)

        def live(values: Array) -> Array:
            return values if self.live.all() else values.compress(self.live, axis=-1)

        totals = self._total * self.totals
        if len(alone := self._singletons[:, 0]):
            totals += level_sums(data.codes[:, alone], self._masses[alone], len(totals))
        return FittedFlows(
            codes=live(data.codes),
            bounds=data.bounds,
            costs=live(costs),
            weights=None if data.weights is None else live(data.weights),
            totals=totals,
            effects=self.effects(estimate, costs),
            coef=coef,
            centre=data.centre,
            barrier=self.barrier,
        )
