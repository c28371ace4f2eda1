"""Minimisers along a sequence of penalties."""

from collections.abc import Iterator, Sequence

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.loss import Loss
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import Sista
from skuot.penalties import Penalty

# The model is rebuilt once its age has cost as many iterations as rebuilding would.
_FRESH_ITERATIONS = 4
_REFRESH_PRICE = 8
_COEFFICIENTS_PER_ITERATION = 30


def solve_path(
    loss: Loss,
    penalties: Sequence[Penalty | None],
    tol: float,
    max_iter: int,
    start: Array | None = None,
) -> Iterator[tuple[SolverResult, Progress]]:
    """Solve for each penalty in turn."""
    search, excess = Sista(loss, start), 0
    for penalty in penalties:
        progress = Progress(max_iter)
        yield search.solve(penalty, tol, progress), progress
        excess += len(progress.history) - _FRESH_ITERATIONS
        if (
            excess
            > _REFRESH_PRICE + len(loss.metric.scale) / _COEFFICIENTS_PER_ITERATION
        ):
            search.refresh()
            excess = 0
