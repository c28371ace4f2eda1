"""The largest entries of each row of S_ij = u_i·v_j + b_j."""

from functools import cache

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel
from skuot.pairwise.simd import aligned_empty, lane_max, load, pack, store
from skuot.pairwise.threads import for_row_ranges
from skuot.pairwise.tiles import BLOCK_ROWS, multiply


@cache
def _gumbel_noise() -> Array:
    """A fixed table, so that sampling is repeatable. Its length in panels is prime."""
    lanes = pack(np.zeros(1)).shape[2]
    return pack(np.random.default_rng(0).gumbel(size=4099 * lanes))


@kernel
def _top_rows(
    u: Array,
    v: Array,
    bias: Array,
    noise: Array,
    first_row: int,
    block: Array,
    columns: Array,
    scores: Array,
) -> None:
    panels, lanes, k = len(v), v.shape[2], scores.shape[1]
    for start in range(0, len(u), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(u))
        multiply(u[start:stop], v, 0, panels, bias, block)
        for i in range(start, stop):
            r, turn = i - start, (first_row + i) * panels % len(noise)
            for p in range(panels):
                panel = load(block, p, r) + load(noise, turn, 0)
                turn = turn + 1 if turn + 1 < len(noise) else 0
                if lane_max(panel) <= scores[i, k - 1]:
                    continue
                store(block, p, r, panel)
                for lane in range(lanes):
                    score, place = block[p, r, lane], k - 1
                    if score > scores[i, place]:
                        while place > 0 and score > scores[i, place - 1]:
                            scores[i, place] = scores[i, place - 1]
                            columns[i, place] = columns[i, place - 1]
                            place -= 1
                        scores[i, place], columns[i, place] = score, p * lanes + lane


def top_k(
    u: Array, v: Array, bias: Array, k: int, *, sample: bool = False
) -> tuple[Array, Array]:
    """The columns and values of each row's k largest entries, in falling order.

    With ``sample`` the entries get Gumbel noise, so the columns are a draw without
    replacement from the row's softmax.
    """
    u, packed, offsets = np.array(u, order="C"), pack(v), pack(bias, fill=-np.inf)
    noise = _gumbel_noise() if sample else pack(np.zeros(1))
    shape = len(u), min(k, len(v))
    columns, scores = np.zeros(shape, np.int64), np.full(shape, -np.inf)

    def task(worker: int, start: int, stop: int) -> None:
        rows = slice(start, stop)
        block = aligned_empty((len(packed), BLOCK_ROWS, packed.shape[2]), float)
        inputs = u[rows], packed, offsets, noise, start
        _top_rows(*inputs, block, columns[rows], scores[rows])

    for_row_ranges(task, len(u), v.size + 20 * len(v))
    return columns, scores


def nearest(points: Array, others: Array) -> Array:
    """The row of ``others`` that is nearest to each point."""
    bias = -np.einsum("ij,ij->i", others, others) / 2
    return top_k(points, others, bias, 1)[0][:, 0]
