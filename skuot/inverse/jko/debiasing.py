"""One step of a gradient flow as a market: the sharpened Fenchel-Young loss.

The earlier snapshot is a hard marginal and the later a soft one, at the cost
q(x - y) + τ V(y) - p(y). Here p is what entropy adds to the potential between the
later snapshot and a copy of it, stretched to the earlier's covariance. It is what blur
alone would be mistaken for, so with it taken out the step has the population's spread.
"""

import numpy as np

from skuot._typing import Array
from skuot.inverse.jko.snapshots import count_observations, covariance
from skuot.inverse.loss import Sums
from skuot.pairwise import Sweeper, softmax_rows
from skuot.pairwise.products import half_squared_norm, mix

_AVERAGINGS = 20
_BLOCK = 128
# Variances below this share of the total are taken for zero.
_FLAT = 1e-8


class FixedKernel:
    """The cost -x·y / ε + offsets(y) + θ·effects(y), whose kernel no θ changes.

    As features of the pairs, the effects leave the later points' potential to answer
    only for what V misses. As features of those points, they would have to move with
    it, which takes a solver many times as long.
    """

    def __init__(
        self, u: Array, y: Array, offsets: Array, effects: Array, device: str
    ) -> None:
        self._sweeper = Sweeper(u, y, 0.0, storage="streamed", device=device)
        self._offsets, self._effects = offsets, effects

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        if accuracy < self._sweeper.noise:
            self._sweeper.sharpen(0.0)
        bias = bias - self._offsets - coef @ self._effects
        lse, log_columns, _ = self._sweeper.sweep(bias, log_weights, tilt)
        columns = np.exp(log_columns)
        return Sums(lse, columns, self._effects @ columns, self._sweeper.noise)


def stretch(x: Array, a: Array, y: Array, b: Array) -> tuple[float, Array]:
    """The Gaussian map from y to x: a ratio of spreads, times a matrix near identity.

    The matrix keeps only the changes of shape that sampling noise would not give.
    """
    d = x.shape[1]
    before, after = covariance(x.T, a / a.sum()), covariance(y.T, b / b.sum())
    if not (min(len(x), len(y)) > 1 and np.trace(before) and np.trace(after)):
        return 1.0, np.eye(d)
    ratio = float(np.sqrt(np.trace(before) / np.trace(after)))
    before, after = (c / np.trace(c) + _FLAT * np.eye(d) for c in (before, after))
    pooled = (before + after) / 2
    whitening = power(pooled, -0.5)
    changes, axes = np.linalg.eigh(whitening @ (before - after) @ whitening)
    # Noise alone gives eigenvalues up to the edge of Wigner's semicircle.
    sizes = np.minimum([count_observations(w) for w in (a, b)], [len(x), len(y)])
    edge = 2 * np.sqrt((d + 1) * (1 / sizes).sum())
    changes *= 1 - (edge / np.maximum(np.abs(changes), edge)) ** 8
    if not changes.any():
        return ratio, np.eye(d)
    axes = pooled @ whitening @ axes
    change = (axes * changes) @ axes.T / 2
    root, inverse = power(pooled - change, 0.5), power(pooled - change, -0.5)
    return ratio, inverse @ power(root @ (pooled + change) @ root, 0.5) @ inverse


def power(matrix: Array, exponent: float) -> Array:
    """Of a positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, _FLAT**2) ** exponent) @ vectors.T


def self_potential(y: Array, weights: Array, epsilon: float, device: str) -> Array:
    """(p - q) / ε, by the averaged iteration for a plan in which no point keeps itself.

    In the tails a point's own weight would swamp its neighbours', as it cannot between
    two independent samples, and the difference would pass for a pull outwards.
    """
    if len(y) == 1:
        return np.zeros(1)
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
