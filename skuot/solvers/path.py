"""Minimisers along a sequence of penalties."""

from collections.abc import Iterator, Sequence

from skuot.inverse.loss import Loss
from skuot.penalties import Penalty
from skuot.solvers.optimality import Estimate
from skuot.solvers.progress import Progress
from skuot.solvers.sista import Sista


def solve_path(
    loss: Loss, penalties: Sequence[Penalty | None], tol: float, max_iter: int
) -> Iterator[tuple[Estimate, Progress]]:
    """Solve for each penalty in turn."""
    search = Sista(loss)
    for penalty in penalties:
        progress = Progress(max_iter)
        yield search.solve(penalty, tol, progress), progress
