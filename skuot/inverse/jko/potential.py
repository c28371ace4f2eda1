"""The features of a potential V = θ·φ, and its proximal step."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from skuot._typing import Array
from skuot.inverse.jko.kernels import CompiledPotential
from skuot.pairwise import top_k
from skuot.pairwise.products import half_squared_norm


@dataclass(frozen=True)
class Terms:
    """Monomials without the constant, and then Gaussian bumps."""

    factors: Array
    """The coordinates that each monomial multiplies; d stands for a factor of one."""
    centres: Array
    bandwidth: float = 1.0

    @classmethod
    def of(cls, degree: int, centres: Array, bandwidth: float = 1.0) -> "Terms":
        """The monomials up to ``degree``, lowest first, and a bump at each centre."""
        d = centres.shape[1]
        factors = [
            chosen + (d,) * (degree - power)
            for power in range(1, degree + 1)
            for chosen in combinations_with_replacement(range(d), power)
        ]
        return cls(np.array(factors), centres, bandwidth)

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.factors) + len(self.centres)

    @property
    def powers(self) -> Array:
        """Each monomial's power of each coordinate."""
        return (self.factors[:, :, None] == np.arange(self.centres.shape[1])).sum(
            axis=1
        )

    def bumps(self, x: Array) -> Array:
        """The Gaussian features, as rows."""
        centres, x = self.centres / self.bandwidth, x / self.bandwidth
        logs = (
            centres @ x.T - half_squared_norm(centres)[:, None] - half_squared_norm(x)
        )
        return np.exp(np.maximum(logs, -300, out=logs), out=logs)

    def features(self, x: Array) -> Array:
        """φ, of shape (size, len(x))."""
        factors = np.vstack([x.T, np.ones(len(x))])[self.factors.T]
        return np.vstack([factors.prod(axis=0), self.bumps(x)])

    def surface(self, coef: Array) -> CompiledPotential:
        """The function θ·φ."""
        return CompiledPotential(self.factors, self.centres, self.bandwidth, coef)


@dataclass(frozen=True)
class Landscape:
    """V(x) = scale² θ·φ((x - centre) / scale)."""

    terms: Terms
    coef: Array
    centre: Array
    scale: float
    landmarks: Array
    """Scaled points that span the data, from which descents can start."""
    heights: Array
    """θ·φ at each of them."""

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """V and its gradient."""
        surface = self.terms.surface(self.coef)
        values, gradients = surface.evaluate((x - self.centre) / self.scale)
        return self.scale**2 * values, self.scale * gradients

    def monomials(self) -> Array:
        """The coefficients of the monomials of x itself."""
        powers = self.terms.powers
        coef = self.coef[: len(powers)] * self.scale ** (2.0 - powers.sum(axis=1))
        places = {tuple(row): k for k, row in enumerate(powers.tolist())}
        for axis, shift in enumerate(-self.centre):
            before, coef = coef, coef.copy()
            for k in np.flatnonzero(powers[:, axis]):
                lower, top = powers[k].tolist(), int(powers[k, axis])
                for power in range(top):
                    lower[axis] = power
                    if any(lower):
                        binomial = comb(top, power) * shift ** (top - power)
                        coef[places[tuple(lower)]] += binomial * before[k]
        return coef

    def step(self, x: Array, tau: float) -> tuple[Array, int]:
        """argmin V(z) + |z - x|² / 2τ, and for how many rows none was found."""
        x = (x - self.centre) / self.scale
        surface = self.terms.surface(tau * self.coef)
        found, lost = proximal_step(surface, x, self.landmarks, tau * self.heights)
        return self.centre + self.scale * found, lost


def proximal_step(
    surface: CompiledPotential, x: Array, landmarks: Array, heights: Array
) -> tuple[Array, int]:
    """argmin surface(z) + q(z - x), and for how many rows none was found.

    It need not be convex, so descents start both from x and from the best landmark,
    given the surface's ``heights`` there. A row for which neither ends gets that one.
    """
    bias = -half_squared_norm(landmarks) - heights
    best = landmarks[top_k(x, landmarks, bias, 1)[0][:, 0]]
    (far, far_value), (near, near_value) = (surface.descend(x, z) for z in (best, x))
    found = np.where((near_value < far_value)[:, None], near, far)
    lost = np.minimum(near_value, far_value) == np.inf
    found[lost] = best[lost]
    return found, int(lost.sum())
