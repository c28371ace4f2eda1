"""The semi-dual as a function of r = f - q on the source and t = f* - q on the target.

Adding a constant to r and taking it from t changes nothing but the masses. That
*shift* can dwarf the potentials and converges slowly, so it is kept apart.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skuot._typing import Array
from skuot.divergences import KullbackLeibler
from skuot.pairwise.tiles import dot
from skuot.solvers.problem import Problem, Side


def log_sum_exp(values: Array) -> float:
    """As SciPy's, at a tenth of its overhead."""
    peak = values.max()
    return float(peak + math.log(np.exp(values - peak).sum()))


class Marginal:
    """One side's term, Σ a ψ(t).

    ψ is φ*, or with ``blur`` what is left of Sinkhorn's dual once this side's own
    potential is optimised out.
    """

    def __init__(self, side: Side, blur: float = 0.0) -> None:
        self.divergence, self.weights, self.blur = side.divergence, side.weights, blur
        self.total = float(side.weights.sum())
        self.shares = side.weights / self.total
        self.log_total = math.log(self.total)
        self.log_shares = np.log(side.weights) - self.log_total
        self.temperature = side.divergence.rho + blur

    def log_masses(self, t: Array, blur: float | None = None) -> Array:
        """The logarithm of the mass that each point transports."""
        ratio = self.divergence.log_ratio(t, self.blur if blur is None else blur)
        return self.log_shares + self.log_total + ratio

    def value(self, t: Array) -> float:
        """Σ a ψ(t)."""
        if not self.blur:
            return float((self.weights * self.divergence.conjugate(t)).sum())
        ratio = self.divergence.log_ratio(t, self.blur)
        terms = self.divergence.conjugate(t - self.blur * ratio)
        return float((self.weights * (terms + self.blur * np.exp(ratio))).sum())

    def soft_mean(self, t: Array) -> float:
        """The constant that has the same KL term as t."""
        if self.temperature == np.inf:
            return dot(self.shares, t)
        peak = t.max()
        scaled = (t - peak) / self.temperature
        if scaled.min() > -1:
            gap = math.log1p(dot(self.shares, np.expm1(scaled)))
        else:
            gap = log_sum_exp(self.log_shares + scaled)
        return float(peak + self.temperature * gap)


class Balance(NamedTuple):
    """The semi-dual at one pair (r, t)."""

    value: float
    """An increasing function of the semi-dual, in units of the cost."""
    shift: float
    log_mass: float
    """Logarithm of the transported mass."""
    log_scale: float
    """Logarithm of the derivative of ``value`` along a constant added to r."""


class Marginals:
    """Both terms. With KL the best shift has a closed form and is always taken."""

    def __init__(self, problem: Problem, blur: float = 0.0) -> None:
        self.rows = Marginal(problem.source, blur)
        self.columns = Marginal(problem.target)
        self.exponential = all(
            isinstance(side.divergence, KullbackLeibler)
            for side in (self.rows, self.columns)
        )
        self._shift = self._log_unit = 0.0

    def settle(self, r: Array, t: Array, blur: float) -> None:
        """Fix the shift at which the two sides' masses agree, unless it is free."""
        if self.exponential:
            return

        def excess(shift: float) -> float:
            given = log_sum_exp(self.rows.log_masses(r + shift, blur))
            return given - log_sum_exp(self.columns.log_masses(t - shift, blur))

        reach = 1.0
        while excess(-reach) > 0 or excess(reach) < 0:
            reach *= 8
        self._shift = brentq(excess, -reach, reach, xtol=1e-15, maxiter=500)
        log_mass = log_sum_exp(self.rows.log_masses(r + self._shift, blur))
        self._log_unit = max(log_mass, self.rows.log_total - 200)

    @property
    def bounds(self) -> tuple[float, float]:
        """Where t can be optimal."""
        low, high = self.columns.divergence.bounds
        return low + self._shift, high + self._shift

    def row_log_masses(self, r: Array) -> Array:
        """Logarithms of the source's masses, up to a constant."""
        return self.rows.log_masses(r + self._shift)

    def balance(self, r: Array, t: Array) -> Balance:
        """Evaluate the semi-dual."""
        rows, columns = self.rows, self.columns
        if not self.exponential:
            value = self.semi_dual(r, t, self._shift) * np.exp(-self._log_unit)
            log_mass = log_sum_exp(self.row_log_masses(r))
            return Balance(value, self._shift, log_mass, log_mass - self._log_unit)
        row_mean, column_mean = rows.soft_mean(r), columns.soft_mean(t)
        row_rate, column_rate = 1 / rows.temperature, 1 / columns.temperature
        excess = rows.log_total - columns.log_total
        excess += row_mean * row_rate - column_mean * column_rate
        if row_rate + column_rate:
            shift = -excess / (row_rate + column_rate)
        else:  # Any shift will do; this one treats both sides alike.
            shift = (column_mean - row_mean) / 2
        log_mass = rows.log_total + (row_mean + shift) * row_rate
        return Balance(row_mean + column_mean, shift, log_mass, 0.0)

    def semi_dual(self, r: Array, t: Array, shift: float) -> float:
        """The sum of both terms."""
        return self.rows.value(r + shift) + self.columns.value(t - shift)
