"""How much of each point an unbalanced problem transports."""

from dataclasses import replace

import numpy as np

from skuot._typing import Array
from skuot.solvers.annealing import solve_entropic
from skuot.solvers.marginals import Balance, Marginals
from skuot.solvers.problem import Problem
from skuot.solvers.progress import Progress

_EPSILON = 0.02
_PARTNERS = 2000


def shares_at(marginals: Marginals, r: Array, t: Array) -> tuple[Array, Array, Balance]:
    """Each point's share of the mass that f moves, where r = f - q and t = f* - q."""
    marginals.settle(r, t, 0.0)
    balance = marginals.balance(r, t)
    logs = (
        marginals.rows.log_masses(r + balance.shift),
        marginals.columns.log_masses(t - balance.shift),
    )
    a, b = (np.exp(np.maximum(side - side.max(), -100)) for side in logs)
    return a / a.sum(), b / b.sum(), balance


def entropic_shares(problem: Problem, device: str = "cpu") -> tuple[Array, Array]:
    """Each point's share of what an entropic plan moves."""
    a, b = problem.source.weights, problem.target.weights
    if not (problem.source.hard and problem.target.hard):
        progress = Progress(10_000)
        plan = solve_entropic(problem, _EPSILON, 0, 1e-4, progress, device=device).plan
        a = (plan @ np.ones((len(b), 1)))[:, 0]
        b = (plan.T @ np.ones((len(a), 1)))[:, 0]
    return a / a.sum(), b / b.sum()


def rough_shares(problem: Problem) -> tuple[Array, Array]:
    """The same in linear time, from a plan of each side to some of the other."""
    source, target = problem.source, problem.target
    if max(len(source.points), len(target.points)) <= _PARTNERS:
        a, b = entropic_shares(problem)
    else:
        a = entropic_shares(replace(problem, target=target.thinned(_PARTNERS)))[0]
        b = entropic_shares(replace(problem, source=source.thinned(_PARTNERS)))[1]
    return np.maximum(a, 1e-100), np.maximum(b, 1e-100)
