"""A convex function of two layers: rounded ridges, under a sum of soft maxima.

    h = sqrt((W x + c)² + τ²)                                    the ridges
    z = A x + e + U h                                            the pieces, in groups
    f = |L x + l|² / 2 + b·x + w·h + Σ_g γ_g T_g log Σ_k exp(z_gk / T_g)

It is convex because U, w, γ and T are positive. The kernels take a panel of points at
a time (see ``pairwise.simd``), in float32 to fit and in float64 afterwards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from skuot._typing import Array
from skuot.pairwise.compiler import kernel, routine
from skuot.pairwise.simd import (
    aligned_empty,
    exp2,
    load,
    maximum,
    pack,
    splat,
    store,
    unpack,
)
from skuot.pairwise.threads import for_row_ranges
from skuot.pairwise.tiles import LOG2_E, multiply
from skuot.potentials.parametric import Linear
from skuot.potentials.quadratic import Quadratic


class Layers(NamedTuple):
    """The weights of one network."""

    first: Array
    """Rows [W, c], and then [L, l]."""
    second: Array
    """Rows [A, e, U], and last [b, 0, w]."""
    scales: Array
    """One column: τ, then γ, then T."""


class Signals(NamedTuple):
    """What a pass leaves for each panel. With the inputs, it gives ∂f/∂weights."""

    inputs: Array
    """Rows x, 1 and h."""
    first: Array
    """∂f by the first layer's outputs."""
    second: Array
    """∂f by the second layer's outputs."""
    scales: Array
    """∂f by the scales."""
    back: Array
    """∂f by the inputs, through the second layer."""
    result: Array
    """Rows ∇f, and then f."""
    zero: Array

    @classmethod
    def empty(cls, layers: Layers, panels: int, dtype: DTypeLike) -> "Signals":
        """Room for this many panels."""
        lanes, width = pack(np.zeros(1), dtype).shape[2], layers.second.shape[1]
        rows = width, *map(len, layers), width, layers.first.shape[1], 1
        signals = cls(*(aligned_empty((panels, k, lanes), dtype) for k in rows))
        signals.inputs[:], signals.zero[:] = 1.0, 0.0
        return signals


@routine
def _soft_maxima(
    scales: Array, ridges: int, out: Signals, p: int, value: Array
) -> None:
    """Add the groups to ``value``, and turn their pieces into ∂f by each."""
    z, marks, groups = out.second, out.scales, (len(scales) - ridges) // 2
    size = (z.shape[1] - 1) // groups
    # The rows of ``back`` are free until the pass turns round.
    totals = out.back[p, 0]
    for g in range(groups):
        by_height, by_temperature = ridges + g, ridges + groups + g
        height, temperature = scales[by_height, 0], scales[by_temperature, 0]
        peak = load(z, p, g * size)
        for k in range(g * size + 1, (g + 1) * size):
            peak = maximum(peak, load(z, p, k))
        sharpness, total, depth = (
            splat(z, LOG2_E / temperature),
            splat(z, 0.0),
            splat(z, 0.0),
        )
        for k in range(g * size, (g + 1) * size):
            below = load(z, p, k) - peak
            weight = exp2(below * sharpness)
            store(z, p, k, weight)
            total, depth = total + weight, depth + weight * below
        store(out.back, p, 0, total)
        for lane in range(len(totals)):
            marks[p, by_height, lane] = np.log(totals[lane])
        for lane in range(len(totals)):
            totals[lane] = height / totals[lane]
        share, logs = load(out.back, p, 0), load(marks, p, by_height)
        for k in range(g * size, (g + 1) * size):
            store(z, p, k, load(z, p, k) * share)
        store(marks, p, by_height, peak + splat(z, temperature) * logs)
        entropy = splat(z, height) * logs - share * depth * splat(z, 1 / temperature)
        store(marks, p, by_temperature, entropy)
        for lane in range(len(totals)):
            value[lane] += height * marks[p, by_height, lane]


@routine
def run_panel(layers: Layers, floor: Array, out: Signals, p: int) -> None:
    """Evaluate the network plus Σ floor x² / 2 at the points of panel p."""
    d, x, u = len(floor), out.inputs, out.first
    ridges, last = len(layers.first) - d, len(layers.second) - 1
    multiply(layers.first, x, p, p + 1, out.zero, u)
    for r in range(ridges):
        width, across, ridge = layers.scales[r, 0], u[p, r], x[p, d + 1 + r]
        for lane in range(len(ridge)):
            ridge[lane] = np.sqrt(across[lane] * across[lane] + width * width)
    multiply(layers.second, x, p, p + 1, out.zero, out.second)
    value = load(out.second, p, last)
    for a in range(d):
        root, point = load(u, p, ridges + a), load(x, p, a)
        value = value + splat(x, 0.5) * (
            root * root + splat(x, floor[a]) * point * point
        )
    store(out.second, p, last, splat(x, 1.0))
    store(out.result, p, d, value)
    _soft_maxima(layers.scales, ridges, out, p, out.result[p, d])
    value = load(out.result, p, d)

    multiply(layers.second.T, out.second, p, p + 1, out.zero, out.back)
    for r in range(ridges):
        derivative, ridge = out.back[p, d + 1 + r], x[p, d + 1 + r]
        for lane in range(len(ridge)):
            derivative[lane] /= ridge[lane]
        rate = load(out.back, p, d + 1 + r)
        store(u, p, r, load(u, p, r) * rate)
        store(out.scales, p, r, splat(x, layers.scales[r, 0]) * rate)
    multiply(layers.first.T, u, p, p + 1, out.back, out.result)
    for a in range(d):
        bowl = splat(x, floor[a]) * load(x, p, a)
        store(out.result, p, a, load(out.result, p, a) + bowl)
    store(out.result, p, d, value)


@kernel
def add_panels(
    layers: Layers, floor: Array, points: Array, out: Signals, sums: Array
) -> None:
    """Add ∇f and f at packed points to ``sums``."""
    for p in range(len(points)):
        for a in range(len(floor)):
            store(out.inputs, 0, a, load(points, p, a))
        run_panel(layers, floor, out, 0)
        for a in range(len(floor) + 1):
            store(sums, p, a, load(sums, p, a) + load(out.result, 0, a))


@dataclass(frozen=True)
class Networks:
    """``height`` times the mean of networks at (x - centre) @ basis, plus tilt·x.

    If ``basis`` spans only some directions, ``remainder`` is a quadratic in the others.
    """

    members: tuple[Layers, ...]
    centre: Array
    basis: Array
    height: float
    tilt: Array
    remainder: Quadratic | None = None

    def __call__(self, x: Array) -> tuple[Array, Array]:
        d, points = self.basis.shape[1], pack((x - self.centre) @ self.basis)
        sums = np.zeros((len(points), d + 1, points.shape[2]))

        def task(worker: int, start: int, stop: int) -> None:
            out, panels = Signals.empty(self.members[0], 1, float), slice(start, stop)
            for layers in self.members:
                add_panels(layers, np.zeros(d), points[panels], out, sums[panels])

        size = sum(array.size for layers in self.members for array in layers)
        for_row_ranges(task, len(points), 4 * size * points.shape[2])
        means = unpack(sums, len(x)) * (self.height / len(self.members))
        remainder = self.remainder or Quadratic.zero(x.shape[1])
        values, gradients = Linear(remainder, self.tilt)(x)
        return values + means[:, d], gradients + means[:, :d] @ self.basis.T
