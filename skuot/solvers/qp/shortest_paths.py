"""The cheapest one-to-one matching on a sparse graph, by shortest augmenting paths.

Unlike the network simplex, it has little left to do once it is given good potentials.
"""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine

# Rows to match between two chances of hearing Ctrl-C, times the number of rows.
_BURST = 10**7


def assign(
    starts: Array, columns: Array, costs: Array, v: Array, edges: Array
) -> tuple[Array, Array]:
    """Each row's potential and edge. The columns' potentials ``v`` are updated.

    Row i has the edges from ``starts[i]``, and some matching must use only those. Each
    of ``edges`` that is still its row's cheapest is kept; -1 stands for none.
    """
    n, reduced = len(v), costs - v[columns]
    u = np.minimum.reduceat(reduced, starts[:-1])
    edges = np.where(
        (edges >= 0) & (reduced[edges] <= u + 1e-15 * (1 + abs(u))), edges, -1
    )
    owners = np.full(n, -1)
    owners[columns[edges[edges >= 0]]] = np.flatnonzero(edges >= 0)
    free = np.flatnonzero(edges < 0)
    for rows in np.array_split(free, 1 + len(free) * n // _BURST):
        _augment(starts, columns, costs, v, edges, owners, rows)
    return costs[edges] - v[columns[edges]], edges


@routine
def _rise(heap: Array, places: Array, keys: Array, at: int, item: int) -> None:
    while at and keys[heap[(at - 1) // 2]] > keys[item]:
        heap[at] = heap[(at - 1) // 2]
        places[heap[at]], at = at, (at - 1) // 2
    heap[at], places[item] = item, at


@routine
def _pop(heap: Array, places: Array, keys: Array, size: int) -> int:
    """The least item, which leaves ``size`` others."""
    least, at = heap[0], 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + int(keys[heap[right]] < keys[heap[left]])
        heap[at] = heap[child]
        places[heap[at]], at = at, child
    _rise(heap, places, keys, at, heap[size])
    return least


@kernel
def _augment(
    starts: Array,
    columns: Array,
    costs: Array,
    v: Array,
    edges: Array,
    owners: Array,
    rows: Array,
) -> None:
    """Match each of these rows by Dijkstra's method, from it to a free column."""
    n = len(v)
    lengths = np.full(n, np.inf)
    heap, places = np.empty(n, np.int64), np.empty(n, np.int64)
    done, via, came = (
        np.empty(n, np.int64),
        np.empty(n, np.int64),
        np.empty(n, np.int64),
    )
    for first in rows:
        size, count, i, j, length, base = 0, 0, first, 0, 0.0, 0.0
        while i >= 0:
            for edge in range(starts[i], starts[i + 1]):
                j = columns[edge]
                through = base + costs[edge] - v[j]
                if through < lengths[j]:
                    if lengths[j] == np.inf:
                        places[j], size = size, size + 1
                    lengths[j], via[j], came[j] = through, edge, i
                    _rise(heap, places, lengths, places[j], j)
            size -= 1
            j = _pop(heap, places, lengths, size)
            length, i = lengths[j], owners[j]
            if i >= 0:
                base = length - costs[edges[i]] + v[j]
            # Nothing is shorter than this, so the column is not reached again.
            v[j], lengths[j], done[count], count = v[j] + length, -np.inf, j, count + 1
        for k in range(count):
            v[done[k]], lengths[done[k]] = v[done[k]] - length, np.inf
        for k in range(size):
            lengths[heap[k]] = np.inf
        while i != first:
            i = came[j]
            before, edges[i], owners[j] = edges[i], via[j], i
            j = columns[before]
