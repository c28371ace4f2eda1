"""One step of a gradient flow as a market: the sharpened Fenchel-Young loss.

The earlier snapshot is a hard margin and the later a soft one, at the cost
q(x - y) + τ V(y) - p(y). Here p is the potential of the later snapshot's entropic plan
to itself. It is what blurring alone would be mistaken for, so with it taken out two
equal snapshots give V = 0, and the step neither shrinks nor spreads the population.
"""

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Margin, Market, Sums
from skuot.pairwise import Sweeper
from skuot.solvers.problem import half_squared_norm

_MOST_AVERAGINGS = 200


class FixedKernel:
    """The interaction -x·y / ε, which no coefficient changes."""

    def __init__(self, x: Array, y: Array, epsilon: float, device: str) -> None:
        self._sweeper = Sweeper(x / epsilon, y, 0.0, storage="streamed", device=device)

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        if accuracy < self._sweeper.noise:
            self._sweeper.sharpen(0.0)
        lse, log_columns, _ = self._sweeper.sweep(bias, log_weights, tilt)
        return Sums(lse, np.exp(log_columns), np.empty(0), self._sweeper.noise)


def self_potential(
    y: Array, weights: Array, epsilon: float, tol: float, device: str
) -> Array:
    """(p - q) / ε. The averaged iteration at least halves its error each time."""
    kernel, log_shares = (
        FixedKernel(y, y, epsilon, device),
        np.log(weights / weights.sum()),
    )
    h, error = -half_squared_norm(y) / epsilon, 1.0
    for _ in range(_MOST_AVERAGINGS):
        sums = kernel.sweep(h[:0], h + log_shares, log_shares, 0.0, error / 100)
        change = -(sums.lse + h) / 2
        h, error = h + change, float(np.abs(change).max())
        if error <= tol:
            break
    return h


def step_market(
    before: tuple[Array, Array],
    after: tuple[Array, Array],
    effects: Array,
    offsets: Array,
    epsilon: float,
    rho: float,
    device: str,
) -> Market:
    """Between two weighted point sets, with the later's features and own cost over ε."""
    (x, a), (y, b) = before, after
    effects = effects - (effects @ b)[:, None]
    columns = Margin(b, rho / epsilon, effects, offsets)
    return Market(
        FixedKernel(x, y, epsilon, device), Margin(a), columns, np.zeros(len(effects))
    )
