"""Reading matched pairs."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skuot._sklearn import get_feature_names
from skuot._typing import Array
from skuot._validation import check_aligned, check_weights, feature_names
from skuot.estimators._input.columns import Columns, Encoding, refuse_row_numbers
from skuot.inverse.matching.bases import Rho
from skuot.inverse.matching.matches import Matches

_FLOATS = {"dtype": np.float64, "order": "C", "ensure_all_finite": False}
_OUTER_JOIN = (
    "Give the populations at risk as an outer join: beside the pairs, a row with y all "
    "NaN for each unmatched source, and one with X all NaN for each unmatched target."
)


class KnowsTraits(Protocol):
    """An estimator that keeps the names of y's columns, as scikit-learn does X's."""

    basis: Any
    unmatched: str
    weight_type: str
    _y_named: bool
    _y_names: list[str]
    _encodings: tuple[Encoding | None, Encoding | None]
    """Of X and of y, where the traits are not simply the columns."""


def read_sources(
    estimator: KnowsTraits, X: ArrayLike, gaps: bool, copy: bool = False
) -> Array:
    """X as floats; with ``gaps``, whole rows may be NaN."""
    encoding, names = estimator._encodings[0], feature_names(estimator)
    if encoding is None:
        x = validate_data(estimator, X, reset=False, copy=copy, **_FLOATS)
    else:
        validate_data(estimator, X := _frame(X), reset=False, skip_check_array=True)
        x, names = _encode(encoding, X, names, gaps)
    return _complete(x, "X", names, gaps)


def read_targets(
    estimator: KnowsTraits, y: Any, gaps: bool, copy: bool = False
) -> Array:
    """As ``read_sources``. A vector is one trait."""
    _require(estimator, y)
    encoding, names, given = (
        estimator._encodings[1],
        estimator._y_names,
        get_feature_names(y),
    )
    if encoding is None:
        y = check_array(y, ensure_2d=False, copy=copy, input_name="y", **_FLOATS)
    y = _frame(y)
    if y.shape[1] != len(names):
        raise ValueError(f"y has {y.shape[1]} columns, but {len(names)} in fit.")
    if given is not None and estimator._y_named and list(given) != names:
        raise ValueError(
            f"The columns of y, {list(given)}, are not those seen in fit, {names}."
        )
    if encoding is not None:
        y, names = _encode(encoding, y, names, gaps)
    return _complete(y, "y", names, gaps)


def trait_names(estimator: KnowsTraits) -> tuple[list[str], list[str]]:
    """Of the traits of X and of y, as the basis sees them."""
    columns = feature_names(estimator), estimator._y_names
    of_x, of_y = (
        names if encoding is None else encoding.names(names)
        for names, encoding in zip(columns, estimator._encodings, strict=True)
    )
    return of_x, of_y


def output_order(estimator: KnowsTraits) -> Array:
    """What puts y's traits back in the order of its columns."""
    if (encoding := estimator._encodings[1]) is None:
        return np.arange(len(estimator._y_names))
    return np.argsort(np.repeat(encoding.positions, encoding.widths), kind="stable")


def _require(estimator: KnowsTraits, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None. Row i of y is the partner of row i of X."
        )


def _frame(values: Any) -> Any:
    """A data frame or a 2-D array."""
    if hasattr(values, "columns"):
        return values
    if hasattr(values, "to_frame"):
        return values.to_frame()
    values = np.asarray(values, None if hasattr(values, "dtype") else object)
    return values.reshape(len(values), -1)


def _encode(
    encoding: Encoding, frame: Any, names: list[str], gaps: bool
) -> tuple[Array, list[str]]:
    if not frame.shape[0]:
        raise ValueError("There are no rows: n_samples=0.")
    values = encoding.read(Columns(frame, names), gaps)
    return np.ascontiguousarray(values.T), encoding.names(names)


def _complete(values: Array, side: str, names: list[str], gaps: bool) -> Array:
    bad = ~np.isfinite(values)
    if gaps:
        bad[np.isnan(values).all(axis=1)] = False
    if not bad.any():
        return values
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    if gaps and np.isnan(values[row, column]):
        raise ValueError(
            f"Row {row} of {side} is partly NaN, as in column {names[column]!r}. Only "
            "a whole row may be, to mark that the other side's member is unmatched."
        )
    raise ValueError(
        f"{side} contains NaN or infinity, first in row {row}, "
        f"column {names[column]!r}."
    )


def _learn_columns(estimator: KnowsTraits, X: Any, y: Any, gaps: bool) -> None:
    """Note both sides' names, and which of their columns are categories."""
    _require(estimator, y)
    sides = [
        side if hasattr(side, "columns") or hasattr(side, "to_frame") else None
        for side in (X, y)
    ]
    if not hasattr(X, "columns"):
        X, sides[0] = (
            check_array(X, estimator=estimator, input_name="X", **_FLOATS),
            None,
        )
    validate_data(estimator, X, skip_check_array=True)
    if sides[1] is None:
        y = check_array(y, ensure_2d=False, input_name="y", **_FLOATS)
    given = get_feature_names(y)
    estimator._y_named = given is not None
    name = getattr(y, "name", None) if len(y.shape) == 1 else None
    given = [name] if name and isinstance(name, str) else given
    default = (f"y{k}" for k in range(_frame(y).shape[1]))
    estimator._y_names = list(default if given is None else given)

    names = feature_names(estimator), estimator._y_names
    refuse_row_numbers([*names[0], *names[1]], "Drop it.")
    plain = [Encoding(list(range(len(own))), [None] * len(own)) for own in names]
    # A function of the user's own is given the columns as they are.
    of_x, of_y = (
        blank
        if side is None or callable(estimator.basis) or not side.shape[0]
        else Encoding.of(
            Columns(_frame(side), own, learning=True), blank.positions, gaps
        )
        for side, own, blank in zip(sides, names, plain, strict=True)
    )
    if str(estimator.basis).endswith("-difference") and len(names[0]) == len(names[1]):
        of_x, of_y = _line_up(of_x, of_y, *names)
    estimator._encodings = (
        None if of_x == plain[0] else of_x,
        None if of_y == plain[1] else of_y,
    )


def _line_up(
    of_x: Encoding, of_y: Encoding, x_names: list[str], y_names: list[str]
) -> tuple[Encoding, Encoding]:
    """Pair the traits of X and y: by name if they share names, else by place."""
    order = of_y.positions
    if set(x_names) == set(y_names):
        order = [y_names.index(name) for name in x_names]
    categories = []
    for name, own, k in zip(x_names, of_x.categories, order, strict=True):
        other = of_y.categories[k]
        if name != y_names[k] and name in y_names:
            raise ValueError(
                f"A difference would compare {name!r} of X with {y_names[k]!r} of y, "
                f"though y has {name!r} too. Give both the same names, or one order."
            )
        if (own is None) != (other is None):
            raise ValueError(
                f"A difference compares like traits, but only one of {name!r} in X and "
                f"{y_names[k]!r} in y is categorical."
            )
        categories.append(own and other and list(dict.fromkeys(own + other)))
    if order == of_y.positions and not any(categories):
        return of_x, of_y
    of_x = Encoding(of_x.positions, categories, every_level=True)
    return of_x, replace(of_x, positions=order)


def read_matches(
    estimator: KnowsTraits,
    X: ArrayLike,
    y: Any,
    sample_weight: Any,
    rho: Rho,
    reset: bool,
) -> Matches:
    """The rows of a fit or a score. Those of a soft side may be unmatched."""
    check_aligned(X, y=y, sample_weight=sample_weight)
    check_aligned(y, sample_weight=sample_weight)
    gaps = min(rho) < np.inf
    if reset:
        _learn_columns(estimator, X, y, gaps)
    x = read_sources(estimator, X, gaps, copy=reset)
    y = read_targets(estimator, y, gaps, copy=reset)
    if len(x) != len(y):
        raise ValueError(
            f"X has {len(x)} rows and y has {len(y)}, but row i of y must be the "
            f"partner of row i of X. {_OUTER_JOIN * gaps}".strip()
        )
    weights = np.ones(len(x))
    if sample_weight is not None:
        weights = check_weights(sample_weight, len(x), "sample_weight").copy()
    matches = Matches(x, y, weights, sampled=estimator.weight_type == "sampling")
    if len(matches.matched) < 1 + reset:
        raise ValueError(
            f"Too few pairs of positive weight: n_samples={len(matches.matched)}."
        )
    alone = [present.sum() > len(matches.matched) for present in matches.present]
    for side, any_alone, side_rho in zip(("source", "target"), alone, rho, strict=True):
        if side_rho == np.inf and any_alone:
            raise ValueError(
                f"There are unmatched {side}s, but their rho is inf, which matches "
                "them all. Give it a finite value, or drop those rows."
            )
    if reset and estimator.unmatched == "choo-siow" and not all(alone):
        raise ValueError(
            f"unmatched='choo-siow' needs the singles of both sides. {_OUTER_JOIN}"
        )
    if reset and gaps and not any(alone):
        raise ValueError(
            f"A finite rho needs the unmatched as well. {_OUTER_JOIN} To fit the pairs "
            "alone, use rho=inf."
        )
    return matches
