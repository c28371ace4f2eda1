"""What a cost fitted to matched pairs can do."""

from collections.abc import Callable
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._sklearn import StrOptions, check_feature_names_in
from skuot._typing import Array
from skuot._validation import (
    DEVICE,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    check_rho,
)
from skuot.estimators._base.cost import ITERATIVE, check_estimate, minimise
from skuot.estimators._base.fitting import track
from skuot.estimators._base.inference import CostEstimator
from skuot.estimators._base.matching_problem import MatchingProblem
from skuot.estimators._input.matches import (
    read_matches,
    read_sources,
    read_targets,
    trait_names,
)
from skuot.inverse.estimates import Estimates
from skuot.inverse.loss import Loss, Market
from skuot.inverse.matching.bases import BASES, Bilinear
from skuot.inverse.matching.fitted import FittedCost
from skuot.inverse.matching.matches import Matches
from skuot.inverse.saliency import Saliency, rank_test
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import solve_forward
from skuot.pairwise import usable_device
from skuot.penalties import NuclearNorm, Penalty, Support
from skuot.plans import MAX_DENSE_ENTRIES, Plan


class BaseMatching(TransformerMixin, CostEstimator):
    """A linear cost learnt from matched pairs."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ITERATIVE,
        "basis": [StrOptions(set(BASES)), Callable],
        "penalty": [StrOptions({"l1", "nuclear", "group"})],
        "groups": [StrOptions({"rows", "columns"}), "array-like", None],
        "epsilon": [POSITIVE],
        "rho": [POSITIVE_OR_INFINITE, "array-like"],
        "standardize": ["boolean"],
        "robust": ["boolean"],
        "device": [DEVICE],
    }
    max_iter: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _pose(self, X: Any, y: Any, weights: Any, penalised: bool) -> MatchingProblem:
        matches = read_matches(self, X, y, weights, check_rho(self.rho), reset=True)
        problem = MatchingProblem.of(self, matches)
        problem.check(trait_names(self), penalised)
        return problem

    def _solve(
        self, problem: MatchingProblem, alpha: float, solver: str, start: Array
    ) -> None:
        """Fit at one strength, and set the fitted attributes."""
        basis, loss, penalty = problem.basis, problem.loss, problem.penalty(alpha)
        with track(self, self.max_iter) as progress:
            estimate = minimise(loss, penalty, solver, start, self.tol, progress)
        cleared = loss.markets[0], estimate.state.duals[0]
        if penalty is None and problem.matches.reproduced(*cleared):
            estimate = estimate._replace(runaway=estimate.coef * loss.metric.scale)
        check_estimate(self, estimate, progress, basis.names(*trait_names(self)))
        fit = FittedCost.of(
            basis, problem.matches, loss, penalty, self.robust, estimate
        )
        self._fit, self._unit, self.alpha_ = fit, float(self.epsilon), float(alpha)
        self.coef_ = self._unit * fit.shaped(fit.coef)
        self.affinity_ = 0.0 - self.coef_

    def _clear(self, loss: Loss) -> SolverResult:
        progress = Progress(self.max_iter)
        estimate = solve_forward(loss, self._fit.coef, self.tol, progress)
        check_estimate(self, estimate, progress)
        return estimate

    def _coef_names(self) -> list[Any]:
        return self._fit.basis.names(*trait_names(self))

    def _read_sides(
        self, X: ArrayLike, y: ArrayLike, gaps: bool
    ) -> tuple[Array, Array]:
        check_is_fitted(self)
        return read_sources(self, X, False, gaps), read_targets(self, y, False, gaps)

    def _two_sides(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = self._read_sides(X, y, gaps=False)
        if len(x) * len(y) > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A matrix of {len(x):,} by {len(y):,} is past the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries."
            )
        return x, y

    def transform(self, X: ArrayLike) -> Array:
        """The expected partner of each source, among the targets seen in ``fit``.

        Parameters
        ----------
        X : array-like of shape (n_samples, d_x)
            With a finite rho, a row that is all NaN stays so.

        Returns
        -------
        ndarray of shape (n_samples, d_y)
        """
        check_is_fitted(self)
        x = read_sources(self, X, reset=False, gaps=min(self._fit.basis.rho) < np.inf)
        partners = np.full((len(x), len(self._y_names)), np.nan)
        if (present := ~np.isnan(x[:, 0])).any():
            partners[present] = self._fit.partners(
                x[present], usable_device(self.device)
            )
        return partners

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of y, which ``transform`` predicts.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names of X.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        check_feature_names_in(self, input_features)
        return np.array(self._y_names, dtype=object)

    def cost(self, X: ArrayLike, y: ArrayLike) -> Array:
        """The cost of matching each row of X with each row of y.

        Parameters
        ----------
        X : array-like of shape (n, d_x)
        y : array-like of shape (m, d_y)

        Returns
        -------
        ndarray of shape (n, m)
        """
        x, y = self._two_sides(X, y)
        return self._fit.basis.costs(x, y, self._unit * self._fit.coef)

    def coupling(self, X: ArrayLike, y: ArrayLike) -> Array:
        """How a new market with these two populations would match.

        Parameters
        ----------
        X : array-like of shape (n, d_x)
        y : array-like of shape (m, d_y)

        Returns
        -------
        ndarray of shape (n, m)
            Each pair's share of all the matches.
        """
        sides = [Sample.of(side, np.ones(len(side))) for side in self._two_sides(X, y)]
        pairs, rows, columns, metric = self._fit.basis.design(
            sides[0], sides[1], usable_device(self.device)
        )
        market = Market(pairs, rows, columns, np.zeros(len(self._fit.coef)))
        (dual,) = self._clear(Loss([market], metric)).state.duals
        plan = pairs.plan(dual.coef, dual.row_bias, dual.column_bias)
        return Plan(plan, sides[0].merge, sides[1].merge).toarray()

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """The mean log-likelihood ratio of these matches against random matching.

        The market is cleared afresh on their own populations.

        Parameters
        ----------
        X, y, sample_weight
            As in ``fit``.

        Returns
        -------
        float
            In nats a pair; zero for a cost of zero.
        """
        check_is_fitted(self)
        matches = read_matches(self, X, y, sample_weight, self._fit.basis.rho, False)
        loss = matches.loss(self._fit.basis, usable_device(self.device))
        return self._score(matches, loss, self._clear(loss))

    @staticmethod
    def _score(matches: Matches, loss: Loss, cleared: SolverResult) -> float:
        return matches.log_likelihood_ratio(loss.markets[0], cleared.state.duals[0])

    def _estimates(self) -> Estimates:
        covariance = None if self.alpha_ else self._fit.covariance
        return self._report(self._fit, np.ones(self.coef_.size, bool), covariance)

    def _has_support(self) -> bool:
        penalty = self._fit.penalty
        return not (isinstance(penalty, Penalty) and type(penalty.norm) is NuclearNorm)

    def _refit(self, support: Array) -> Estimates:
        fit = self._fit
        free = np.r_[support, np.ones(len(fit.coef) - len(support), bool)]
        progress, loss = Progress(self.max_iter), fit.loss(usable_device(self.device))
        estimate = minimise(loss, Support(free), "sista", fit.point, self.tol, progress)
        check_estimate(self, estimate, progress, self._coef_names())
        fit = fit.at(estimate)
        return self._report(fit, support, fit.covariance_on(free))

    def _report(
        self, fit: FittedCost, support: Array, covariance: Array | None
    ) -> Estimates:
        title = f"Cost (minus affinity) from {fit.matches.count:,.10g} pairs"
        title += f", alpha={self.alpha_:.4g}" if self.alpha_ else ""
        names = list(compress(self._coef_names(), support))
        coef = self._unit * fit.coef[: len(support)][support]
        if covariance is None:
            return Estimates(title, names, coef)
        notes = "Sandwich errors." if fit.robust else "Errors from the inverse Hessian."
        return Estimates(title, names, coef, self._unit**2 * covariance, notes)

    def _spreads(self, method: str) -> Array:
        check_is_fitted(self)
        if not isinstance(self._fit.basis, Bilinear):
            raise ValueError(f"{method} needs a matrix: fit with basis='bilinear'.")
        return self._fit.spreads()

    def saliency(self) -> Saliency:
        """The indices on which the two sides sort, and the share of each.

        Returns
        -------
        Saliency
            The singular value decomposition of the affinity of standardised traits.
        """
        spreads = self._spreads("saliency")
        return Saliency.of(self.affinity_ * spreads, *trait_names(self))

    def rank_test(self) -> pd.DataFrame:
        """Test each rank of the affinity against a higher one. It needs ``alpha=0``.

        Returns
        -------
        pandas.DataFrame
            For each rank the Wald ``statistic``, its χ² ``df``, and ``p``. The first
            rank that is not rejected is the number of indices that the data show.
        """
        spreads, fit = self._spreads("rank_test"), self._fit
        if self.alpha_:
            raise ValueError("rank_test needs the unshrunk estimate: fit with alpha=0.")
        covariance = fit.covariance * np.outer(spreads, spreads)
        return rank_test(fit.shaped(fit.coef) * spreads, covariance)
