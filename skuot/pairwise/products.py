"""Products of vectors and matrices for the solvers' loops.

BLAS wakes threads even for small ones, which then spin against the primitive's.
"""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel
from skuot.pairwise.tiles import dot

_WORTH_BLAS = 1e8


@kernel
def _inner(left: Array, right: Array) -> Array:
    out = np.empty((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            out[i, j] = dot(left[i], right[j])
    return out


@kernel
def _mix(weights: Array, rows: Array) -> Array:
    out = np.zeros((len(weights), rows.shape[1]))
    for i in range(len(weights)):
        total = out[i]
        for k in range(len(rows)):
            weight, row = weights[i, k], rows[k]
            if weight != 0.0:
                for j in range(len(row)):
                    total[j] += weight * row[j]
    return out


def inner(left: Array, right: Array) -> Array:
    """``left @ right.T`` for matrices with long rows."""
    if left.size * len(right) > _WORTH_BLAS:
        return left @ right.T
    return _inner(np.ascontiguousarray(left), np.ascontiguousarray(right))


def mix(weights: Array, rows: Array) -> Array:
    """``weights @ rows`` for a matrix with long ``rows``."""
    return _mix(np.ascontiguousarray(weights), np.ascontiguousarray(rows))


def half_squared_norm(points: Array) -> Array:
    """q(x) = |x|² / 2 for each row."""
    return np.einsum("ij,ij->i", points, points) / 2
