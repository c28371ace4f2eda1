"""How much of each point an unbalanced problem transports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.divergences import KullbackLeibler
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.solvers.entropic.solve import solve_entropic
from skuot.solvers.marginals import Balance, SemiDualTerms
from skuot.solvers.problem import Problem, Side
from skuot.solvers.solution import Solution

_EPSILON = 0.02
_PARTNERS = 2000


def shares_at(
    marginals: SemiDualTerms, r: Array, t: Array
) -> tuple[Array, Array, Balance]:
    """Each point's share of the mass that f moves, where r = f - q and t = f* - q."""
    marginals.settle(r, t, 0.0)
    balance = marginals.balance(r, t)
    logs = (
        marginals.rows.log_masses(r + balance.shift),
        marginals.columns.log_masses(t - balance.shift),
    )
    a, b = (np.exp(np.maximum(side - side.max(), -100)) for side in logs)
    return a / a.sum(), b / b.sum(), balance


def reference_solution(problem: Problem, device: str = "cpu") -> Solution:
    """Sinkhorn's, at a moderate ε."""
    return solve_entropic(problem, _EPSILON, 0, 1e-4, Progress(10_000), device=device)


class RoughFit(NamedTuple):
    """About what a problem moves. If it is balanced, only the masses are known."""

    sent: Array
    received: Array
    potential: LogSumExp | None = None
    columns: Array | None = None
    """f* - q at the targets, up to a constant."""

    @classmethod
    def of(cls, problem: Problem) -> "RoughFit":
        """In linear time, from a plan of each side to some of the other."""
        source, target = problem.source, problem.target
        if source.hard and target.hard:
            return cls(source.weights, target.weights)
        forward = replace(problem, target=target.thinned(_PARTNERS))
        backward = replace(problem, source=source.thinned(_PARTNERS))
        first = second = reference_solution(forward)
        if max(len(source.points), len(target.points)) > _PARTNERS:
            second = reference_solution(backward)
        a, b = forward.masses(first.plan)[0], backward.masses(second.plan)[1]
        assert isinstance(first.potential, LogSumExp) and second.start is not None
        a, b = np.maximum(a, 1e-20 * a.max()), np.maximum(b, 1e-20 * b.max())
        return cls(a, b, first.potential, second.start.columns)


def surplus(side: Side, masses: Array, dual: Array) -> tuple[Array, Array]:
    """How far f - q or f* - q is above what would move these masses, about its mean.

    Also the surplus that would change each mass by as much again.
    """
    rho, ratio = side.divergence.rho, masses / side.weights
    if isinstance(side.divergence, KullbackLeibler):
        excess, width = dual - rho * np.log(ratio), np.full_like(dual, rho)
    else:
        excess, width = dual - rho * ratio, rho * ratio
    return excess - np.average(excess, weights=masses), width
