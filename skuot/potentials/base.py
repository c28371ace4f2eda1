"""What the estimators ask of a fitted convex function."""

from typing import Protocol

from skuot._typing import Array
from skuot.potentials.quadratic import Quadratic


class Potential(Protocol):
    """A convex function f, in the solvers' coordinates."""

    def value(self, x: Array, device: str = "cpu") -> Array:
        """f at each row."""

    def gradient(self, x: Array, device: str = "cpu") -> Array:
        """∇f at each row."""

    def conjugate(
        self, y: Array, extra: Quadratic, tolerance: float = 1e-10, device: str = "cpu"
    ) -> tuple[Array, Array]:
        """sup_x x·y - f(x) - x·extra(x) / 2 for each row, and the x that attains it."""

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        """The mean of per-target ``values`` over the targets that each x is sent to."""
