"""A sum of rounded cones around fixed centres, plus a quadratic."""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel
from skuot.pairwise.threads import for_row_ranges


@kernel
def _add_cones(
    centres: Array,
    weights: Array,
    epsilon: float,
    x: Array,
    values: Array,
    gradients: Array,
) -> None:
    """``centres`` has a column a cone, so that the inner loops vectorise."""
    (d, count), factors = centres.shape, np.empty(len(weights))
    for i in range(len(x)):
        for k in range(count):
            factors[k] = epsilon
        for a in range(d):
            for k in range(count):
                factors[k] += (x[i, a] - centres[a, k]) ** 2
        total = 0.0
        for k in range(count):
            distance = np.sqrt(factors[k])
            total, factors[k] = total + weights[k] * distance, weights[k] / distance
        values[i] += total
        for a in range(d):
            total = 0.0
            for k in range(count):
                total += factors[k] * (x[i, a] - centres[a, k])
            gradients[i, a] += total


@dataclass(frozen=True)
class Radial:
    """g(x) = Σ_k weights_k sqrt(|x - centres_k|² + ε) + linear·x + x·matrix x / 2."""

    centres: Array
    epsilon: float
    weights: Array
    linear: Array
    matrix: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        x, centres = np.array(x, order="C"), np.array(self.centres.T, order="C")
        gradients = np.einsum("ij,jk->ik", x, self.matrix) + self.linear
        values = np.einsum("ij,ij->i", x, gradients + self.linear) / 2
        cones = centres, np.array(self.weights), self.epsilon

        def task(worker: int, start: int, stop: int) -> None:
            rows = slice(start, stop)
            _add_cones(*cones, x[rows], values[rows], gradients[rows])

        for_row_ranges(task, len(x), 8 * (centres.size + 8 * len(self.weights)))
        return values, gradients
