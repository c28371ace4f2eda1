"""The semi-dual over a sum of rounded cones and a quadratic, by Newton's method.

f is linear in its weights, so the problem is convex. Each step is one small program,
whose Hessian comes from a sample of the points: the time is linear in their number.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from skuot._typing import Array
from skuot.potentials.parametric import Parametric
from skuot.potentials.quadratic import FLAT
from skuot.potentials.radial import Radial
from skuot.solvers.marginals import Marginals
from skuot.solvers.parametric import conclude, duals, linear_map
from skuot.solvers.problem import Problem, Side
from skuot.solvers.progress import Progress
from skuot.solvers.reweighting import shares_at
from skuot.solvers.semidefinite import fold, fold_twice, minimise_quadratic, unfold
from skuot.solvers.solution import Solution

# Multiply-adds for one Hessian, and entries of a temporary array.
_BUDGET, _BATCH = 2e9, 2**20
_COARSE = 4000
_LLOYD_STEPS = 8


def place_centres(side: Side, count: int) -> Array:
    """k-means, seeded with the point that the centres so far serve worst."""
    x, weights = side.points, side.weights / side.weights.sum()
    centres = (weights @ x)[None]
    squares = cdist(x, centres, "sqeuclidean")[:, 0]
    while len(centres) < min(count, len(x)):
        centres = np.vstack([centres, x[np.argmax(weights * squares)]])
        squares = np.minimum(squares, cdist(x, centres[-1:], "sqeuclidean")[:, 0])
    for _ in range(_LLOYD_STEPS):
        batches = _batches(len(x), len(centres))
        nearest = np.concatenate([cdist(x[i], centres).argmin(axis=1) for i in batches])
        masses = np.bincount(nearest, weights, len(centres))
        sums = [np.bincount(nearest, weights * column, len(centres)) for column in x.T]
        centres = np.transpose(sums)[masses > 0] / masses[masses > 0, None]
    return centres


def spacing(centres: Array) -> float:
    """The median squared distance from a centre to the next."""
    squares = np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)
    return max(float(np.median(squares[:, 1])), 1e-4) if len(centres) > 1 else 1.0


def _batches(n: int, width: int) -> list[Array]:
    return np.array_split(np.arange(n), 1 + n * width // _BATCH)


class _Iterate(NamedTuple):
    """A vector of the cones' weights, the linear term and the folded matrix."""

    point: Array
    potential: Parametric
    r: Array
    t: Array
    preimages: Array


class _Objective:
    def __init__(
        self, problem: Problem, strength: float, centres: Array, epsilon: float
    ) -> None:
        self.problem, self.marginals = problem, Marginals(problem)
        self.strength, self.centres, self.epsilon = strength, centres, epsilon
        source, target, (count, d) = problem.source, problem.target, centres.shape
        samples = source.points, source.weights, target.points, target.weights
        values, axes = np.linalg.eigh(linear_map(*samples)[2](np.eye(d)))
        self.stretch = (axes * np.maximum(values, strength)) @ axes.T
        matrix = (self.stretch - strength * np.eye(d))[np.triu_indices(d)]
        self.start = np.r_[np.zeros(count + d), matrix]
        # Where the source is flat, curvature would cost nothing and grow for ever.
        moments = (source.points.T * self.marginals.rows.shares) @ source.points
        variances, axes = np.linalg.eigh(moments)
        flat = axes[:, variances <= FLAT / d] * np.sqrt(1e-3 / d / 2)
        cones = np.full(count, 1e-3 * (flat.shape[1] == d))
        self.toll = np.r_[cones, np.zeros(d), fold(flat @ flat.T)]

    def at(self, point: Array, start: Array | None) -> _Iterate:
        count, d = self.centres.shape
        weights, linear, folded = np.split(point, [count, count + d])
        terms = weights, linear, unfold(folded, d)
        function = Radial(self.centres, self.epsilon, *terms)
        potential = Parametric(self.strength, function, self.stretch)
        return _Iterate(point, potential, *duals(self.problem, potential, 1e-7, start))

    def _distances(self, x: Array) -> Array:
        return np.sqrt(cdist(x, self.centres, "sqeuclidean") + self.epsilon)

    def _features(self, x: Array) -> Array:
        """∂f by the unknowns, at each row."""
        squares = fold(x.T[:, None] * x.T).T / 2
        return np.hstack([self._distances(x), x, squares])

    def _mean_features(self, x: Array, shares: Array) -> Array:
        batches = _batches(len(x), len(self.centres))
        cones = sum(shares[i] @ self._distances(x[i]) for i in batches)
        return np.r_[cones, shares @ x, fold((x.T * shares) @ x) / 2]

    def _sample(self, x: Array, weights: Array) -> tuple[Array, Array]:
        (count, d), side = self.centres.shape, self.problem.target
        size = max(
            int(_BUDGET / (d * (d + count) ** 2 + d**4)), len(self.start) // 2, 1000
        )
        side = replace(side, points=x, weights=weights, offsets=weights).thinned(size)
        return side.points, side.weights

    def _map_curvature(self, radial: Radial, p: Array, shares: Array) -> Array:
        """Σ share Gᵀ H⁻¹ G, where G is ∂∇f by the unknowns and H is f's Hessian."""
        d, distances = p.shape[1], self._distances(p)
        slopes = (p[:, :, None] - self.centres.T) / distances[:, None]
        pulls = radial.weights / distances
        hessians = radial.matrix - (slopes * pulls[:, None]) @ slopes.mT
        hessians += (self.strength + pulls.sum(axis=1))[:, None, None] * np.eye(d)
        inverses = np.linalg.inv(hessians) * shares[:, None, None]
        slopes = np.concatenate([slopes, np.broadcast_to(np.eye(d), inverses.shape)], 2)
        moves = inverses @ slopes
        plain = np.tensordot(slopes, moves, ([0, 1], [0, 1]))
        mixed = fold(np.tensordot(p, moves, (0, 0)))
        squares = np.tensordot(inverses, p[:, :, None] * p[:, None], (0, 0))
        return np.block([[plain, mixed.T], [mixed, fold_twice(squares.swapaxes(1, 2))]])

    def expansion(self, at: _Iterate) -> tuple[Array, Array]:
        """J's gradient and Hessian for a plan of mass one, at the best constant."""
        source, target = self.problem.source, self.problem.target
        a, b, balance = shares_at(self.marginals, at.r, at.t)
        gradient = self._mean_features(source.points, a) + self.toll
        gradient -= self._mean_features(at.preimages, b)
        p, shares = self._sample(at.preimages, b)
        radial, (count, d) = at.potential.function, self.centres.shape
        assert isinstance(radial, Radial)
        batches = _batches(len(p), d * (count + d) // 8)
        hessian = sum(self._map_curvature(radial, p[i], shares[i]) for i in batches)
        # The penalties add the features' covariance, weighted by their curvature.
        features, bends = [], []
        for side, points, dual in (
            (source, source.points, at.r + balance.shift),
            (target, at.preimages, at.t - balance.shift),
        ):
            if not side.hard:
                bend = side.divergence.curvature(dual) * (
                    dual > side.divergence.bounds[0]
                )
                bend = side.weights * bend * np.exp(-balance.log_mass)
                points, bend = self._sample(points, bend + 1e-100)
                features.append(self._features(points))
                bends.append(bend)
        if bends:
            stacked, bend = np.vstack(features), np.concatenate(bends)
            stacked -= bend @ stacked / bend.sum()
            hessian += (stacked.T * bend) @ stacked
        # Neighbouring cones are nearly the same function.
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-11
        return gradient, hessian

    def value(self, at: _Iterate, log_scale: float) -> float:
        """What the line search lowers."""
        with np.errstate(over="ignore"):
            value = self.marginals.balance(at.r, at.t).value
        return value * np.exp(-log_scale) + self.toll @ at.point


def _minimise(
    objective: _Objective, point: Array, tol: float, progress: Progress
) -> tuple[_Iterate, float]:
    at, (count, d) = objective.at(point, None), objective.centres.shape
    while True:
        gradient, hessian = objective.expansion(at)
        goal, gap = minimise_quadratic(hessian, gradient, at.point, count, d, tol / 10)
        step = goal - at.point
        fall = max(-step @ (gradient + hessian @ step / 2), 0.0)
        progress.record(error := fall + gap)
        if error <= tol or fall < gap or progress.left <= 0:
            return at, error
        log_scale = objective.marginals.balance(at.r, at.t).log_scale
        before = objective.value(at, log_scale)
        for length in 0.5 ** np.arange(40):
            trial = objective.at(at.point + length * step, at.preimages)
            if objective.value(trial, log_scale) <= before - 0.1 * length * fall:
                break
        else:
            return at, error
        at = trial


def solve_radial(
    problem: Problem,
    strong_convexity: float,
    centres: Array,
    epsilon: float,
    tol: float,
    progress: Progress,
) -> Solution:
    """The error is the fall in J, per unit of mass, that one more step promises."""
    objective = _Objective(problem, strong_convexity, centres, epsilon)
    point, sides = objective.start, (problem.source, problem.target)
    if max(len(side.points) for side in sides) > 3 * _COARSE:
        coarse = Problem(*(side.thinned(_COARSE) for side in sides))
        rough = _Objective(coarse, strong_convexity, centres, epsilon)
        point = _minimise(rough, point, 1e-5, Progress(30))[0].point
    at, error = _minimise(objective, point, tol, progress)
    return conclude(problem, at.potential, at.r, at.t, error)
