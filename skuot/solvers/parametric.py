"""What the parametric solvers share: their start, and the solution that they make."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skuot._progress import Progress
from skuot._sample import effective_size
from skuot._typing import Array
from skuot.divergences import make_divergence
from skuot.pairwise.products import half_squared_norm
from skuot.plans import GibbsMatrix
from skuot.potentials.parametric import Parametric
from skuot.potentials.quadratic import Quadratic, gaussian_map
from skuot.solvers.entropic.reweighting import shares_at
from skuot.solvers.entropic.solve import solve_entropic
from skuot.solvers.marginals import SemiDualTerms
from skuot.solvers.problem import Problem, Side
from skuot.solvers.solution import Solution, require_mass

_STEEPEST = 1e4
_PLAN_EPSILON = 0.01
_PLAN_TOLERANCE = 1e-6


@dataclass(frozen=True)
class LazyEntropicPlan:
    """The entropic plan from a map's images to the targets, solved on first use.

    Its marginals are the masses that the potential moves. It costs a pass over all
    pairs, which the fit itself does not.
    """

    images: Array
    sent: Array
    targets: Array
    received: Array
    log_mass: float

    def _standard(self, images: Array) -> Array:
        """Centred and of unit length, as the solver expects. The plan is the same."""
        mean = self.sent @ self.images
        squares = 2 * half_squared_norm(self.images - mean)
        # If one image has nearly all the mass, the others must still be within reach.
        variance = max(self.sent @ squares, squares.max() / 1e4, 1e-12)
        return (images - mean) / np.sqrt(variance)

    @cached_property
    def _solution(self) -> Solution:
        hard, images = make_divergence("kl", np.inf), self._standard(self.images)
        sides = (
            Side(points, shares, half_squared_norm(points), hard)
            for points, shares in ((images, self.sent), (self.targets, self.received))
        )
        settings = _PLAN_EPSILON, 0.0, _PLAN_TOLERANCE, Progress(100_000)
        solution = solve_entropic(Problem(*sides), *settings)
        if solution.error > _PLAN_TOLERANCE:
            raise ArithmeticError(
                "The plan from the images to the target did not converge."
            )
        return solution

    @property
    def _matrix(self) -> GibbsMatrix:
        plan = self._solution.plan
        assert isinstance(plan, GibbsMatrix)
        return replace(plan, row_bias=plan.row_bias + self.log_mass)

    @property
    def T(self) -> GibbsMatrix:
        return self._matrix.T

    def __matmul__(self, values: Array) -> Array:
        return self._matrix @ values

    def take(self, rows: Array, columns: Array) -> Array:
        """The dense matrix of these rows and columns."""
        return self._matrix.take(rows, columns)

    def average(self, images: Array, values: Array) -> Array:
        """The mean of per-target ``values`` over the partners of each image."""
        return self._solution.potential.average(self._standard(images), values)


def linear_map(
    x: Array, a: Array, y: Array, b: Array
) -> tuple[Array, Array, Quadratic]:
    """The Gaussian map's means and matrix, with a ridge only if points are few."""
    ridge = 1e-3 * min(2 * x.shape[1] / effective_size(a, b), 1) ** 4
    source_mean, target_mean, matrix = gaussian_map(x, a, y, b, ridge)
    if len(y) == 1 < len(x):  # The map is constant, but the matrix must be invertible.
        matrix = matrix.affine(0.0, 1e-3)
    return source_mean, target_mean, matrix


def first_stretch(
    problem: Problem, a: Array, b: Array, least: float
) -> tuple[Array, Array, Quadratic]:
    """The Gaussian map for these weights, as a start: no stretch is below ``least``."""
    x, y = problem.source.points, problem.target.points
    source_mean, target_mean, matrix = linear_map(x, a, y, b)
    values, axes = np.linalg.eigh(matrix(np.eye(x.shape[1])))
    # Nearly all the weight on one source would stretch the others without limit.
    values = np.maximum(np.minimum(values, _STEEPEST), least)
    return source_mean, target_mean, Quadratic(axes, values, least)


def least_stretch(problem: Problem) -> float:
    """The least eigenvalue of the Gaussian map."""
    source, target = problem.source, problem.target
    matrix = linear_map(source.points, source.weights, target.points, target.weights)[2]
    return float(matrix.values.min())


def duals(
    problem: Problem, potential: Parametric, tolerance: float, start: Array | None
) -> tuple[Array, Array, Array]:
    """f - q at the sources, f* - q at the targets, and the targets' preimages."""
    source, target = problem.source, problem.target
    zero = Quadratic.zero(source.points.shape[1])
    values, preimages = potential.conjugate(target.points, zero, tolerance, start=start)
    r = potential.value(source.points) - source.offsets
    return r, values - target.offsets, preimages


def conclude(
    problem: Problem, potential: Parametric, r: Array, t: Array, error: float
) -> Solution:
    """The solution that a potential makes, given its ``duals``."""
    marginals = SemiDualTerms(problem)
    a, b, balance = shares_at(marginals, r, t)
    require_mass(balance.log_mass - marginals.rows.log_total)
    images = potential.gradient(problem.source.points)
    plan = LazyEntropicPlan(images, a, problem.target.points, b, balance.log_mass)
    potential = replace(potential, constant=balance.shift, partners=plan)
    return Solution(potential, plan, -marginals.semi_dual(r, t, balance.shift), error)
