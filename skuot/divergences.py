"""Penalties D(π | a) = Σ a φ(π / a) on one marginal of a plan.

Throughout, ``t`` is a value of f - q or f* - q and ``ratio`` is transported over
given mass. All are in the units of the cost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import wrightomega

from skuot._typing import Array
from skuot.pairwise.tiles import dot


class Divergence(Protocol):
    """What the solvers need to know of φ."""

    @property
    def rho(self) -> float:
        """The strength of the penalty."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval on which φ* is finite and increasing."""

    def mismatch(self, ratio: Array, t: Array) -> Array:
        """φ(ratio) + φ*(t) - ratio * t, which is zero if ``ratio`` is φ*'(t)."""

    def conjugate(self, t: Array) -> Array:
        """φ*(t)."""

    def log_ratio(self, t: Array, epsilon: float = 0.0) -> Array:
        """log s, where φ'(s) + ε log s = t. If ε is 0, s is φ*'(t)."""

    def curvature(self, t: Array) -> Array:
        """φ*''(t), within ``bounds``."""


@dataclass(frozen=True)
class KullbackLeibler:
    """φ(s) = ρ (s log s - s + 1). With infinite ρ, the constraint s = 1."""

    rho: float
    bounds = (-np.inf, np.inf)

    def mismatch(self, ratio: Array, t: Array) -> Array:
        if self.rho == np.inf:
            return np.zeros_like(ratio)
        # In this form nothing cancels when the masses are tiny or rho is huge.
        excess = np.log(np.maximum(ratio, 1e-300)) - t / self.rho
        near = ratio * (np.expm1(-np.maximum(excess, -1)) + excess)
        far = np.exp(t / self.rho) + ratio * (excess - 1)
        return self.rho * np.where(excess > -1, near, far)

    def conjugate(self, t: Array) -> Array:
        return t if self.rho == np.inf else self.rho * np.expm1(t / self.rho)

    def log_ratio(self, t: Array, epsilon: float = 0.0) -> Array:
        return t / (self.rho + epsilon)

    def curvature(self, t: Array) -> Array:
        return np.exp(t / self.rho) / self.rho


@dataclass(frozen=True)
class ChiSquared:
    """φ(s) = ρ (s - 1)² / 2."""

    rho: float

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.rho, np.inf

    def mismatch(self, ratio: Array, t: Array) -> Array:
        wanted = 1 + t / self.rho
        square = (ratio - np.maximum(wanted, 0)) ** 2 / 2
        return self.rho * (square - ratio * np.minimum(wanted, 0))

    def conjugate(self, t: Array) -> Array:
        t = np.maximum(t, -self.rho)
        return t + t**2 / (2 * self.rho)

    def log_ratio(self, t: Array, epsilon: float = 0.0) -> Array:
        if epsilon == 0:
            return np.log(np.maximum(1 + t / self.rho, 1e-300))
        offset = np.log(self.rho / epsilon)
        argument = (t + self.rho) / epsilon + offset
        omega = wrightomega(argument)
        # log ω = argument - ω, which keeps its digits where ω underflows.
        large = np.log(np.maximum(omega, 1.0))
        return np.where(omega > 1, large, argument - omega) - offset

    def curvature(self, t: Array) -> Array:
        return np.full_like(t, 1 / self.rho)


@dataclass(frozen=True)
class TotalVariation:
    """φ(s) = ρ |s - 1|."""

    rho: float

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.rho, self.rho

    def mismatch(self, ratio: Array, t: Array) -> Array:
        return self.rho * np.abs(ratio - 1) + self.conjugate(t) - ratio * t

    def conjugate(self, t: Array) -> Array:
        return np.maximum(t, -self.rho)

    def log_ratio(self, t: Array, epsilon: float = 0.0) -> Array:
        if epsilon == 0:
            return np.zeros_like(t)
        return (t - np.clip(t, -self.rho, self.rho)) / epsilon

    def curvature(self, t: Array) -> Array:
        return np.zeros_like(t)


DIVERGENCES: dict[str, Callable[[float], Divergence]] = {
    "kl": KullbackLeibler,
    "chi2": ChiSquared,
    "tv": TotalVariation,
}


def make_divergence(name: str, rho: float) -> Divergence:
    """The named divergence. With infinite ``rho`` all are the same constraint."""
    return KullbackLeibler(rho) if rho == np.inf else DIVERGENCES[name](rho)


def log_sum_exp(values: Array) -> float:
    """As SciPy's, at a tenth of its overhead."""
    peak = values.max()
    return float(peak + math.log(np.exp(values - peak).sum()))


class Marginal:
    """One side's term, Σ a ψ(t).

    ψ is φ*, or with ``epsilon`` what is left of Sinkhorn's dual once this side's own
    potential is optimised out.
    """

    def __init__(
        self, weights: Array, divergence: Divergence, epsilon: float = 0.0
    ) -> None:
        self.divergence, self.weights, self.epsilon = divergence, weights, epsilon
        self.total = float(weights.sum())
        self.shares = weights / self.total
        self.log_total = math.log(self.total)
        self.log_shares = np.log(weights) - self.log_total
        self.temperature = divergence.rho + epsilon

    def log_masses(self, t: Array, epsilon: float | None = None) -> Array:
        """The logarithm of the mass that each point transports."""
        ratio = self.divergence.log_ratio(
            t, self.epsilon if epsilon is None else epsilon
        )
        return self.log_shares + self.log_total + ratio

    def value(self, t: Array) -> float:
        """Σ a ψ(t)."""
        if not self.epsilon:
            return float((self.weights * self.divergence.conjugate(t)).sum())
        ratio = self.divergence.log_ratio(t, self.epsilon)
        terms = self.divergence.conjugate(t - self.epsilon * ratio)
        return float((self.weights * (terms + self.epsilon * np.exp(ratio))).sum())

    def soft_mean(self, t: Array) -> float:
        """The constant that has the same KL term as t."""
        if self.temperature == np.inf:
            return dot(self.shares, t)
        peak = t.max()
        scaled = (t - peak) / self.temperature
        if scaled.min() > -1:
            gap = math.log1p(dot(self.shares, np.expm1(scaled)))
        else:
            gap = log_sum_exp(self.log_shares + scaled)
        return float(peak + self.temperature * gap)
