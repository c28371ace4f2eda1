"""Features that do not factorise, recomputed for a few rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Sums
from skuot.pairwise.products import inner, mix
from skuot.pairwise.threads import count_workers, for_row_ranges

_BLOCK_ENTRIES = 2**17
_WORK_PER_ENTRY = 30

Features = Callable[[Array, Array], Array]
"""From k points x and m points y, the features of all pairs, of shape (p, k, m)."""


class Blocks:
    """Any features, less their parts ``row_effects`` and ``column_effects``.

    These have shapes (p, n) and (p, m), and are zero until ``centre`` is called.
    ``known`` gives a cost to add, as one more feature.
    """

    def __init__(
        self,
        features: Features,
        size: int,
        x: Array,
        y: Array,
        known: Features | None = None,
    ) -> None:
        self._known = known
        self._features, self._x, self._y, self.size = features, x, y, size
        self.shape = len(x), len(y)
        self.row_effects = np.zeros((size, len(x)))
        self.column_effects = np.zeros((size, len(y)))

    def blocks(self, start: int, stop: int) -> Iterator[tuple[slice, Array]]:
        """Ranges of rows, with the whole features of their pairs as (p, pairs)."""
        step = max(_BLOCK_ENTRIES // (self.size * len(self._y)), 1)
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            yield rows, self._features(self._x[rows], self._y).reshape(self.size, -1)

    def _centred(self) -> Iterator[tuple[slice, Array]]:
        for rows, block in self.blocks(0, len(self._x)):
            block = block.reshape(self.size, -1, len(self._y))
            own = self.row_effects[:, rows, None]
            yield rows, block - own - self.column_effects[:, None]

    def centre(self, a: Array, b: Array) -> Array:
        """Take out the means over each side. Return the Gram matrix of what is left."""
        gram, columns = (
            np.zeros((self.size, self.size)),
            np.zeros_like(self.column_effects),
        )
        # The first row stands in for the columns' means, so that little cancels below.
        self.column_effects = self._features(self._x[:1], self._y)[:, 0].copy()
        for rows, block in self._centred():
            means = np.einsum("kij,j->ki", block, b)
            block -= means[:, :, None]
            columns += np.einsum("kij,i->kj", block, a[rows])
            gram += _gram(block, np.outer(a[rows], b))
            self.row_effects[:, rows] = means
        self.column_effects += columns
        return gram - _gram(columns, b)

    def moments(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The whole features' means and second moments, with these weights."""
        means, second = np.zeros(self.size), np.zeros((self.size, self.size))
        for rows, block in self.blocks(0, len(self._x)):
            shares = np.outer(a[rows] / a.sum(), b / b.sum()).ravel()
            means += block @ shares
            second += _gram(block, shares)
        return means, second

    def costs(self, coef: Array, rows: slice, block: Array) -> Array:
        """Of these rows' pairs, given their features."""
        costs = mix(coef[None], block).reshape(-1, len(self._y))
        if self._known is not None:
            costs += self._known(self._x[rows], self._y)[0]
        return costs

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        n, m = self.shape
        own = mix(coef[None], self.row_effects)[0]
        bias = bias + mix(coef[None], self.column_effects)[0]
        work = _WORK_PER_ENTRY * self.size * m
        workers = count_workers(n, work)
        lse, levels = np.empty(n), np.full(workers, -np.inf)
        sums = np.zeros((workers, m + self.size))

        @np.errstate(over="ignore", invalid="ignore")
        def task(worker: int, start: int, stop: int) -> None:
            for rows, block in self.blocks(start, stop):
                powers, totals, peaks = _exponentiate(
                    bias - self.costs(coef, rows, block)
                )
                lse[rows] = peaks + np.log(totals) + own[rows]
                weights = log_weights[rows] + tilt * lse[rows]
                level = max(levels[worker], weights.max())
                sums[worker] *= np.exp(levels[worker] - level)
                powers *= (np.exp(weights - level) / totals)[:, None]
                sums[worker, :m] += powers.sum(axis=0)
                sums[worker, m:] += inner(powers.reshape(1, -1), block)[0]
                levels[worker] = level

        for_row_ranges(task, n, work, workers)
        masses = np.exp(log_weights + tilt * lse - levels.max())
        total = mix(np.exp(levels - levels.max())[None], sums)[0] / masses.sum()
        moments = total[m:] - inner(total[None, :m], self.column_effects)[0]
        moments -= inner(masses[None], self.row_effects)[0] / masses.sum()
        return Sums(lse, total[:m], moments, 1e-16 * (4 + np.abs(bias).mean()))

    def means(self, coef: Array, bias: Array, values: Array) -> Array:
        """Each row's mean of ``values`` under the softmax of bias_j - θ·φ_ij."""
        means = np.empty((len(self._x), values.shape[1]))
        bias = bias + coef @ self.column_effects
        for rows, block in self.blocks(0, len(self._x)):
            powers, totals, _ = _exponentiate(bias - self.costs(coef, rows, block))
            means[rows] = powers @ values / totals[:, None]
        return means

    def plan(self, coef: Array, row_bias: Array, column_bias: Array) -> "BlockPlan":
        """The matrix exp(row_bias_i + column_bias_j - θ·φ_ij)."""
        row_bias = row_bias + coef @ self.row_effects
        return BlockPlan(self, coef, row_bias, column_bias + coef @ self.column_effects)

    def second_moments(
        self, plan: "BlockPlan", chosen: Array
    ) -> tuple[Array, Array, Array]:
        """For the ``chosen`` features, the row and column sums of π φ, and Σ π φ φᵀ."""
        row_sums, column_sums = (np.zeros((k, len(chosen))) for k in self.shape)
        second = np.zeros((len(chosen), len(chosen)))
        for (rows, whole), (_, masses) in zip(self._centred(), plan, strict=True):
            block = whole[chosen]
            row_sums[rows] = np.einsum("kij,ij->ik", block, masses)
            column_sums += np.einsum("kij,ij->jk", block, masses)
            second += _gram(block, masses)
        return row_sums, column_sums, second


@dataclass(frozen=True)
class BlockPlan:
    """A plan that is recomputed block by block whenever it is used."""

    pairs: Blocks
    coef: Array
    row_bias: Array
    column_bias: Array
    transposed: bool = False

    @property
    def T(self) -> "BlockPlan":
        return replace(self, transposed=not self.transposed)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        for rows, block in self.pairs.blocks(0, len(self.row_bias)):
            costs = self.pairs.costs(self.coef, rows, block)
            yield rows, np.exp(self.row_bias[rows, None] + self.column_bias - costs)

    def __matmul__(self, values: Array) -> Array:
        product = np.zeros((self.pairs.shape[self.transposed], values.shape[1]))
        for rows, masses in self:
            if self.transposed:
                product += masses.T @ values[rows]
            else:
                product[rows] = masses @ values
        return product

    def take(self, rows: Array, columns: Array) -> Array:
        """The dense matrix of these rows and columns."""
        dense = np.vstack([masses for _, masses in self])
        return (dense.T if self.transposed else dense)[np.ix_(rows, columns)]


def _exponentiate(scores: Array) -> tuple[Array, Array, Array]:
    """exp(scores) relative to each row's peak, its row sums, and the peaks."""
    peaks = scores.max(axis=1)
    scores -= peaks[:, None]
    np.exp(np.maximum(scores, -600, out=scores), out=scores)
    return scores, scores.sum(axis=1), peaks


def _gram(features: Array, weights: Array) -> Array:
    rooted = (features * np.sqrt(weights)).reshape(len(features), weights.size)
    return rooted @ rooted.T
