"""SISTA as published: two Sinkhorn steps, and then a proximal gradient step.

All three descend K(θ, f, g) = ⟨c_θ - f ⊕ g, π̂⟩ + Σ a_i b_j exp(f_i + g_j - c_θ,ij).
"""

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.loss import Market
from skuot.inverse.solvers.optimality import Optimality

_ROUNDING = 1e-13


@np.errstate(over="ignore", invalid="ignore")
def iterate_sista(
    market: Market, optimality: Optimality, coef: Array, tol: float, progress: Progress
) -> tuple[Array, float]:
    """From g = 0, between hard marginals. Returns θ and the residual of its last step.

    The step length starts at one over the largest variance of a feature, and is halved
    whenever K rises above its quadratic bound.
    """
    a, b, penalty = market.rows.shares, market.columns.shares, optimality.penalty
    log_a, bias, sweep = np.log(a), np.log(b), market.interaction.sweep
    metric = np.ones(len(coef))
    metric = metric if penalty is None else penalty.compatible(metric)
    length = 1 / (optimality.scale**2).max()
    sums = sweep(coef, bias, log_a, 0.0, 0.0)
    while True:
        log_rows = log_a - sums.lse
        bias = bias - np.log(np.maximum(sums.columns / b, 1e-300))
        here = sweep(coef, bias, log_rows, 1.0, 0.0)
        gradient = market.observed - here.moments
        pushed = (coef - optimality.step(coef, gradient)) * optimality.diagonal
        imbalance = float(np.abs(np.exp(log_rows + here.lse) - a).sum())
        residual = max(imbalance, optimality.size(pushed))
        while True:
            trial = coef - length * gradient / metric
            trial = trial if penalty is None else penalty.prox(trial, metric / length)
            sums, move = sweep(trial, bias, log_a, 0.0, 0.0), trial - coef
            rise = np.exp(log_rows + sums.lse).sum() - np.exp(log_rows + here.lse).sum()
            bound = metric @ move**2 / (2 * length) + _ROUNDING + 100 * sums.noise
            if rise + move @ here.moments <= bound or not move.any() or not length:
                break
            length /= 2
        coef = trial
        progress.record(residual)
        if not residual > tol or progress.left <= 0:
            return coef, residual
