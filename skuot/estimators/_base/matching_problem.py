"""The loss and the penalty that a matching estimator's parameters ask for."""

import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.utils import check_array

from skuot._progress import Progress
from skuot._typing import Array
from skuot._validation import check_rho
from skuot.estimators._base.cost import check_identified, separation_error
from skuot.inverse.loss import Loss
from skuot.inverse.matching.bases import Basis, make_basis
from skuot.inverse.matching.matches import Matches
from skuot.inverse.solvers.sista import Sista
from skuot.penalties import Norm, Penalty, Support, make_norm, theoretical_alpha

MOST_COEFFICIENTS = 10**6


class MatchingParameters(Protocol):
    """Those of an estimator that decide its problem."""

    basis: Any
    penalty: str
    groups: Any
    epsilon: float
    rho: float | tuple[float, float]
    standardize: bool
    device: str


@dataclass(frozen=True)
class MatchingProblem:
    """The loss and the norm on some matches."""

    matches: Matches
    basis: Basis
    loss: Loss
    norm: Norm
    weights: Array
    """What the penalty multiplies each entry of θ by."""

    @classmethod
    def of(cls, estimator: MatchingParameters, matches: Matches) -> "MatchingProblem":
        """Pose it on these matches."""
        rho, epsilon = check_rho(estimator.rho), estimator.epsilon
        populations = matches.source, matches.target
        basis = make_basis(
            estimator.basis, *populations, (rho[0] / epsilon, rho[1] / epsilon)
        )
        size = int(np.prod(basis.shape))
        if size > MOST_COEFFICIENTS or max(basis.shape) ** 2 > 100 * MOST_COEFFICIENTS:
            raise ValueError(
                f"Coefficients of shape {basis.shape} are past the limit of "
                f"{MOST_COEFFICIENTS:,} in all and 10,000 a side."
            )
        norm = make_norm(estimator.penalty, basis.shape, estimator.groups)
        loss = matches.loss(basis, estimator.device)
        weights = loss.metric.scale[:size] if estimator.standardize else np.ones(size)
        return cls(matches, basis, loss, norm, weights)

    def check(self, names: tuple[list[str], list[str]], penalised: bool) -> None:
        """Refuse a problem that has no unique answer."""
        check_identified(self.basis.defects(self.loss.metric, *names), penalised, 6)
        if not penalised and len(pairs := self.matches.perfectly_sorted(self.basis)):
            labels = [(names[0][k], names[1][m]) for k, m in pairs]
            raise separation_error("no rematching could sort the pairs better", labels)

    def penalty(self, alpha: float) -> Penalty | None:
        """The penalty of this strength."""
        return Penalty(self.norm, alpha, self.weights) if alpha else None

    def auto_alpha(self) -> float:
        """The strength at which the support is recovered."""
        if self.matches.count < 2:
            warnings.warn(
                "alpha='auto' takes sample_weight for counts of pairs, and they add up "
                "to less than two. Scale them to the size of the sample.",
                stacklevel=4,
            )
        spreads = self.loss.metric.scale[: len(self.weights)] / self.weights
        typical = float(np.sqrt(np.mean(spreads**2)))
        return typical * theoretical_alpha(self.norm, self.matches.count)

    def grid(self, alphas: Any, eps: float, tol: float, max_iter: int) -> Array:
        """Those given, falling; or that many from the least that fits zero."""
        if np.ndim(alphas):
            given = check_array(
                alphas, dtype=float, ensure_2d=False, input_name="alphas"
            )
            if given.ndim != 1 or given.min() < 0:
                raise ValueError("alphas must be a count, or non-negative numbers.")
            return np.sort(given)[::-1]
        size, search = len(self.weights), Sista(self.loss)
        zero = Support(np.arange(len(self.loss.metric.scale)) >= size)
        potentials = search.solve(zero, tol, Progress(max_iter)).state.potentials
        state = self.loss(search.state.point)
        largest = self.norm.dual(
            state.gradient[len(potentials) :][:size] / self.weights
        )
        return (largest * (1 + 1e-6) or 1.0) * np.geomspace(1, eps, alphas)
