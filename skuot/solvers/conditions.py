"""A program's conditions as concave quadratics in the step, and their derivatives."""

from typing import NamedTuple

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel
from skuot.solvers.interpolation import Program, slacks


class Conditions(NamedTuple):
    """For steps (u, w) of node ``upper`` and (h, z) of node ``lower``,

        room + u - h - span·z - softness q(bend + w - z) ≥ 0.

    Those from ``paired`` on keep a slope in its ball: they have no u, w or h.
    """

    upper: Array
    lower: Array
    room: Array
    spans: Array
    bends: Array
    softness: Array
    paired: int

    @classmethod
    def of(cls, program: Program) -> "Conditions":
        """Those of the program's pairs, and then those of its ball."""
        upper, lower, shape = program.upper, program.lower, program.shape
        i, j = np.divmod(program.pairs, len(lower.points))
        parts = [
            i,
            j + program.first_lower,
            slacks(upper, lower, program.pairs, 0.0),
            upper.points[i] - lower.points[j],
            upper.slopes[i] - lower.slopes[j],
            np.full(len(i), shape.softness),
        ]
        if shape.radius < np.inf:
            nodes = np.arange(len(lower.points)) + program.first_lower
            radii, bends = (
                np.full(len(nodes), shape.radius),
                shape.centre - lower.slopes,
            )
            balls = nodes, nodes, radii / 2, np.zeros(bends.shape), bends, 1 / radii
            parts = [np.concatenate(both) for both in zip(parts, balls, strict=True)]
        return cls._make([*parts, len(i)])


@kernel
def evaluate(c: Conditions, x: Array, values: Array, bends: Array) -> None:
    """Set the conditions' values at x, and their bends for the derivatives."""
    for k in range(len(values)):
        i, j, paired = c.upper[k], c.lower[k], k < c.paired
        total = c.room[k] + x[i, 0] - x[j, 0]
        for a in range(bends.shape[1]):
            bends[k, a] = c.bends[k, a] + paired * x[i, a + 1] - x[j, a + 1]
            total -= c.spans[k, a] * x[j, a + 1] + c.softness[k] * bends[k, a] ** 2 / 2
        values[k] = total


def along(c: Conditions, bends: Array, step: Array) -> tuple[Array, Array]:
    """A step of length t changes the conditions by t * rates - t² * falls."""
    rates, falls = np.empty((2, len(bends)))
    _along(c, bends, step, rates, falls)
    return rates, falls


@kernel
def _along(
    c: Conditions, bends: Array, step: Array, rates: Array, falls: Array
) -> None:
    for k in range(len(bends)):
        i, j, paired = c.upper[k], c.lower[k], 1.0 * (k < c.paired)
        above, below, span, bend = step[i, 1:], step[j, 1:], c.spans[k], bends[k]
        rise, turn, square = 0.0, 0.0, 0.0
        for a in range(len(bend)):
            change = paired * above[a] - below[a]
            rise += span[a] * below[a]
            turn += bend[a] * change
            square += change * change
        rates[k] = step[i, 0] - step[j, 0] - rise - c.softness[k] * turn
        falls[k] = c.softness[k] * square / 2


@kernel
def add_gradients(c: Conditions, bends: Array, weights: Array, out: Array) -> None:
    """Add the weighted sum of the conditions' gradients to ``out``."""
    for k in range(len(bends)):
        above, below, span, bend = (
            out[c.upper[k]],
            out[c.lower[k]],
            c.spans[k],
            bends[k],
        )
        weight, pull = weights[k], weights[k] * c.softness[k]
        for a in range(len(bend)):
            below[a + 1] += pull * bend[a] - weight * span[a]
        if k < c.paired:
            above[0] += weight
            below[0] -= weight
            for a in range(len(bend)):
                above[a + 1] -= pull * bend[a]
