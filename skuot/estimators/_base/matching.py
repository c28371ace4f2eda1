"""What a cost fitted to matched pairs can do."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._sklearn import StrOptions, check_feature_names_in
from skuot._typing import Array
from skuot._validation import (
    DEVICE,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    check_aligned,
    check_weights,
)
from skuot.estimators._base.cost import ITERATIVE, WEIGHT_TYPE, check_estimate, minimise
from skuot.estimators._base.fitting import track
from skuot.estimators._base.inference import CostEstimator
from skuot.estimators._base.matching_problem import MatchingProblem, softness
from skuot.estimators._input.matches import (
    output_order,
    read_matches,
    read_sources,
    read_targets,
    trait_names,
)
from skuot.inverse.estimates import Estimates
from skuot.inverse.loss import DualState, Loss, Market
from skuot.inverse.matching.bases import BASES, Basis
from skuot.inverse.matching.extended import ChooSiow
from skuot.inverse.matching.fitted import FittedCost
from skuot.inverse.matching.matches import Matches, market_loss
from skuot.inverse.matching.singles import SinglesMarket
from skuot.inverse.saliency import Saliency, rank_test
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import solve_forward
from skuot.inverse.summary import Facts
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
        "unmatched": [StrOptions({"kl", "choo-siow"})],
        "offset": [Callable, None],
        "weight_type": [WEIGHT_TYPE],
        "standardize": ["boolean"],
        "robust": ["boolean"],
        "device": [DEVICE],
    }
    _absent_when_stored: ClassVar[dict[str, Any]] = {
        "unmatched": "kl",
        "offset": None,
        "weight_type": "frequency",
    }
    _encodings: tuple[Any, Any] = None, None
    max_iter: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _pose(self, X: Any, y: Any, weights: Any, penalised: bool) -> MatchingProblem:
        matches = read_matches(self, X, y, weights, softness(self), reset=True)
        problem = MatchingProblem.of(self, matches)
        problem.check(trait_names(self), penalised)
        return problem

    def _solve(
        self, problem: MatchingProblem, alpha: float, solver: str | None, start: Array
    ) -> None:
        """Fit at one strength, by plain SISTA if no solver is named."""
        basis, loss, penalty = problem.basis, problem.loss, problem.penalty(alpha)
        with track(self, self.max_iter) as progress:
            if solver is None:
                estimate = problem.solve_plainly(penalty, start, self.tol, progress)
            else:
                estimate = minimise(loss, penalty, solver, start, self.tol, progress)
        cleared = loss.markets[0], estimate.state.duals[0]
        if penalty is None and problem.matches.reproduced(basis, *cleared):
            estimate = estimate._replace(runaway=estimate.coef * loss.metric.scale)
        check_estimate(self, estimate, progress, basis.names(*trait_names(self)))
        fit = FittedCost.of(
            basis, problem.matches, loss, penalty, self.robust, estimate
        )
        self._fit, self._unit, self.alpha_ = fit, float(self.epsilon), float(alpha)
        self.coef_ = self._unit * fit.shaped(fit.coef)
        self.affinity_ = 0.0 - self.coef_
        if isinstance(basis, ChooSiow):
            self.intercept_ = self._unit * basis.intercept(fit.coef)
        elif hasattr(self, "intercept_"):
            del self.intercept_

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
        return read_sources(self, X, gaps), read_targets(self, y, gaps)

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
            If some may be unmatched, a row that is all NaN stays so.

        Returns
        -------
        ndarray of shape (n_samples, d_y)
            A categorical trait has a column of probabilities for each of its dummies.
        """
        check_is_fitted(self)
        x = read_sources(self, X, gaps=min(self._fit.basis.rho) < np.inf)
        order = output_order(self)
        partners = np.full((len(x), len(order)), np.nan)
        if (present := ~np.isnan(x[:, 0])).any():
            partners[present] = self._fit.partners(
                x[present], usable_device(self.device)
            )
        return partners.take(order, axis=1)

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
        return np.array(trait_names(self)[1], dtype=object)[output_order(self)]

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

    def _new_market(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any, target_weight: Any
    ) -> tuple[Array, Market, DualState, list[Sample]]:
        """Each pair's share of the matches, and the cleared market behind them."""
        check_aligned(X, sample_weight=sample_weight)
        check_aligned(y, target_weight=target_weight)
        given = {"sample_weight": sample_weight, "target_weight": target_weight}
        sides = [
            Sample.of(
                rows,
                np.ones(len(rows))
                if own is None
                else check_weights(own, len(rows), name),
            )
            for rows, (name, own) in zip(
                self._two_sides(X, y), given.items(), strict=True
            )
        ]
        basis, most = self._fit.basis, min(side.weights.sum() for side in sides)
        design = basis.design(sides[0], sides[1], usable_device(self.device))
        loss = market_loss(basis, design, np.zeros(len(self._fit.coef)), most)
        (dual,) = self._clear(loss).state.duals
        plan = design.interaction.plan(dual.coef, dual.row_bias, dual.column_bias)
        shares = Plan(plan, sides[0].merge, sides[1].merge).toarray()
        return shares, loss.markets[0], dual, sides

    def coupling(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Array:
        """How a new market with these two populations would match.

        Parameters
        ----------
        X : array-like of shape (n, d_x)
        y : array-like of shape (m, d_y)
        sample_weight, target_weight : array-like of shapes (n,) and (m,), default=None
            How many people each row of X, and of y, stands for.

        Returns
        -------
        ndarray of shape (n, m)
            Each pair's share of all the matches.
        """
        return self._new_market(X, y, sample_weight, target_weight)[0]

    def equilibrium(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Bunch:
        """The couples and singles of a new market, under ``unmatched="choo-siow"``.

        Parameters
        ----------
        X : array-like of shape (n, d_x)
        y : array-like of shape (m, d_y)
        sample_weight, target_weight : array-like of shapes (n,) and (m,), default=None
            How many people each row of X, and of y, stands for.

        Returns
        -------
        Bunch
            The expected numbers of ``matches``, of shape (n, m), and of
            ``single_sources`` and ``single_targets``, of shapes (n,) and (m,).
        """
        check_is_fitted(self)
        if not isinstance(self._fit.basis, ChooSiow):
            raise ValueError(
                "Only unmatched='choo-siow' says how many stay single. For each pair's "
                "share of the matches, use coupling."
            )
        matches, market, dual, sides = self._new_market(
            X, y, sample_weight, target_weight
        )
        assert isinstance(market, SinglesMarket)
        matches *= market.n_pairs * dual.row_masses.sum()
        sources, targets = (
            market.n_pairs * np.exp(2 * own)[side.merge.index] * side.merge.shares
            for own, side in zip(market.potentials(dual), sides, strict=True)
        )
        return Bunch(matches=matches, single_sources=sources, single_targets=targets)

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
            In nats a pair; zero if the model matches at random.
        """
        check_is_fitted(self)
        matches = read_matches(self, X, y, sample_weight, self._fit.basis.rho, False)
        loss = matches.loss(self._fit.basis, usable_device(self.device))
        return self._score(self._fit.basis, matches, loss, self._clear(loss))

    @staticmethod
    def _score(
        basis: Basis, matches: Matches, loss: Loss, cleared: SolverResult
    ) -> float:
        return matches.log_likelihood_ratio(
            basis, loss.markets[0], cleared.state.duals[0]
        )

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
        matches, names = fit.matches, list(compress(self._coef_names(), support))
        n_pairs = len(matches.matched) if matches.sampled else matches.count
        title = f"Cost (minus affinity) from {n_pairs:,.10g} pairs"
        title += f", alpha={self.alpha_:.4g}" if self.alpha_ else ""
        coef = fit.coef[: len(support)][support]
        if isinstance(fit.basis, ChooSiow):
            names.append(("intercept", "") if self.coef_.ndim == 2 else "intercept")
            coef = np.r_[coef, fit.basis.intercept(fit.coef)]
        estimates = Estimates(title, names, self._unit * coef, facts=_facts(matches))
        if covariance is None:
            return estimates
        notes = "Sandwich errors." if fit.robust else "Errors from the inverse Hessian."
        return replace(estimates, covariance=self._unit**2 * covariance, notes=notes)

    def _spreads(self, method: str) -> Array:
        check_is_fitted(self)
        if self.coef_.ndim != 2:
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
        covariance = fit.covariance[: spreads.size, : spreads.size] * np.outer(
            spreads, spreads
        )
        return rank_test(fit.shaped(fit.coef) * spreads, covariance)


def _facts(matches: Matches) -> Facts:
    used = matches.present[0] | matches.present[1]
    facts = [("Rows used", f"{used.sum():,}"), ("Rows dropped", f"{(~used).sum():,}")]
    counts = np.ones(len(used)) if matches.sampled else matches.weights
    for side, others in zip(("targets", "sources"), matches.present, strict=True):
        if alone := counts[used & ~others].sum():
            facts.insert(2, (f"Unmatched {side}", f"{alone:,.10g}"))
    return tuple(facts)
