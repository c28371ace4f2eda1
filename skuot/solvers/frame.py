"""Coordinates in which each sample is centred and of unit length.

Moving or scaling either sample changes the cost only by terms in x alone or y alone,
and by a factor. Solving here keeps the digits of far-off data, and makes every
threshold in the solvers independent of the caller's units.
"""

from dataclasses import dataclass

import numpy as np

from skuot._sample import Sample
from skuot._typing import Array
from skuot.divergences import make_divergence
from skuot.pairwise.products import half_squared_norm
from skuot.solvers.problem import Problem, Side

_SCALES = (1e-100, 1e100)


def _centre(sample: Sample) -> tuple[Array, Array, Array, float]:
    """The mean, the centred points, their q, and their root mean square length.

    If nearly all the weight sits on one point, the others still set the length.
    """
    shares, middle = sample.weights / sample.weights.sum(), len(sample.points) // 2
    mean = np.einsum("i,ij->j", shares, sample.points)
    with np.errstate(over="ignore"):
        centred = sample.points - mean
        q = half_squared_norm(centred)
        median = np.partition(q, middle)[middle]
        spread = float(np.sqrt(2 * max((shares * q).sum(), median / 100)))
    if len(q) > 1 and not _SCALES[0] < spread < _SCALES[1]:
        raise ValueError(
            f"The spread of a sample must lie between {_SCALES[0]} and {_SCALES[1]}, "
            "or squared distances lose their meaning. Rescale it."
        )
    return mean, centred, q, spread


@dataclass(frozen=True)
class Frame:
    """x = source_mean + source_scale * x', and likewise for y."""

    source_mean: Array
    source_scale: float
    target_mean: Array
    target_scale: float

    @property
    def unit(self) -> float:
        """The caller's cost for a cost of one here."""
        return self.source_scale * self.target_scale

    @property
    def slope(self) -> float:
        """The caller's curvature of a potential for a curvature of one here."""
        return self.target_scale / self.source_scale

    def source(self, x: Array) -> Array:
        """Source points in this frame."""
        return (x - self.source_mean) / self.source_scale

    def target(self, y: Array) -> Array:
        """Target points in this frame."""
        return (y - self.target_mean) / self.target_scale

    def source_offsets(self, x: Array, q: Array | None = None) -> Array:
        """What stands for q at x in this frame, given |x|² / 2 if that is known.

        The caller's f - q is ``unit`` times this frame's f minus these offsets.
        """
        apart = self.source_mean - self.target_mean
        q = half_squared_norm(x) if q is None else q
        linear = np.einsum("ij,j->i", x, apart / self.target_scale)
        return q / self.slope + linear + apart @ apart / (2 * self.unit)

    def target_offsets(self, y: Array, q: Array | None = None) -> Array:
        """The same for the target."""
        apart = self.source_mean - self.target_mean
        q = half_squared_norm(y) if q is None else q
        return q * self.slope - np.einsum("ij,j->i", y, apart / self.source_scale)

    def potential(self, x: Array, values: Array) -> Array:
        """The caller's f(x), from its ``values`` in this frame."""
        mean = self.target_mean
        return self.unit * values + np.einsum("ij,j->i", x - mean / 2, mean)

    def conjugate(self, y: Array, values: Array) -> Array:
        """The caller's f*(y), from its ``values`` in this frame."""
        mean = self.target_mean
        linear = np.einsum("ij,j->i", y - mean, self.source_mean)
        return self.unit * values + linear + mean @ mean / 2


def pose(
    source: Sample, target: Sample, divergence: str, rho: tuple[float, float]
) -> tuple[Frame, Problem, float]:
    """The samples' frame, their problem in it, and a constant to add to its cost."""
    source_mean, x, qx, source_scale = _centre(source)
    target_mean, y, qy, target_scale = _centre(target)
    # A single point borrows its scale.
    distance = float(np.linalg.norm(source_mean - target_mean))
    spare = max(source_scale, target_scale) or distance or 1.0
    frame = Frame(
        source_mean, source_scale or spare, target_mean, target_scale or spare
    )

    sides, constant = [], 0.0
    for weights, side_rho, points, q, scale, offsets in (
        (source.weights, rho[0], x, qx, frame.source_scale, frame.source_offsets),
        (target.weights, rho[1], y, qy, frame.target_scale, frame.target_offsets),
    ):
        points *= 1 / scale
        q *= scale**-2
        cost = offsets(points, q)
        if min(rho) == np.inf:
            weights = weights / weights.sum()
        if side_rho == np.inf:
            # A fixed marginal pays its offsets whatever the plan; they may be huge.
            constant += float((weights * (cost - q)).sum())
            cost = q
        penalty = make_divergence(divergence, side_rho / frame.unit)
        sides.append(Side(points, weights, cost, penalty))
    return frame, Problem(*sides), constant
