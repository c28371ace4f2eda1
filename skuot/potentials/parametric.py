"""A quadratic plus a smooth convex function that has no piece for each target."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skuot._typing import Array
from skuot.pairwise.products import half_squared_norm
from skuot.potentials.quadratic import Quadratic
from skuot.potentials.quasi_newton import Smooth, descend_together

_MOST_PASSES = 3000
# L-BFGS keeps many arrays of the batch's size, and is quickest if they fit the cache.
_BATCH_ENTRIES = 2**16


class Partners(Protocol):
    """Says which targets stand at a map's images."""

    def average(self, images: Array, values: Array) -> Array:
        """The mean of per-target ``values`` over the partners of each image."""


@dataclass(frozen=True)
class Parametric:
    """f(x) = λ q(x) + g(x) + constant."""

    strong_convexity: float
    function: Smooth
    """g."""
    stretch: Array
    """A positive definite guess of f's Hessian; x @ stretch guesses its gradient."""
    constant: float = 0.0
    partners: Partners | None = None

    def value(self, x: Array, device: str = "cpu") -> Array:
        quadratic = self.strong_convexity * half_squared_norm(x)
        return quadratic + self.function(x)[0] + self.constant

    def gradient(self, x: Array, device: str = "cpu") -> Array:
        return self.strong_convexity * x + self.function(x)[1]

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        assert self.partners is not None
        return self.partners.average(self.gradient(x), values)

    def conjugate(
        self,
        y: Array,
        extra: Quadratic,
        tolerance: float = 1e-10,
        device: str = "cpu",
        start: Array | None = None,
    ) -> tuple[Array, Array]:
        d, curvature = y.shape[1], extra.affine(1.0, self.strong_convexity)
        whiten, root = curvature.power(-0.5), curvature.power(0.5)
        guess = root(root(np.linalg.inv(self.stretch + extra(np.eye(d)))).T)

        def whitened(x: Array) -> tuple[Array, Array]:
            values, gradients = self.function(whiten(x))
            return values, whiten(gradients)

        centres, smooth = whiten(y), np.empty(len(y))
        x = centres @ guess if start is None else root(start)
        for rows in np.array_split(np.arange(len(y)), 1 + y.size // _BATCH_ENTRIES):
            x[rows], smooth[rows], left = descend_together(
                whitened,
                centres[rows],
                x[rows],
                tolerance,
                lambda gradients: gradients @ guess,
                _MOST_PASSES,
            )
            if left.size:
                raise ValueError(
                    "The potential's curvature varies too widely to find its "
                    "conjugate. Raise strong_convexity, or use model='max-affine'."
                )
        values = np.einsum("ij,ij->i", x, centres - x / 2) - smooth - self.constant
        return values, whiten(x)
