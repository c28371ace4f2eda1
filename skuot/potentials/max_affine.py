"""A quadratic plus a maximum of affine pieces, with its kinks rounded if need be."""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array
from skuot.pairwise import softmax_rows
from skuot.pairwise.products import half_squared_norm
from skuot.potentials.quadratic import Quadratic
from skuot.potentials.simplex import solve_simplex, top_pieces


@dataclass(frozen=True)
class MaxAffine:
    """f(x) = λ q(x) + g(x) + constant, where g is made from pieces z_j·x + c_j.

    Without ``softness``, g is their maximum, and pieces within ``tie`` of it count as
    equal: that is the solver's noise. With softness κ, g is the least (1/κ)-smooth
    convex function above them, max_α Σ α_j (z_j·x + c_j + κ q(z_j)) - κ q(Σ α_j z_j).
    """

    strong_convexity: float
    slopes: Array
    intercepts: Array
    shares: Array
    """The weight of each piece's target."""
    softness: float = 0.0
    constant: float = 0.0
    tie: float = 1e-8

    def _lifted(self) -> Array:
        return self.intercepts + self.softness * half_squared_norm(self.slopes)

    def convex_part(self, x: Array, tie: float = 0.0) -> tuple[Array, Array]:
        """g and a subgradient of it at each row."""
        if not self.softness:
            return top_pieces(self.slopes, self.intercepts, x, tie)
        root = np.sqrt(self.softness)
        rest, levels = solve_simplex(root * self.slopes, self._lifted(), x / root)
        slopes = (x / root - rest) / root
        inner = np.einsum("ij,ij->i", slopes, x - self.softness * slopes / 2)
        return levels + inner, slopes

    def value(self, x: Array, device: str = "cpu") -> Array:
        quadratic = self.strong_convexity * half_squared_norm(x)
        return quadratic + self.convex_part(x)[0] + self.constant

    def gradient(self, x: Array, device: str = "cpu") -> Array:
        return self.strong_convexity * x + self.convex_part(x, self.tie)[1]

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        if self.softness:
            x = x - self.softness * self.convex_part(x)[1]
        epsilon = 100 * self.tie
        bias = self._lifted() / epsilon + np.log(self.shares)
        return softmax_rows(x / epsilon, self.slopes, bias, values, device=device)[1]

    def conjugate(
        self, y: Array, extra: Quadratic, tolerance: float = 1e-10, device: str = "cpu"
    ) -> tuple[Array, Array]:
        # f*(y) = min_α (y - z)·Q⁻¹(y - z) / 2 + κ q(z) - α·lifted, with z = Σ α_j z_j.
        inverse = extra.affine(1.0, self.strong_convexity).power(-1.0)
        metric = inverse.affine(1.0, self.softness)
        root, unroot = metric.power(0.5), metric.power(-0.5)
        centres = unroot(inverse(y))
        rest, levels = solve_simplex(root(self.slopes), self._lifted(), centres)
        slopes = unroot(centres - rest)
        x = inverse(y - slopes)
        values = np.einsum("ij,ij->i", x, y - slopes) / 2 - levels - self.constant
        return values + self.softness * half_squared_norm(slopes), x


class ScaledTranslation(MaxAffine):
    """One piece, which every target shares."""

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        return np.tile(self.shares @ values, (len(x), 1))
