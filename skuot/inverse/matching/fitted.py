"""A cost fitted to matches, and what follows from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import DualState, Loss, Market
from skuot.inverse.matching.bases import Basis
from skuot.inverse.matching.extended import ChooSiow
from skuot.inverse.matching.matches import Matches, profile_of
from skuot.inverse.metric import moments
from skuot.inverse.solvers.optimality import SolverResult
from skuot.penalties import Regulariser


@dataclass(frozen=True)
class FittedCost:
    """Coefficients in units of ε, and the training market that they clear."""

    basis: Basis
    matches: Matches
    penalty: Regulariser
    robust: bool
    coef: Array
    potentials: Array
    bias: Array
    """A source meets target j with odds exp(bias_j - θ·φ(x, y_j))."""

    @classmethod
    def of(
        cls,
        basis: Basis,
        matches: Matches,
        loss: Loss,
        penalty: Regulariser,
        robust: bool,
        estimate: SolverResult,
    ) -> "FittedCost":
        """Keep the arrays of a solver's result."""
        (dual,) = estimate.state.duals
        biases = dual.row_bias, dual.column_bias
        plan = loss.markets[0].interaction.plan(dual.coef, *biases)
        robust = robust or matches.sampled or min(basis.rho) < np.inf
        arrays = (
            estimate.coef.copy(),
            estimate.state.potentials.copy(),
            plan.column_bias,
        )
        return cls(basis, matches, penalty, robust, *arrays)

    @property
    def point(self) -> Array:
        """Where a solver can start from."""
        return np.concatenate([self.potentials, self.coef])

    def shaped(self, values: Array) -> Array:
        """The entries of θ among ``values``, which has one for each coefficient."""
        return values[: np.prod(self.basis.shape)].reshape(self.basis.shape)

    def loss(self, device: str = "cpu") -> Loss:
        """The loss that was minimised."""
        return self.matches.loss(self.basis, device)

    def _cleared(self) -> tuple[Market, DualState]:
        (market,) = self.loss().markets
        return market, market.clear(self.potentials, self.coef)

    def hessian(self) -> Array:
        """Of the loss, in all the coefficients."""
        return profile_of(*self._cleared(), np.ones(len(self.coef), bool)).hessian

    @cached_property
    def covariance(self) -> Array:
        """Of θ and any intercept, if it was fitted without a penalty."""
        return self.covariance_on(np.ones(len(self.coef), bool))

    def covariance_on(self, free: Array) -> Array:
        """Of the ``free`` entries of θ, when the rest are known, and any intercept."""
        size = free[: np.prod(self.basis.shape)].sum()
        whole = self.matches.covariance(self.basis, *self._cleared(), free, self.robust)
        if not isinstance(self.basis, ChooSiow):
            return whole[:size, :size]
        change = np.eye(size + 1)
        change[-1, :-1] = -self.basis.centre[free[:-1]]
        return change @ whole @ change.T

    def at(self, estimate: SolverResult) -> "FittedCost":
        """The same market at another estimate, for its inference."""
        return replace(self, coef=estimate.coef, potentials=estimate.state.potentials)

    def partners(self, x: Array, device: str) -> Array:
        """The mean target that each source would meet in the training market."""
        y = self.matches.target.points
        return self.basis.partners(x, y, self.coef, self.bias, device)

    def spreads(self) -> Array:
        """The product of the traits' standard deviations, for each entry of θ."""
        sides = (
            moments(side)[1] for side in (self.matches.source, self.matches.target)
        )
        return np.sqrt(np.outer(*(np.where(own > 0, own, 1.0) for own in sides)))
