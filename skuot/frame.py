"""Coordinates in which each sample is centred and of unit length.

Moving or scaling either sample changes the cost only by terms in x alone or y alone,
and by a factor. Solving here keeps the digits of far-off data, and makes every
threshold in the solvers independent of the caller's units.
"""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array
from skuot.divergences import make_divergence
from skuot.plans import Merge
from skuot.solvers.problem import Problem, Side, half_squared_norm

_SCALES = (1e-100, 1e100)


@dataclass(frozen=True)
class Sample:
    """Distinct points of positive weight, in an order that ignores the caller's."""

    points: Array
    weights: Array
    merge: Merge

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Sample":
        """Drop the rows of weight zero and merge the duplicates."""
        kept = np.flatnonzero(weights > 1e-290 * weights.max())
        # Equal rows have equal keys. Unequal ones rarely do, and that is harmless.
        mixer = np.sqrt(np.arange(2, 2 + rows.shape[1]) + np.pi)
        keys = np.einsum("ij,j->i", rows, mixer)
        order = kept[np.argsort(keys[kept])]
        points, fresh = rows[order], np.ones(len(order), bool)
        twins = np.flatnonzero(np.diff(keys[order]) == 0)
        fresh[twins + 1] = (points[twins] != points[twins + 1]).any(axis=1)
        groups = np.cumsum(fresh) - 1
        merged = np.bincount(groups, weights[order])
        index, shares = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        index[order], shares[order] = groups, weights[order] / merged[groups]
        return cls(
            points[fresh] if twins.size else points, merged, Merge(index, shares)
        )

    def moments(self) -> tuple[Array, float]:
        """The mean, and the root mean square distance from it."""
        shares, first = self.weights / self.weights.sum(), self.points[0]
        offsets = self.points - first
        mean = np.einsum("i,ij->j", shares, offsets)
        offsets -= mean
        with np.errstate(over="ignore"):
            spread = float(np.sqrt(np.einsum("i,ij,ij->", shares, offsets, offsets)))
        if len(self.points) > 1 and not _SCALES[0] < spread < _SCALES[1]:
            raise ValueError(
                f"The spread of a sample must lie between {_SCALES[0]} and "
                f"{_SCALES[1]}, or squared distances lose their meaning. Rescale it."
            )
        return first + mean, spread


@dataclass(frozen=True)
class Frame:
    """x = source_mean + source_scale * x', and likewise for y."""

    source_mean: Array
    source_scale: float
    target_mean: Array
    target_scale: float

    @classmethod
    def of(cls, source: Sample, target: Sample) -> "Frame":
        """The frame of two samples. A single point borrows its scale."""
        source_mean, source_scale = source.moments()
        target_mean, target_scale = target.moments()
        distance = float(np.linalg.norm(source_mean - target_mean))
        spare = max(source_scale, target_scale) or distance or 1.0
        return cls(
            source_mean, source_scale or spare, target_mean, target_scale or spare
        )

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

    def source_offsets(self, x: Array) -> Array:
        """What stands for q(x): f(x) - q(x) is ``unit`` * (f'(x') - this)."""
        return half_squared_norm(x - self.target_mean) / self.unit

    def target_offsets(self, y: Array) -> Array:
        """What stands for q(y)."""
        centred, apart = y - self.target_mean, self.source_mean - self.target_mean
        return np.einsum("ij,ij->i", centred, centred / 2 - apart) / self.unit

    def potential(self, x: Array, values: Array) -> Array:
        """The caller's f(x), from its ``values`` in this frame."""
        mean = self.target_mean
        return self.unit * values + np.einsum("ij,j->i", x - mean / 2, mean)

    def conjugate(self, y: Array, values: Array) -> Array:
        """The caller's f*(y), from its ``values`` in this frame."""
        mean = self.target_mean
        linear = np.einsum("ij,j->i", y - mean, self.source_mean)
        return self.unit * values + linear + mean @ mean / 2

    def problem(
        self, source: Sample, target: Sample, divergence: str, rho: tuple[float, float]
    ) -> tuple[Problem, float]:
        """The problem in this frame, and a constant to add to its cost."""
        sides, constant = [], 0.0
        for sample, strength, points, offsets in (
            (source, rho[0], self.source, self.source_offsets),
            (target, rho[1], self.target, self.target_offsets),
        ):
            weights = sample.weights
            if min(rho) == np.inf:
                weights = weights / weights.sum()
            here, cost = points(sample.points), offsets(sample.points)
            if strength == np.inf:
                # A fixed marginal pays its offsets whatever the plan; they may be huge.
                plain = half_squared_norm(here)
                constant += float((weights * (cost - plain)).sum())
                cost = plain
            penalty = make_divergence(divergence, strength / self.unit)
            sides.append(Side(here, weights, cost, penalty))
        return Problem(*sides), constant
