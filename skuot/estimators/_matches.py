"""Reading matched pairs, and posing their problem."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import _get_feature_names, validate_data

from skuot._typing import Array
from skuot.bases import Basis, Rho, make_basis
from skuot.estimators._inverse import check_identified, separation_error
from skuot.estimators._validation import check_rho, check_weights, feature_names
from skuot.inverse.loss import Loss
from skuot.inverse.matches import Matches
from skuot.penalties import Norm, Penalty, Support, make_norm, theoretical_alpha
from skuot.solvers.progress import Progress
from skuot.solvers.sista import Sista

MOST_COEFFICIENTS = 10**6
_OUTER_JOIN = (
    "Give the populations at risk as an outer join: beside the pairs, a row with y all "
    "NaN for each unmatched source, and one with X all NaN for each unmatched target."
)


def read_sources(estimator: Any, X: ArrayLike, reset: bool, gaps: bool) -> Array:
    """X as floats; with ``gaps``, whole rows may be NaN."""
    finite = "allow-nan" if gaps else True
    options = {"dtype": np.float64, "order": "C", "copy": reset}
    x = validate_data(estimator, X, reset=reset, ensure_all_finite=finite, **options)
    return _whole_rows(x, "X") if gaps else x


def read_targets(estimator: Any, y: Any, reset: bool, gaps: bool) -> Array:
    """As ``read_sources``. A vector is one trait."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None. Row i of y is the partner of row i of X."
        )
    names, finite = _get_feature_names(y), "allow-nan" if gaps else True
    options = {"dtype": np.float64, "order": "C", "copy": reset, "input_name": "y"}
    values = check_array(y, ensure_2d=False, ensure_all_finite=finite, **options)
    values = values.reshape(len(values), -1)
    if reset:
        name = getattr(y, "name", None)
        estimator._y_named = names is not None
        names = [name] if name and isinstance(name, str) else names
        default = (f"y{k}" for k in range(values.shape[1]))
        estimator._y_names = list(default if names is None else names)
    elif values.shape[1] != len(estimator._y_names):
        raise ValueError(
            f"y has {values.shape[1]} columns, but {len(estimator._y_names)} in fit."
        )
    elif names is not None and estimator._y_named and list(names) != estimator._y_names:
        raise ValueError(
            f"The columns of y, {list(names)}, are not those seen in fit, "
            f"{estimator._y_names}."
        )
    return _whole_rows(values, "y") if gaps else values


def trait_names(estimator: Any) -> tuple[list[str], list[str]]:
    """Of the columns of X and of y."""
    return feature_names(estimator), estimator._y_names


def _whole_rows(values: Array, name: str) -> Array:
    missing = np.isnan(values)
    partial = np.flatnonzero(missing.any(axis=1) != missing.all(axis=1))
    if partial.size:
        raise ValueError(
            f"Row {partial[0]} of {name} is partly NaN. Only a whole row may be, to "
            "mark that the other side's member is unmatched."
        )
    return values


def read_matches(
    estimator: Any, X: ArrayLike, y: Any, sample_weight: Any, rho: Rho, reset: bool
) -> Matches:
    """The rows of a fit or a score. Those of a soft side may be unmatched."""
    x = read_sources(estimator, X, reset, gaps=min(rho) < np.inf)
    y = read_targets(estimator, y, reset, gaps=min(rho) < np.inf)
    if len(x) != len(y):
        raise ValueError(
            f"X has {len(x)} rows and y has {len(y)}, but row i of y must be the "
            f"partner of row i of X. {_OUTER_JOIN if min(rho) < np.inf else ''}".strip()
        )
    weights = np.ones(len(x))
    if sample_weight is not None:
        weights = check_weights(sample_weight, len(x), "sample_weight").copy()
    matches = Matches(x, y, weights)
    if len(matches.matched) < 1 + reset:
        raise ValueError(
            f"Too few pairs of positive weight: n_samples={len(matches.matched)}."
        )
    for side, present, strength in zip(
        ("source", "target"), matches.present, rho, strict=True
    ):
        if strength == np.inf and present.sum() > len(matches.matched):
            raise ValueError(
                f"There are unmatched {side}s, but their rho is inf, which matches "
                "them all. Give it a finite value, or drop those rows."
            )
    if reset and min(rho) < np.inf and (matches.present[0] == matches.present[1]).all():
        raise ValueError(
            "A finite rho needs the unmatched as well: from the pairs alone the cost "
            f"is biased. {_OUTER_JOIN} For a side that is all matched, use rho=inf."
        )
    return matches


@dataclass(frozen=True)
class MatchingProblem:
    """The loss and the norm that an estimator's parameters ask for."""

    matches: Matches
    basis: Basis
    loss: Loss
    norm: Norm
    weights: Array
    """What the penalty multiplies each entry of θ by."""

    @classmethod
    def of(cls, estimator: Any, matches: Matches) -> "MatchingProblem":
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
