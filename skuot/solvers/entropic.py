"""The objective shared by Sinkhorn and the smoothed semi-dual.

Both fit f(x) = λ q(x) + ε log Σ_j b_j exp((z_j·x + c_j) / ε). Each target has an
unknown t_j, standing for f*(y_j) - q(y_j), and if λ > 0 a preimage p_j. Then
z_j = y_j - λ p_j and c_j = λ q(p_j) - q(y_j) - t_j. Sinkhorn is λ = 0.
"""

from typing import NamedTuple, cast

import numpy as np

from skuot._typing import Array
from skuot.pairwise import Sweeper
from skuot.plans import GibbsMatrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.solvers.anderson import Evaluation
from skuot.solvers.marginals import Balance, Marginals
from skuot.solvers.problem import Problem, half_squared_norm
from skuot.solvers.solution import Solution, Start, require_mass

# A target that keeps less of its weight than this still counts as if it kept this.
_LEAST_COUNTED_RATIO = 1e-3


class Pieces(NamedTuple):
    """The potential at one point of the search, without the shift."""

    slopes: Array
    intercepts: Array
    rows: Array
    """r_i = f(x_i) - q(x_i)."""
    columns: Array
    """t_j."""
    balance: Balance


class EntropicObjective:
    """The semi-dual of the flat point (t, p), with its Sinkhorn-like plain step."""

    def __init__(
        self,
        problem: Problem,
        epsilon: float,
        strong_convexity: float,
        accuracy: float,
        storage: str,
        device: str,
    ) -> None:
        x, y = problem.source.points, problem.target.points
        self._problem, self._epsilon, self._lambda = problem, epsilon, strong_convexity
        self.marginals = Marginals(problem, 0.0 if strong_convexity else epsilon)
        carried = None
        if strong_convexity:
            q = half_squared_norm(x)
            self._offsets = strong_convexity * q - problem.source.offsets
            carried = np.column_stack([x, 2 * q])
        else:
            # Sinkhorn's entropy is relative to the weights, not to their shares.
            total = self.marginals.columns.total
            self._offsets = epsilon * np.log(total) - problem.source.offsets
        self.sweeper = Sweeper(
            x / epsilon, y, accuracy, carried=carried, storage=storage, device=device
        )
        self._settled = self.marginals.exponential

    def scale(self) -> Array:
        """Weights that make the coordinates of a step comparable."""
        roots = np.sqrt(self.marginals.columns.shares)
        if not self._lambda:
            return roots
        per_coordinate = np.repeat(roots, self._problem.target.points.shape[1])
        return np.r_[roots, per_coordinate * 3 * np.sqrt(self._lambda * self._epsilon)]

    def __call__(self, point: Array) -> Evaluation:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._evaluate(point)

    def _evaluate(self, point: Array) -> Evaluation:
        target, marginals = self._problem.target, self.marginals
        epsilon, strength, columns = self._epsilon, self._lambda, marginals.columns
        m = len(target.points)
        t, slopes, heights = point[:m], target.points, -target.offsets
        if strength:
            preimages = point[m:].reshape(m, -1)
            slopes = slopes - strength * preimages
            heights = heights + strength * half_squared_norm(preimages)
            self.sweeper.set_columns(slopes)

        def bias() -> Array:
            return (heights - t) / epsilon + columns.log_shares

        if marginals.exponential:
            rate = 1 / marginals.rows.temperature
            log_weights = marginals.rows.log_shares + self._offsets * rate
            sweep = self.sweeper.sweep(bias(), log_weights, epsilon * rate)
            r = epsilon * sweep.lse + self._offsets
        else:
            if not self._settled:
                r = epsilon * self.sweeper.lse(bias()) + self._offsets
                marginals.settle(r, t, epsilon)
                self._settled = True
            t = np.clip(t, *marginals.bounds)
            point = np.r_[t, point[m:]]
            r = epsilon * self.sweeper.lse(bias()) + self._offsets
            sweep = self.sweeper.sweep(bias(), marginals.row_log_masses(r))
        balance = marginals.balance(r, t)

        # Logarithms of the ratios that the targets get, and would get after a step.
        shifted = t - balance.shift
        excess = balance.log_mass - np.log(columns.total)
        got = sweep.log_columns - columns.log_shares + excess
        gain = 0.0
        if strength:
            error = sweep.means[:, :-1] - preimages
            move = self._preimage_step(sweep.means, error)
            gain = strength / epsilon * np.einsum("ij,ij->i", move, error)
        after = got - gain / 2
        change = after - columns.divergence.log_ratio(
            shifted + epsilon * after, epsilon
        )

        shares = np.exp(sweep.log_columns)
        asked = columns.divergence.log_ratio(shifted) + columns.log_shares - excess
        gradient, step = np.exp(asked) - shares, epsilon * change
        if not marginals.exponential:
            low, high = marginals.bounds
            gradient[((t <= low) & (gradient > 0)) | ((t >= high) & (gradient < 0))] = 0
        counted = np.maximum(shares, _LEAST_COUNTED_RATIO * columns.shares)
        counted = np.maximum(counted, np.exp(np.minimum(sweep.log_columns - change, 0)))
        if strength:
            pull = -strength * shares[:, None] * error
            gradient, step = np.r_[gradient, pull.ravel()], np.r_[step, move.ravel()]
            change = np.sqrt(change**2 + gain)
        residual = float((counted * np.abs(change)).sum())
        scale = np.exp(balance.log_scale)
        noise = epsilon * self.sweeper.noise * scale + 1e-15 * abs(balance.value)
        pieces = Pieces(slopes, heights - t, r, t, balance)
        return Evaluation(
            point, balance.value, gradient * scale, step, residual, noise, pieces
        )

    def solution(self, best: Evaluation) -> Solution:
        """The potential and plan at an evaluated point."""
        slopes, intercepts, r, t, balance = cast(Pieces, best.details)
        marginals, epsilon, shift = self.marginals, self._epsilon, balance.shift
        rows, columns = marginals.rows, marginals.columns
        require_mass(balance.log_mass - np.log(rows.total))
        intercepts = intercepts + epsilon * columns.log_shares
        row_bias = rows.log_masses(r + shift) - (r - self._offsets) / epsilon
        x = self._problem.source.points
        plan = GibbsMatrix(x / epsilon, slopes, row_bias, intercepts / epsilon)
        cost, preimages = -marginals.semi_dual(r, t, shift), None
        if self._lambda:
            preimages = best.point[len(t) :].reshape(slopes.shape)
        else:
            cost += epsilon * rows.total * columns.total
            shift += epsilon * np.log(columns.total)
        potential = LogSumExp(self._lambda, slopes, intercepts, epsilon, shift)
        start = Start(t, preimages, epsilon)
        return Solution(potential, plan, cost, best.residual, start)

    def _preimage_step(self, moments: Array, error: Array) -> Array:
        """Newton's step for each p_j alone, with one number for its covariance."""
        variance = moments[:, -1] - 2 * half_squared_norm(moments[:, :-1])
        # Between the mean and the sum of the eigenvalues; tuned on iteration counts.
        spread = np.maximum(variance, 0) / error.shape[1] ** 0.25
        return error / (1 + self._lambda / self._epsilon * spread)[:, None]
