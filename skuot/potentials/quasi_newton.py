"""The problem of ``newton``, for many points at once.

One pass of the pairwise primitive serves every point's L-BFGS step, and is several
times cheaper per point than a pass of its own. Newton's method takes the stragglers.
"""

from collections.abc import Callable

import numpy as np

from skuot._typing import Array
from skuot.pairwise import softmax_rows
from skuot.potentials.newton import minimise_smooth

_MEMORY = 6
_MOST_PASSES = 60
_FEWEST_PAIRS = 200_000


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)[:, None]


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
    """As ``minimise_smooth``. ``precondition`` guesses the inverse Hessian."""
    x, smooth, left = start.copy(), np.empty(len(y)), np.arange(len(y))
    goals = (tolerance * (1 + np.sqrt(_dots(y, y)[:, 0]))) ** 2
    trial, lengths = start, np.ones((len(y), 1))
    value, gradient = np.full(len(y), np.inf), np.zeros_like(y)
    history: list[tuple[Array, Array]] = []
    for _ in range(_MOST_PASSES):
        if len(left) * len(slopes) < _FEWEST_PAIRS:
            break
        lse, means = softmax_rows(
            trial / epsilon, slopes, intercepts / epsilon, slopes, device=device
        )
        offset = trial - y[left]
        new_value = _dots(offset, offset)[:, 0] / 2 + epsilon * lse
        if np.isfinite(value[0]):
            # A rejected trial still tells the curvature.
            history = [*history, (trial - x[left], offset + means - gradient)][
                -_MEMORY:
            ]
        better = new_value <= value + 1e-14 * (1 + np.abs(new_value))
        x[left[better]], smooth[left[better]] = trial[better], epsilon * lse[better]
        value[better], gradient[better] = new_value[better], (offset + means)[better]
        lengths = np.where(better[:, None], np.minimum(2 * lengths, 1), lengths / 2)

        busy = _dots(gradient, gradient)[:, 0] > goals[left]
        left, value, gradient = left[busy], value[busy], gradient[busy]
        history, lengths = [(s[busy], c[busy]) for s, c in history], lengths[busy]
        trial = x[left] - lengths * _two_loops(gradient, history, precondition)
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
