"""Solve the entropic objective along a ladder from coarse and blurred to fine."""

from dataclasses import dataclass, replace

import numpy as np

from skuot._typing import Array
from skuot.solvers.anderson import Anderson, Evaluation
from skuot.solvers.entropic import EntropicObjective, Pieces
from skuot.solvers.problem import Problem, half_squared_norm
from skuot.solvers.progress import Progress

_COLD_EPSILON = 0.1
_COOLING = 4.0
_STAGE_TOLERANCE = 1e-2
_THINNING = 4
_FEWEST_ROWS = 5000


@dataclass(frozen=True)
class EntropicSolution:
    """The pieces of f(x) = λ q(x) + ε log Σ_j b̄_j exp((z_j·x + c_j) / ε)."""

    pieces: Pieces
    semi_dual: float
    residual: float
    point: Array
    """Pass it as ``start`` to solve a nearby problem."""


def solve_entropic(
    problem: Problem,
    epsilon: float,
    strong_convexity: float,
    tol: float,
    progress: Progress,
    *,
    start: Array | None = None,
    start_epsilon: float = 0.0,
    storage: str = "auto",
    device: str = "cpu",
) -> EntropicSolution:
    """Sinkhorn if ``strong_convexity`` is 0, and otherwise the smoothed semi-dual.

    The residual is the share of the mass that one more plain step would move.
    """
    if start is None:
        start, start_epsilon = _identity(problem, strong_convexity), _COLD_EPSILON
    point = start
    ladder = _ladder(epsilon, start_epsilon, len(problem.source.points))
    for stage, (blur, rows) in enumerate(ladder, 1):
        # The last stage always runs, so that the answer is to the problem posed.
        reserve = int(stage < len(ladder))
        if reserve and progress.left <= 1:
            continue
        accuracy = max(tol, _STAGE_TOLERANCE) if reserve else tol
        coarse = replace(problem, source=problem.source.thinned(rows))
        objective = EntropicObjective(
            coarse, blur, strong_convexity, accuracy, storage, device
        )
        best = _minimise(objective, point, accuracy, progress, reserve)
        point, marginals = best.point, objective.marginals
        del objective  # Free its kernel before the next is built.
    pieces: Pieces = best.details
    value = marginals.semi_dual(pieces.rows, pieces.columns, pieces.balance.shift)
    return EntropicSolution(pieces, value, best.residual, point)


def _identity(problem: Problem, strong_convexity: float) -> Array:
    """The point that stands for f = q, or f = λq if that is steeper."""
    target = problem.target
    slope = max(strong_convexity, 1.0)
    t = half_squared_norm(target.points) / slope - target.offsets
    return np.r_[t, target.points.ravel() / slope] if strong_convexity else t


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
    search = Anderson(objective.scale())
    while True:
        for best in search.descend(objective, point):
            progress.record(best.residual)
            if progress.left <= reserve:
                return best
            if objective.sweeper.sharpen(best.residual):
                break
            if best.residual <= tol:
                return best
        else:
            if not objective.sweeper.sharpen(0.0):
                return best
        point = best.point
