"""Compiled passes over the rows of a table.

Indices are unsigned, which spares each access Numba's test for a negative one.
"""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import VECTOR_BYTES, exp2, load, store
from skuot.pairwise.tiles import LOG2_E, dot

LANES = VECTOR_BYTES // 8


@kernel
def add_by_level(codes: Array, values: Array, sums: Array) -> None:
    """Add each value to the sum of its level."""
    for e in range(len(codes)):
        sums[codes[e]] += values[e]


@kernel
def count_levels(codes: Array, kept: Array, size: int) -> Array:
    """How many kept rows each level has."""
    counts = np.zeros(size, np.int64)
    for k in range(len(codes)):
        for e in range(len(kept)):
            counts[codes[k, e]] += kept[e]
    return counts


@kernel
def renumber(keys: Array, size: int) -> Array:
    """Replace keys below ``size`` by codes in order of appearance; return the keys."""
    codes, distinct, n = np.zeros(size, np.int32), np.empty(size, np.int64), 0
    for e in range(len(keys)):
        key = np.uint64(keys[e])
        if not codes[key]:
            distinct[n] = keys[e]
            n += 1
            codes[key] = n
        keys[e] = codes[key] - 1
    return distinct[:n]


@kernel
def gather(values: Array, order: Array, out: Array) -> None:
    """``out[:] = values[order]``."""
    for e in range(len(order)):
        out[e] = values[order[e]]


@kernel
def sort_rows(
    codes: Array, kept: Array, first: int, places: Array, order: Array, columns: Array
) -> None:
    """A counting sort by set ``first``, whose levels begin at their ``places``."""
    for e in range(len(kept)):
        if kept[e]:
            order[places[codes[first, e]]] = e
            places[codes[first, e]] += 1
    for k in range(len(columns)):
        own, out = codes[k + (k >= first)], columns[k]
        for e in range(len(order)):
            out[e] = places[own[order[e]]]


@kernel
def weighted_squares(values: Array, weights: Array) -> Array:
    """``values ** 2 @ weights``."""
    sums = np.zeros(len(values))
    for k in range(len(values)):
        row, total = values[k], 0.0
        for e in range(len(weights)):
            total += weights[e] * row[e] * row[e]
        sums[k] = total
    return sums


@kernel
def precondition(
    starts: Array, columns: Array, weights: Array, inverse: Array, size: int
) -> tuple[Array, Array, Array]:
    """The columns' normal equations, as a diagonal plus the rows that dominate it.

    Such a row, typically a domestic flow, ties its levels together, and leaves slow
    directions that a diagonal alone would miss. Returns the diagonal without those
    rows, their columns, and their factors in the Sherman-Morrison formula.
    """
    diagonal = np.zeros(size)
    _add_to_columns(weights, columns, 0, diagonal)
    ties, n = np.empty((size, len(columns)), np.uint32), 0
    slack, share = np.empty(size), np.empty(size)
    for i in range(len(inverse)):
        for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            k = 0
            while k < len(columns) and weights[e] > 0.51 * diagonal[columns[k, e]]:
                k += 1
            if k == len(columns):
                for k in range(len(columns)):
                    ties[n, k] = columns[k, e]
                slack[n], share[n] = weights[e], weights[e] * inverse[i]
                n += 1
    for t in range(n):
        weight, total = 0.9999 * slack[t], 0.0
        for j in ties[t]:
            diagonal[j] -= weight
            total += 1 / diagonal[j]
        # The group takes up its share of the row.
        slack[t] = 1 / (1 / (weight * max(1 - share[t], 1e-9)) + total)
    for j in range(size):
        diagonal[j] += 1e-300
    return diagonal, ties[:n], slack[:n]


@kernel
def relax(residuals: Array, diagonal: Array, ties: Array, slack: Array) -> Array:
    """Solve the equations of ``precondition`` for each row of ``residuals``."""
    out = np.empty(residuals.shape)
    for k in range(len(out)):
        for j in range(len(diagonal)):
            out[k, j] = residuals[k, j] / diagonal[j]
        for t in range(len(ties)):
            total = 0.0
            for j in ties[t]:
                total += out[k, j]
            for j in ties[t]:
                out[k, j] -= slack[t] * total / diagonal[j]
    return out


@routine
def _add_effects(rows: Array, columns: Array, start: int, by: float, of: Array) -> None:
    for k in range(len(columns)):
        own = columns[k, start : start + len(rows)]
        for e in range(len(rows)):
            rows[e] += by * of[own[e]]


@routine
def _add_to_columns(rows: Array, columns: Array, start: int, sums: Array) -> None:
    for k in range(len(columns)):
        own = columns[k, start : start + len(rows)]
        for e in range(len(rows)):
            sums[own[e]] += rows[e]


@kernel
def row_sums(codes: Array, effects: Array) -> Array:
    """``effects[codes].sum(axis=0)``."""
    sums = np.zeros(codes.shape[1])
    _add_effects(sums, codes, 0, 1.0, effects)
    return sums


@kernel
def project(
    chunks: Array,
    starts: Array,
    columns: Array,
    weights: Array,
    inverse: Array,
    values: Array,
    effects: Array,
    means: Array,
    sums: Array,
    scratch: Array,
) -> None:
    """Residuals of ``values``, or of zero, from the columns' effects and group means.

    Their weighted sums go to ``sums``. If there is room for the ``means``, the
    residuals replace the values instead.
    """
    for c in range(len(chunks) - 1):
        start, stop = starts[chunks[c]], starts[chunks[c + 1]]
        rows, own = scratch[: stop - start], weights[start:stop]
        for k in range(len(effects)):
            if len(means):
                rows = values[k, start:stop]
            elif len(values):
                given = values[k, start:stop]
                for e in range(len(rows)):
                    rows[e] = given[e]
            else:
                for e in range(len(rows)):
                    rows[e] = 0.0
            _add_effects(rows, columns, start, -1.0, effects[k])
            for i in range(chunks[c], chunks[c + 1]):
                low, high = (
                    np.uint64(starts[i] - start),
                    np.uint64(starts[i + 1] - start),
                )
                mean = 0.0
                for e in range(low, high):
                    mean += own[e] * rows[e]
                mean *= inverse[i]
                if len(means):
                    means[k, i] = mean
                    for e in range(low, high):
                        rows[e] -= mean
                else:
                    for e in range(low, high):
                        rows[e] = own[e] * (rows[e] - mean)
            if not len(means):
                _add_to_columns(rows, columns, start, sums[k])


@kernel
def sweep(
    chunks: Array,
    starts: Array,
    columns: Array,
    features: Array,
    known: Array,
    coef: Array,
    effects: Array,
    masses: Array,
    lse: Array,
    sums: Array,
    moments: Array,
    shares: Array,
    panels: Array,
) -> None:
    """Share each group's mass among its rows, by the softmax of effects less costs."""
    scratch = panels.reshape(-1)
    for c in range(len(chunks) - 1):
        start, stop = starts[chunks[c]], starts[chunks[c + 1]]
        rows = scratch[: stop - start]
        for e in range(len(rows)):
            rows[e] = -known[start + e] if len(known) else 0.0
        _add_effects(rows, columns, start, 1.0, effects)
        for k in range(len(coef)):
            feature, weight = features[k, start:stop], coef[k]
            for e in range(len(rows)):
                rows[e] -= weight * feature[e]
        for i in range(chunks[c], chunks[c + 1]):
            low, high = np.uint64(starts[i] - start), np.uint64(starts[i + 1] - start)
            peak = -np.inf
            for e in range(low, high):
                peak = max(peak, rows[e])
            for e in range(low, high):
                rows[e] = LOG2_E * (rows[e] - peak)
            lse[i] = peak
        for p in range((len(rows) + LANES - 1) // LANES):
            store(panels, p, 0, exp2(load(panels, p, 0)))
        for i in range(chunks[c], chunks[c + 1]):
            low, high = np.uint64(starts[i] - start), np.uint64(starts[i + 1] - start)
            total = 0.0
            for e in range(low, high):
                total += rows[e]
            lse[i] += np.log(total)
            scale = masses[i] / total
            for e in range(low, high):
                rows[e] *= scale
        _add_to_columns(rows, columns, start, sums)
        for k in range(len(coef)):
            moments[k] += dot(features[k, start:stop], rows)
        for e in range(len(rows) if len(shares) else 0):
            shares[start + e] = rows[e]


@kernel
def peel(codes: Array, kept: Array, single: Array, counts: Array) -> Array:
    """Unkeep each ``single`` row that is its level's last, until none is.

    Returns those rows and their levels, in the order of their going.
    """
    # A level's last row is the sum of the rows that it has left.
    members = np.zeros(len(counts), np.int64)
    for k in range(len(codes)):
        for e in range(len(kept)):
            members[codes[k, e]] += e * kept[e]
    waiting, gone = (
        np.empty(len(counts), np.int64),
        np.empty((len(counts), 2), np.int64),
    )
    n_waiting = n_gone = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[n_waiting] = level
            n_waiting += 1
    while n_waiting:
        n_waiting -= 1
        level = waiting[n_waiting]
        row = members[level]
        if counts[level] != 1 or not single[row]:
            continue
        kept[row], gone[n_gone, 0], gone[n_gone, 1] = False, row, level
        n_gone += 1
        for k in range(len(codes)):
            other = codes[k, row]
            counts[other] -= 1
            members[other] -= row
            if counts[other] == 1:
                waiting[n_waiting] = other
                n_waiting += 1
    return gone[:n_gone]


@kernel
def unpeel(codes: Array, gone: Array, targets: Array, effects: Array) -> None:
    """Set the levels that ``peel`` took so that their rows' effects sum to these."""
    for n in range(len(gone) - 1, -1, -1):
        gap = targets[n]
        for k in range(len(codes)):
            gap -= effects[codes[k, gone[n, 0]]]
        effects[gone[n, 1]] += gap


@kernel
def link(first: Array, second: Array, kept: Array, size: int) -> Array:
    """For each level, the least that a chain of kept rows joins it to."""
    parents = np.empty(size, np.uint32)
    for level in range(size):
        parents[level] = level
    for e in range(len(kept)):
        a, b = parents[first[e]], parents[second[e]]
        if a != b and kept[e]:
            while a != parents[a]:
                parents[a] = parents[parents[a]]
                a = parents[a]
            while b != parents[b]:
                parents[b] = parents[parents[b]]
                b = parents[b]
            root = min(a, b)
            parents[max(a, b)] = parents[first[e]] = parents[second[e]] = root
    for level in range(size):
        parents[level] = parents[parents[level]]
    return parents


@kernel
def nested(codes: Array, clusters: Array, order: Array, size: int) -> bool:
    """Whether, among the rows in ``order``, each level lies within one cluster."""
    homes = np.zeros(size, np.int64)
    for n in range(len(order)):
        level, home = codes[order[n]], clusters[n] + 1
        if homes[level] and homes[level] != home:
            return False
        homes[level] = home
    return True


@kernel
def weighted_products(left: Array, right: Array, weights: Array) -> Array:
    """``left * weights @ right.T``, if ``right`` begins with the rows of ``left``."""
    sums, scratch = np.zeros((len(left), len(right))), np.empty(1024)
    for start in range(0, len(weights), 1024):
        own = weights[start : start + 1024]
        rows = scratch[: len(own)]
        for i in range(len(left)):
            values = left[i, start : start + 1024]
            for e in range(len(own)):
                rows[e] = own[e] * values[e]
            for j in range(i, len(right)):
                sums[i, j] += dot(rows, right[j, start : start + 1024])
    for i in range(len(left)):
        for j in range(i):
            sums[i, j] = sums[j, i]
    return sums
