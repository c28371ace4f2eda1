"""The cost that explains a table of flows."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted

from skuot._progress import Progress
from skuot._sklearn import StrOptions
from skuot._typing import Array
from skuot._validation import NON_NEGATIVE, check_weights
from skuot.estimators._base.cost import (
    ITERATIVE,
    SOLVER,
    check_estimate,
    check_identified,
    minimise,
    separation_error,
)
from skuot.estimators._base.fitting import all_or_nothing, track
from skuot.estimators._base.inference import CostEstimator
from skuot.estimators._input.tables import Columns, Labels
from skuot.inverse.estimates import Estimates
from skuot.inverse.gravity.flows import Equilibrium, Flows, sort_pairs
from skuot.inverse.gravity.table import Pairs
from skuot.inverse.solvers.optimality import SolverResult
from skuot.pairwise.products import mix
from skuot.penalties import Penalty, Regulariser, Support, make_norm

MOST_FEATURES = 10_000
_KEYS = [str, Integral, list, tuple]


@dataclass(frozen=True)
class FittedGravity:
    """All that a fit keeps."""

    sides: list[list[int]]
    costs: list[int]
    labels: tuple[Labels, ...]
    centre: Array
    indices: tuple[Array, Array]
    blocs: tuple[Array, Array]
    equilibrium: Equilibrium
    refit: Any
    """After a penalty, the table; plain errors are cheaper to keep than it is."""
    stderr: Array | None
    errors: str


class GravityOT(RegressorMixin, CostEstimator):
    r"""Learn the cost under which a table of flows is an entropic transport plan.

    The flow from i to j is fitted by :math:`\mu_{ij} = \exp(f_i + g_j - \theta \cdot
    x_{ij})`, which keeps every origin's and destination's total, and θ minimises

    .. math::
        \frac{\sum \mu_{ij} - y_{ij} \log \mu_{ij}}{\sum y_{ij}} + \alpha R(\theta).

    Without a penalty this is Poisson pseudo-likelihood with two sets of fixed
    effects, and ``coef_`` is minus that regression's coefficients.

    Parameters
    ----------
    alpha : float, default=0.0
        The strength of the penalty.
    origin, destination : str, int or list of them
        The columns of X that label each side; a list is their combination. For a
        panel, put the year in both.
    cluster : str, int or list of them, default=None
        The columns whose labels cluster the standard errors, which otherwise are
        robust to heteroskedasticity only.
    penalty : {"l1", "group"}, default="l1"
        R: for exact zeros, or for whole groups of zeros.
    groups : array-like of shape (n_cost_features,), default=None
        For the "group" penalty, a label for each cost feature.
    standardize : bool, default=True
        Penalise the coefficients of features of unit flow-weighted spread, after the
        fixed effects. ``coef_`` is in the data's units either way.
    solver : {"sista", "proximal-gradient", "lbfgs"}, default="sista"
        See :class:`InverseOT`.
    tol : float, default=1e-8
        The bound on the relative error of each total, and on the error in each
        optimality condition in units of its feature's spread.
    max_iter : int, default=10000
        The most iterations.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_cost_features,)
        θ, for the columns that are not labels, in their order.
    cost_features_ : ndarray of shape (n_cost_features,)
        Their names.
    stderr_ : ndarray of shape (n_cost_features,)
        Only if ``alpha=0``.
    n_dropped_ : int
        The zero flows that the totals alone force to be zero, such as those of an
        origin that sends nothing. They say nothing of the cost.
    n_iter_ : int
        The number of iterations.
    residuals_ : ndarray of shape (n_iter_,)
        The error that ``tol`` bounds, at each iteration.
    n_features_in_ : int
        The number of columns of X seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from skuot import GravityOT
    >>> X = pd.DataFrame({"from": list("aabb"), "to": list("abab")})
    >>> X["far"] = [0, 1, 1, 0]
    >>> model = GravityOT(origin="from", destination="to").fit(X, [80, 20, 20, 80])
    >>> model.coef_.round(3)  # log 4
    array([1.386])
    >>> model.predict(X.assign(far=X.far / 2)).round(1)
    array([66.7, 33.3, 33.3, 66.7])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ITERATIVE,
        "alpha": [NON_NEGATIVE],
        "origin": _KEYS,
        "destination": _KEYS,
        "cluster": [*_KEYS, None],
        "penalty": [StrOptions({"l1", "group"})],
        "groups": ["array-like", None],
        "standardize": ["boolean"],
        "solver": [SOLVER],
    }

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        origin: Any,
        destination: Any,
        cluster: Any = None,
        penalty: str = "l1",
        groups: Any = None,
        standardize: bool = True,
        solver: str = "sista",
        tol: float = 1e-8,
        max_iter: int = 10_000,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.origin = origin
        self.destination = destination
        self.cluster = cluster
        self.penalty = penalty
        self.groups = groups
        self.standardize = standardize
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit the cost to a table of flows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_pairs, n_columns)
            A row for each origin and destination. A pair without a row cannot trade.
        y : array-like of shape (n_pairs,)
            The flows, zeros included.

        Returns
        -------
        self
        """
        table = Columns(self, X, reset=True)
        values = _read_flows(y, table.n_rows)
        sides = [
            table.positions(getattr(self, r), r) for r in ("origin", "destination")
        ]
        grouping = (
            [] if self.cluster is None else table.positions(self.cluster, "cluster")
        )
        labelled = {*sides[0], *sides[1], *grouping}
        costs = [k for k in range(len(table.names)) if k not in labelled]
        if not 0 < len(costs) <= MOST_FEATURES:
            raise ValueError(
                f"Of the {len(table.names)} feature(s) of X, {len(costs)} are "
                f"not labels. There must be 1 to {MOST_FEATURES:,} such cost features."
            )
        names = self.cost_features_ = np.array(table.names, dtype=object)[costs]
        norm = make_norm(self.penalty, names.shape, self.groups)
        features = table.features(costs)
        codes, labels = zip(*map(table.labels, sides), strict=True)
        arrays = *_distinct_pairs(codes, labels), features, values
        flows = Flows(*arrays)
        clusters = table.labels(grouping)[0] if grouping else None

        check_identified(
            flows.gram.defects(names, "absorbed by the fixed effects"), self.alpha > 0
        )
        if flows.separated and not self.alpha:
            mask, count = flows.separated
            what = f"{count} or more zero flows can be fitted exactly"
            raise separation_error(what, names[mask])
        weights = flows.gram.scale if self.standardize else np.ones(len(names))
        penalty = Penalty(norm, self.alpha, weights) if self.alpha else None
        start = flows.start(np.full(len(names), not self.alpha))
        with track(self, self.max_iter) as progress:
            estimate = self._minimise(flows, penalty, self.solver, start, progress)
        (dual,) = estimate.state.duals
        self.coef_ = estimate.coef.copy()
        self.n_dropped_ = table.n_rows - len(flows.order)
        fitted = mix(self.coef_[None], features - flows.centre[:, None])[0]
        free = np.ones(len(names), bool)
        errors = "Errors robust to heteroskedasticity."
        if grouping:
            errors = (
                f"Errors clustered by {', '.join(table.names[k] for k in grouping)}."
            )
        self._fit = FittedGravity(
            sides=sides,
            costs=costs,
            labels=labels,
            centre=flows.centre,
            indices=flows.indices,
            blocs=flows.blocs,
            equilibrium=flows.equilibrium(dual, fitted),
            refit=(arrays, clusters, estimate.state.point) if penalty else None,
            stderr=None if penalty else _stderr(flows, estimate, free, clusters),
            errors=errors,
        )
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_equilibrium" in state:  # Stored by 0.1.0.
            parts = (state.pop(f"_{field.name}") for field in fields(FittedGravity))
            state["_fit"] = FittedGravity(*parts)
        super().__setstate__(state)

    def _minimise(
        self,
        flows: Flows,
        penalty: Regulariser,
        solver: str,
        start: Array,
        progress: Progress,
    ) -> SolverResult:
        estimate = minimise(flows.loss, penalty, solver, start, self.tol, progress)
        check_estimate(self, estimate, progress, self.cost_features_)
        return estimate

    def _coef_names(self) -> list[str]:
        return list(self.cost_features_)

    def _cost(self, features: Array) -> Array:
        return mix(self.coef_[None], features - self._fit.centre[:, None])[0]

    def predict(self, X: Any) -> Array:
        """The flows at these costs, with every total of the fitted table held.

        Rows of X replace the costs of their pairs, other pairs keep theirs, and the
        whole table clears again. A pair that was not fitted is predicted from its
        origin's and destination's effects, and takes nothing from their totals.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_pairs, n_columns)
            With the columns of ``fit``, and origins and destinations seen there.

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        check_is_fitted(self)
        table = Columns(self, X, reset=False)
        costs, codes = self._cost(table.features(self._fit.costs)), []
        for side, role in enumerate(("origin", "destination")):
            own, labels = table.labels(self._fit.sides[side])
            codes.append(self._fit.labels[side].find(labels, role)[own])
        order = _distinct_pairs(codes, self._fit.labels)[1]
        i, j = codes[0][order], codes[1][order]
        rows, columns = self._fit.indices[0][i], self._fit.indices[1][j]
        blocs = self._fit.blocs[0][i], self._fit.blocs[1][j]
        active = (rows >= 0) & (columns >= 0) & (blocs[0] == blocs[1])
        predicted, progress = np.zeros(table.n_rows), Progress(self.max_iter)
        predicted[order[active]], estimate = self._fit.equilibrium.respond(
            rows[active], columns[active], costs[order[active]], self.tol, progress
        )
        check_estimate(self, estimate, progress)
        return predicted

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """The share of Poisson deviance that ``predict`` explains, D².

        Pairs whose flow the fitted totals force to zero are left out.

        Parameters
        ----------
        X, y
            As in ``fit``.
        sample_weight : array-like of shape (n_pairs,), default=None

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        flows, weights = _read_flows(y, len(predicted)), (predicted > 0).astype(float)
        if sample_weight is not None:
            weights *= check_weights(sample_weight, len(flows), "sample_weight")
        kept = weights > 0
        flows, weights, predicted = flows[kept], weights[kept], predicted[kept]
        if not len(flows) or flows.min() == flows.max():
            raise ValueError("The score needs at least two pairs with unequal flows.")
        return d2_tweedie_score(flows, predicted, sample_weight=weights, power=1)

    def _estimates(self) -> Estimates:
        every = np.ones(len(self.coef_), bool)
        return self._report(every, self.coef_, self._fit.stderr)

    def _refit(self, support: Array) -> Estimates:
        arrays, clusters, start = self._fit.refit
        flows, names = Flows(*arrays), self.cost_features_[support]
        check_identified(flows.gram.within(support).defects(names, ""), False)
        estimate = self._minimise(
            flows, Support(support), "sista", start, Progress(self.max_iter)
        )
        stderr = _stderr(flows, estimate, support, clusters)
        return self._report(support, estimate.coef, stderr)

    def _report(self, support: Array, coef: Array, stderr: Array | None) -> Estimates:
        pairs, names = self._fit.equilibrium.pairs, list(self.cost_features_[support])
        title = (
            f"Cost from {len(pairs.rows):,} flows between {pairs.shape[0]:,} origins "
            f"and {pairs.shape[1]:,} destinations"
        )
        if stderr is None:
            return Estimates(title, names, coef[support])
        return Estimates(
            title, names, coef[support], np.diag(stderr**2), self._fit.errors
        )


def _stderr(
    flows: Flows, estimate: SolverResult, free: Array, clusters: Array | None
) -> Array:
    return np.sqrt(np.diag(flows.covariance(estimate.state.duals[0], free, clusters)))


def _read_flows(y: ArrayLike, n_rows: int) -> Array:
    flows = column_or_1d(y, dtype=np.float64, warn=True)
    flows = check_array(flows, ensure_2d=False, copy=True, input_name="y")
    if len(flows) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(flows)} flows.")
    if flows.min() < 0:
        raise ValueError(
            f"Negative values in y, as in row {np.argmax(flows < 0)}: flows are masses."
        )
    if not flows.any():
        raise ValueError("Every flow in y is zero.")
    return flows


def _distinct_pairs(codes: Any, labels: tuple[Labels, ...]) -> tuple[Pairs, Array]:
    pairs, order = sort_pairs(*codes)
    if len(order) < len(codes[0]):
        keys, counts = np.unique(np.column_stack(codes), axis=0, return_counts=True)
        i, j = keys[counts.argmax()]
        raise ValueError(
            f"Origin {labels[0].name(i)} and destination {labels[1].name(j)} have "
            f"{counts.max()} rows. For a panel add the year to both origin and "
            "destination; otherwise add up the flows."
        )
    return pairs, order
