"""Exact transport at quadratic cost, by POT's network simplex."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.pairwise.products import half_squared_norm
from skuot.plans import SparseMatrix
from skuot.solvers.qp.program import Nodes, ProgramError, tightest_pairs

_FEW = 400
_THINNING = 3
_ADDED = 12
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
    return _refine(x, a, y, b)[0]


def _refine(x: Array, a: Array, y: Array, b: Array) -> tuple[SparseMatrix, Array]:
    """The plan, and the targets' dual potential.

    A large problem takes its first pairs from the potential of a thinned one. POT's
    dense solver would be slower, hold every pair, and not hear Ctrl-C for minutes.
    """
    (n, m), qx, qy = (len(x), len(y)), half_squared_norm(x), half_squared_norm(y)
    if n * m <= _FEW**2:
        return _network_simplex(a, b, cdist(x, y, "sqeuclidean") / 2)[::2]
    i, j = (slice(None, None, _THINNING if size > _FEW else 1) for size in (n, m))
    v = _refine(x[i], a[i] / a[i].sum(), y[j], b[j] / b[j].sum())[1]
    u = qx - top_k(x, y[j], v - qy[j], 1)[1][:, 0]
    v = qy - top_k(y, x, u - qx, 1)[1][:, 0]
    # Any plan's pairs make the sparse problem feasible.
    plan = monotone_plan(x[:, 0], a, y[:, 0], b)
    pairs = np.unique(plan.rows * m + plan.columns)

    def cheapest(k: int, most_slack: float) -> Array:
        # A pair's reduced cost is the slack of the tangent that its target defines.
        sources, tangents = Nodes(x, qx - u, x), Nodes(np.zeros(y.shape), v - qy, y)
        return tightest_pairs(sources, tangents, 0.0, k, most_slack)

    while True:
        pairs = np.union1d(pairs, cheapest(_ADDED, np.inf))
        rows, columns = np.divmod(pairs, m)
        costs = half_squared_norm(x[rows] - y[columns])
        plan, u, v = _network_simplex(a, b, coo_array((costs, (rows, columns)), (n, m)))
        if np.isin(cheapest(2, -1e-10), pairs).all():
            return plan, v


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
