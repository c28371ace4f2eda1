"""Reading matched pairs, and posing their problem."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skuot._sklearn import get_feature_names
from skuot._typing import Array
from skuot._validation import check_weights, feature_names
from skuot.inverse.matching.bases import Rho
from skuot.inverse.matching.matches import Matches

_OUTER_JOIN = (
    "Give the populations at risk as an outer join: beside the pairs, a row with y all "
    "NaN for each unmatched source, and one with X all NaN for each unmatched target."
)


class KnowsTraits(Protocol):
    """An estimator that keeps the names of y's columns, as scikit-learn does X's."""

    _y_named: bool
    _y_names: list[str]


def read_sources(
    estimator: KnowsTraits, X: ArrayLike, reset: bool, gaps: bool
) -> Array:
    """X as floats; with ``gaps``, whole rows may be NaN."""
    finite = "allow-nan" if gaps else True
    options = {"dtype": np.float64, "order": "C", "copy": reset}
    x = validate_data(estimator, X, reset=reset, ensure_all_finite=finite, **options)
    return _whole_rows(x, "X") if gaps else x


def read_targets(estimator: KnowsTraits, y: Any, reset: bool, gaps: bool) -> Array:
    """As ``read_sources``. A vector is one trait."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None. Row i of y is the partner of row i of X."
        )
    names, finite = get_feature_names(y), "allow-nan" if gaps else True
    options = {"dtype": np.float64, "order": "C", "copy": reset, "input_name": "y"}
    values = check_array(y, ensure_2d=False, ensure_all_finite=finite, **options)
    vector, values = values.ndim == 1, values.reshape(len(values), -1)
    if reset:
        name = getattr(y, "name", None) if vector else None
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


def trait_names(estimator: KnowsTraits) -> tuple[list[str], list[str]]:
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
    estimator: KnowsTraits,
    X: ArrayLike,
    y: Any,
    sample_weight: Any,
    rho: Rho,
    reset: bool,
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
    for side, present, side_rho in zip(
        ("source", "target"), matches.present, rho, strict=True
    ):
        if side_rho == np.inf and present.sum() > len(matches.matched):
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
