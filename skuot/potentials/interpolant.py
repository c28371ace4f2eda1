"""The least and the greatest convex functions with given tangents."""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array
from skuot.pairwise import nearest
from skuot.pairwise.products import half_squared_norm
from skuot.plans import SparseMatrix
from skuot.potentials.max_affine import MaxAffine
from skuot.potentials.quadratic import Quadratic
from skuot.potentials.simplex import solve_simplex

# Nearer than this to the anchors' convex hull, a point counts as inside.
_ON_THE_HULL = 1e-9
_PENALTY = 1e-6


@dataclass(frozen=True, kw_only=True)
class Interpolant(MaxAffine):
    """The least potential in which piece i is the tangent at ``anchors[i]``."""

    anchors: Array
    destinations: SparseMatrix
    """The share of each anchor's mass that goes to each target."""
    rigid: bool = False
    """Whether the class allows g no curvature, which leaves only one potential."""

    @property
    def images(self) -> Array:
        """The gradient at the anchors."""
        return self.strong_convexity * self.anchors + self.slopes

    def gradient(self, x: Array, device: str = "cpu") -> Array:
        tops, slopes = self.convex_part(x, self.tie)
        if not self.softness:
            # An anchor often lies on a kink, where its own slope must win the tie.
            own = nearest(x, self.anchors)
            heights = np.einsum("ij,ij->i", x, self.slopes[own]) + self.intercepts[own]
            tied = heights >= tops - self.tie
            slopes[tied] = self.slopes[own[tied]]
        return self.strong_convexity * x + slopes

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        return (self.destinations @ values)[nearest(self.gradient(x), self.images)]

    def greatest(self, x: Array) -> Array:
        """The greatest potential of the class with the same tangents, at each row."""
        if self.rigid:
            return self.value(x)
        touch = np.einsum("ij,ij->i", self.slopes, self.anchors) + self.intercepts
        if self.softness:
            # It is the conjugate of the least g*, which is κ-strongly convex.
            turned = self.anchors - self.softness * self.slopes
            lows = self.softness * half_squared_norm(self.slopes) - touch
            dual = MaxAffine(self.softness, turned, lows, self.shares)
            excess = dual.conjugate(x, Quadratic.zero(x.shape[1]))[0]
        else:
            excess = _lower_hull(self.anchors, touch, x)
        return self.strong_convexity * half_squared_norm(x) + excess + self.constant


def _lower_hull(points: Array, heights: Array, x: Array) -> Array:
    """The least Σ α_i heights_i with Σ α_i points_i = x on the simplex, or inf.

    The method of multipliers solves these linear programs in a few steps each.
    """
    outside = solve_simplex(points, np.zeros(len(points)), x)[0]
    todo = np.flatnonzero(np.linalg.norm(outside, axis=1) <= _ON_THE_HULL)
    x, values = x - outside, np.full(len(x), np.inf)
    penalty = _PENALTY / max(np.ptp(heights), 1.0)
    multipliers = np.zeros((len(todo), x.shape[1]))
    for _ in range(100):
        if not todo.size:
            return values
        rest, levels = solve_simplex(points, -penalty * heights, x[todo] + multipliers)
        missed = rest - multipliers
        values[todo] = (np.einsum("ij,ij->i", rest, missed) - levels) / penalty
        going = np.linalg.norm(missed, axis=1) > _ON_THE_HULL / 10
        todo, multipliers = todo[going], rest[going]
    raise ArithmeticError(
        "The convex hull of the fitted values is too steep to follow."
    )
