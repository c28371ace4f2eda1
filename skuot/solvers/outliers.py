"""Keep a far point from harming a map that has one piece for each target."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skuot._sample import effective_size, inliers
from skuot._typing import Array
from skuot.pairwise import nearest, top_k
from skuot.pairwise.products import half_squared_norm
from skuot.plans import Matrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.potentials.max_affine import MaxAffine
from skuot.solvers.problem import Problem, Side
from skuot.solvers.qp.program import ConvexClass
from skuot.solvers.solution import Solution

# An ignored target keeps under this much of the mean share of its weight. It lies this
# many spacings from the others, and all such get under this much of one source's mass.
_RATIO, _SPACINGS, _SOURCES = 0.05, 3.0, 0.5
_PROBES = 500


def _ignored(problem: Problem, sent: Array, received: Array) -> Array:
    y, ratios = problem.target.points, received / problem.target.weights
    is_light = ratios < _RATIO * np.average(ratios, weights=problem.target.weights)
    kept, light = y[~is_light], np.flatnonzero(is_light)
    if not light.size or len(kept) < 10:
        return light[:0]
    probes = kept[:: 1 + len(kept) // _PROBES]
    neighbours = top_k(probes, kept, -half_squared_norm(kept), 2)[0][:, 1]
    spacing = np.quantile(half_squared_norm(probes - kept[neighbours]), 0.9)
    # In many dimensions the spacing is nearly the sample's radius, and varies little.
    radius = np.quantile(half_squared_norm(probes - probes.mean(axis=0)), 0.9)
    limit = max(min(_SPACINGS**2 * spacing, 2 * radius), 2 * spacing)
    far = light[half_squared_norm(y[light] - kept[nearest(y[light], kept)]) > limit]
    far = far[np.argsort(ratios[far])]
    return far[np.cumsum(received[far]) < _SOURCES * sent.sum() / effective_size(sent)]


def prune(problem: Problem, solution: Solution) -> Solution:
    """The solution without the pieces of far, ignored targets. Its plan is the same.

    At the optimum every piece touches the potential at some source, however little mass
    it gets. Just beyond that source, new points would leap to its target.
    """
    potential = solution.potential
    assert isinstance(potential, LogSumExp | MaxAffine)
    if problem.target.hard:
        return solution
    sent, received = problem.masses(solution.plan)
    if not (ignored := _ignored(problem, sent, received)).size:
        return solution
    # Each becomes a copy of another piece, too low to count, so that none is
    # renumbered.
    slopes, intercepts = potential.slopes.copy(), potential.intercepts.copy()
    depth, heaviest = 1 + 100 * getattr(potential, "epsilon", 0), received.argmax()
    slopes[ignored], intercepts[ignored] = (
        slopes[heaviest],
        intercepts[heaviest] - depth,
    )
    return replace(
        solution, potential=replace(potential, slopes=slopes, intercepts=intercepts)
    )


def draw_in(problem: Problem, function_class: ConvexClass) -> Problem:
    """The problem with each outlier that must be moved brought within the map's reach.

    A map that stretches by λ cannot carry a far source to any target. In trying, it
    would spoil every other point. Bounds from above do the same for a far target.
    """
    source, target, least = (
        problem.source,
        problem.target,
        function_class.strong_convexity,
    )
    most = least + 1 / function_class.softness if function_class.softness else np.inf
    slack = function_class.radius + np.linalg.norm(function_class.centre)
    # A far piece must be steeper than the others, or it would take their points too.
    edge = (
        2
        * np.linalg.norm(
            target.points[inliers(target.points, target.weights)], axis=1
        ).max()
    )
    return Problem(
        _shorten(source, target, lambda extent: (extent - edge) / least),
        _shorten(
            target,
            source,
            lambda extent: np.minimum(most * extent, least * extent + slack),
        ),
    )


def _shorten(side: Side, other: Side, limit: Callable[[Array], Array]) -> Side:
    if not side.hard or (kept := inliers(side.points, side.weights)).all():
        return side
    points, lengths = side.points.copy(), np.linalg.norm(side.points, axis=1)
    directions = points[~kept] / lengths[~kept, None]
    extents = top_k(directions, other.points, np.zeros(len(other.points)), 1)[1][:, 0]
    allowed = np.maximum(limit(np.maximum(extents, 1e-9)), lengths[kept].max())
    points[~kept] *= np.minimum(allowed / lengths[~kept], 1)[:, None]
    return replace(side, points=points, offsets=half_squared_norm(points))


def cost_of_drawing_in(problem: Problem, drawn: Problem, plan: Matrix) -> float:
    """How much more this plan costs between the points where they really are."""
    cost = 0.0
    for side, near, partners, matrix in (
        (problem.source, drawn.source, problem.target, plan),
        (problem.target, drawn.target, drawn.source, plan.T),
    ):
        if near is not side:
            cost += side.weights @ (side.offsets - near.offsets)
            cost -= ((side.points - near.points) * (matrix @ partners.points)).sum()
    return float(cost)
