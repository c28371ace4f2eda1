"""Choo and Siow's market, in which anyone may stay single.

With n and m people of each type, there are μ_ij = exp(u_i + v_j - c_ij) couples and
exp(2 u_i) and exp(2 v_j) singles, where u and v minimise

    Σ μ_ij + Σ (exp(2 u_i) / 2 - n_i u_i) + Σ (exp(2 v_j) / 2 - m_j v_j).

Adding the cost of the observed couples gives a Poisson loss, convex in θ. Each u_i has
a closed form, which leaves h = v - log √m for the solvers.
"""

import numpy as np

from skuot._typing import Array
from skuot.divergences import log_sum_exp
from skuot.inverse.curvature import Profile, check_hessian_size, two_way_effects
from skuot.inverse.loss import DualState, Interaction, Market, Population, Sums


class SinglesMarket(Market):
    """Masses are in units of ``n_pairs``, but biases give a plan of mass one."""

    def __init__(
        self,
        interaction: Interaction,
        rows: Population,
        columns: Population,
        observed: Array,
        n_pairs: float,
    ) -> None:
        super().__init__(interaction, rows, columns, observed)
        self.n_pairs = n_pairs
        self._sizes = rows.weights / n_pairs, columns.weights / n_pairs

    def clear(self, h: Array, coef: Array, accuracy: float = 0.0) -> DualState:
        n, m = self._sizes
        half_log, bias = np.log(n) / 2, h + np.log(m) / 2
        lse = self.interaction.sweep(coef, bias, half_log, 0.0, accuracy).lse
        # exp(-2 gains) of a type stay single: a root of u's quadratic equation.
        pull = lse - half_log - np.log(2)
        gains = np.arcsinh(np.exp(np.minimum(pull, 50))) + np.maximum(pull - 50, 0)
        log_couples = half_log - gains + lse
        log_total = log_sum_exp(log_couples)
        log_shares, total = log_couples - log_total, np.exp(log_total)
        sums = self.interaction.sweep(coef, bias, log_shares, 0.0, accuracy)
        value = coef @ self.observed + n @ (gains - np.expm1(-2 * gains) / 2)
        value += m @ (np.expm1(2 * h) / 2 - h)
        columns = total * sums.columns + np.exp(2 * bias)
        return DualState(
            coef=coef,
            value=float(value),
            gradient=self.observed - total * sums.moments,
            row_masses=np.exp(log_couples),
            asked=m,
            row_bias=log_shares - lse,
            column_bias=bias,
            sums=Sums(lse, columns, total * sums.moments, sums.noise),
        )

    def potentials(self, dual: DualState) -> tuple[Array, Array]:
        """u and v."""
        return dual.row_bias + np.log(dual.row_masses.sum()), dual.column_bias

    def profile(self, dual: DualState, free: Array) -> Profile:
        """The second derivatives, in the coefficients that are ``free``."""
        check_hessian_size(free)
        u, v = self.potentials(dual)
        plan = self.interaction.plan(dual.coef, u, v)
        *sums, hessian = self.interaction.second_moments(plan, np.flatnonzero(free))
        masses = dual.row_masses + 2 * np.exp(2 * u), dual.sums.columns + np.exp(2 * v)
        errors = 1e-7 * np.sqrt(np.diag(hessian))
        responses = two_way_effects(plan, masses, (sums[0], sums[1]), errors)
        for response, total, sizes in zip(responses, sums, self._sizes, strict=True):
            hessian -= total.T @ response
            response *= sizes[:, None]
        return Profile((hessian + hessian.T) / 2, *responses)
