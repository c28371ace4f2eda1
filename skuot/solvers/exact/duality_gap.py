"""A bound on how far a piecewise potential is from minimising the semi-dual.

Any plan with exact marginals on the hard sides bounds min J from below. The gap to J
is a sum of nonnegative terms, so it keeps its digits however small it is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array

from skuot._typing import Array
from skuot.pairwise.products import half_squared_norm
from skuot.plans import SparseMatrix
from skuot.solvers.problem import Problem
from skuot.solvers.qp.program import ConvexClass, Nodes


@dataclass(frozen=True)
class _Repaired:
    """A sparse plan plus a product plan."""

    matrix: coo_array
    left: Array
    right: Array

    @cached_property
    def T(self) -> "_Repaired":
        return _Repaired(self.matrix.T, self.right, self.left)

    @cached_property
    def sums(self) -> Array:
        return np.maximum(
            self.matrix.sum(axis=1) + self.left * self.right.sum(), 1e-300
        )

    def means(self, values: Array) -> Array:
        spread = np.outer(self.left, np.einsum("j,jk", self.right, values))
        return (self.matrix @ values + spread) / self.sums[:, None]


def _repair(plan: SparseMatrix, rows: Array | None, columns: Array | None) -> _Repaired:
    """Scale down what exceeds these marginals, and add the rest as a product."""
    entries, sides = plan.entries, ((rows, plan.rows), (columns, plan.columns))
    if rows is not None:
        # Mass that a far point lacked would be dear to send anywhere but its own way.
        sums = np.bincount(plan.rows, entries, len(rows))
        entries = entries * (rows / np.maximum(sums, rows / 2 + 1e-300))[plan.rows]
    for wanted, index in sides:
        if wanted is not None:
            sums = np.bincount(index, entries, len(wanted))
            entries = entries * (wanted / np.maximum(sums, wanted + 1e-300))[index]
    lacking = []
    for (wanted, index), size in zip(sides, plan.shape, strict=True):
        sums = np.bincount(index, entries, size)
        lacking.append(sums if wanted is None else np.maximum(wanted - sums, 0))
    totals = [
        lack.sum()
        for lack, (wanted, _) in zip(lacking, sides, strict=True)
        if wanted is not None
    ]
    left, right = (lack / max(lack.sum(), 1e-300) for lack in lacking)
    matrix = coo_array((entries, (plan.rows, plan.columns)), plan.shape)
    return _Repaired(matrix, left * max(totals, default=0.0), right)


def relative_gap(
    problem: Problem,
    function_class: ConvexClass,
    values: Array,
    pieces: Nodes,
    duals: tuple[Array, Array],
    mass: float,
    plan: SparseMatrix,
) -> float:
    """J minus the plan's bound, per unit of transported ``mass``.

    ``values`` is g on the source, ``duals`` are f - q and f* - q, and the plan is
    scaled to a mass of about one.
    """
    sides = problem.source, problem.target
    wanted = [
        side.weights * np.exp(side.divergence.log_ratio(dual)) / mass
        for side, dual in zip(sides, duals, strict=True)
    ]
    # A stiff penalty costs less when met exactly, a mild one when left alone.
    required = [w if side.hard else None for side, w in zip(sides, wanted, strict=True)]
    gaps = []
    for marginals in [wanted] if all(s.hard for s in sides) else [wanted, required]:
        repaired = _repair(plan, *marginals)
        gap = _pairing_gap(problem, function_class, values, pieces, repaired)
        for side, dual, matrix in zip(
            sides, duals, (repaired, repaired.T), strict=True
        ):
            ratios = mass * matrix.sums / side.weights
            gap += (side.weights * side.divergence.mismatch(ratios, dual)).sum() / mass
            if side.hard and abs((side.weights * (ratios - 1)).sum()) > 1e-12 * mass:
                gap = np.inf
        gaps.append(gap if np.isfinite(gap) else np.inf)
    return max(float(min(gaps)), 0.0)


def _pairing_gap(
    problem: Problem,
    function_class: ConvexClass,
    values: Array,
    pieces: Nodes,
    plan: _Repaired,
) -> float:
    """The slack of the plan's pairs, and what moving the slopes could still gain."""
    z, softness, strong_convexity = (
        pieces.slopes,
        function_class.softness,
        function_class.strong_convexity,
    )
    # Under the plan, the best slope at a source is the mean of its pieces' slopes.
    w = plan.means(z)
    means = plan.T.means(problem.source.points - softness * w)
    heights = np.einsum("ij,ij->i", z, means + softness * z / 2) + pieces.intercepts
    descent = (problem.target.points - z) / strong_convexity - means - softness * z
    # The curvature in each slope is at least 1 / λ.
    move = function_class.project(z + strong_convexity * descent) - z
    gains = np.einsum("ij,ij->i", move, descent - move / (2 * strong_convexity))
    above = (plan.sums * (values - softness * half_squared_norm(w))).sum()
    return float(above + (plan.T.sums * (gains - heights)).sum())
