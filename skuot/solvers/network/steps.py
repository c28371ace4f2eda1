"""Compiled stochastic steps on the semi-dual of one network.

By the envelope theorem its gradient is that of Σ a f(x) - Σ b f(p), with p = ∇f*(y)
held still. Each target keeps its p, which a few steps bring up to date.
"""

from typing import NamedTuple

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import lane_sum, load, splat, store
from skuot.pairwise.tiles import add_inner_products
from skuot.potentials.network import Layers, Signals, run_panel

_MOMENTUM, _MEMORY = 0.9, 0.99
# Unbounded, positive weights could grow exponentially where the source is flat.
_POSITIVE = 1e-5, 1e2
# The panels of the search: y, the best p, the gradient there, and sums over columns.
_GOAL, _BEST, _SLOPE, _SUMS = range(4)


class Adam(NamedTuple):
    """The state of Adam, with one entry a weight."""

    weights: Array
    gradient: Array
    mean: Array
    square: Array
    average: Array
    """A running mean of the weights, which is far less noisy than they are."""
    rates: Array
    decays: Array
    positive: Array
    """Whether the weight moves in its logarithm."""


@routine
def _gather(points: Array, width: int, rows: Array, first: int, panel: Array) -> None:
    """Fill a panel from ``rows[first:]``; spare lanes repeat the last."""
    for lane in range(panel.shape[1]):
        row = rows[min(first + lane, len(rows) - 1)]
        for a in range(width):
            panel[a, lane] = points[row, a]


@kernel
def conjugates(
    layers: Layers,
    floor: Array,
    y: Array,
    preimages: Array,
    rows: Array,
    most_steps: int,
    tolerance: float,
    out: Signals,
    work: Array,
    values: Array,
) -> None:
    """Raise p·y - f(p) for these rows, by Barzilai and Borwein's steps.

    ``preimages`` has one more column, the length of each row's last step. ``work``
    is four panels of d + 3 rows.
    """
    d, lanes, x, result = len(floor), out.zero.shape[2], out.inputs, out.result
    lengths, lowest, taken = work[_BEST, d], work[_SLOPE, d], work[_GOAL, d]
    for first in range(0, len(rows), lanes):
        _gather(y, d, rows, first, work[_GOAL])
        _gather(preimages, d + 1, rows, first, work[_BEST])
        for a in range(d):
            store(work, _SLOPE, a, splat(x, 0.0))
        for step in range(most_steps + 1):
            for a in range(d):
                move = load(work, _BEST, d) * load(work, _SLOPE, a)
                store(x, 0, a, load(work, _BEST, a) - move)
            run_panel(layers, floor, out, 0)
            value, along, squared_change = (
                load(result, 0, d),
                splat(x, 0.0),
                splat(x, 0.0),
            )
            for a in range(d):
                value = value - load(x, 0, a) * load(work, _GOAL, a)
                store(result, 0, a, load(result, 0, a) - load(work, _GOAL, a))
                change = load(result, 0, a) - load(work, _SLOPE, a)
                along = along + change * (load(x, 0, a) - load(work, _BEST, a))
                squared_change = squared_change + change * change
            store(work, _SUMS, 0, value)
            store(work, _SUMS, 1, along)
            store(work, _SUMS, 2, squared_change)
            for lane in range(lanes):
                new, old = work[_SUMS, 0, lane], lowest[lane]
                better = step == 0 or new <= old + 1e-6 * abs(old)
                taken[lane], lowest[lane] = better, new if better else old
                if step:
                    secant = (work[_SUMS, 1, lane] + 1e-12) / (
                        work[_SUMS, 2, lane] + 1e-12
                    )
                    longest = 20.0 if better else lengths[lane] / 2
                    lengths[lane] = max(min(secant, longest), lengths[lane] / 100, 1e-9)
                else:
                    lengths[lane] = min(lengths[lane], 1.0)
            keep, residual = load(work, _GOAL, d), splat(x, 0.0)
            for a in range(d):
                best, slope = load(work, _BEST, a), load(work, _SLOPE, a)
                slope = slope + keep * (load(result, 0, a) - slope)
                store(work, _BEST, a, best + keep * (load(x, 0, a) - best))
                store(work, _SLOPE, a, slope)
                residual = residual + slope * slope
            if lane_sum(residual) <= tolerance * d * lanes:
                break
        for lane in range(min(lanes, len(rows) - first)):
            row, last = rows[first + lane], taken[lane] * min(lengths[lane], 1.0) / 2
            values[first + lane], preimages[row, d] = -lowest[lane], lengths[lane]
            for a in range(d):
                preimages[row, a] = work[_BEST, a, lane] - last * work[_SLOPE, a, lane]


@kernel
def add_gradient(
    layers: Layers,
    floor: Array,
    points: Array,
    rows: Array,
    masses: Array,
    out: Signals,
    gradient: Layers,
) -> None:
    """Add the gradient of Σ masses f(points[rows]). The masses come packed."""
    panels, lanes = len(out.zero), out.zero.shape[2]
    for start in range(0, len(rows), panels * lanes):
        used = min(panels, (len(rows) - start) // lanes)
        for p in range(used):
            first = start + p * lanes
            _gather(points, len(floor), rows, first, out.inputs[p])
            run_panel(layers, floor, out, p)
            mass = load(masses, first // lanes, 0)
            for block in (out.first, out.second, out.scales):
                for r in range(block.shape[1]):
                    store(block, p, r, load(block, p, r) * mass)
            for r in range(out.scales.shape[1]):
                gradient.scales[r, 0] += lane_sum(load(out.scales, p, r))
        add_inner_products(out.first, out.inputs, 0, used, gradient.first)
        add_inner_products(out.second, out.inputs, 0, used, gradient.second)


@kernel
def adam_step(adam: Adam, step: int, rate: float, blend: float) -> None:
    """Spend the gradient, and move the average a share ``blend`` of the way."""
    one, rate32, blend32 = np.float32(1), np.float32(rate), np.float32(blend)
    recent, newest = np.float32(1 - _MOMENTUM), np.float32(1 - _MEMORY)
    unbias = np.float32(np.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step))
    # Squares of anything smaller would be subnormal, and slow.
    tiny = np.float32(1e-9)
    least, most = np.float32(_POSITIVE[0]), np.float32(_POSITIVE[1])
    weights, gradient, mean, square, average, rates, decays, positive = adam
    for i in range(len(weights)):
        unit = weights[i] if positive[i] else one
        slope = gradient[i] * unit
        slope = slope if abs(slope) > tiny else tiny
        mean[i] += recent * (slope - mean[i])
        square[i] += newest * (slope * slope - square[i])
        move = rate32 * rates[i] * unbias * mean[i] / (np.sqrt(square[i]) + tiny)
        grown = weights[i] * (one - move + move * move / (one + one))
        grown = min(max(grown, least), most)
        moved = grown if positive[i] else weights[i] - move
        weights[i], gradient[i] = moved * (one - rate32 * decays[i]), np.float32(0)
        average[i] += blend32 * (weights[i] - average[i])
