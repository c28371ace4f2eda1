"""The features of a potential V = θ·φ, and its proximal step."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.solvers.problem import half_squared_norm

_CHUNK_ENTRIES = 2**18
_MOST_STEPS = 2000
_TOLERANCE = 1e-9
# A descent that gets this many spreads further out is falling without end.
_ESCAPE = 1e3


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

    def _factors(self, x: Array) -> Array:
        return np.vstack([x.T, np.ones(len(x))])[self.factors.T]

    def features(self, x: Array) -> Array:
        """φ, of shape (size, len(x))."""
        return np.vstack([self._factors(x).prod(axis=0), self.bumps(x)])

    def evaluate(self, coef: Array, x: Array) -> tuple[Array, Array]:
        """θ·φ and its gradient."""
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        plain, bumpy = np.split(coef, [len(self.factors)])
        picks = (self.factors.T[:, :, None] == np.arange(x.shape[1])) * plain[:, None]
        step = _CHUNK_ENTRIES // self.size + 1
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            factors, bumps = self._factors(x[rows]), self.bumps(x[rows])
            height = bumpy @ bumps
            pull = bumps.T @ (bumpy[:, None] * self.centres) - height[:, None] * x[rows]
            values[rows] = plain @ factors.prod(axis=0) + height
            gradients[rows] = pull / self.bandwidth**2
            for place, pick in enumerate(picks):
                gradients[rows] += (
                    np.delete(factors, place, axis=0).prod(axis=0).T @ pick
                )
        return values, gradients


@dataclass(frozen=True)
class Landscape:
    """V(x) = scale² θ·φ((x - centre) / scale)."""

    terms: Terms
    coef: Array
    centre: Array
    scale: float
    landmarks: Array
    """Scaled points that span the data, from which descents can start."""

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """V and its gradient."""
        values, gradients = self.terms.evaluate(
            self.coef, (x - self.centre) / self.scale
        )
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
        found, lost = proximal_step(self.terms, tau * self.coef, x, self.landmarks)
        return self.centre + self.scale * found, lost


def proximal_step(
    terms: Terms, coef: Array, x: Array, landmarks: Array
) -> tuple[Array, int]:
    """argmin θ·φ(z) + q(z - x), and for how many rows none was found.

    It need not be convex, so descents start both from x and from that landmark. A row
    for which neither ends gets the landmark.
    """
    bias = -half_squared_norm(landmarks) - terms.evaluate(coef, landmarks)[0]
    best = landmarks[top_k(x, landmarks, bias, 1)[0][:, 0]]
    (far, far_value), (near, near_value) = (
        proximal_descent(terms, coef, x, z) for z in (best, x)
    )
    found = np.where((near_value < far_value)[:, None], near, far)
    lost = np.minimum(near_value, far_value) == np.inf
    found[lost] = best[lost]
    return found, int(lost.sum())


def proximal_descent(
    terms: Terms, coef: Array, x: Array, start: Array
) -> tuple[Array, Array]:
    """Local minima of θ·φ(z) + q(z - x) and their values; infinite where none is found.

    Each row takes Barzilai-Borwein steps of its own, shortened until they descend.
    """

    def objective(z: Array, anchors: Array) -> tuple[Array, Array]:
        values, gradients = terms.evaluate(coef, z)
        return values + half_squared_norm(z - anchors), gradients + z - anchors

    found, minima = start.copy(), np.full(len(x), np.inf)
    rows, z, size = np.arange(len(x)), start.copy(), 1 + np.abs(x).max(axis=1)
    (value, gradient), length = objective(z, x), np.ones(len(x))
    # Wide bumps have large heights that nearly cancel.
    noise = 1e-14 * np.abs(coef).sum()
    for _ in range(_MOST_STEPS):
        slope = np.sqrt(2 * half_squared_norm(gradient))
        done = slope * np.minimum(length, 1) <= _TOLERANCE * size + noise
        found[rows[done]], minima[rows[done]] = z[done], value[done]
        going = ~done & (np.abs(z).max(axis=1) < _ESCAPE * size)
        rows, x, z, size, value, gradient, length, slope = (
            part[going] for part in (rows, x, z, size, value, gradient, length, slope)
        )
        if not len(rows):
            break
        # A long step could jump a ridge, beyond which V may fall for ever.
        length = np.minimum(length, (0.25 + 0.25 * np.abs(z).max(axis=1)) / slope)
        trial = z - length[:, None] * gradient
        new_value, new_gradient = objective(trial, x)
        flattening = np.einsum("ij,ij->i", gradient - new_gradient, gradient) / slope**2
        rounding = length * slope**2 < 1e-9 * (1 + np.abs(value)) + 10 * noise
        better = np.where(rounding, flattening < 2, new_value < value)
        z[better], value[better] = trial[better], new_value[better]
        gradient[better] = new_gradient[better]
        length /= np.maximum(flattening, np.where(better, 0.1, 2.0))
    return found, minima
