"""Fitted flows, and their response to other costs."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.gravity.observations import row_costs
from skuot.inverse.gravity.separation import determined
from skuot.inverse.gravity.table import Costs, Table, combine, row_sums
from skuot.inverse.metric import Metric
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import solve_forward
from skuot.pairwise.products import mix

# A cost at which a flow underflows to zero.
_PROHIBITIVE = 2000.0


class Barrier(NamedTuple):
    """A cost of infinite weight: 0 on the fitted rows, 1 or more on the separated."""

    coef: Array
    effects: Array


class Scenario(NamedTuple):
    """Rows with new costs, beside those of the fit."""

    codes: Array
    costs: Array
    barred: Array
    """Whether each has the infinite cost of the zeros that features separated."""
    places: Array
    """The fitted row that each replaces, or -1."""
    changed: Array
    """The new costs of the fitted rows."""


@dataclass(frozen=True)
class FittedFlows:
    """Rows whose flows are exp(the sum of their effects - cost), and their totals."""

    codes: Array
    bounds: Array
    costs: Array
    weights: Array | None
    totals: Array
    effects: Array
    coef: Array
    centre: Array
    barrier: Barrier | None = None

    def _table(self, n_sets: int) -> Table:
        every = np.ones(len(self.costs), bool)
        return Table(self.codes[:n_sets], self.bounds[: n_sets + 1], every)

    def log_flows(self) -> Array:
        """Of the fitted rows."""
        return row_sums(self.codes, self.effects) - self.costs

    def scenario(self, codes: Array, features: Array, offset: Array | None) -> Scenario:
        """These rows, whose ``features`` are less the centre."""
        costs = row_costs(self.coef, features, offset)
        barred = np.zeros(len(costs), bool)
        if self.barrier is not None:
            heights = mix(self.barrier.coef[None], features)[0]
            heights -= row_sums(codes, self.barrier.effects)
            below = np.flatnonzero(heights < -1e-4)
            below = below[self._determined(codes[:, below])]
            if len(below):
                raise ValueError(
                    f"The flow of row {below[0]} would be infinite: the features that "
                    "separated zero flows in fit have an infinite cost, and it "
                    "lowers them."
                )
            barred = heights > 1e-4
            costs[barred] += _PROHIBITIVE
        places, changed = self._match(codes, costs), self.costs.copy()
        fitted = places >= 0
        changed[places[fitted]] = costs[fitted]
        return Scenario(codes, costs, barred, places, changed)

    def _has_flow(self, codes: Array) -> Array:
        return row_sums(codes, (self.totals <= 0).astype(float)) == 0

    def _determined(self, codes: Array) -> Array:
        known = self._has_flow(codes)
        if known.any():
            known[known] = determined(
                self._table(len(codes)), self.codes, codes[:, known]
            )
        return known

    def _match(self, codes: Array, costs: Array) -> Array:
        """The fitted row with the same levels as each of these, or -1.

        Among repeats, unchanged rows match first. The rest match in order, if they are
        as many as the fitted rows that are left.
        """
        n, known = len(self.costs), np.flatnonzero(self._has_flow(codes))
        if len(known) == n and np.array_equal(codes.take(known, axis=1), self.codes):
            places = np.full(len(costs), -1)
            places[known] = np.arange(n)
            return places
        both = np.hstack([self.codes, codes])
        cells = reduce(lambda left, right: combine(left, right)[0], both)
        size = cells.max() + 1
        own, given = (
            np.bincount(part, minlength=size) for part in np.split(cells, [n])
        )
        rows = np.full(size, -1)
        rows[cells[:n]] = np.arange(n)
        places = np.where((own == 1) & (given == 1), rows, -1)[cells[n:]]
        left = np.flatnonzero((own * given > 1)[cells])
        if len(left):
            costs = pd.factorize(np.r_[self.costs, costs][left])[0]
            left = _pair_off(left, combine(cells[left], costs)[0], n, places)
            excess = np.bincount(cells[left], np.where(left < n, 1, -1), size)
            left = left[excess[cells[left]] == 0]
            _pair_off(left, cells[left], n, places)
        return places

    def respond(
        self, scenario: Scenario, tol: float, progress: Progress
    ) -> tuple[Array, SolverResult | None]:
        """The scenario's flows, and any solve that this took.

        Origins and destinations keep their totals. Further effects are held, as costs.
        """
        effects, estimate = self.effects.copy(), None
        if not np.array_equal(scenario.changed, self.costs):
            table, totals = self._table(2), self.totals[: self.bounds[2]]
            known = scenario.changed - row_sums(self.codes, effects)
            known -= 0.0 if self.weights is None else np.log(self.weights)
            costs = Costs(table, np.empty((0, len(known))), table.take(known))
            loss = table.loss(costs, totals, np.empty(0), Metric())
            start = table.potentials(0 * totals, totals)
            estimate = solve_forward(loss, np.empty(0), tol, progress, start)
            effects[: len(totals)] += table.effects(estimate.state.duals[0], totals)
        logs = row_sums(scenario.codes, effects) - scenario.costs
        new = np.flatnonzero(scenario.places < 0)
        logs[new[~self.is_positive(scenario, new)]] = -np.inf
        return np.exp(logs), estimate

    def is_positive(self, scenario: Scenario, rows: Array) -> Array:
        """Whether the fit gives these rows of the scenario any flow."""
        return self._determined(scenario.codes[:, rows]) & ~scenario.barred[rows]

    def normalised_effects(self) -> list[Array]:
        """Each set's, for uncentred features; -inf for a level with no flow.

        All but the origins' have a flow-weighted mean of zero.
        """
        edges = self.bounds[1:-1]
        sets, totals = (
            np.split(self.effects.copy(), edges),
            np.split(self.totals, edges),
        )
        sets[0] += self.coef @ self.centre
        for effects, weights in zip(sets[1:], totals[1:], strict=True):
            mean = np.average(effects, weights=weights)
            effects -= mean
            sets[0] += mean
        return [np.where(w > 0, e, -np.inf) for e, w in zip(sets, totals, strict=True)]


def _pair_off(rows: Array, keys: Array, n: int, places: Array) -> Array:
    """Match the ``rows`` from n on with those below n, by key and then in order.

    Fills in their ``places``, and returns the rows that are left.
    """
    if not len(rows):
        return rows
    fitted = rows < n
    ranks = pd.Series(keys).groupby(2 * keys + fitted).cumcount().to_numpy()
    keys = combine(keys, ranks)[0]
    partners = np.full(keys.max() + 1, -1)
    partners[keys[fitted]] = rows[fitted]
    places[rows[~fitted] - n] = partners[keys[~fitted]]
    return rows[np.bincount(keys)[keys] == 1]
