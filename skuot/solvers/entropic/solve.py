"""Solve the entropic objective along a ladder from coarse and blurred to fine."""

from dataclasses import replace

import numpy as np

from skuot._progress import Progress
from skuot._sample import inliers
from skuot._typing import Array
from skuot.pairwise import nearest, open_stream
from skuot.pairwise.products import half_squared_norm
from skuot.solvers.entropic.anderson import Anderson, Evaluation
from skuot.solvers.entropic.objective import EntropicObjective
from skuot.solvers.problem import Problem
from skuot.solvers.solution import Solution, Start

_COLD_EPSILON = 0.035
_WIDEST_RATIO = 1e10
_COOLING = 4.0
_STAGE_TOLERANCE = 1e-2
_THINNING = 4
# Rejected steps before slopes move cautiously; passes before preconditioning.
_PATIENCE = 20
_FIRST_REVIEW = 20
_FEWEST_ROWS = 5000
# Each pass cuts the error of a symmetric problem by a factor of three or more.
_SELF_PASSES = 6


def solve_entropic(
    problem: Problem,
    epsilon: float,
    strong_convexity: float,
    tol: float,
    progress: Progress,
    *,
    start: Start | None = None,
    storage: str = "auto",
    device: str = "cpu",
) -> Solution:
    """Sinkhorn if ``strong_convexity`` is 0, and otherwise the smoothed semi-dual.

    The error is the share of the mass that one more plain step would move.
    """
    if not 1 / _WIDEST_RATIO <= epsilon <= _WIDEST_RATIO:
        raise ValueError(
            f"epsilon is {epsilon:.0e} times the product of the samples' spreads. Past "
            f"a factor of {_WIDEST_RATIO:.0e} either way, rounding decides the plan."
        )
    start = start or _identity(problem, strong_convexity)
    point = start.columns
    if strong_convexity:
        assert start.preimages is not None
        point = np.r_[point, start.preimages.ravel()]
    ladder = _ladder(epsilon, start.epsilon, len(problem.source.points))
    for stage, (stage_epsilon, rows) in enumerate(ladder, 1):
        # The last stage always runs, so that the answer is to the problem posed.
        reserve = int(stage < len(ladder))
        if reserve and progress.left <= 1:
            continue
        accuracy = max(tol, _STAGE_TOLERANCE) if reserve else tol
        coarse = replace(problem, source=problem.source.thinned(rows))
        # Rebinding frees the last stage's kernel before this one's is built.
        objective = EntropicObjective(
            coarse, stage_epsilon, strong_convexity, accuracy, storage, device
        )
        best = _minimise(objective, point, accuracy, progress, reserve)
        point = best.point
    return objective.solution(best)


def self_scalings(
    x: Array, log_shares: Array, epsilon: float, device: str = "cpu"
) -> Array:
    """The h of a sample's plan with itself, a_i a_j exp(x_i·x_j / ε + h_i + h_j)."""
    stream, h = (
        open_stream(x / epsilon, x, device=device),
        -half_squared_norm(x) / epsilon,
    )
    for _ in range(_SELF_PASSES):
        h = (h - 2 * stream.rows(h + log_shares, x[:, :0])[0]) / 3
    return h


def _identity(problem: Problem, strong_convexity: float) -> Start:
    """f = q, or f = λq if that is steeper."""
    y, slope = problem.target.points, max(strong_convexity, 1.0)
    t = half_squared_norm(y) / slope - problem.target.offsets
    if not strong_convexity:
        return Start(t, None, _COLD_EPSILON)
    source, target, preimages = problem.source, problem.target, y / slope
    if source.hard and target.hard and not (near := inliers(y, target.weights)).all():
        # Steps would take long to bring a far piece to a far source, so it starts
        # there, and takes over from the other pieces half way out.
        far_sources = source.points[~inliers(source.points, source.weights)]
        if len(far_sources):
            j = np.flatnonzero(~near)
            p = far_sources[nearest(y[j], far_sources)]
            pairings, lengths = np.einsum("ij,ij->i", p, y[j]) / 2, half_squared_norm(p)
            paired = pairings > np.maximum(
                strong_convexity * lengths, half_squared_norm(y[j]) / 100
            )
            j, p, pairings = j[paired], p[paired], pairings[paired]
            preimages[j], t[j] = p, pairings - target.offsets[j]
    return Start(t, preimages, _COLD_EPSILON)


def _ladder(epsilon: float, hottest: float, n: int) -> list[tuple[float, int]]:
    """Epsilon and the number of source rows at each stage.

    The unknowns all belong to targets, so thinning the source leaves them as they are.
    """
    ladder = [(epsilon, n)]
    rows = n
    while (epsilon := epsilon * _COOLING) <= hottest:
        rows = max(rows // _THINNING, min(n, _FEWEST_ROWS))
        ladder.append((epsilon, rows))
    return ladder[::-1]


def _minimise(
    objective: EntropicObjective,
    point: Array,
    tol: float,
    progress: Progress,
    reserve: int,
) -> Evaluation:
    search, passes, review = Anderson(objective.scale()), 0, _FIRST_REVIEW
    while True:
        for best in search.descend(objective, point):
            passes += 1
            progress.record(best.residual)
            if progress.left <= reserve:
                return best
            if objective.sweeper.sharpen(best.residual):
                break
            if best.residual <= tol:
                return best
            objective.cautious |= search.rejected > _PATIENCE
            if passes >= review and best.residual < _STAGE_TOLERANCE:
                review = passes + max(passes // 4, 2 * _FIRST_REVIEW)
                if objective.precondition(best):
                    search = Anderson(objective.scale())
                    break
        else:
            if not objective.sweeper.sharpen(0.0):
                return best
        point = best.point
