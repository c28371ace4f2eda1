"""The conditions under which values and slopes belong to one convex function.

For g = f - λq, an *upper* node (x, u, w) and a *lower* node (p, h, z) must satisfy

    u ≥ h + z·(x - p) + κ q(w - z),

where 1/κ bounds the curvature of g. A working set holds the pairs that are imposed,
as sorted keys ``upper * n_lower + lower``.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.solvers.problem import half_squared_norm
from skuot.solvers.qp import Program, ProgramSolver

MAX_NONZEROS = 50_000_000
_VIOLATED = 1e-10


@dataclass(frozen=True)
class ConvexClass:
    """The f = λq + g with g convex, of curvature at most 1 / ``softness``, and with
    its slopes within ``radius`` of ``centre``."""

    strong_convexity: float
    softness: float = 0.0
    centre: Array | float = 0.0
    radius: float = np.inf

    @property
    def conic(self) -> bool:
        """Whether its constraints are more than linear."""
        return self.softness > 0 or self.radius < np.inf

    def project(self, slopes: Array) -> Array:
        """The nearest admissible slopes."""
        if self.radius == np.inf:
            return slopes
        offsets = slopes - self.centre
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
        return slopes - offsets * (1 - self.radius / np.maximum(lengths, self.radius))


@dataclass(frozen=True)
class Nodes:
    """Values and slopes of g at some points."""

    points: Array
    values: Array
    slopes: Array

    @property
    def intercepts(self) -> Array:
        """The tangents' values at the origin."""
        return self.values - np.einsum("ij,ij->i", self.slopes, self.points)

    def moved(self, step: Array) -> "Nodes":
        """Add a step: a row per node, of its value and then its slope if it has one."""
        slopes = self.slopes + step[:, 1:] if step.shape[1] > 1 else self.slopes
        return replace(self, values=self.values + step[:, 0], slopes=slopes)


class Model(NamedTuple):
    """A separable quadratic in the step of some nodes; both are shaped as the step."""

    linear: Array
    curvature: Array


def slacks(upper: Nodes, lower: Nodes, pairs: Array, softness: float) -> Array:
    """By how much each pair meets its condition."""
    i, j = np.divmod(pairs, len(lower.points))
    rise = np.einsum("ij,ij->i", lower.slopes[j], upper.points[i] - lower.points[j])
    slack = upper.values[i] - lower.values[j] - rise
    if softness:
        slack -= softness * half_squared_norm(upper.slopes[i] - lower.slopes[j])
    return slack


def tightest_pairs(
    upper: Nodes, lower: Nodes, softness: float, k: int, margin: float = -_VIOLATED
) -> Array:
    """Of each node's k tightest pairs, those with a slack below ``margin``."""
    u, v = upper.points - softness * upper.slopes, lower.slopes
    row_bias = softness * half_squared_norm(upper.slopes) - upper.values
    column_bias = softness * half_squared_norm(v) + lower.intercepts
    j, across = top_k(u, v, column_bias, k)
    i, down = top_k(v, u, row_bias, k)
    return pair_keys(
        (j, across + row_bias[:, None] > -margin),
        (i, down + column_bias[:, None] > -margin),
    )


def pair_keys(by_upper: tuple[Array, Array], by_lower: tuple[Array, Array]) -> Array:
    """The keys of each upper node's and each lower node's (partners, wanted)."""
    (j, keep_j), (i, keep_i) = by_upper, by_lower
    across = np.arange(len(j))[:, None] * len(i) + j
    down = i * len(i) + np.arange(len(i))[:, None]
    return np.union1d(across[keep_j], down[keep_i])


def _rows(entries: Array, columns: Array, width: int) -> Any:
    """A sparse matrix with the same number of entries in every row."""
    per_row = columns.shape[-1]
    starts = np.arange(0, columns.size + 1, per_row)
    data = np.broadcast_to(entries, columns.shape).ravel()
    return sparse.csr_array((data, columns.ravel(), starts), (len(starts) - 1, width))


def constrained_step(
    upper: Nodes,
    lower: Nodes,
    models: list[Model],
    pairs: Array,
    shape: ConvexClass,
    scale: float,
    solver: ProgramSolver,
) -> tuple[list[Array], Array]:
    """The steps that minimise the models, and the multiplier of each pair.

    The models are of ``upper`` and of ``lower``, with weights that sum to about one.
    ``scale`` is the expected change of a value.
    """
    (m, d), count = lower.points.shape, len(pairs)
    if count * (4 if shape.softness else 1) * (d + 2) > MAX_NONZEROS:
        raise ValueError(
            f"The exact solver needs {count:,} constraints in {d} dimensions, past its "
            f"limit of {MAX_NONZEROS:,} nonzeros. Use fewer points or columns, or the "
            "smoothed model (epsilon > 0)."
        )
    linear = np.concatenate([model.linear.ravel() for model in models])
    curvature = np.concatenate([model.curvature.ravel() for model in models])
    numbers = np.arange(width := len(linear))
    upper_at = numbers[: models[0].linear.size].reshape(models[0].linear.shape)
    lower_at = numbers[-models[-1].linear.size :].reshape(m, d + 1)
    units = np.full(width, np.sqrt(scale * shape.strong_convexity))
    units[upper_at[:, 0]] = units[lower_at[:, 0]] = scale

    i, j = np.divmod(pairs, m)
    ones = np.ones((count, 1))
    entries = np.hstack([-ones, ones, upper.points[i] - lower.points[j]]) / scale
    matrix = _rows(entries, np.hstack([upper_at[i, :1], lower_at[j]]), width)
    bounds, cones = slacks(upper, lower, pairs, 0.0) / scale, ()
    if shape.softness:
        # q(e) ≤ s is |(s - τ, √(2τ) e)| ≤ s + τ, best conditioned for τ near s.
        bends = (upper.slopes[i] - lower.slopes[j]) * np.sqrt(shape.softness / scale)
        tau = np.maximum(half_squared_norm(bends), 1.0)
        roots = np.sqrt(2 * tau)[:, None]
        factors = roots[:, None] * np.sqrt(shape.softness / scale) * [-1.0, 1.0]
        columns = np.stack([upper_at[i, 1:], lower_at[j, 1:]], axis=2)
        stacked = sparse.vstack([matrix, matrix, _rows(factors, columns, width)], "csr")
        first = np.arange(count)[:, None]
        order = np.hstack([first, count + first, 2 * count + d * first + np.arange(d)])
        matrix, cones = stacked[order.ravel()], (d + 2,) * count
        bounds = np.column_stack([bounds + tau, bounds - tau, roots * bends]).ravel()
    if shape.radius < np.inf:
        signs = np.r_[0.0, -np.ones(d)][:, None] / shape.radius
        matrix = sparse.vstack([matrix, _rows(signs, lower_at[..., None], width)])
        offsets = (lower.slopes - shape.centre) / shape.radius
        bounds = np.r_[bounds, np.column_stack([np.ones(m), offsets]).ravel()]
        cones += (d + 1,) * m

    size = max(len(upper.points), m)
    gain = size / scale * units
    program = Program(
        curvature * gain * units, linear * gain, matrix * units, bounds, cones
    )
    answer = solver.solve(program)
    multipliers = answer.multipliers[:count]
    if shape.softness:
        multipliers = answer.multipliers[: count * (d + 2)].reshape(count, -1)[:, :2]
        multipliers = multipliers.sum(axis=1)
    step = answer.x * units
    return [step[upper_at], step[lower_at]], np.maximum(multipliers, 0) / size
