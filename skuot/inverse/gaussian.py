"""Closed forms for Gaussian marginals and the cost xᵀθy."""

import numpy as np
from numpy.typing import ArrayLike

from skuot._typing import Array


def _root(covariance: ArrayLike | None, size: int, name: str) -> Array:
    matrix = np.eye(size) if covariance is None else np.asarray(covariance, float)
    if matrix.shape != (size, size) or not np.allclose(matrix, matrix.T):
        raise ValueError(f"{name} must be a symmetric {size} by {size} matrix.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise ValueError(f"{name} must be positive definite.") from error


def joint_covariance(
    theta: Array, x_covariance: ArrayLike | None, y_covariance: ArrayLike | None
) -> Array:
    """The covariance of (x, y) under the entropic plan, for θ in units of ε."""
    x_root = _root(x_covariance, theta.shape[0], "x_covariance")
    y_root = _root(y_covariance, theta.shape[1], "y_covariance")
    left, values, right = np.linalg.svd(-x_root.T @ theta @ y_root, full_matrices=False)
    # Each canonical correlation r solves r / (1 - r²) = its singular value.
    correlations = 2 * values / (1 + np.sqrt(1 + 4 * values**2))
    cross = x_root @ (left * correlations) @ right @ y_root.T
    return np.block([[x_root @ x_root.T, cross], [cross.T, y_root @ y_root.T]])


def hessian(theta: Array, covariance: Array) -> Array:
    """Of the loss in ``theta.ravel()``, from the joint covariance at that θ."""
    precision, d = np.linalg.inv(covariance), len(theta)
    twisted = np.einsum("il,kj->ijkl", theta, theta).reshape(theta.size, theta.size)
    return np.linalg.inv(np.kron(precision[:d, :d], precision[d:, d:]) + twisted)
