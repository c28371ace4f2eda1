"""A smooth, invertible batch effect."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from skuot._typing import Array

# In units of the batches' spread.
_WIDTH = 1.2
_GAMMA = 0.5 / _WIDTH**2
# An offset seen in this many rows is half believed.
_PRIOR_ROWS = 20.0
_STEEPEST = 0.9
_TOLERANCE, _MOST_STEPS = 1e-12, 300


@dataclass(frozen=True)
class Displacement:
    """x ↦ x - u(x), where u is a constant plus Gaussian bumps, and a contraction."""

    constant: Array
    knots: Array
    coefficients: Array

    @classmethod
    def through(cls, knots: Array, offsets: Array, counts: Array) -> "Displacement":
        """The ridge fit to offsets that are each the mean of ``counts`` rows."""
        gram, ridge = rbf_kernel(knots, gamma=_GAMMA), _PRIOR_ROWS
        right = np.c_[np.ones(len(knots)), offsets]
        while True:
            solved = np.linalg.solve(gram + np.diag(ridge / counts), right)
            constant = solved[:, 1:].sum(axis=0) / solved[:, 0].sum()
            coefficients = solved[:, 1:] - np.outer(solved[:, 0], constant)
            # The bumps' norm in the kernel's space bounds their slope everywhere.
            squares = np.linalg.eigvals(gram @ (coefficients @ coefficients.T))
            if squares.real.max() <= (_STEEPEST * _WIDTH) ** 2:
                return cls(constant, knots, coefficients)
            ridge *= 2

    def _effect(self, x: Array) -> Array:
        return self.constant + rbf_kernel(x, self.knots, _GAMMA) @ self.coefficients

    def transform(self, x: Array) -> Array:
        """The rows without the effect."""
        return x - self._effect(x)

    def inverse_transform(self, y: Array) -> Array:
        """The rows with the effect, by Banach's iteration."""
        effect = np.broadcast_to(self.constant, y.shape)
        for _ in range(_MOST_STEPS):
            last, effect = effect, self._effect(y + effect)
            if np.abs(effect - last).max() <= _TOLERANCE:
                break
        return y + effect
