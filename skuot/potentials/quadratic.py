"""Quadratic forms, and the one that is optimal between two Gaussians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skuot._typing import Array

# Share of the mean variance given to a direction without any, so that it has a map.
_RIDGE = 1e-3
# Below this share of the mean, a variance is rounding.
FLAT = 1e-10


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

    @classmethod
    def of(cls, matrix: Array) -> "Quadratic":
        """From a dense symmetric matrix."""
        values, axes = np.linalg.eigh(matrix)
        return cls(axes, values, float(values.mean()))

    def clip(self, least: float, most: float = np.inf) -> "Quadratic":
        """The matrix with its eigenvalues clipped."""
        rest = float(max(min(self.rest, most), least))
        return Quadratic(
            self.axes, np.maximum(np.minimum(self.values, most), least), rest
        )

    def affine(self, factor: float, shift: float) -> "Quadratic":
        """factor * self + shift * identity."""
        return Quadratic(
            self.axes, factor * self.values + shift, factor * self.rest + shift
        )

    def plus(self, other: "Quadratic") -> "Quadratic":
        """The sum of two matrices."""
        if not other.values.size:
            return self.affine(1.0, other.rest)
        span = np.linalg.qr(np.hstack([self.axes, other.axes])).Q
        values, turn = np.linalg.eigh((self(span.T) + other(span.T)) @ span)
        return Quadratic(span @ turn, values, self.rest + other.rest)

    def power(self, exponent: float) -> "Quadratic":
        """A power of the matrix, which must be positive definite."""
        return Quadratic(self.axes, self.values**exponent, self.rest**exponent)

    def __call__(self, points: Array) -> Array:
        """The matrix applied to each row."""
        if not self.values.size:
            return self.rest * points
        if len(self.values) == len(self.axes):
            return (points @ self.axes * self.values) @ self.axes.T
        along = (points @ self.axes) * (self.values - self.rest)
        return self.rest * points + along @ self.axes.T


class LinearMap(NamedTuple):
    """x -> target_mean + matrix (x - source_mean)."""

    source_mean: Array
    target_mean: Array
    matrix: Quadratic

    def __call__(self, x: Array) -> Array:
        return self.target_mean + self.matrix(x - self.source_mean)

    @property
    def tilt(self) -> Array:
        """The image of the origin."""
        return self(np.zeros((1, len(self.source_mean))))[0]

    @property
    def inverse(self) -> "LinearMap":
        """The map back."""
        return LinearMap(self.target_mean, self.source_mean, self.matrix.power(-1.0))


def _root(centred: Array, shares: Array, d: int, ridge: float) -> tuple[Array, ...]:
    """The covariance's axes, its root along each, and its root along a flat one."""
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)
    mean = variances.sum() / d
    # A single point has no scale of its own; solvers' coordinates are of unit length.
    flat = _RIDGE * mean if mean > 1e-17 else 1 / d
    variances = variances + np.where(
        variances > FLAT / _RIDGE * flat, ridge * mean, flat
    )
    return axes, np.sqrt(variances), np.sqrt(flat)


def stretch_between(source: Array, target: Array) -> tuple[Array, Array]:
    """The eigenvalues and axes of the map between covariances S Sᵀ and T Tᵀ.

    It is S⁻ᵀ (Sᵀ T Tᵀ S)^½ S⁻¹.
    """
    turn, singular, _ = np.linalg.svd(source.T @ target)
    half = np.linalg.solve(source.T, turn * np.sqrt(singular))
    return np.linalg.eigh(half @ half.T)


def gaussian_map(
    x: Array, a: Array, y: Array, b: Array, ridge: float = _RIDGE
) -> LinearMap:
    """The map between Gaussians of these samples' means and covariances.

    ``ridge`` is the share of its mean variance that each sample gains in any direction.
    """
    a, b, d = a / a.sum(), b / b.sum(), x.shape[1]
    source_mean, target_mean = np.einsum("i,ij", a, x), np.einsum("i,ij", b, y)
    x, y, span = x - source_mean, y - target_mean, None
    if d > len(x) + len(y):
        span = np.linalg.qr(np.vstack([x, y]).T).Q
        x, y = x @ span, y @ span
    source_axes, source_roots, source_flat = _root(x, a, d, ridge)
    target_axes, target_roots, target_flat = _root(y, b, d, ridge)
    values, axes = stretch_between(
        source_axes * source_roots, target_axes * target_roots
    )
    rest = float(target_flat / source_flat)
    values = np.maximum(values, 1e-6 * rest)
    axes = axes if span is None else span @ axes
    return LinearMap(source_mean, target_mean, Quadratic(axes, values, rest))
