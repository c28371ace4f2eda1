"""The parts of two samples that have a counterpart, whatever their means and spreads.

Outliers and surplus classes show in a plan as a minority that travels much farther than
the rest, once the rest are lined up by a scaled translation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skuot._progress import Progress
from skuot._sample import weighted_quantiles
from skuot._typing import Array
from skuot.divergences import make_divergence
from skuot.pairwise import softmax_rows
from skuot.pairwise.products import half_squared_norm
from skuot.potentials.base import Potential
from skuot.potentials.quadratic import LinearMap
from skuot.solvers.entropic.reweighting import reference_solution
from skuot.solvers.entropic.solve import self_scalings, solve_entropic
from skuot.solvers.problem import Problem, Side

_EPSILON, _ROUNDS, _TRIMMINGS = 0.01, 3, 5
# The share of a balanced plan that is taken to be right.
_MAJORITY = 0.6
# A move is too far if its cost is above the median by this many times the gap from the
# first decile to the median.
_GAPS = 5.0
# Masses are shared over this fraction of the greatest cost, this many times.
_WIDTH, _STEPS = 1 / 6, 6


class _Pairs(NamedTuple):
    """Each source, and the mean and half the variance of its targets in some plan."""

    x: Array
    means: Array
    variances: Array

    def costs(self, slope: float, shift: Array) -> Array:
        return half_squared_norm(slope * self.x + shift - self.means) + self.variances

    def align(self, masses: Array) -> tuple[float, Array]:
        """The scaled translation that matches the means and spreads of these pairs."""
        shares = masses / masses.sum()
        x_mean, y_mean = shares @ self.x, shares @ self.means
        before = shares @ half_squared_norm(self.x - x_mean)
        after = shares @ (half_squared_norm(self.means - y_mean) + self.variances)
        slope = float(np.sqrt(after / before)) if before > 1e-12 else 1.0
        return slope, y_mean - slope * x_mean

    def align_majority(
        self, masses: Array, slope: float, shift: Array
    ) -> tuple[float, float, Array]:
        """By least trimmed squares from a start. First comes their mean cost."""
        for _ in range(_TRIMMINGS):
            costs = self.costs(slope, shift)
            most = weighted_quantiles(costs, masses, np.array(_MAJORITY))
            kept = masses * (costs <= max(most, costs.min()))
            slope, shift = self.align(kept)
        # Over the slope, or crowding the source onto one target class would look cheap.
        cost = np.average(self.costs(slope, shift), weights=kept) / max(slope, 1e-9)
        return float(cost), slope, shift


def _transport(
    source: Side, target: Side, x: Array, limit: float
) -> tuple[_Pairs, Array, Array]:
    """With the sources at x, a plan that moves nothing at a cost above ``limit``."""
    penalty, y = make_divergence("tv", limit / 2), target.points
    squares = half_squared_norm(y)
    problem = Problem(
        replace(source, points=x, offsets=half_squared_norm(x), divergence=penalty),
        replace(target, offsets=squares, divergence=penalty),
    )
    solution = solve_entropic(problem, _EPSILON, 0.0, 3e-3, Progress(300))
    moments = solution.potential.average(x, np.column_stack([y, squares]))
    means = moments[:, :-1]
    pairs = _Pairs(
        source.points, means, np.maximum(moments[:, -1] - half_squared_norm(means), 0)
    )
    return pairs, *problem.masses(solution.plan)


def _even_out(points: Array, weights: Array, masses: Array, limit: float) -> Array:
    """Share each point's mass with its neighbours, to thin a class evenly."""
    width = limit * _WIDTH
    # The plan of a sample with itself keeps even masses even, and a class's total.
    scalings = self_scalings(points, np.log(weights), width)
    for _ in range(_STEPS):
        logs = softmax_rows(points / width, points, np.log(masses + 1e-300) + scalings)[
            0
        ]
        masses = weights * np.exp(logs + scalings)
    return masses


class Overlap(NamedTuple):
    """The sources that have a counterpart, and their images if only those move."""

    points: Array
    weights: Array
    images: Array

    @classmethod
    def of(cls, problem: Problem, identity: LinearMap, most_points: int) -> "Overlap":
        """``identity`` is the map that leaves the caller's points where they are."""
        sides = problem.matched(problem.source.weights, problem.target.weights)
        source, target = (side.thinned(most_points) for side in sides)
        x = source.points
        pairs, a, b = _transport(source, target, x, np.inf)
        starts = pairs.align(a), (identity.matrix.rest, identity.target_mean)
        fits = (pairs.align_majority(a, *start) for start in starts)
        _, slope, shift = min(fits, key=lambda fit: fit[0])
        for _ in range(_ROUNDS):
            low, median = weighted_quantiles(
                pairs.costs(slope, shift), a, np.array([0.1, 0.5])
            )
            # Entropy adds a few ε to what any pair must be worth.
            limit = median + _GAPS * (median - low) + 10 * _EPSILON
            pairs, a, b = _transport(source, target, slope * x + shift, limit)
            slope, shift = pairs.align(a)
        a, b = (
            _even_out(slope * x, source.weights, a, limit),
            _even_out(target.points, target.weights, b, limit),
        )
        matched = Problem(*Problem(source, target).matched(a, b)).balanced()
        images = reference_solution(matched).potential.gradient(x)
        # A class in surplus has a counterpart as a whole, though only a part is
        # matched.
        costs = pairs.costs(slope, shift)
        kept = costs <= max(limit, costs.min())
        return cls(x[kept], source.weights[kept], images[kept])

    def distance(self, potential: Potential) -> float:
        """Half the mean squared distance from another map's images to these."""
        squares = half_squared_norm(potential.gradient(self.points) - self.images)
        return float(np.average(squares, weights=self.weights))
