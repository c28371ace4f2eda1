"""One small quadratic program, solved for a whole batch of points y:

    minimise  |y - Σ α_j z_j|² / 2 - Σ α_j c_j  over the simplex.

The method is a dual active set: take in the piece that is highest at
x = y - Σ α_j z_j, and drop pieces whose weight reaches zero on the way.
"""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import aligned_empty, pack
from skuot.pairwise.threads import for_row_ranges
from skuot.pairwise.tiles import BLOCK_ROWS, dot, highest, multiply

# A piece this many tolerances below the top is too costly to enter a tie.
_TIE_REACH = 10.0


@routine
def _project(
    z: Array, active: Array, k: int, basis: Array, factor: Array, rest: Array
) -> None:
    """Split the edge from the first active piece to the k-th along earlier edges.

    Its coordinates go to ``factor[k]`` and what is orthogonal to ``rest``.
    """
    for a in range(len(rest)):
        rest[a] = z[active[k], a] - z[active[0], a]
    for i in range(1, k):
        factor[k, i] = 0.0
    for _ in range(2):  # A second pass restores orthogonality.
        for i in range(1, k):
            along = dot(basis[i], rest)
            factor[k, i] += along
            for a in range(len(rest)):
                rest[a] -= along * basis[i, a]


@routine
def _extend(k: int, basis: Array, factor: Array, rest: Array) -> None:
    factor[k, k] = max(np.sqrt(dot(rest, rest)), 1e-300)
    for a in range(len(rest)):
        basis[k, a] = rest[a] / factor[k, k]


@routine
def _solve(
    z: Array, packed: Array, bias: Array, y: Array, first: int, scores: Array, x: Array
) -> float:
    """Start from piece ``first``; set ``x[0]`` and return Σ α_j c_j, or NaN."""
    d, lanes = len(y), packed.shape[2]
    room = min(d + 1, len(z)) + 1
    active, weights, mix = np.empty(room, np.int64), np.empty(room), np.empty(room)
    basis, factor, rest = np.empty((room, d)), np.empty((room, room)), np.empty(d)
    active[0], weights[0], k = first, 1.0, 1
    for _ in range(1000 + 100 * d):
        level, size = 0.0, 0.0
        for a in range(d):
            x[0, a] = y[a]
        for i in range(k):
            level += weights[i] * bias[active[i] // lanes, 0, active[i] % lanes]
            for a in range(d):
                x[0, a] -= weights[i] * z[active[i], a]
        multiply(x, packed, 0, len(packed), bias, scores)
        entering, excess = highest(scores, 0)
        lowest, tallest = np.inf, -np.inf
        for i in range(k):
            score = scores[active[i] // lanes, 0, active[i] % lanes]
            lowest, tallest = min(lowest, score), max(tallest, score)
        for a in range(d):
            size += abs(z[entering, a]) * (abs(y[a]) + abs(x[0, a]))
        excess -= tallest
        # Active pieces tie in exact arithmetic, so their spread is rounding.
        if excess <= 1e-14 * (size + abs(level)) + 2 * (tallest - lowest):
            return level
        excess += (tallest - lowest) / 2
        active[k], weights[k] = entering, 0.0
        while k > 0:
            _project(z, active, k, basis, factor, rest)
            mix[0] = 1.0
            for i in range(k - 1, 0, -1):
                mix[i] = factor[k, i]
                for later in range(i + 1, k):
                    mix[i] -= factor[later, i] * mix[later]
                mix[i] /= factor[i, i]
                mix[0] -= mix[i]
            curvature = dot(rest, rest) if k <= d else 0.0
            length, leaving = excess / max(curvature, 1e-300), -1
            for i in range(k):
                if mix[i] > 0.0 and weights[i] < length * mix[i]:
                    length, leaving = weights[i] / mix[i], i
            for i in range(k):
                weights[i] = max(weights[i] - length * mix[i], 0.0)
            weights[k] += length
            if leaving < 0:
                _extend(k, basis, factor, rest)
                break
            excess = max(excess - length * curvature, 0.0)
            for i in range(leaving, k):
                active[i], weights[i] = active[i + 1], weights[i + 1]
            k -= 1
            for i in range(max(leaving, 1), k):
                _project(z, active, i, basis, factor, rest)
                _extend(i, basis, factor, rest)
        k += 1
    return np.nan


@kernel
def _solve_rows(
    z: Array,
    packed: Array,
    bias: Array,
    alone: Array,
    y: Array,
    scores: Array,
    x: Array,
    levels: Array,
) -> None:
    for i in range(len(y)):
        multiply(y[i : i + 1], packed, 0, len(packed), alone, scores)
        first = highest(scores, 0)[0]
        levels[i] = _solve(z, packed, bias, y[i], first, scores, x[i : i + 1])


@kernel
def _top_rows(
    z: Array,
    packed: Array,
    bias: Array,
    x: Array,
    tie: float,
    block: Array,
    scratch: Array,
    tops: Array,
    slopes: Array,
) -> None:
    scores, costs, lanes = scratch[0], scratch[1], packed.shape[2]
    for start in range(0, len(x), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(x))
        multiply(x[start:stop], packed, 0, len(packed), bias, block)
        for i in range(start, stop):
            r = i - start
            best, top = highest(block, r)
            block[best // lanes, r, best % lanes] = -np.inf
            tops[i] = top
            if not highest(block, r)[1] > top - _TIE_REACH * tie:
                for a in range(x.shape[1]):
                    slopes[i, a] = z[best, a]
                continue
            for p in range(len(packed)):
                for lane in range(lanes):
                    costs[p, 0, lane] = min((block[p, r, lane] - top) / tie + 1, 0.0)
            costs[best // lanes, 0, best % lanes] = 0.0
            tops[i] += 0 * _solve(
                z, packed, costs, x[i], best, scores, slopes[i : i + 1]
            )
            for a in range(x.shape[1]):
                slopes[i, a] = x[i, a] - slopes[i, a]


def _checked(values: Array) -> Array:
    if np.isnan(values).any():
        raise ArithmeticError("The active-set method cycled on a degenerate point.")
    return values


def solve_simplex(slopes: Array, intercepts: Array, y: Array) -> tuple[Array, Array]:
    """The optimal y - Σ α_j z_j and Σ α_j c_j for each row of ``y``."""
    z, y = np.array(slopes, order="C"), np.array(y, order="C")
    packed, bias = pack(z), pack(intercepts, fill=-np.inf)
    alone = pack(intercepts - np.einsum("ij,ij->i", z, z) / 2, fill=-np.inf)
    x, levels = np.empty(y.shape), np.empty(len(y))

    def task(worker: int, start: int, stop: int) -> None:
        rows, scores = slice(start, stop), aligned_empty(bias.shape, float)
        _solve_rows(z, packed, bias, alone, y[rows], scores, x[rows], levels[rows])

    for_row_ranges(task, len(y), 8 * (z.size + 2000) * (z.shape[1] + 1))
    return x, _checked(levels)


def top_pieces(
    slopes: Array, intercepts: Array, x: Array, tie: float
) -> tuple[Array, Array]:
    """max_j (z_j·x + c_j) and a subgradient, for each row of ``x``.

    Among pieces within ``tie`` of the top it is the one nearest to x. Lower pieces
    fade out rather than drop out, so noise in the pieces cannot make it jump.
    """
    z, x = np.array(slopes, order="C"), np.array(x, order="C")
    packed, bias = pack(z), pack(intercepts, fill=-np.inf)
    tops, chosen = np.empty(len(x)), np.empty(x.shape)

    def task(worker: int, start: int, stop: int) -> None:
        rows = slice(start, stop)
        shape = len(packed), min(BLOCK_ROWS, stop - start), packed.shape[2]
        room = aligned_empty(shape, float), aligned_empty((2, *bias.shape), float)
        _top_rows(z, packed, bias, x[rows], tie, *room, tops[rows], chosen[rows])

    for_row_ranges(task, len(x), 8 * (z.size + 2000))
    return _checked(tops), chosen
