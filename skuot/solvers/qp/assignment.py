"""Exact transport at quadratic cost, in memory linear in the number of points."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from skuot._progress import Progress
from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.pairwise.products import half_squared_norm
from skuot.plans import GibbsMatrix, SparseMatrix
from skuot.solvers.entropic.solve import solve_entropic
from skuot.solvers.problem import Problem, Side
from skuot.solvers.qp.program import ProgramError
from skuot.solvers.qp.shortest_paths import assign

_FEW = 400
_ROUGH, _ROUNDING = 3e-2, 1e-13
_ADDED = 10
_TAME = 1e4


def monotone_plan(x: Array, a: Array, y: Array, b: Array) -> SparseMatrix:
    """The plan that keeps the order of two sets of numbers."""
    rows, columns = np.argsort(x), np.argsort(y)
    sent, got = np.cumsum(a[rows])[:-1], np.cumsum(b[columns])[:-1]
    ends = np.r_[sent, got]
    order = np.argsort(ends, kind="stable")
    i = np.r_[0, np.cumsum(order < len(sent))]
    masses = np.maximum(np.diff(np.r_[0.0, ends[order], a.sum()]), 0.0)
    shape = len(x), len(y)
    return SparseMatrix(rows[i], columns[np.arange(len(i)) - i], masses, shape)


def exact_plan(x: Array, a: Array, y: Array, b: Array) -> SparseMatrix:
    """The optimal plan between weighted points of equal total mass."""
    if x.shape[1] == 1:
        return monotone_plan(x[:, 0], a, y[:, 0], b)
    n, m = len(x), len(y)
    if n * m <= _FEW**2:
        return _network_simplex(a, b, cdist(x, y, "sqeuclidean") / 2)[0]
    # Sorted points would each beat the last, which slows the search for the cheapest.
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(n), rng.permutation(m)
    plan = _generate_pairs(x[rows], a[rows], y[columns], b[columns])
    return replace(plan, rows=rows[plan.rows], columns=columns[plan.columns])


def _generate_pairs(x: Array, a: Array, y: Array, b: Array) -> SparseMatrix:
    """Solve on the pairs that Sinkhorn favours, and add any that then look cheaper.

    POT's dense solver would be slower, hold every pair, and not hear Ctrl-C.
    """
    (n, m), qx, qy = (len(x), len(y)), half_squared_norm(x), half_squared_norm(y)
    u, v = _rough_duals(x, a, y, b)
    one_to_one = n == m and np.ptp(np.r_[a, b]) <= 1e-15 * a[0]
    # Any plan's pairs make the sparse problem feasible.
    plan = monotone_plan(x[:, 0], a, y[:, 0], b)
    pairs, solved = np.unique(plan.rows * m + plan.columns), False
    while True:
        j, across = top_k(x, y, v - qy, _ADDED + m // n)
        keys, slacks = m * np.arange(n)[:, None] + j, (qx - u)[:, None] - across
        cheaper = keys[slacks < -_ROUNDING * (1 + qx[:, None])]
        if (
            solved
            and (pairs.take(pairs.searchsorted(cheaper), mode="clip") == cheaper).all()
        ):
            return plan
        if not solved:
            i = top_k(y, x, u - qx, _ADDED + n // m)[0]
            keys = np.r_[keys.ravel(), (m * i + np.arange(m)[:, None]).ravel()]
        pairs = np.sort(np.r_[pairs, keys.ravel()])
        pairs = pairs[np.r_[True, pairs[1:] > pairs[:-1]]]
        rows, columns = np.divmod(pairs, m)
        costs = pair_costs(x, y, rows, columns)
        if one_to_one:
            edges = (
                pairs.searchsorted(plan.rows * m + plan.columns)
                if solved
                else np.full(n, -1)
            )
            u, edges = assign(
                rows.searchsorted(np.arange(n + 1)), columns, costs, v, edges
            )
            plan = SparseMatrix(rows[edges], columns[edges], a, (n, m))
        else:
            plan, u, v = _network_simplex(
                a, b, coo_array((costs, (rows, columns)), (n, m))
            )
        solved = True


def pair_costs(x: Array, y: Array, rows: Array, columns: Array) -> Array:
    """Half the squared distance of each pair, in little memory."""
    parts = np.array_split(np.arange(len(rows)), 1 + len(rows) * x.shape[1] // 2**17)
    return np.concatenate(
        [half_squared_norm(x[rows[k]] - y[columns[k]]) for k in parts]
    )


def _rough_duals(x: Array, a: Array, y: Array, b: Array) -> tuple[Array, Array]:
    problem = Problem(Side.fixed(x, a), Side.fixed(y, b))
    # A few times the squared distance between neighbours.
    epsilon = float(np.clip(2.5 * min(problem.shape) ** (-2 / x.shape[1]), 1e-4, 3e-3))
    solution = solve_entropic(
        problem, epsilon, 0.0, _ROUGH, Progress(100), storage="streamed"
    )
    plan = solution.plan
    assert isinstance(plan, GibbsMatrix)
    return (
        problem.source.offsets + epsilon * (plan.row_bias - np.log(a)),
        problem.target.offsets + epsilon * (plan.column_bias - np.log(b)),
    )


def _network_simplex(
    a: Array, b: Array, costs: Any
) -> tuple[SparseMatrix, Array, Array]:
    """POT's plan and potentials. Its rounding grows with the greatest cost.

    So if some costs are vast, it solves again on the reduced ones, capped.
    """
    import ot  # Deferred: it takes seconds where it finds JAX or PyTorch.

    dense = isinstance(costs, np.ndarray)
    i, j = np.ogrid[: len(a), : len(b)] if dense else costs.coords
    given = reduced = costs if dense else costs.data
    u, v = np.zeros(len(a)), np.zeros(len(b))
    while True:
        matrix = reduced if dense else coo_array((reduced, (i, j)), costs.shape)
        plan, log = ot.emd(a, b, matrix, numItermax=2**62, log=True)
        if log["warning"] is not None:
            raise ProgramError(f"Exact transport failed. POT says: {log['warning']}")
        u, v, greatest = u + log["u"], v + log["v"], reduced.max()
        if greatest <= _TAME:
            break
        # Potentials are free by a constant, and most of them should be small.
        u, v = u - np.median(u), v + np.median(u)
        reduced = given - u[i] - v[j]
        reduced = np.minimum(
            reduced - min(reduced.min(), 0), max(greatest * 1e-6, _TAME)
        )
    plan = coo_array(plan)
    rows, columns = plan.row.astype(np.int64), plan.col.astype(np.int64)
    return SparseMatrix(rows, columns, plan.data, plan.shape), u, v
