"""A dense quadratic program over positive weights and a positive semidefinite matrix.

General cone solvers carry the matrix's square in their linear systems, and take
minutes where this primal-dual interior-point method takes a second.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from skuot._typing import Array

_MOST_STEPS = 100


def unfold(entries: Array, d: int) -> Array:
    """The symmetric matrix with these entries on and above its diagonal."""
    matrix, (i, j) = np.empty((d, d)), np.triu_indices(d)
    matrix[i, j] = matrix[j, i] = entries
    return matrix


def fold(matrices: Array) -> Array:
    """The transpose of ``unfold``, over the first two axes."""
    i, j = np.triu_indices(len(matrices))
    folded = matrices[i, j] + matrices[j, i]
    folded[i == j] /= 2
    return folded


def fold_twice(tensor: Array) -> Array:
    """``fold`` over both pairs of axes of a quadratic form in matrices."""
    return fold(fold(tensor).transpose(1, 2, 0))


def _inverse_step_limit(
    vector: Array, step: Array, matrix: Array, matrix_step: Array
) -> float:
    """One over the longest step that keeps the vector and the matrix positive."""
    least = eigh(matrix_step, matrix, eigvals_only=True)[0]
    return max(-(step / vector).min(), -least)


def minimise_quadratic(
    hessian: Array, gradient: Array, point: Array, count: int, d: int, gap: float
) -> tuple[Array, float]:
    """The minimiser of the quadratic with these derivatives at ``point``, and its gap.

    The first ``count`` unknowns are positive, and the last fold a d × d matrix.
    """
    cone, diagonal = slice(-d * (d + 1) // 2, None), np.arange(count)
    x = np.zeros_like(point)
    x[:count], x[cone] = 1 / count, np.eye(d)[np.triu_indices(d)]
    # Multipliers as large as the first gradient keep the steps long.
    size = max(np.abs(gradient + hessian @ (x - point)).max(), 1e-3)
    z, dual, infeasible, length = np.full(count, size), size * np.eye(d), size, 0.0
    # A factorisation fails where rounding ends the path.
    with suppress(np.linalg.LinAlgError):
        for _ in range(_MOST_STEPS):
            w, matrix = x[:count], unfold(x[cone], d)
            slack = w @ z + (matrix * dual).sum()
            if max(slack, infeasible) <= gap:
                break
            goal = slack / (count + d) * max(0.05, (1 - length) / 2)
            inverse, system = np.linalg.inv(matrix), hessian.copy()
            inverse = (inverse + inverse.T) / 2
            system[diagonal, diagonal] += z / w
            system[cone, cone] += fold_twice(np.einsum("ik,jl->ijkl", dual, inverse))
            system[np.diag_indices_from(system)] *= 1 + 1e-13
            descent = -gradient - hessian @ (x - point)
            descent[:count] += goal / w
            descent[cone] += goal * fold(inverse)
            step = cho_solve(cho_factor(system, overwrite_a=True), descent)
            matrix_step = unfold(step[cone], d)
            z_step = (goal - z * step[:count]) / w - z
            dual_step = goal * inverse - dual - dual @ matrix_step @ inverse
            dual_step = (dual_step + dual_step.T) / 2
            inverse_limit = max(
                _inverse_step_limit(w, step[:count], matrix, matrix_step),
                _inverse_step_limit(z, z_step, dual, dual_step),
            )
            length = 0.95 / max(inverse_limit, 0.95)
            x, z, dual = (
                x + length * step,
                z + length * z_step,
                dual + length * dual_step,
            )
            infeasible *= 1 - length
    return x, max(slack, infeasible)
