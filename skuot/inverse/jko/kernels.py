"""A sum of monomials and Gaussian bumps, and descents on it, compiled row by row."""

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import aligned_empty, exp2, lane_sum, load, pack, splat, store
from skuot.pairwise.threads import for_row_ranges
from skuot.pairwise.tiles import LOG2_E, dot

_MOST_STEPS = 2000
_TYPICAL_STEPS = 30
_TOLERANCE = 1e-9
# A descent that gets this many spreads further out is falling without end.
ESCAPE = 1e3


@routine
def _height(terms: tuple, z: Array, gradient: Array, scratch: Array) -> float:
    """The value at z, and its gradient. Both vectors end in an entry for 1."""
    quadratic, factors, plain, bumps, precision = terms
    d, value = len(z) - 1, 0.0
    total = splat(bumps, 0.0)
    for p in range(len(bumps)):
        square = splat(bumps, 0.0)
        for a in range(d):
            offset = load(bumps, p, a) - splat(bumps, z[a])
            square = square + offset * offset
        bump = load(bumps, p, d) * exp2(square * splat(bumps, -LOG2_E * precision / 2))
        store(scratch, p, 0, bump)
        total = total + bump
    for a in range(d):
        partial = splat(bumps, 0.0)
        for p in range(len(bumps)):
            partial = partial + load(scratch, p, 0) * (
                load(bumps, p, a) - splat(bumps, z[a])
            )
        gradient[a] = precision * lane_sum(partial)
    for a in range(d + 1):
        slope = dot(quadratic[a], z)
        gradient[a] += slope
        value += slope * z[a] / 2
    for k in range(len(plain)):
        for place in range(factors.shape[1]):
            others = plain[k]
            for other in range(factors.shape[1]):
                if other != place:
                    others *= z[factors[k, other]]
            gradient[factors[k, place]] += others
            if place == 0:
                value += others * z[factors[k, 0]]
    return value + lane_sum(total)


@kernel
def _evaluate(
    terms: tuple, scratch: Array, z: Array, values: Array, gradients: Array
) -> None:
    for i in range(len(z)):
        values[i] = _height(terms, z[i], gradients[i], scratch)


@kernel
def _descend(
    terms: tuple, scratch: Array, noise: float, x: Array, found: Array, minima: Array
) -> None:
    """Barzilai-Borwein steps from each row of ``found``, shortened till they fall."""
    d = x.shape[1]
    trial, gradient, new_gradient = np.empty(d + 1), np.empty(d), np.zeros(d + 1)
    for i in range(len(x)):
        z, size = found[i], 1.0
        for a in range(d + 1):
            trial[a] = z[a]
        for a in range(d):
            size = max(size, 1 + abs(x[i, a]))
        value, length, slope, minima[i] = np.inf, 1.0, 1.0, np.inf
        for step in range(_MOST_STEPS):
            new_value = _height(terms, trial, new_gradient, scratch)
            for a in range(d):
                new_value += (trial[a] - x[i, a]) ** 2 / 2
                new_gradient[a] += trial[a] - x[i, a]
            better = True
            if step:
                flattening = 1 - dot(gradient, new_gradient) / slope**2
                rounding = length * slope**2 < 1e-9 * (1 + abs(value)) + 10 * noise
                better = flattening < 2 if rounding else new_value < value
                length /= max(flattening, 0.1 if better else 2.0)
            if better:
                value = new_value
                for a in range(d):
                    z[a], gradient[a] = trial[a], new_gradient[a]
            slope, largest = np.sqrt(dot(gradient, gradient)), 0.0
            if slope * min(length, 1.0) <= _TOLERANCE * size + noise:
                minima[i] = value
                break
            for a in range(d):
                largest = max(largest, abs(z[a]))
            if not largest < ESCAPE * size:
                break
            # A long step could jump a ridge, beyond which V may fall for ever.
            length = min(length, (0.25 + 0.25 * largest) / slope)
            for a in range(d):
                trial[a] = z[a] - length * gradient[a]


class CompiledPotential:
    """θ·φ, for the monomials and bumps of ``potential.Terms``."""

    def __init__(
        self, factors: Array, centres: Array, bandwidth: float, coef: Array
    ) -> None:
        plain, heights = coef[: len(factors)].copy(), coef[len(factors) :]
        bumps = pack(np.column_stack([centres, heights]))
        quadratic = np.zeros((centres.shape[1] + 1,) * 2)
        if factors.shape[1] == 2:  # A dense product is much quicker in many columns.
            np.add.at(quadratic, tuple(factors.T), plain)
            quadratic, factors, plain = quadratic + quadratic.T, factors[:0], plain[:0]
        self.hessian = quadratic[:-1, :-1]
        """Far from the bumps, if the monomials are a quadratic; else zero."""
        precision = float(bandwidth) ** -2
        self._terms = quadratic, factors.astype(np.int64), plain, bumps, precision
        self._scratch_shape = len(bumps), 1, bumps.shape[2]
        self._work = 3 * bumps.size + quadratic.size
        self._work += 20 * factors.size * factors.shape[1]
        # Wide bumps have large heights that nearly cancel.
        self._noise = 1e-14 * float(np.abs(coef).sum())

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Its values and gradients."""
        z = _with_ones(x)
        values, gradients = np.empty(len(z)), np.zeros(z.shape)

        def task(worker: int, start: int, stop: int) -> None:
            rows, scratch = (
                slice(start, stop),
                aligned_empty(self._scratch_shape, float),
            )
            _evaluate(self._terms, scratch, z[rows], values[rows], gradients[rows])

        for_row_ranges(task, len(z), self._work)
        return values, gradients[:, :-1]

    def descend(self, x: Array, start: Array) -> tuple[Array, Array]:
        """Local minima of θ·φ(z) + q(z - x), and their values or else infinity."""
        x, found, minima = np.array(x, order="C"), _with_ones(start), np.empty(len(x))

        def task(worker: int, start: int, stop: int) -> None:
            rows, scratch = (
                slice(start, stop),
                aligned_empty(self._scratch_shape, float),
            )
            _descend(
                self._terms, scratch, self._noise, x[rows], found[rows], minima[rows]
            )

        for_row_ranges(task, len(x), _TYPICAL_STEPS * self._work)
        return found[:, :-1], minima


def _with_ones(x: Array) -> Array:
    z = np.ones((len(x), x.shape[1] + 1))
    z[:, :-1] = x
    return z
