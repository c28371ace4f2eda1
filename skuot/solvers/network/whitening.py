"""The coordinates in which networks are fitted."""

from dataclasses import dataclass, replace

import numpy as np

from skuot._typing import Array
from skuot.potentials.network import Layers, Networks
from skuot.potentials.parametric import Parametric
from skuot.potentials.quadratic import Quadratic
from skuot.solvers.parametric import first_stretch
from skuot.solvers.problem import Problem, Side


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which the Gaussian map is the identity, and that keep x·y."""

    source_mean: Array
    target_mean: Array
    axes: Array
    stretches: Array
    unit: float
    """The cost of one here."""

    @classmethod
    def of(cls, source: Side, target: Side, least: float) -> "Whitening":
        """For sides weighted by the masses that move."""
        (x, a), (y, b) = ((side.points, side.weights) for side in (source, target))
        source_mean, target_mean, matrix = first_stretch(source, target, least)
        # Ties, as in a shrunk map, are broken by the data, so that the axes turn with
        # it.
        moments = ((x - source_mean).T * a / a.sum()) @ (x - source_mean)
        dense = matrix(np.eye(x.shape[1]))
        axes = np.linalg.eigh(dense + 1e-7 * moments).eigenvectors
        stretches = np.einsum("ij,ij->j", axes, dense @ axes)
        a, b = a / a.sum(), b / b.sum()
        u = (x - source_mean) @ axes * np.sqrt(stretches)
        v = (y - target_mean) @ axes / np.sqrt(stretches)
        # Signs that follow the data make the fit turn with it.
        axes *= np.where((a @ u**3 + b @ v**3) < 0, -1, 1)
        unit = float((a @ u**2 + b @ v**2).mean() / 2)
        unit = unit if unit > 1e-12 else 1.0  # Both samples are one point.
        return cls(source_mean, target_mean, axes, stretches, unit)

    @property
    def basis(self) -> Array:
        """What takes a centred source point here."""
        return self.axes * np.sqrt(self.stretches / self.unit)

    def sides(self, problem: Problem) -> tuple[Side, Side]:
        """Both samples here. Rounding to float32 also hides the caller's units."""
        source, target = problem.source, problem.target
        x, y = source.points - self.source_mean, target.points - self.target_mean
        return (
            replace(
                source,
                points=(x @ self.basis).astype(np.float32),
                offsets=source.offsets - x @ self.target_mean,
            ),
            replace(
                target,
                points=(y @ self.basis / self.stretches).astype(np.float32),
                offsets=target.offsets - target.points @ self.source_mean,
            ),
        )

    def potential(self, members: list[Layers], strong_convexity: float) -> Parametric:
        """The mean of networks that were fitted here, in the problem's coordinates."""
        tilt = self.target_mean - strong_convexity * self.source_mean
        function = Networks(
            tuple(members), self.source_mean, self.basis, self.unit, tilt
        )
        return Parametric(
            strong_convexity, function, Quadratic(self.axes, self.stretches, 1.0)
        )
