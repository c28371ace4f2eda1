"""Coordinates in which each sample is centred and of unit length.

Moving or scaling either sample changes the cost only by terms in x alone or y alone,
and by a factor. Solving here keeps the digits of far-off data, and makes every
threshold in the solvers independent of the caller's units.
"""

from dataclasses import dataclass

import numpy as np

from skuot._sample import Sample, inliers
from skuot._typing import Array
from skuot.divergences import make_divergence
from skuot.pairwise.products import half_squared_norm
from skuot.potentials.quadratic import LinearMap, Quadratic
from skuot.solvers.problem import Problem, Side

_SCALES = (1e-100, 1e100)
_FARTHEST = 1e7


def _centre(sample: Sample, name: str) -> tuple[Array, Array, Array, float]:
    """The mean, the centred points, their q, and their root mean square length.

    Outliers count for neither the mean nor the length. If nearly all the weight sits on
    one point, the others still set the length.
    """
    shares = sample.weights * inliers(sample.points, sample.weights)
    shares, middle = shares / shares.sum(), len(sample.points) // 2
    mean = np.einsum("i,ij->j", shares, sample.points)
    with np.errstate(over="ignore", invalid="ignore"):
        centred = sample.points - mean
        q = half_squared_norm(centred)
        median = np.partition(q, middle)[middle]
        spread = float(np.sqrt(2 * max((shares * q).sum(), median / 100)))
    if len(q) > 1 and not _SCALES[0] < spread < _SCALES[1]:
        raise ValueError(
            f"The spread of a sample must lie between {_SCALES[0]} and {_SCALES[1]}, "
            "or squared distances lose their meaning. Rescale it."
        )
    if len(q) > 1 and q.max() > (_FARTHEST * spread) ** 2 / 2:
        row = np.flatnonzero(
            (sample.merge.index == q.argmax()) & (sample.merge.shares > 0)
        )[0]
        raise ValueError(
            f"Row {row} of the {name} lies {np.sqrt(2 * q.max()) / spread:.0e} times "
            "the "
            f"sample's spread from the rest. Past {_FARTHEST:.0e}, rounding would "
            "decide the "
            "map. Drop the row, or mend it if that value stands for a missing one."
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

    @property
    def identity(self) -> LinearMap:
        """The map that leaves the caller's points where they are."""
        origin = np.zeros(len(self.source_mean))
        matrix = Quadratic.zero(len(origin)).affine(0.0, 1 / self.slope)
        return LinearMap(origin, self.target(self.source_mean), matrix)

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
    source_mean, x, qx, source_scale = _centre(source, "source")
    target_mean, y, qy, target_scale = _centre(target, "target")
    # A single point borrows its scale.
    distance = float(np.linalg.norm(source_mean - target_mean))
    spare = max(source_scale, target_scale) or distance or 1.0
    frame = Frame(
        source_mean, source_scale or spare, target_mean, target_scale or spare
    )

    sides, constant = [], 0.0
    for sample, side_rho, points, q, scale, offsets in (
        (source, rho[0], x, qx, frame.source_scale, frame.source_offsets),
        (target, rho[1], y, qy, frame.target_scale, frame.target_offsets),
    ):
        points *= 1 / scale
        q *= scale**-2
        weights, cost = sample.weights, offsets(points, q)
        if min(rho) == np.inf:
            weights = weights / weights.sum()
        if side_rho == np.inf:
            # A fixed marginal pays its offsets whatever the plan; they may be huge.
            constant += float((weights * (cost - q)).sum())
            cost = q
        penalty = make_divergence(divergence, side_rho / frame.unit)
        sides.append(Side(points, weights, cost, penalty, sample.repeats))
    return frame, Problem(*sides), constant


def pose_in(
    frame: Frame,
    source: Sample,
    target: Sample,
    divergence: str,
    rho: tuple[float, float],
) -> Problem:
    """The problem of other samples, in a frame that is given."""
    x, y = frame.source(source.points), frame.target(target.points)
    penalties = [make_divergence(divergence, own / frame.unit) for own in rho]
    problem = Problem(
        Side(x, source.weights, frame.source_offsets(x), penalties[0], source.repeats),
        Side(y, target.weights, frame.target_offsets(y), penalties[1], target.repeats),
    )
    return problem.balanced() if min(rho) == np.inf else problem
