"""The proximal point of a smooth convex g, for many points y at once:

    minimise  |x - y|² / 2 + g(x).

One evaluation of g on all the points serves every point's L-BFGS step, and is several
times cheaper per point than an evaluation of its own.
"""

from collections.abc import Callable

import numpy as np

from skuot._typing import Array
from skuot.pairwise import softmax_rows
from skuot.potentials.newton import minimise_smooth

Smooth = Callable[[Array], tuple[Array, Array]]
"""A convex function's value and gradient at each row."""

_LEAST_MEMORY, _MOST_MEMORY = 6, 40
_MOST_PASSES = 60
_FEWEST_PAIRS = 200_000


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)[:, None]


def descend_together(
    function: Smooth,
    y: Array,
    start: Array,
    tolerance: float,
    precondition: Callable[[Array], Array],
    most_passes: int,
    fewest_rows: float = 1,
) -> tuple[Array, Array, Array]:
    """The minimisers, g there, and the rows that are not yet within ``tolerance``.

    ``precondition`` guesses the inverse Hessian.
    """
    x, smooth, left = start.copy(), np.empty(len(y)), np.arange(len(y))
    goals = (tolerance * (1 + np.sqrt(_dots(y, y)[:, 0]))) ** 2
    trial, lengths = start, np.ones((len(y), 1))
    value, gradient = np.full(len(y), np.inf), np.zeros_like(y)
    history: list[tuple[Array, Array]] = []
    for passes in range(most_passes):
        if len(left) < fewest_rows:
            break
        heights, slopes = function(trial)
        # Without its constant |y|² / 2, which would swamp it where g is steep.
        pairing = _dots(trial, trial / 2 - y[left])[:, 0]
        new_value, slopes = pairing + heights, slopes + (trial - y[left])
        # Rounding may hide a small fall, which the mean slope on the way still shows.
        move, size = trial - x[left], 1 + np.abs(pairing) + np.abs(heights)
        falls = _dots(move, slopes + gradient)[:, 0] < 0
        better = new_value - value <= size * np.where(falls, 1e-11, 1e-14)
        if passes:
            # A rejected trial still tells the curvature. Slow rows get more memory.
            memory = min(max(_LEAST_MEMORY, passes // 3), _MOST_MEMORY)
            history = [*history, (move, slopes - gradient)][-memory:]
        x[left[better]], smooth[left[better]] = trial[better], heights[better]
        value[better], gradient[better] = new_value[better], slopes[better]
        lengths = np.where(better[:, None], np.minimum(2 * lengths, 1), lengths / 2)

        busy = _dots(gradient, gradient)[:, 0] > goals[left]
        if (
            passes > _MOST_PASSES
        ):  # At a sharp bend, x may have no digits left to change.
            busy &= (_dots(move, move) > 1e-28 * _dots(trial, trial))[:, 0]
        if not busy.all():
            left, value, gradient = left[busy], value[busy], gradient[busy]
            history, lengths = [(s[busy], c[busy]) for s, c in history], lengths[busy]
        trial = x[left] - lengths * _two_loops(gradient, history, precondition)
    return x, smooth, left


def minimise_together(
    slopes: Array,
    intercepts: Array,
    epsilon: float,
    y: Array,
    start: Array,
    tolerance: float,
    precondition: Callable[[Array], Array],
    device: str,
) -> tuple[Array, Array]:
    """As ``newton.minimise_smooth``, which takes the stragglers."""

    def log_sum_exp(x: Array) -> tuple[Array, Array]:
        lse, means = softmax_rows(
            x / epsilon, slopes, intercepts / epsilon, slopes, device=device
        )
        return epsilon * lse, means

    limits = _MOST_PASSES, _FEWEST_PAIRS / len(slopes)
    x, smooth, left = descend_together(
        log_sum_exp, y, start, tolerance, precondition, *limits
    )
    if left.size:
        x[left], smooth[left] = minimise_smooth(
            slopes, intercepts, epsilon, y[left], x[left], tolerance
        )
    return x, smooth


def _two_loops(
    gradient: Array,
    history: list[tuple[Array, Array]],
    precondition: Callable[[Array], Array],
) -> Array:
    direction, memo = gradient, []
    for step, change in reversed(history):
        # Strong convexity bounds the curvature below, whatever the rounding.
        curvature = np.maximum(_dots(step, change), _dots(step, step) + 1e-300)
        along = _dots(step, direction) / curvature
        direction = direction - along * change
        memo.append((step, change, curvature, along))
    direction = precondition(direction)
    if memo:
        _, change, curvature, _ = memo[0]
        direction *= curvature / (_dots(change, precondition(change)) + 1e-300)
    for step, change, curvature, along in reversed(memo):
        direction += step * (along - _dots(change, direction) / curvature)
    return direction
