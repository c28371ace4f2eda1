"""The features of a potential V = θ·φ, and its proximal step."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from skuot._typing import Array
from skuot.inverse.jko.custom import CustomPotential, CustomTerms
from skuot.inverse.jko.kernels import CompiledPotential
from skuot.pairwise import top_k
from skuot.pairwise.products import half_squared_norm

_MOST_SUBSTEPS = 10_000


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

    def slopes(self, x: Array, directions: Array) -> Array:
        """The derivative of φ at each point along its direction, shaped as φ is."""
        values = np.vstack([x.T, np.ones(len(x))])[self.factors.T]
        changes = np.vstack([directions.T, np.zeros(len(x))])[self.factors.T]
        product, slope = values[0], changes[0]
        for value, change in zip(values[1:], changes[1:], strict=True):
            product, slope = product * value, slope * value + product * change
        towards = self.centres @ directions.T - np.einsum("ij,ij->i", x, directions)
        return np.vstack([slope, self.bumps(x) * towards / self.bandwidth**2])

    def surface(self, coef: Array) -> CompiledPotential:
        """The function θ·φ."""
        return CompiledPotential(self.factors, self.centres, self.bandwidth, coef)


@dataclass(frozen=True)
class Landscape:
    """V(x) = scale² θ·φ((x - centre) / scale)."""

    terms: Terms | CustomTerms
    coef: Array
    centre: Array
    scale: float
    landmarks: Array
    """Scaled points that span the data, from which descents can start."""
    heights: Array
    """θ·φ at each of them."""
    diffusion: float = 0.0
    """D, in the data's units."""
    span: float = np.inf
    """The longest proximal step that stands for the flow between two kicks of noise."""

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """V and its gradient."""
        surface = self.terms.surface(self.coef)
        values, gradients = surface.evaluate((x - self.centre) / self.scale)
        return self.scale**2 * values, self.scale * gradients

    def coefficients(self) -> Array:
        """Those of the monomials of x itself, or of the caller's features."""
        if isinstance(self.terms, CustomTerms):
            return self.scale**2 * self.coef / self.terms.spreads
        powers = self.terms.powers
        coef = self.coef[: len(powers)] * self.scale ** (2.0 - powers.sum(axis=1))
        if self.terms.factors.shape[1] == 2:
            d, hessian = len(self.centre), self.terms.surface(self.coef).hessian
            coef[:d] -= hessian @ self.centre
            return coef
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

    def step(self, x: Array, tau: float, rng: Any) -> tuple[Array, int]:
        """argmin V(z) + |z - x|² / 2τ, and for how many rows none was found.

        With diffusion it is several short steps, each between two kicks of noise.
        """
        count = int(np.clip(np.ceil(tau / self.span - 1e-6), 1, _MOST_SUBSTEPS))
        x, tau, lost = (x - self.centre) / self.scale, tau / count, 0
        surface, heights = self.terms.surface(tau * self.coef), tau * self.heights
        kick = np.sqrt(self.diffusion * tau) / self.scale
        for _ in range(count):
            x = x + kick * rng.normal(size=x.shape) if kick else x
            x, missed = proximal_step(surface, x, self.landmarks, heights)
            x = x + kick * rng.normal(size=x.shape) if kick else x
            lost = max(lost, missed)
        return self.centre + self.scale * x, lost


def proximal_step(
    surface: CompiledPotential | CustomPotential,
    x: Array,
    landmarks: Array,
    heights: Array,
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
