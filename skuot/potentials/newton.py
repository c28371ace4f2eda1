"""The proximal point of a log-sum-exp, for a whole batch of points y:

    minimise  |x - y|² / 2 + ε log Σ_j exp((z_j·x + c_j) / ε).

Each point takes Newton steps, by conjugate gradients and a line search. Large ε needs
few of the former; small ε leaves few pieces with any curvature.
"""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import (
    aligned_empty,
    exp2,
    lane_max,
    lane_sum,
    load,
    maximum,
    pack,
    splat,
    store,
)
from skuot.pairwise.threads import for_row_ranges
from skuot.pairwise.tiles import LOG2_E, add_inner_products, dot, multiply


@routine
def _weigh(
    scores: Array, rates: Array, length: float, sharpness: float, weights: Array
) -> tuple[float, float, float, float]:
    """Exponentiate ``scores + length * rates``.

    Returns the largest of them, the weights' sum, and the rates' mean and variance.
    """
    step, peak = splat(scores, length), splat(scores, -np.inf)
    for p in range(len(scores)):
        peak = maximum(peak, load(scores, p, 0) + step * load(rates, p, 0))
    top = lane_max(peak)
    peak, scale = splat(scores, top), splat(scores, sharpness)
    total = first = second = splat(scores, 0.0)
    for p in range(len(scores)):
        rate = load(rates, p, 0)
        weight = exp2((load(scores, p, 0) + step * rate - peak) * scale)
        store(weights, p, 0, weight)
        total, first = total + weight, first + weight * rate
        second = second + weight * rate * rate
    mass = lane_sum(total)
    mean = lane_sum(first) / mass
    return top, mass, mean, max(lane_sum(second) / mass - mean * mean, 0.0)


@routine
def _gather(
    packed: Array, weights: Array, least: float, few: Array, kept: Array
) -> int:
    """Copy the pieces heavier than ``least``. Return their panels, or 0 if too many."""
    lanes, count = packed.shape[2], 0
    for p in range(len(packed)):
        if lane_max(load(weights, p, 0)) > least:
            for lane in range(lanes):
                if weights[p, 0, lane] > least:
                    if count == kept.size:
                        return 0
                    kept[count // lanes, 0, count % lanes] = weights[p, 0, lane]
                    for a in range(packed.shape[1]):
                        few[count // lanes, a, count % lanes] = packed[p, a, lane]
                    count += 1
    while count % lanes:
        kept[count // lanes, 0, count % lanes] = 0.0
        count += 1
    return count // lanes


@routine
def _newton_step(
    packed: Array,
    weights: Array,
    epsilon: float,
    tolerance: float,
    zero: Array,
    rates: Array,
    vectors: Array,
) -> None:
    """Solve (I + covariance / ε) step = -gradient, for the first two ``vectors``."""
    gradient, step, search, image = vectors[0], vectors[1], vectors[2:3], vectors[3:4]
    d, panels = len(step), len(packed)
    for a in range(d):
        step[a], search[0, a] = 0.0, -gradient[a]
    norm = dot(gradient, gradient)
    goal = tolerance**2 * norm
    for _ in range(2 * d + 2):
        multiply(search, packed, 0, panels, zero, rates)
        total = first = splat(rates, 0.0)
        for p in range(panels):
            total = total + load(weights, p, 0)
            first = first + load(weights, p, 0) * load(rates, p, 0)
        mean = splat(rates, lane_sum(first) / lane_sum(total))
        scale = splat(rates, 1 / (epsilon * lane_sum(total)))
        for p in range(panels):
            store(rates, p, 0, (load(rates, p, 0) - mean) * load(weights, p, 0) * scale)
        for a in range(d):
            image[0, a] = search[0, a]
        add_inner_products(rates, packed, 0, panels, image)
        length = norm / dot(search[0], image[0])
        for a in range(d):
            step[a] += length * search[0, a]
            gradient[a] += length * image[0, a]
        before, norm = norm, dot(gradient, gradient)
        if norm <= goal:
            break
        for a in range(d):
            search[0, a] = norm / before * search[0, a] - gradient[a]


@kernel
def _minimise_rows(
    packed: Array,
    bias: Array,
    epsilon: float,
    tolerance: float,
    steepest: float,
    y: Array,
    scratch: Array,
    few: Array,
    x: Array,
    values: Array,
) -> None:
    zero, scores, rates, weights = scratch[0], scratch[1], scratch[2], scratch[3]
    kept, panels, d = scratch[4][: len(few)], len(packed), y.shape[1]
    vectors, sharpness = np.empty((6, d)), LOG2_E / epsilon
    gradient, step, mean, offset = vectors[0], vectors[1], vectors[4:5], vectors[5]
    for i in range(len(y)):
        multiply(x[i : i + 1], packed, 0, panels, bias, scores)
        top, mass, _, _ = _weigh(scores, zero, 0.0, sharpness, weights)
        values[i] = np.nan
        goal = tolerance * (1 + np.sqrt(dot(y[i], y[i])))
        for iteration in range(500 + 20 * d):
            for a in range(d):
                mean[0, a], offset[a] = 0.0, x[i, a] - y[i, a]
            add_inner_products(weights, packed, 0, panels, mean)
            for a in range(d):
                gradient[a] = offset[a] + mean[0, a] / mass
            norm = np.sqrt(dot(gradient, gradient))
            # Rounding in the scores reaches the gradient divided by ε.
            rounding = 1 + abs(top)
            if iteration > 20:  # The worst case, which only stubborn points can claim.
                rounding = (rounding + steepest * np.sqrt(dot(x[i], x[i]))) * (
                    1 + steepest
                )
            if norm <= max(goal, 2e-15 * rounding / epsilon):
                values[i] = top + epsilon * np.log(mass)
                break
            some = _gather(packed, weights, 1e-3 * min(epsilon, 1.0), few, kept)
            curved, heavy = (few[:some], kept) if some else (packed, weights)
            forcing = 1e-3 if some else min(max(norm, goal / norm / 2), 0.2)
            _newton_step(curved, heavy, epsilon, forcing, zero, rates, vectors)

            multiply(vectors[1:2], packed, 0, panels, zero, rates)
            along, square = dot(step, offset), dot(step, step)
            initial = along + dot(step, mean[0]) / mass
            low, high, length = 0.0, max(-initial / square, 1.0), 1.0
            for attempt in range(60):
                top, mass, rate, spread = _weigh(
                    scores, rates, length, sharpness, weights
                )
                slope = along + length * square + rate
                if abs(slope) <= -0.1 * initial or attempt == 59:
                    break
                low, high = (low, length) if slope > 0 else (length, high)
                length -= slope / (square + spread / epsilon)
                if not low < length < high:
                    length = (low + high) / 2
            for a in range(d):
                x[i, a] += length * step[a]
            stride = splat(scores, length)
            for p in range(panels):
                store(scores, p, 0, load(scores, p, 0) + stride * load(rates, p, 0))


def minimise_smooth(
    slopes: Array,
    intercepts: Array,
    epsilon: float,
    y: Array,
    start: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """The minimiser to about ``tolerance``, and the log-sum-exp there, for each y."""
    packed, bias = pack(slopes), pack(intercepts, fill=-np.inf)
    y, x, values = np.array(y, order="C"), np.array(start, order="C"), np.empty(len(y))
    steepest = float(np.sqrt(np.einsum("ij,ij->i", slopes, slopes).max()))

    def task(worker: int, first: int, stop: int) -> None:
        scratch = aligned_empty((5, *bias.shape), float)
        few = aligned_empty((1 + len(packed) // 8, *packed.shape[1:]), float)
        scratch[0] = few[:] = 0.0
        rows = slice(first, stop)
        inputs = packed, bias, float(epsilon), tolerance, steepest, y[rows]
        _minimise_rows(*inputs, scratch, few, x[rows], values[rows])

    for_row_ranges(task, len(y), 100 * (slopes.size + 4 * len(slopes)))
    if np.isnan(values).any():
        raise ArithmeticError("Newton's method did not find the conjugate of a point.")
    return x, values
