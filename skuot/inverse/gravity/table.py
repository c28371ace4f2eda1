"""The rows of a table, each of which has one level in every set of fixed effects.

Levels are numbered through all the sets, so that one vector holds every effect. The
set with the most levels is eliminated exactly, as the rows of a market are. The levels
of all the others are that market's columns.
"""

import numpy as np
import pandas as pd

from skuot._typing import Array
from skuot.inverse.curvature import conjugate_gradients
from skuot.inverse.gravity import kernels
from skuot.inverse.loss import DualState, Loss, Market, Population, Preconditioner, Sums
from skuot.inverse.metric import Metric
from skuot.pairwise.threads import count_workers, for_row_ranges

_CHUNK = 1024
_SWEEP_WORK, _PROJECTION_WORK = 100, 30
_FEATURES_AT_ONCE = 32
EXACT = 1e-11
_NOTHING = np.empty((0, 0))


def level_sums(codes: Array, values: Array, size: int) -> Array:
    """The sum of ``values`` over the rows of each level in any row of ``codes``."""
    sums = np.zeros(size)
    for own in np.atleast_2d(codes):
        kernels.add_by_level(own, values, sums)
    return sums


def row_sums(codes: Array, effects: Array) -> Array:
    """The sum of each row's effects."""
    return kernels.row_sums(np.ascontiguousarray(codes), effects)


def weighted_products(left: Array, right: Array, weights: Array) -> Array:
    """``left * weights @ right.T``, if ``right`` begins with the rows of ``left``."""
    if len(left) > _FEATURES_AT_ONCE:
        return left * weights @ right.T
    return kernels.weighted_products(left, right, weights)


def combine(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """A code for each row's pair of codes, and the two parts of each new code."""
    width = int(second.max()) + 1
    keys = first * np.int64(width)
    keys += second
    codes, distinct = factorize_integers(keys)
    return codes, *np.divmod(distinct, width)


def factorize_integers(keys: Array) -> tuple[Array, Array]:
    """As ``pandas.factorize``, but with no hashing if they lie close together."""
    low, high = int(keys.min()), int(keys.max())
    if high - low > 4 * len(keys) or high >= 2**63:
        return pd.factorize(keys)
    codes = np.subtract(keys, np.int64(low), dtype=np.int64, casting="unsafe")
    distinct = kernels.renumber(codes, high - low + 1)
    return codes, (distinct + low).astype(keys.dtype)


class Table:
    """The ``kept`` rows, sorted by the set of effects that has the most levels.

    ``codes`` has a row for each set, and set k has the levels from ``bounds[k]`` up to
    ``bounds[k + 1]``.
    """

    def __init__(self, codes: Array, bounds: Array, kept: Array) -> None:
        self.bounds, self.size = bounds, int(bounds[-1])
        self.counts = kernels.count_levels(codes, kept, self.size)
        used = np.flatnonzero(self.counts)
        self.n_levels = np.diff(np.searchsorted(used, bounds))
        first = int(self.n_levels.argmax())
        leading = (bounds[first] <= used) & (used < bounds[first + 1])
        self.levels = used[leading], used[~leading]
        """The level of each group of rows, and of each of the market's columns."""
        self.starts = np.concatenate([[0], np.cumsum(self.counts[self.levels[0]])])
        places = np.zeros(self.size, np.int64)
        places[self.levels[0]] = self.starts[:-1]
        places[self.levels[1]] = np.arange(len(self.levels[1]))
        self.order = np.empty(self.starts[-1], np.uint32)
        self.columns = np.empty((len(codes) - 1, len(self.order)), np.uint32)
        kernels.sort_rows(codes, kept, first, places, self.order, self.columns)
        edges = np.arange(0, len(self.order) + _CHUNK, _CHUNK)
        self.chunks = np.unique(np.searchsorted(self.starts[:-1], edges))
        """Runs of groups with about a thousand rows, which stay in cache."""
        self.longest = int(np.diff(self.starts[self.chunks]).max())

    def take(self, values: Array, out: Array | None = None) -> Array:
        """The entries of these rows, in their order here."""
        out = np.empty(len(self.order), values.dtype) if out is None else out
        kernels.gather(values, self.order, out)
        return out

    def totals(self, values: Array) -> tuple[Array, Array]:
        """The sums over each group, and over each column."""
        by_column = level_sums(self.columns, values, len(self.levels[1]))
        return np.add.reduceat(values, self.starts[:-1]), by_column

    def by_level(self, of_groups: Array, of_columns: Array) -> Array:
        """One entry for each level, along the last axis; zero if it has no row."""
        merged = np.zeros((*of_groups.shape[:-1], self.size))
        merged[..., self.levels[0]], merged[..., self.levels[1]] = of_groups, of_columns
        return merged

    def demean(self, values: Array, weights: Array, accuracy: float) -> Array:
        """Take the weighted least-squares fit by the effects out of ``values``.

        They are (p, rows), and are overwritten. Returns the effects, as (p, levels).
        """
        regression = _Regression(self, weights)
        effects = np.empty((len(values), self.size))
        for start in range(0, len(values), _FEATURES_AT_ONCE):
            part = slice(start, start + _FEATURES_AT_ONCE)
            effects[part] = regression.demean(values[part], accuracy)
        return effects

    def loss(
        self, interaction: "Costs", totals: Array, observed: Array, metric: Metric
    ) -> Loss:
        """The loss that holds the total flow of each level."""
        rows, columns = (Population(totals[levels]) for levels in self.levels)
        market = Market(interaction, rows, columns, observed)
        return Loss(
            [market], metric, every_column=True, precondition=interaction.precondition
        )

    def potentials(self, effects: Array, totals: Array) -> Array:
        """The point of that loss at which the columns have these effects."""
        own = totals[self.levels[1]]
        return len(self.columns) * effects[self.levels[1]] - np.log(own / own.sum())

    def effects(self, dual: DualState, totals: Array) -> Array:
        """Each level's term in the logarithm of the flows."""
        level = np.log(totals[self.levels[0]].sum())
        return self.by_level(
            dual.row_bias + level, dual.column_bias / len(self.columns)
        )


class _Regression:
    """Weighted least squares on the effects, with the groups' eliminated."""

    def __init__(self, table: Table, weights: Array) -> None:
        self._table, self._weights = table, weights
        groups = np.add.reduceat(weights, table.starts[:-1])
        self._inverse = (groups > 0) / np.maximum(groups, 1e-300)
        self._diagonal, self._ties, self._slack = kernels.precondition(
            table.starts, table.columns, weights, self._inverse, len(table.levels[1])
        )

    def precondition(self, residuals: Array) -> Array:
        """About the effects that would leave these sums by column at zero."""
        return kernels.relax(residuals, self._diagonal, self._ties, self._slack)

    def _project(self, values: Array, effects: Array, means: Array) -> Array:
        table, n_chunks = self._table, len(self._table.chunks) - 1
        work = _PROJECTION_WORK * len(effects) * table.columns.size / n_chunks
        workers = count_workers(n_chunks, work)
        sums = np.zeros((workers, *effects.shape))

        def task(worker: int, start: int, stop: int) -> None:
            kernels.project(
                table.chunks[start : stop + 1],
                table.starts,
                table.columns,
                self._weights,
                self._inverse,
                values,
                effects,
                means,
                sums[worker],
                np.empty(table.longest),
            )

        for_row_ranges(task, n_chunks, work, workers)
        return sums.sum(axis=0)

    def demean(self, values: Array, accuracy: float) -> Array:
        n, m = map(len, self._table.levels)
        sizes = np.sqrt(kernels.weighted_squares(values, self._weights))
        effects = conjugate_gradients(
            lambda rows: self._project(_NOTHING, -rows, _NOTHING),
            self.precondition,
            self._project(values, np.zeros((len(values), m)), _NOTHING),
            accuracy * sizes,
        )
        means = np.empty((len(values), n))
        self._project(values, effects, means)
        return self._table.by_level(means, effects)


class Costs:
    """The interaction of a table's (p, rows) features, and its ``known`` costs.

    A row's score has the mean of its columns' biases, so a Sinkhorn step moves each
    set of effects its share of the way, which cannot overshoot.
    """

    def __init__(self, table: Table, features: Array, known: Array | None) -> None:
        self.table, self.features = table, features
        self._known = np.empty(0) if known is None else known

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        return self._sweep(coef, bias, np.exp(log_weights), np.empty(0))

    def shares(self, dual: DualState) -> Array:
        """Each row's share of the fitted flow."""
        shares = np.empty(len(self.table.order))
        self._sweep(dual.coef, dual.column_bias, dual.row_masses, shares)
        return shares

    def precondition(self, dual: DualState) -> Preconditioner:
        """Steps that allow for rows which make up most of their levels' totals."""
        shares = np.maximum(self.shares(dual), 1e-200)
        solve = _Regression(self.table, shares).precondition
        roots = np.sqrt(np.maximum(dual.sums.columns, 1e-200)) * len(self.table.columns)
        return lambda rows: roots * solve(roots * rows)

    def _sweep(self, coef: Array, bias: Array, masses: Array, shares: Array) -> Sums:
        table, n_chunks = self.table, len(self.table.chunks) - 1
        work = _SWEEP_WORK * len(table.order) / n_chunks
        workers, lse = count_workers(n_chunks, work), np.empty(len(masses))
        sums, moments = np.zeros((workers, len(bias))), np.zeros((workers, len(coef)))
        effects = bias / len(table.columns)

        def task(worker: int, start: int, stop: int) -> None:
            kernels.sweep(
                table.chunks[start : stop + 1],
                table.starts,
                table.columns,
                self.features,
                self._known,
                coef,
                effects,
                masses,
                lse,
                sums[worker],
                moments[worker],
                shares,
                np.zeros((table.longest // kernels.LANES + 1, 1, kernels.LANES)),
            )

        for_row_ranges(task, n_chunks, work, workers)
        noise = 1e-16 * (4 + np.abs(bias).sum() / len(bias))
        columns = sums.sum(axis=0) / len(table.columns)
        return Sums(lse, columns, moments.sum(axis=0), noise)
