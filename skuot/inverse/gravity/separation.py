"""Zero flows that a model can fit exactly, by sending parameters to infinity."""

import numpy as np
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import coo_array, csr_array, hstack
from scipy.sparse.csgraph import connected_components

from skuot._typing import Array
from skuot.inverse.gravity.table import Pairs

_NEGLIGIBLE = 1e-6


def trading_blocs(pairs: Pairs, positive: Array) -> tuple[Array, Array]:
    """Labels of the rows and of the columns that positive flows connect."""
    n, m = pairs.shape
    starts = np.r_[0, np.cumsum(positive)][pairs.starts]
    starts, ends = np.pad(starts, (0, m), "edge"), pairs.columns[positive] + n
    graph = csr_array(
        (np.ones(len(ends)), ends, starts.astype(ends.dtype)), (n + m, n + m)
    )
    labels = connected_components(graph, directed=False)[1]
    return labels[:n], labels[n:]


def linked_blocs(pairs: Pairs, positive: Array) -> tuple[Array, Array]:
    """Labels of the rows and columns between which a flow can be positive.

    A zero flow from one bloc to another can only be fitted as positive if a chain of
    listed pairs leads back. Otherwise the marginals themselves force it to zero.
    """
    rows, columns = trading_blocs(pairs, positive)
    start, end = rows[pairs.rows[~positive]], columns[pairs.columns[~positive]]
    across, size = start != end, max(rows.max(), columns.max()) + 1
    graph = coo_array(
        (np.ones(across.sum()), (start[across], end[across])), (size, size)
    )
    labels = connected_components(graph, connection="strong")[1]
    return labels[rows], labels[columns]


def separating_mix(
    pairs: Pairs, positive: Array, candidates: Array
) -> tuple[Array, int]:
    """A mix of features that only raises the cost of zero flows, and how many.

    The (k, pairs) ``candidates`` are zero on every positive flow, and so is a shift
    of one bloc's effects.
    """
    rows, columns = trading_blocs(pairs, positive)
    values = candidates[:, ~positive].T
    units = np.maximum(np.abs(values).max(axis=0), 1e-300)
    values = np.where(np.abs(values) > _NEGLIGIBLE * units, values / units, 0.0)
    start, end = rows[pairs.rows[~positive]], columns[pairs.columns[~positive]]
    touched = values.any(axis=1) | (start != end)
    index, size = np.arange(touched.sum()), (touched.sum(), rows.max() + 1)
    leaving, arriving = (
        coo_array((np.ones(len(index)), (index, blocs[touched])), size)
        for blocs in (start, end)
    )
    raised = hstack([csr_array(values[touched]), leaving - arriving]).tocsr()
    bounds = LinearConstraint(raised, 0.0, 1.0)
    mix = milp(-raised.sum(axis=0), constraints=bounds, bounds=(-np.inf, np.inf)).x
    count = int((raised @ mix > 1e2 * _NEGLIGIBLE).sum())
    return mix[: len(units)] / units, count
