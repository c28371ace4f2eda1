"""Least squares on a line, with bounds on each rise from one value to the next."""

import numpy as np
from sklearn.isotonic import isotonic_regression

from skuot._typing import Array
from skuot.pairwise.compiler import kernel


def bounded_isotonic(targets: Array, weights: Array, rises: Array | None) -> Array:
    """The nearest z with 0 ≤ z[i + 1] - z[i], and that at most ``rises[i]``."""
    if rises is None:
        return isotonic_regression(targets, sample_weight=weights)
    z = targets.copy()
    _best_last_values(targets, weights, rises, z)
    _clip_backward(z, rises)
    return z


@kernel
def _best_last_values(
    targets: Array, weights: Array, rises: Array, zeros: Array
) -> None:
    """Set ``zeros[i]`` to the best z[i] if the later terms are ignored.

    The least cost of the first i terms has a piecewise linear derivative in z[i]. The
    next bound opens a flat segment at its zero, and the next term tilts every segment.
    So a segment's slope is the weight added since it was opened. Those to the left and
    to the right of the zero are kept on two stacks, by length and that earlier weight.
    """
    n = len(targets)
    lengths, opened = np.empty((2, 2 * n + 2)), np.empty((2, 2 * n + 2))
    lengths[:, 0], opened[:, 0], top = np.inf, 0.0, np.zeros(2, np.int64)
    total = weights[0]
    for i in range(1, n):
        top[1] += 1
        lengths[1, top[1]], opened[1, top[1]] = rises[i - 1], total
        total, z = total + weights[i], zeros[i - 1]
        ahead = int(targets[i] > z)
        behind, rest = 1 - ahead, weights[i] * abs(targets[i] - z)
        while rest > 0:
            length, since = lengths[ahead, top[ahead]], opened[ahead, top[ahead]]
            slope = max(total - since, weights[i])
            if slope * length < rest:
                top[ahead], rest = top[ahead] - 1, rest - slope * length
            else:
                length, rest = rest / slope, 0.0
                lengths[ahead, top[ahead]] -= length
            top[behind] += 1
            lengths[behind, top[behind]], opened[behind, top[behind]] = length, since
            z += length if ahead else -length
        zeros[i] = z


@kernel
def _clip_backward(z: Array, rises: Array) -> None:
    for i in range(len(z) - 2, -1, -1):
        z[i] = min(max(z[i], z[i + 1] - rises[i]), z[i + 1])
