"""Penalties R on the coefficients of a cost, as the solvers use them.

A penalty sees ``weights * coef[: len(weights)]``; later coefficients are free. The
norms have a variational form, R(θ) = min (|u|² + |v|²) / 2 over the factors of θ.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skuot._typing import Array


class Norm(Protocol):
    """A sparsity-inducing norm of a flat vector."""

    def value(self, theta: Array) -> float:
        """R(θ)."""

    def shrink(self, theta: Array, thresholds: Array) -> Array:
        """argmin R(z) + Σ (z - θ)² / 2 thresholds, for ``pooled`` thresholds."""

    def pooled(self, values: Array) -> Array:
        """The largest of ``values`` in each block that shrinks as one."""

    def dual(self, gradient: Array) -> float:
        """The dual norm."""

    def noise_level(self) -> float:
        """About the dual norm of standard Gaussian noise."""

    def factor(self, theta: Array) -> tuple[Array, Array]:
        """Factors near those of θ, and away from the saddle at zero."""

    def product(self, u: Array, v: Array) -> Array:
        """θ from its factors."""

    def pull_back(self, u: Array, v: Array, gradient: Array) -> tuple[Array, Array]:
        """The gradients in the factors, from that in θ."""


_OFF_SADDLE = 1e-2


@dataclass(frozen=True)
class GroupNorm:
    """Σ_g √|g| ‖θ_g‖, for ``groups`` numbered from zero. Lone entries give ℓ1."""

    groups: Array
    roots: Array
    """√|g| for each group."""

    @classmethod
    def of(cls, labels: Array) -> "GroupNorm":
        """The norm whose groups are the entries with equal labels."""
        groups = np.unique(labels, return_inverse=True)[1].ravel()
        return cls(groups, np.sqrt(np.bincount(groups)))

    def _lengths(self, theta: Array) -> Array:
        return np.sqrt(np.bincount(self.groups, theta * theta))

    def value(self, theta: Array) -> float:
        return float(self.roots @ self._lengths(theta))

    def shrink(self, theta: Array, thresholds: Array) -> Array:
        if len(self.roots) == len(theta):
            return theta - np.minimum(np.maximum(theta, -thresholds), thresholds)
        lengths = (self._lengths(theta) / self.roots)[self.groups]
        kept = np.maximum(lengths - thresholds, 0) / np.maximum(lengths, 1e-300)
        return theta * kept + 0.0

    def pooled(self, values: Array) -> Array:
        largest = np.zeros(len(self.roots))
        np.maximum.at(largest, self.groups, values)
        return largest[self.groups]

    def dual(self, gradient: Array) -> float:
        return float((self._lengths(gradient) / self.roots).max())

    def noise_level(self) -> float:
        smallest, tail = self.roots.min(), np.sqrt(2 * np.log(len(self.roots)))
        return float((np.sqrt(smallest**2 - 1) + tail) / smallest)

    def factor(self, theta: Array) -> tuple[Array, Array]:
        u = np.sqrt(self._lengths(theta) * self.roots + _OFF_SADDLE)
        return u, theta * (self.roots / u)[self.groups]

    def product(self, u: Array, v: Array) -> Array:
        return (u / self.roots)[self.groups] * v

    def pull_back(self, u: Array, v: Array, gradient: Array) -> tuple[Array, Array]:
        in_u = np.bincount(self.groups, gradient * v) / self.roots
        return in_u, self.product(u, gradient)


@dataclass(frozen=True)
class NuclearNorm:
    """The sum of the singular values of θ, read as a matrix of this shape."""

    shape: tuple[int, ...]

    def _svd(self, theta: Array) -> tuple[Array, Array, Array]:
        return np.linalg.svd(theta.reshape(self.shape), full_matrices=False)

    def value(self, theta: Array) -> float:
        return float(np.linalg.svdvals(theta.reshape(self.shape)).sum())

    def shrink(self, theta: Array, thresholds: Array) -> Array:
        left, values, right = self._svd(theta)
        return ((left * np.maximum(values - thresholds[0], 0)) @ right).ravel() + 0.0

    def pooled(self, values: Array) -> Array:
        return np.full_like(values, values.max())

    def dual(self, gradient: Array) -> float:
        return float(np.linalg.svdvals(gradient.reshape(self.shape))[0])

    def noise_level(self) -> float:
        return float(np.sqrt(self.shape).sum())

    def factor(self, theta: Array) -> tuple[Array, Array]:
        left, values, right = self._svd(theta)
        roots = np.sqrt(values + _OFF_SADDLE)
        return left * roots, right * (values / roots)[:, None]

    def product(self, u: Array, v: Array) -> Array:
        return (u @ v).ravel()

    def pull_back(self, u: Array, v: Array, gradient: Array) -> tuple[Array, Array]:
        matrix = gradient.reshape(self.shape)
        return matrix @ v.T, u.T @ matrix


@dataclass(frozen=True)
class Penalty:
    """``alpha * norm(weights * coef[: len(weights)])``."""

    norm: Norm
    alpha: float
    weights: Array

    @property
    def entrywise(self) -> bool:
        """Whether the norm is ℓ1."""
        return isinstance(self.norm, GroupNorm) and self.norm.roots.max() == 1

    def value(self, coef: Array) -> float:
        """The penalty at ``coef``."""
        return self.alpha * self.norm.value(self.weights * coef[: len(self.weights)])

    def compatible(self, diagonal: Array) -> Array:
        """The least diagonal metric above this one in which ``prox`` is exact."""
        size, squares = len(self.weights), self.weights**2
        pooled = self.norm.pooled(diagonal[:size] / squares) * squares
        return np.concatenate([pooled, diagonal[size:]])

    def prox(self, coef: Array, diagonal: Array) -> Array:
        """argmin ``value(z)`` + Σ diagonal (z - coef)² / 2."""
        size, weights = len(self.weights), self.weights
        thresholds = self.alpha * weights**2 / diagonal[:size]
        shrunk = self.norm.shrink(weights * coef[:size], thresholds) / weights
        return shrunk if size == len(coef) else np.concatenate([shrunk, coef[size:]])


@dataclass(frozen=True)
class Support:
    """The constraint that the coefficients outside ``free`` are zero."""

    free: Array

    def value(self, coef: Array) -> float:
        return 0.0

    def compatible(self, diagonal: Array) -> Array:
        return diagonal

    def prox(self, coef: Array, diagonal: Array) -> Array:
        return np.where(self.free, coef, 0.0)


Regulariser = Penalty | Support | None


def make_norm(name: str, shape: tuple[int, ...], groups: object = None) -> Norm:
    """The named norm on coefficients of this shape."""
    if name == "l1":
        return GroupNorm.of(np.arange(np.prod(shape)))
    if name == "nuclear":
        if len(shape) != 2:
            raise ValueError(
                "penalty='nuclear' needs a matrix of coefficients, which only "
                "basis='bilinear' has."
            )
        return NuclearNorm(shape)
    if groups is None or isinstance(groups, str):
        if len(shape) != 2:
            raise ValueError(
                f"penalty='group' needs `groups`: a label for each of the {shape[0]} "
                "coefficients."
            )
        return GroupNorm.of(np.indices(shape)[int(groups == "columns")])
    labels = np.asarray(groups)
    if labels.shape != shape:
        raise ValueError(
            f"`groups` has shape {labels.shape}, but the coefficients have {shape}."
        )
    return GroupNorm.of(labels)


def theoretical_alpha(norm: Norm, n: float) -> float:
    """The rate √(log n / n) that recovers a support, for features of unit spread.

    The norm's noise level keeps false entries rare however many there are.
    """
    return float(np.sqrt((norm.noise_level() ** 2 + np.log1p(n)) / n))
