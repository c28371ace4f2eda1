"""Correct Sinkhorn's map for its blur, and its masses for sampling noise.

The blur is measured on a map that is known: the linear one from a sample to its image.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from skuot._progress import Progress
from skuot._sample import deal, inliers
from skuot._typing import Array
from skuot.divergences import Divergence, log_sum_exp
from skuot.pairwise.products import half_squared_norm
from skuot.plans import GibbsMatrix, Matrix
from skuot.potentials.base import Potential
from skuot.potentials.debiased import Debiased
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.potentials.parametric import Linear
from skuot.potentials.quadratic import LinearMap, Quadratic
from skuot.solvers.entropic.solve import self_scalings, solve_entropic
from skuot.solvers.gaussian import shrunk_gaussian_map
from skuot.solvers.problem import Problem, Side
from skuot.solvers.solution import Solution

# The share of the mass that two samples of one law should keep.
_KEPT = 0.99
_FEWEST_POINTS, _HANDFUL, _ENOUGH_POINTS, _MOST_PROBES = 10, 25, 2000, 500
# The noise allowed in a ratio of two blurs before it counts.
_TOLERATED_RATIO = 1.5


class _SelfTransport:
    """Sinkhorn's potential from a sample to its own linear image, and how it errs.

    A fifth of the points are probes, which the others map.
    """

    def __init__(
        self, side: Side, linear: LinearMap, epsilon: float, device: str
    ) -> None:
        x, log_shares = side.points, np.log(side.weights / side.weights.sum())
        # In these coordinates the problem is symmetric, so one potential serves both.
        u = linear.matrix.power(0.5)(x - linear.source_mean)
        h = self_scalings(u, log_shares, epsilon, device)
        slopes = linear(x)
        intercepts = epsilon * (h + log_shares) - slopes @ linear.source_mean
        self.potential = LogSumExp(0.0, slopes, intercepts, epsilon)
        self.linear, self.repeats, self.size = linear, side.repeats, side.size
        self.measured = len(x) >= _FEWEST_POINTS
        if self.measured:
            ranks = deal(x, side.weights, len(x), np.random.default_rng(0))
            probing = ranks % max(5, len(x) // _MOST_PROBES | 1) == 2
            self.probes, self.shares = x[probing], side.weights[probing]
            self.images, even, odd = (
                replace(
                    self.potential,
                    intercepts=np.where(kept & ~probing, intercepts, -np.inf),
                ).gradient(self.probes, device)
                for kept in (True, ranks % 2 == 0, ranks % 2 == 1)
            )
            self._misses, self._spreads = self.images - slopes[probing], even - odd

    def errors(self, units: Quadratic) -> tuple[float, float]:
        """An image's typical squared error and its variance, in these units."""
        misses, spreads = map(
            half_squared_norm, map(units, (self._misses, self._spreads))
        )
        blur = np.quantile(misses, 0.5, weights=self.shares, method="inverted_cdf")
        return float(blur), float(
            np.average(spreads, weights=self.shares) / self.repeats
        )


def _corrected(
    entropic: LogSumExp, own: _SelfTransport, other: _SelfTransport, device: str
) -> Debiased:
    """The map from the sample of ``own``, corrected as far as the samples bear out."""
    matrix, share, correction = own.linear.matrix, 1.0, 1.0
    if own.measured and other.measured:
        own_blur, own_noise = own.errors(matrix.power(0))
        other_blur, other_noise = other.errors(matrix)
        # A target on a thin set is blurred less than the source's linear image is.
        if _TOLERATED_RATIO * other_blur < own_blur:
            correction = _TOLERATED_RATIO * other_blur / own_blur
        # James and Stein's rule, for what the entropic map adds to the linear one.
        added = entropic.gradient(own.probes, device) - own.images
        shares = own.shares * inliers(added, own.shares)
        signal = 2 * np.average(half_squared_norm(added), weights=shares)
        noise = own_noise + other_noise
        share = 1 - (noise / signal) ** 2 if noise < signal else 0.0
    if own.size < min(_HANDFUL, other.size / 2):
        share = 0.0  # A handful of sources cannot show a bend.
    linear = Linear(matrix, own.linear.tilt)
    return Debiased(entropic, linear, own.potential, share, share * correction)


def debias(problem: Problem, solution: Solution, device: str) -> Solution:
    """The solution with both of its maps corrected. Its plan and cost are the same."""
    plan, forward = solution.plan, solution.potential
    assert isinstance(forward, LogSumExp)
    source, target = problem.matched(*problem.masses(plan))
    linear, epsilon = shrunk_gaussian_map(source, target), forward.epsilon
    # A sample much larger than the other would cost more than the fit did.
    size = max(min(len(source.points), len(target.points)), _ENOUGH_POINTS)
    own = _SelfTransport(source.thinned(size), linear, epsilon, device)
    other = _SelfTransport(target.thinned(size), linear.inverse, epsilon, device)
    return replace(
        solution,
        potential=_corrected(forward, own, other, device),
        dual=forward,
        chance_cost=_chance_cost(problem, forward, device),
        inverse=_corrected(backward_potential(plan, epsilon), other, own, device),
    )


def backward_potential(plan: Matrix, epsilon: float) -> LogSumExp:
    """The potential whose gradient is the mean source of a point in Sinkhorn's plan."""
    assert isinstance(plan, GibbsMatrix)
    return LogSumExp(0.0, epsilon * plan.u, epsilon * plan.row_bias, epsilon)


def refund(divergence: Divergence, excess: Array, cost: float) -> Array:
    """f - q with a cost given back, though never so far that it makes mass."""
    return np.minimum(excess + cost, np.maximum(excess, divergence.bounds[1]))


def _shortfall(
    source: Side, potential: Potential, epsilon: float, total: float, device: str
) -> float:
    """The refund at which the source would send about ``total``, if it sends less."""
    excess, penalty = (
        potential.value(source.points, device) - source.offsets,
        source.divergence,
    )

    def surplus(cost: float) -> float:
        logs = penalty.log_ratio(refund(penalty, excess, cost), epsilon)
        return log_sum_exp(logs + np.log(source.weights / total / _KEPT))

    enough = 1 - excess.min() + 50 * (epsilon + penalty.rho)
    if surplus(enough) <= 0:  # Total variation makes no mass.
        return float(enough)
    return brentq(surplus, 0.0, enough) if surplus(0.0) < 0 else 0.0


def _chance_cost(problem: Problem, fitted: LogSumExp, device: str) -> float:
    """What f - q falls short of 0 by, between two samples of one law.

    Even their nearest points are apart, so mass is lost. That is measured between
    halves and between quarters of each sample, and extrapolated to the whole.
    """
    sides, epsilon = (problem.source, problem.target), fitted.epsilon
    if sides[0].hard or sides[1].hard or min(problem.shape) < 16:
        return 0.0
    logs, rhos = np.array(
        [(np.log(s.weights.sum()), s.divergence.rho) for s in sides]
    ).T
    total = np.exp(np.average(logs, weights=rhos))

    def between_parts(side: Side, count: int) -> float:
        parts, pair = (
            deal(side.points, side.weights, count, np.random.default_rng(0)),
            [],
        )
        for part, like in enumerate(sides):
            x, a = side.points[parts == part], side.weights[parts == part]
            pair.append(
                Side(x, a * total / a.sum(), half_squared_norm(x), like.divergence)
            )
        found = solve_entropic(
            Problem(*pair), epsilon, 0.0, 1e-3, Progress(10_000), device=device
        )
        return (
            _shortfall(pair[0], found.potential, epsilon, total, device) / side.repeats
        )

    # Samples that share points are nearer than chance, and must not gain mass.
    if not (lost := _shortfall(sides[0], fitted, epsilon, total, device)):
        return 0.0
    halves, quarters = (np.mean([between_parts(s, k) for s in sides]) for k in (2, 4))
    return float(min(halves * np.clip(halves / (quarters or 1.0), 0.5, 1), lost))
