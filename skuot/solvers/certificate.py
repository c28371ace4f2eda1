"""A bound on how far a piecewise potential is from minimising the semi-dual.

Any plan with exact marginals on the hard sides bounds min J from below. The gap to J
is a sum of nonnegative terms, so it keeps its digits however small it is.
"""

import numpy as np
from scipy.sparse import coo_array

from skuot._typing import Array
from skuot.plans import SparseMatrix
from skuot.solvers.interpolation import ConvexClass, Nodes
from skuot.solvers.marginals import Balance
from skuot.solvers.problem import Problem, half_squared_norm


def relative_gap(
    problem: Problem,
    shape: ConvexClass,
    values: Array,
    pieces: Nodes,
    r: Array,
    t: Array,
    balance: Balance,
    plan: SparseMatrix,
) -> float:
    """J minus the plan's bound, per unit of transported mass.

    ``values`` is g on the source, r and t are as in ``Marginals``, and the plan is
    scaled to a mass of about one.
    """
    source, target, mass = problem.source, problem.target, np.exp(balance.log_mass)
    x, z, softness = source.points, pieces.slopes, shape.softness
    i, j, entries = plan.rows, plan.columns, plan.entries

    # Scale down what exceeds a hard marginal, and make up the rest with a product plan.
    for side, index in ((source, i), (target, j)):
        if side.hard:
            sums = np.bincount(index, entries, len(side.weights))
            entries = (
                entries * (side.weights / np.maximum(mass * sums, side.weights))[index]
            )
    rows, columns = np.bincount(i, entries, len(x)), np.bincount(j, entries, len(z))
    row_fill = np.maximum(source.weights / mass - rows, 0) if source.hard else rows
    column_fill = (
        np.maximum(target.weights / mass - columns, 0) if target.hard else columns
    )
    fill = row_fill.sum() if source.hard else column_fill.sum() * target.hard
    row_fill = row_fill / max(row_fill.sum(), 1e-300) * fill
    column_fill = column_fill / max(column_fill.sum(), 1e-300)
    matrix = coo_array((entries, (i, j)), plan.shape)
    rows = np.maximum(rows + row_fill * column_fill.sum(), 1e-300)
    columns = np.maximum(columns + column_fill * row_fill.sum(), 1e-300)

    # Under the plan, the best slope at a source is the mean of its pieces' slopes.
    w = matrix @ z + np.outer(row_fill, np.einsum("j,jk", column_fill, z))
    w /= rows[:, None]
    shifted = x - softness * w
    means = matrix.T @ shifted + np.outer(
        column_fill, np.einsum("i,ik", row_fill, shifted)
    )
    means /= columns[:, None]
    heights = np.einsum("ij,ij->i", z, means + softness * z / 2) + pieces.intercepts
    gap = (rows * (values - softness * half_squared_norm(w))).sum()
    gap -= (columns * heights).sum()

    # What is left to gain from moving the slopes, each with curvature at least 1 / λ.
    strength = shape.strong_convexity
    pull = (target.points - z) / strength - means - softness * z
    move = shape.project(z + strength * pull) - z
    gains = np.einsum("ij,ij->i", move, pull - move / (2 * strength))
    gap += (columns * gains).sum()

    for side, sums, dual in (
        (source, rows, r + balance.shift),
        (target, columns, t - balance.shift),
    ):
        mismatch = side.divergence.mismatch(mass * sums / side.weights, dual)
        gap += (side.weights * mismatch).sum() / mass
    return max(float(gap), 0.0)
