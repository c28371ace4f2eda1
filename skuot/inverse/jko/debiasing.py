"""One step of a gradient flow as a market: the sharpened Fenchel-Young loss.

The earlier snapshot is a hard marginal and the later a soft one, at the cost
q(x - y) + τ V(y) - p(y). Here p is what entropy adds to the potential between the
later snapshot and a copy of it, scaled to the earlier's spread. It is what blur alone
would be mistaken for, so with it taken out the step has the population's spread.
"""

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Sums
from skuot.pairwise import Sweeper, softmax_rows
from skuot.pairwise.products import half_squared_norm, mix

_AVERAGINGS = 20
_BLOCK = 128


class FixedKernel:
    """The interaction -x·y / ε, which no coefficient changes."""

    def __init__(self, x: Array, y: Array, epsilon: float, device: str) -> None:
        self._sweeper = Sweeper(x / epsilon, y, 0.0, storage="streamed", device=device)

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        if accuracy < self._sweeper.noise:
            self._sweeper.sharpen(0.0)
        lse, log_columns, _ = self._sweeper.sweep(bias, log_weights, tilt)
        return Sums(lse, np.exp(log_columns), np.empty(0), self._sweeper.noise)


def self_potential(y: Array, weights: Array, epsilon: float, device: str) -> Array:
    """(p - q) / ε, by the averaged iteration for a plan in which no point keeps itself.

    In the tails a point's own weight would swamp its neighbours', as it cannot between
    two independent samples, and the difference would pass for a pull outwards.
    """
    log_shares, u = np.log(weights / weights.sum()), y / epsilon
    with np.errstate(divide="ignore"):
        twins = np.log(np.maximum(1 - 1 / weights, 0))
    h, lse = -half_squared_norm(y) / epsilon, np.empty(len(y))
    for _ in range(_AVERAGINGS):
        bias = h + log_shares
        for start in range(0, len(y), _BLOCK):
            own, outside = slice(start, start + _BLOCK), bias.copy()
            scores = mix(u[own], y[own].T) + bias[own]
            scores[np.diag_indices_from(scores)] += twins[own]
            if len(y) > _BLOCK:
                outside[own] = -np.inf
                rest = softmax_rows(u[own], y, outside, device=device)[0]
                scores = np.column_stack([scores, rest])
            peaks = scores.max(axis=1, keepdims=True)
            lse[own] = peaks[:, 0] + np.log(np.exp(scores - peaks).sum(axis=1))
        h = (h - lse) / 2
    return h
