"""Features given for a list of pairs only: a table of origins and destinations."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from skuot._typing import Array
from skuot.inverse.curvature import two_way_effects
from skuot.inverse.loss import DualState, Sums
from skuot.pairwise.compiler import kernel
from skuot.pairwise.threads import count_workers, for_row_ranges

_WORK_PER_PAIR = 150


@kernel
def _sweep(
    starts: Array,
    columns: Array,
    features: Array,
    coef: Array,
    bias: Array,
    weights: Array,
    lse: Array,
    sums: Array,
    moments: Array,
) -> None:
    scratch = np.empty(len(bias))
    for i in range(len(lse)):
        own = columns[starts[i] : starts[i + 1]]
        scores = scratch[: len(own)]
        for e in range(len(own)):
            scores[e] = bias[own[e]]
        for k in range(len(coef)):
            feature = features[k, starts[i] : starts[i + 1]]
            for e in range(len(own)):
                scores[e] -= coef[k] * feature[e]
        peak, total = scores.max(), 0.0
        for e in range(len(own)):
            scores[e] = np.exp(scores[e] - peak)
            total += scores[e]
        lse[i], scale = peak + np.log(total), weights[i] / total
        for e in range(len(own)):
            sums[own[e]] += scale * scores[e]
        for k in range(len(coef)):
            feature, moment = features[k, starts[i] : starts[i + 1]], 0.0
            for e in range(len(own)):
                moment += scores[e] * feature[e]
            moments[k] += scale * moment


@kernel
def _weighted_sums(
    rows: Array,
    columns: Array,
    features: Array,
    weights: Array,
    by_row: Array,
    by_column: Array,
) -> None:
    for e in range(len(rows)):
        for k in range(len(features)):
            value = weights[e] * features[k, e]
            by_row[rows[e], k] += value
            by_column[columns[e], k] += value


@kernel
def _subtract(
    rows: Array, columns: Array, features: Array, u: Array, v: Array
) -> Array:
    out = np.empty_like(features)
    for e in range(len(rows)):
        for k in range(len(features)):
            out[k, e] = features[k, e] - u[rows[e], k] - v[columns[e], k]
    return out


@dataclass(frozen=True)
class Pairs:
    """Pairs (rows[e], columns[e]), sorted, in which every row and column appears."""

    rows: Array
    columns: Array
    shape: tuple[int, int]

    @property
    def starts(self) -> Array:
        """Where each row's pairs begin, and where the last end."""
        return np.searchsorted(
            self.rows, np.arange(self.shape[0] + 1, dtype=self.rows.dtype)
        )

    def matrix(self, entries: Array) -> csr_array:
        """The sparse matrix with an entry for each pair."""
        starts = self.starts.astype(self.columns.dtype)
        return csr_array((entries, self.columns, starts), self.shape)

    def demean(
        self, features: Array, weights: Array, accuracy: float
    ) -> tuple[Array, Array, Array]:
        """Weighted least squares of (p, pairs) features on both sides' effects.

        Returns what is left of them, and the effects, of shapes (n, p) and (m, p).
        """
        plan = self.matrix(weights)
        sums = (
            np.zeros((self.shape[0], len(features))),
            np.zeros((self.shape[1], len(features))),
        )
        _weighted_sums(self.rows, self.columns, features, weights, *sums)
        errors = accuracy * np.sqrt(
            np.einsum("ke,ke,e->k", features, features, weights)
        )
        u, v = two_way_effects(plan, (plan.sum(axis=1), plan.sum(axis=0)), sums, errors)
        return _subtract(self.rows, self.columns, features, u, v), u, v


class Table:
    """The interaction of (p, pairs) features, between hard marginals."""

    def __init__(self, pairs: Pairs, features: Array) -> None:
        self.pairs, self.features, self._starts = pairs, features, pairs.starts

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        (n, m), weights = self.pairs.shape, np.exp(log_weights)
        work = _WORK_PER_PAIR * len(self.pairs.rows) / n
        workers, lse = count_workers(n, work), np.empty(n)
        sums, moments = np.zeros((workers, m)), np.zeros((workers, len(coef)))

        def task(worker: int, start: int, stop: int) -> None:
            table = self._starts[start : stop + 1], self.pairs.columns, self.features
            out = lse[start:stop], sums[worker], moments[worker]
            _sweep(*table, coef, bias, weights[start:stop], *out)

        for_row_ranges(task, n, work, workers)
        noise = 1e-16 * (4 + np.abs(bias).mean())
        return Sums(lse, sums.sum(axis=0), moments.sum(axis=0), noise)

    def shares(self, dual: DualState) -> Array:
        """Each pair's entry of the plan."""
        logs = dual.row_bias[self.pairs.rows] + dual.column_bias[self.pairs.columns]
        return np.exp(logs - np.einsum("k,ke->e", dual.coef, self.features))
