"""What the estimators of a cost share: their solvers, and how they report."""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skuot._progress import Progress
from skuot._sklearn import StrOptions
from skuot._typing import Array
from skuot._validation import COUNT, POSITIVE
from skuot.estimators._base.fitting import warn_if_unconverged
from skuot.inverse.loss import Loss
from skuot.inverse.metric import listing
from skuot.inverse.solvers.lbfgs import solve_hadamard
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.proximal_gradient import solve_proximal_gradient
from skuot.inverse.solvers.sista import Sista
from skuot.inverse.summary import pair_label
from skuot.penalties import Penalty, Regulariser

SOLVER = StrOptions({"sista", "proximal-gradient", "lbfgs"})
WEIGHT_TYPE = StrOptions({"frequency", "sampling"})
ITERATIVE: dict[str, list[Any]] = {
    "tol": [POSITIVE],
    "max_iter": [COUNT],
    "verbose": ["verbose"],
}
_FLAT = " If the data are few or nearly separable, a larger alpha helps."


class Tolerant(Protocol):
    """An estimator with a numeric tolerance."""

    tol: float


def minimise(
    loss: Loss,
    penalty: Regulariser,
    solver: str,
    start: Array,
    tol: float,
    progress: Progress,
) -> SolverResult:
    """Run the named solver."""
    if solver == "sista":
        return Sista(loss, start).solve(penalty, tol, progress)
    assert penalty is None or isinstance(penalty, Penalty)
    solve = solve_hadamard if solver == "lbfgs" else solve_proximal_gradient
    estimate = solve(loss, penalty, start, tol, progress)
    return estimate if penalty else notice_runaway(loss, estimate, start, tol, progress)


def notice_runaway(
    loss: Loss, estimate: SolverResult, start: Array, tol: float, progress: Progress
) -> SolverResult:
    """A residual also vanishes on the way to infinity, which only SISTA notices."""
    if not estimate.converged:
        return estimate
    check = Sista(loss, start).solve(None, tol, Progress(progress.max_iter))
    return estimate._replace(runaway=check.runaway)


def check_identified(defects: list[str], penalised: bool, depth: int = 4) -> None:
    """Refuse, or under a penalty warn of, features that the data cannot tell apart."""
    if not defects:
        return
    message = f"The cost is not identified. Features that are {'; '.join(defects)}."
    if not penalised:
        raise ValueError(f"{message} Drop them, or set alpha > 0.")
    warnings.warn(f"{message} Only the penalty decides them.", stacklevel=depth)


def separation_error(what: str, names: Sequence[Any] | Array) -> ValueError:
    """The error for a likelihood without a maximum."""
    labels = [pair_label(name) for name in names]
    return ValueError(
        f"Perfect separation: {what}, so the likelihood grows without end along "
        f"{listing(labels)}. Set alpha > 0, or drop those features."
    )


def check_estimate(
    estimator: Tolerant,
    estimate: SolverResult,
    progress: Progress,
    names: Sequence[Any] | Array = (),
) -> None:
    """Refuse an estimate that runs away, and warn of one that has not converged."""
    if estimate.runaway is not None:
        sizes = np.abs(estimate.runaway[: len(names)])
        order = np.argsort(-sizes)[: (sizes > 0.1 * sizes.max(initial=0)).sum()]
        what = "some cost explains the data with no randomness left"
        raise separation_error(what, [names[k] for k in order])
    warn_if_unconverged(estimator, estimate.residual, estimator.tol, progress, _FLAT)
    if not estimate.converged and estimate.residual <= estimator.tol:
        warnings.warn(
            f"{type(estimator).__name__} was still moving after "
            f"{len(progress.history)} iterations: the loss is nearly flat, as with "
            "almost separable data. Raise max_iter or alpha.",
            ConvergenceWarning,
            stacklevel=4,
        )
