"""What a cost fitted to a table of flows can do."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from skuot._progress import Progress
from skuot._sklearn import StrOptions
from skuot._typing import Array
from skuot.estimators._base.cost import (
    ITERATIVE,
    WEIGHT_TYPE,
    check_estimate,
    check_identified,
    minimise,
)
from skuot.estimators._base.fitting import track, warn_if_unconverged
from skuot.estimators._base.inference import CostEstimator
from skuot.estimators._input.economies import World
from skuot.estimators._input.tables import Layout, open_table, read_flows
from skuot.inverse.estimates import Estimates
from skuot.inverse.gravity.fitted import FittedFlows, Scenario
from skuot.inverse.gravity.flows import Flows
from skuot.inverse.gravity.observations import Observations
from skuot.inverse.gravity.sandwich import count_clusters, sandwich
from skuot.inverse.metric import listing
from skuot.inverse.solvers.optimality import SolverResult
from skuot.penalties import Norm, Penalty, make_norm

_KEYS = [str, Integral, "array-like"]
_NO_EQUILIBRIUM = " Trade may be too costly to carry the deficits in any equilibrium."


@dataclass(frozen=True)
class FittedGravity:
    """All that a fit keeps."""

    layout: Layout
    flows: FittedFlows
    estimates: Estimates
    data: Observations | None
    """After a penalty, for a refit; plain errors are cheaper to keep than it is."""
    students_t: bool = True
    """Whether a refit's clustered p-values allow for the number of clusters."""


class BaseGravity(RegressorMixin, CostEstimator):
    """A linear cost learnt from a table of flows."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ITERATIVE,
        "origin": _KEYS,
        "destination": _KEYS,
        "features": [*_KEYS, None],
        "effects": [*_KEYS, None],
        "cluster": [*_KEYS, None],
        "offset": [str, Integral, None],
        "weight_type": [WEIGHT_TYPE],
        "penalty": [StrOptions({"l1", "group"})],
        "groups": ["array-like", None],
        "standardize": ["boolean"],
    }
    max_iter: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _pose(self, data: Observations, names: Array, penalised: bool) -> Flows:
        """The problem on a table, if it identifies the cost."""
        flows = Flows(data, penalised)
        kept, absorbed = names[flows.free], "absorbed by the fixed effects"
        check_identified(flows.identification.defects(kept, absorbed), penalised, 5)
        if not flows.free.all():
            warnings.warn(
                f"{(data.counted & ~flows.live).sum():,} zero flows are separated, and "
                "were dropped. Without them these features are not identified, and "
                f"are omitted: {listing(names[~flows.free][::-1])}.",
                stacklevel=4,
            )
        return flows

    def _norm(self, layout: Layout) -> Norm:
        """A label in ``groups`` may stand for all the dummies of a column."""
        widths, groups = layout.encoding.widths, self.groups
        if groups is None and sum(widths) > len(widths):
            groups = np.arange(len(widths))
        if np.shape(groups) == (len(widths),):
            groups = np.repeat(groups, widths)
        return make_norm(self.penalty, (sum(widths),), groups)

    def _penalty_weights(self, flows: Flows) -> Array:
        return flows.gram.scale if self.standardize else np.ones(len(flows.gram.scale))

    def _solve(self, layout: Layout, flows: Flows, alpha: float, solver: str) -> None:
        """Fit at one strength, and set the fitted attributes."""
        names, norm, penalty = layout.feature_names, self._norm(layout), None
        if alpha and len(names):
            penalty = Penalty(norm, alpha, self._penalty_weights(flows))
        start = flows.start(penalty is not None)
        with track(self, self.max_iter) as progress:
            estimate = minimise(flows.loss, penalty, solver, start, self.tol, progress)
        check_estimate(self, estimate, progress, names[flows.free])
        self.coef_, self.cost_features_ = flows.coef(estimate), names
        self.omitted_ = names[~flows.free][::-1].copy()
        self.dropped_, self.separated_ = ~flows.used, flows.data.counted & ~flows.live
        self.n_dropped_ = int(self.dropped_.sum())
        self._fit = FittedGravity(
            layout=layout,
            flows=flows.fitted(estimate),
            estimates=_describe(layout, names, flows, estimate, penalty is None),
            data=None if penalty is None else flows.data,
        )

    def _estimates(self) -> Estimates:
        return self._fit.estimates

    def _refit(self, support: Array) -> Estimates:
        fit, names = self._fit, self.cost_features_[support]
        assert fit.data is not None
        flows = self._pose(fit.data.select(support), names, penalised=False)
        progress, start = Progress(self.max_iter), flows.start(penalised=False)
        estimate = minimise(flows.loss, None, "sista", start, self.tol, progress)
        check_estimate(self, estimate, progress, names[flows.free])
        return _describe(fit.layout, names, flows, estimate, True, fit.students_t)

    def _coef_names(self) -> list[str]:
        return list(self.cost_features_)

    @property
    def effects_(self) -> dict[str, pd.Series]:
        """The fitted effects, which add to the logarithm of the flow."""
        check_is_fitted(self)
        layout, effects = self._fit.layout, self._fit.flows.normalised_effects()
        return {
            role: pd.Series(own, labels.index([layout.columns[k] for k in columns]))
            for role, own, labels, columns in zip(
                layout.roles, effects, layout.labels, layout.effects, strict=True
            )
        }

    def _scenario(self, X: Any) -> Scenario:
        check_is_fitted(self)
        layout, flows = self._fit.layout, self._fit.flows
        codes, features, offset = layout.read(open_table(self, X, reset=False))
        features -= flows.centre[:, None]
        return flows.scenario(codes, features, offset)

    def predict(self, X: Any) -> Array:
        """The flows at these costs, with each origin's and destination's total held.

        Rows of X replace the costs of their pairs, other pairs keep theirs, and the
        whole table clears again. Further effects stay as they are, like costs. A pair
        that was not fitted is predicted from its effects, and takes nothing from their
        totals.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_pairs, n_columns)
            With the features and offset of ``fit``, and labels seen there. A data
            frame's columns are found by name, and it needs no cluster column.

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        scenario, progress = self._scenario(X), Progress(self.max_iter)
        predicted, estimate = self._fit.flows.respond(scenario, self.tol, progress)
        if estimate is not None:
            check_estimate(self, estimate, progress)
        return predicted

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """The share of Poisson deviance that ``predict`` explains, D².

        Pairs whose flow the fit forces to zero are left out.

        Parameters
        ----------
        X, y, sample_weight
            As in ``fit``.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        flows, weights = read_flows(X, y, sample_weight, len(predicted))
        weights = np.ones(len(flows)) if weights is None else weights
        kept = (weights > 0) & (predicted > 0)
        flows, weights, predicted = flows[kept], weights[kept], predicted[kept]
        if not len(flows) or flows.min() == flows.max():
            raise ValueError("The score needs at least two pairs with unequal flows.")
        return d2_tweedie_score(flows, predicted, sample_weight=weights, power=1)

    def equilibrium(
        self, X: Any, elasticity: float, *, reference: Any = None
    ) -> pd.DataFrame:
        """The full-endowment counterfactual: how prices and welfare follow new costs.

        Each place's output is fixed in quantity, its price adjusts until it all sells,
        and spending moves with income. The fit must include domestic flows, with the
        same labels for origins and destinations. Each year of a panel is its own world.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_pairs, n_columns)
            Fitted pairs at their new costs. The others keep theirs.
        elasticity : float
            σ > 1, the elasticity of substitution. The trade elasticity is σ - 1.
        reference : label, default=None
            The place whose inward resistance is held, as labelled in the first column
            of ``origin``. By default the world's income is held. Welfare is the same
            either way.

        Returns
        -------
        pandas.DataFrame
            For each place, the percentage change from the fitted flows in ``exports``
            and ``imports`` (without domestic sales), the factory-gate ``price``, the
            ``outward_resistance`` and ``inward_resistance``, and ``welfare``, which is
            real income.
        """
        bounds = {"min_val": 1, "max_val": 1e6, "include_boundaries": "neither"}
        check_scalar(elasticity, "elasticity", Real, **bounds)
        scenario = self._scenario(X)
        world = World(self._fit.layout, self._fit.flows, scenario)
        changes = []
        for economy, place in world.economies(float(elasticity), reference):
            progress = Progress(self.max_iter)
            prices, error = economy.clear(self.tol, progress)
            warn_if_unconverged(self, error, self.tol, progress, _NO_EQUILIBRIUM)
            changes.append(economy.changes(prices, place))
        return world.frame(changes)


def title_of(n_flows: int, n_origins: int, n_destinations: int) -> str:
    """That of a summary."""
    return (
        f"Cost from {n_flows:,} flows between {n_origins:,} origins and "
        f"{n_destinations:,} destinations"
    )


def _describe(
    layout: Layout,
    names: Array,
    flows: Flows,
    estimate: SolverResult,
    errors: bool,
    students_t: bool = True,
) -> Estimates:
    """The estimates, with the rows, effects and clusters behind them."""
    n_used, n_levels = len(flows.table.order), flows.table.n_levels
    n_counted, n_live = flows.data.counted.sum(), flows.live.sum()
    reasons = {
        "separated": n_counted - n_live,
        "singletons": n_live - n_used,
        "of weight zero": len(flows.live) - n_counted,
    }
    dropped = ", ".join(f"{n:,} {reason}" for reason, n in reasons.items() if n)
    facts = [("Rows used", f"{n_used:,}"), ("Rows dropped", dropped or "0")]
    n_clusters = count_clusters(flows) if errors else []
    for kind, labels, counts in (
        ("Effects", layout.effect_names, n_levels),
        ("Clusters", layout.clusters, n_clusters),
    ):
        pairs = zip(labels, counts, strict=False)
        facts += [(f"{kind} of {label}", f"{count:,}") for label, count in pairs]
    title = title_of(n_used, n_levels[0], n_levels[1])
    estimates = Estimates(title, list(names), flows.coef(estimate), facts=tuple(facts))
    if not errors:
        return estimates
    notes, df = "Errors robust to heteroskedasticity.", np.inf
    if n_clusters:
        notes = f"Errors clustered by {' and by '.join(layout.clusters)}."
        df = max(min(n_clusters) - 1, 1) if students_t else df
    covariance = np.diag(np.full(len(names), np.inf))
    own, conservative = sandwich(flows, estimate.state.duals[0], n_clusters)
    covariance[np.ix_(flows.free, flows.free)] = own
    if conservative:
        notes += (
            " A variance came out negative, so these add up the groupings' variances"
            " without taking off their overlap."
        )
    if omitted := tuple(names[~flows.free][::-1]):
        notes += f" Omitted, for want of the separated rows: {listing(omitted)}."
    return replace(
        estimates, covariance=covariance, notes=notes, df=df, omitted=omitted
    )
