"""Zero flows that a model can fit exactly, by sending parameters to infinity.

They are those on which some sum of effects and features is positive, while it is zero
on every positive flow and negative on none.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skuot._typing import Array
from skuot.inverse.gravity import kernels
from skuot.inverse.gravity.table import EXACT, Table, row_sums
from skuot.pairwise.products import inner, mix

# A zero flow's weight beside a positive one's. Any would do; a small one ends sooner.
_LIGHT = 0.01
_GLANCE, _CLEAR = 1e-6, 0.1
_ROUNDING, _NEGLIGIBLE = 1e-7, 1e-5
_MOST_STEPS = 200


def forced_by_totals(codes: Array, size: int, kept: Array, positive: Array) -> Array:
    """The zeros that origins and destinations force, or a level with no flow at all.

    Positive flows join origins and destinations into blocs. A zero flow from one bloc
    to another can be fitted as positive only if a chain of such rows leads back.
    """
    forced, zeros = np.zeros(len(kept), bool), np.flatnonzero(kept & ~positive)
    if not len(zeros):
        return forced
    own = codes.take(zeros, axis=1)
    if len(codes) > 2:
        idle = kernels.count_levels(codes[2:], positive, size) == 0
        forced[zeros] = idle[own[2:]].any(axis=0)
    start, end = kernels.link(codes[0], codes[1], positive, size)[own[:2]]
    across = (start != end) & ~forced[zeros]
    if across.any():
        start, end = start[across], end[across]
        graph = coo_array((np.ones(len(start)), (start, end)), (size, size))
        blocs = connected_components(graph, connection="strong")[1]
        forced[zeros[across]] = blocs[start] != blocs[end]
    return forced


def separate(table: Table, positive: Array, features: Array) -> tuple[Array, Array]:
    """Which of a table's rows are separated, and a mix of features that does it.

    Seek a sum z that is 0 on the positive flows and at least 1 on the zeros, by least
    squares. If none is, the shortfalls are positive weights under which every possible
    z averages zero, so the rows that fall short are not separated. They join the
    positive flows, and the search begins again.
    """
    open_rows, n_zeros = ~positive, len(positive) - positive.sum()
    weight = _LIGHT * min(1.0, positive.sum() / max(n_zeros, 1))
    if n_zeros and not len(features):
        # Nearly always every zero falls far short, which a rough fit shows.
        shortfall = open_rows[None].astype(float)
        weights = 1.0 - (1.0 - weight) * shortfall[0]
        table.demean(shortfall, weights, _GLANCE * np.sqrt(weight))
        if not ((shortfall[0] < _CLEAR) & open_rows).any():
            open_rows[:] = False
    while open_rows.any():
        short, coef = _fall_short(table, open_rows, features, weight)
        if not short.any():
            return open_rows, coef
        open_rows &= ~short
    return open_rows, np.zeros(len(features))


def _fall_short(
    table: Table, open_rows: Array, features: Array, weight: float
) -> tuple[Array, Array]:
    """Newton's method on Σ z² over the others + weight Σ (1 - z)₊² over open rows."""
    gaps, coef = open_rows.astype(float), np.zeros(len(features))
    for _ in range(_MOST_STEPS):
        active = open_rows & (gaps > -_ROUNDING)
        weights = np.where(open_rows, weight * active, 1.0)
        left, change = _regress(table, gaps, features, weights)
        short, step = active & (left > _NEGLIGIBLE), gaps - left
        if short.any() and left[active].min() > -_ROUNDING:
            return short, coef
        if np.abs(step[weights > 0]).max() < _ROUNDING:
            return short, coef
        length = _step_length(gaps, step, open_rows, weight)
        gaps, coef = gaps - length * step, coef + length * change
    raise ValueError(
        "It could not be decided which zero flows are separated: the table is too "
        "sparse for these effects. Use fewer effects, or drop the rarest levels."
    )


def _regress(
    table: Table, values: Array, features: Array, weights: Array
) -> tuple[Array, Array]:
    """The residuals of ``values`` on the effects and features, and the latter's mix."""
    left = np.vstack([features, values])
    table.demean(left, weights, EXACT)
    moments = inner(left[:-1] * weights, left)
    sizes, vectors = np.linalg.eigh(moments[:, :-1])
    present = sizes > 1e-14 * max(sizes.max(initial=0.0), 1e-2)
    vectors = vectors[:, present]
    coef = vectors @ (moments[:, -1] @ vectors / sizes[present])
    return left[-1] - mix(coef[None], left[:-1])[0], coef


def _step_length(gaps: Array, step: Array, open_rows: Array, weight: float) -> float:
    others = step[~open_rows]
    linear, square = others @ gaps[~open_rows], others @ others
    gaps, step = gaps[open_rows], step[open_rows]

    def descent(length: float) -> float:
        hinge = step @ np.maximum(gaps - length * step, 0.0)
        return linear - length * square + weight * hinge

    return brentq(descent, 0, 1) if descent(0) > 0 > descent(1) else 1.0


def determined(table: Table, codes: Array, others: Array) -> Array:
    """Whether the table's rows fix the sum of the effects of each of ``others``.

    They do if a fit to random effects on the former reproduces them on the latter.
    """
    effects = np.random.default_rng(0).normal(size=table.size)
    sums = table.take(row_sums(codes, effects))[None]
    effects -= table.demean(sums, np.ones(sums.size), EXACT)[0]
    known = (table.counts > 0)[others].all(axis=0)
    return known & (np.abs(row_sums(others, effects)) < _NEGLIGIBLE)
