"""Penalties D(π | a) = Σ a φ(π / a) on one marginal of a plan.

Throughout, ``t`` is a value of f - q or f* - q and ``ratio`` is transported over
given mass. All are in the units of the cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import wrightomega

from skuot._typing import Array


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

    def log_ratio(self, t: Array, blur: float = 0.0) -> Array:
        """log s, where φ'(s) + blur * log s = t. Without blur, s is φ*'(t)."""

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

    def log_ratio(self, t: Array, blur: float = 0.0) -> Array:
        return t / (self.rho + blur)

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

    def log_ratio(self, t: Array, blur: float = 0.0) -> Array:
        if blur == 0:
            return np.log(np.maximum(1 + t / self.rho, 1e-300))
        offset = np.log(self.rho / blur)
        argument = (t + self.rho) / blur + offset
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

    def log_ratio(self, t: Array, blur: float = 0.0) -> Array:
        if blur == 0:
            return np.zeros_like(t)
        return (t - np.clip(t, -self.rho, self.rho)) / blur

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
