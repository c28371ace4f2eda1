"""Quadratic forms, and the one that is optimal between two Gaussians."""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array

# Share of the mean variance added to every direction, so that flat data have a map.
_RIDGE = 1e-3


@dataclass(frozen=True)
class Quadratic:
    """A symmetric matrix: ``values`` along the columns of ``axes``, else ``rest``."""

    axes: Array
    values: Array
    rest: float

    @classmethod
    def zero(cls, d: int) -> "Quadratic":
        """The zero matrix."""
        return cls(np.empty((d, 0)), np.empty(0), 0.0)

    def affine(self, factor: float, shift: float) -> "Quadratic":
        """factor * self + shift * identity."""
        return Quadratic(
            self.axes, factor * self.values + shift, factor * self.rest + shift
        )

    def power(self, exponent: float) -> "Quadratic":
        """A power of the matrix, which must be positive definite."""
        return Quadratic(self.axes, self.values**exponent, self.rest**exponent)

    def __call__(self, points: Array) -> Array:
        """The matrix applied to each row."""
        if not self.values.size:
            return self.rest * points
        along = (points @ self.axes) * (self.values - self.rest)
        return self.rest * points + along @ self.axes.T


def _covariance(centred: Array, shares: Array, d: int) -> tuple[Array, float]:
    covariance = (centred.T * shares) @ centred
    # A single point has no scale of its own; solvers' coordinates are of unit length.
    ridge = _RIDGE * np.trace(covariance) / d
    ridge = ridge if ridge > 1e-20 else 1 / d
    return covariance + ridge * np.eye(len(covariance)), ridge


def gaussian_map(
    x: Array, a: Array, y: Array, b: Array
) -> tuple[Array, Array, Quadratic]:
    """Means m, n and the matrix A of the map x -> n + A (x - m) between Gaussians."""
    a, b, d = a / a.sum(), b / b.sum(), x.shape[1]
    source_mean, target_mean = np.einsum("i,ij", a, x), np.einsum("i,ij", b, y)
    x, y, span = x - source_mean, y - target_mean, None
    if d > len(x) + len(y):
        span = np.linalg.qr(np.vstack([x, y]).T).Q
        x, y = x @ span, y @ span
    source, source_ridge = _covariance(x, a, d)
    target, target_ridge = _covariance(y, b, d)
    # With source = L Lᵀ, A = L⁻ᵀ (Lᵀ target L)^½ L⁻¹.
    lower = np.linalg.cholesky(source)
    squares, turn = np.linalg.eigh(lower.T @ target @ lower)
    half = np.linalg.solve(lower.T, turn * np.maximum(squares, 0) ** 0.25)
    values, axes = np.linalg.eigh(half @ half.T)
    rest = float(np.sqrt(target_ridge / source_ridge))
    values = np.maximum(values, 1e-6 * rest)
    axes = axes if span is None else span @ axes
    return source_mean, target_mean, Quadratic(axes, values, rest)
