"""A potential made of the caller's own features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from skuot._typing import Array
from skuot.inverse.jko.kernels import ESCAPE

# Of the central differences, in spreads of the data.
_STEP = 1e-5
_TOLERANCE = 1e-7
_MOST_STEPS = 500


@dataclass(frozen=True)
class CustomTerms:
    """A function of the data's own coordinates, seen from the scaled ones."""

    function: Callable[[Array], ArrayLike]
    centre: Array
    scale: float
    spreads: Array
    """Each feature is divided by its own."""

    @classmethod
    def of(
        cls,
        function: Callable[[Array], ArrayLike],
        centre: Array,
        scale: float,
        points: Array,
        weights: Array,
    ) -> "CustomTerms":
        """With each feature of unit spread at these scaled points."""
        terms = cls(function, centre, scale, np.ones(1))
        features = terms.features(points)
        if not np.isfinite(features).all():
            raise ValueError("basis returned NaN or infinity at some rows of X.")
        features -= features[:, :1].copy()
        features -= np.average(features, axis=1, weights=weights)[:, None]
        spreads = np.sqrt(np.average(features**2, axis=1, weights=weights))
        return replace(terms, spreads=np.where(spreads > 0, spreads, 1.0))

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.spreads)

    def features(self, x: Array) -> Array:
        """φ, of shape (size, len(x))."""
        values = np.asarray(self.function(self.centre + self.scale * x), dtype=float)
        if values.ndim != 2 or len(values) != len(x) or not values.shape[1]:
            raise ValueError(
                "basis must return an array of shape (n_points, n_terms); for "
                f"{len(x)} points it returned {values.shape}."
            )
        return values.T / self.spreads[:, None]

    def slopes(self, x: Array, directions: Array) -> Array:
        """The derivative of φ at each point along its direction, shaped as φ is."""
        lengths = np.maximum(np.linalg.norm(directions, axis=1), 1e-300)
        step = _STEP * (directions / lengths[:, None])
        change = self.features(x + step) - self.features(x - step)
        return change * (lengths / (2 * _STEP))

    def surface(self, coef: Array) -> "CustomPotential":
        """The function θ·φ."""
        return CustomPotential(self, coef)


class CustomPotential:
    """θ·φ. Python features cannot be compiled, so all rows descend together."""

    def __init__(self, terms: CustomTerms, coef: Array) -> None:
        self._terms, self._coef = terms, coef
        self.hessian = np.zeros((1, 1))
        """Nothing is known of it far from the data."""

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Its values and gradients."""
        axes = (np.broadcast_to(axis, x.shape) for axis in np.eye(x.shape[1]))
        slopes = [self._coef @ self._terms.slopes(x, axis) for axis in axes]
        return self._coef @ self._terms.features(x), np.column_stack(slopes)

    def descend(self, x: Array, start: Array) -> tuple[Array, Array]:
        """Local minima of θ·φ(z) + q(z - x), and their values or else infinity."""

        def objective(z: Array, rows: Array) -> tuple[Array, Array]:
            with np.errstate(all="ignore"):  # A trial may leave the features' domain.
                values, gradients = self.evaluate(z)
            move = z - x[rows]
            return values + (move**2).sum(axis=1) / 2, gradients + move

        z, rows, minima = start.copy(), np.arange(len(x)), np.full(len(x), np.inf)
        (values, gradients), lengths = objective(z, rows), np.ones(len(x))
        sizes = 1 + np.abs(x).max(axis=1)
        for _ in range(_MOST_STEPS):
            slopes = np.linalg.norm(gradients[rows], axis=1)
            reach = 1 + np.abs(z[rows]).max(axis=1)
            done = slopes * np.minimum(lengths[rows], 1) <= _TOLERANCE * sizes[rows]
            minima[rows[done]] = values[rows[done]]
            going = ~done & (reach < ESCAPE * sizes[rows]) & np.isfinite(slopes)
            rows, slopes, reach = rows[going], slopes[going], reach[going]
            if not len(rows):
                break
            length = np.minimum(lengths[rows], reach / 4 / slopes)
            trial = z[rows] - length[:, None] * gradients[rows]
            value, gradient = objective(trial, rows)
            flattening = 1 - (gradient * gradients[rows]).sum(axis=1) / slopes**2
            better = (value < values[rows]) & np.isfinite(flattening)
            lengths[rows] = length / np.fmax(flattening, np.where(better, 0.1, 2.0))
            kept = rows[better]
            z[kept], values[kept] = trial[better], value[better]
            gradients[kept] = gradient[better]
        return z, minima
