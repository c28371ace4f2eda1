"""What the displays share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skuot._sklearn import check_feature_names
from skuot._typing import Array
from skuot._validation import feature_names

# Names come from the user's data, and Matplotlib would read $...$ in them as maths.
LITERAL = {"parse_math": False, "usetex": False}


class Display:
    """A picture on one set of axes."""

    def _open(self, ax: Any) -> Any:
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _legend(self, handles: Sequence[Any], **options: Any) -> None:
        # Matplotlib drops an entry whose label starts with an underscore.
        legend = self.ax_.legend(handles, ["-"] * len(handles), **options)
        for text, handle in zip(legend.get_texts(), handles, strict=True):
            text.set(text=handle.get_label(), **LITERAL)


def fitted(estimator: BaseEstimator, attribute: str, wanted: str) -> Any:
    """The estimator, or a search's best, if it is fitted and of the kind ``wanted``."""
    check_is_fitted(estimator)
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not hasattr(estimator, attribute):
        raise TypeError(f"This display needs {wanted}; got {type(estimator).__name__}.")
    return estimator


def read_points(estimator: BaseEstimator, X: ArrayLike, name: str) -> Array:
    """Points with the estimator's columns."""
    if hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
        check_feature_names(estimator, X, reset=False)
    points = check_array(X, dtype=np.float64, input_name=name)
    if points.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"{name} has {points.shape[1]} features, but the estimator was fitted with "
            f"{estimator.n_features_in_}."
        )
    return points


def as_fitted(estimator: BaseEstimator, points: Array) -> Any:
    """The points under the column names seen in ``fit``, if there were any."""
    names = getattr(estimator, "feature_names_in_", None)
    return points if names is None else pd.DataFrame(points, columns=names)


def choose_features(
    estimator: BaseEstimator, features: Any
) -> tuple[list[int], list[str]]:
    """The positions and names of the one or two columns to show."""
    names, width = feature_names(estimator), estimator.n_features_in_
    keys = names[:2] if features is None else np.array(features, object).ravel()
    keys = [
        names[int(k)] if isinstance(k, Integral) and -width <= int(k) < width else k
        for k in keys
    ]
    if not (0 < len(set(keys)) == len(keys) <= 2 and set(keys) <= set(names)):
        raise ValueError(
            f"features must be one or two of the {width} columns, by name or position; "
            f"got {features!r}."
        )
    return [names.index(key) for key in keys], keys
