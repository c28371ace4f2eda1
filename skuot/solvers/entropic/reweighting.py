"""How much of each point an unbalanced problem transports."""

from dataclasses import replace

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.divergences import KullbackLeibler
from skuot.solvers.entropic.solve import solve_entropic
from skuot.solvers.marginals import Balance, SemiDualTerms
from skuot.solvers.problem import Problem, Side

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


def entropic_masses(problem: Problem, device: str = "cpu") -> tuple[Array, Array]:
    """What an entropic plan moves from each source and to each target."""
    a, b = problem.source.weights, problem.target.weights
    if problem.source.hard and problem.target.hard:
        return a, b
    progress = Progress(10_000)
    plan = solve_entropic(problem, _EPSILON, 0, 1e-4, progress, device=device).plan
    return (plan @ np.ones((len(b), 1)))[:, 0], (plan.T @ np.ones((len(a), 1)))[:, 0]


def rough_masses(problem: Problem) -> tuple[Array, Array]:
    """The same in linear time, from a plan of each side to some of the other."""
    source, target = problem.source, problem.target
    if max(len(source.points), len(target.points)) <= _PARTNERS:
        a, b = entropic_masses(problem)
    else:
        a = entropic_masses(replace(problem, target=target.thinned(_PARTNERS)))[0]
        b = entropic_masses(replace(problem, source=source.thinned(_PARTNERS)))[1]
    return np.maximum(a, 1e-20 * a.max()), np.maximum(b, 1e-20 * b.max())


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
