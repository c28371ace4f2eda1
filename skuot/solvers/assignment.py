"""Exact transport at quadratic cost, by POT's network simplex."""

import numpy as np
from scipy.spatial.distance import cdist

from skuot._typing import Array
from skuot.plans import SparseMatrix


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
    import ot  # Deferred: it takes seconds where it finds JAX or PyTorch.

    plan = ot.emd(a, b, cdist(x, y, "sqeuclidean"), numItermax=2**62)
    i, j = np.nonzero(plan)
    return SparseMatrix(i, j, plan[i, j], plan.shape)
