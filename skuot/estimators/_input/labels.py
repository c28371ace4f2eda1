"""Read the rows of a task estimator, and their classes or batches."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from skuot._typing import Array
from skuot._validation import check_aligned, refuse_anndata

_LARGEST = 1e100


def read_rows(estimator: object, X: Any, *, reset: bool) -> Array:
    """X as float64, or as float32 if it was."""
    refuse_anndata(X, "X")
    rows = validate_data(estimator, X, dtype=[np.float64, np.float32], reset=reset)
    if float(max(rows.max(), -rows.min())) > _LARGEST:
        raise ValueError(f"X has values beyond {_LARGEST}. Rescale it.")
    return rows


def read_column(X: Any, values: Any, n_rows: int, name: str) -> Array:
    """One label a row, of any type. Some may be missing."""
    check_aligned(X, **{name: values})
    # NumPy would turn a NaN in a list of strings into "nan".
    values = pd.Series(values) if isinstance(values, list | tuple) else values
    given = np.asarray(values)
    if given.dtype == object and any(isinstance(v, list) for v in given.flat[:1]):
        given = np.array(given.tolist())
    column = column_or_1d(given, warn=True)
    if len(column) != n_rows:
        raise ValueError(f"{name} has {len(column)} labels, but X has {n_rows} rows.")
    assert_all_finite(column[~pd.isna(column)], input_name=name)
    return column


def read_classes(X: Any, y: Any, n_rows: int) -> tuple[Array, Array]:
    """Which rows are labelled, and their labels."""
    if y is None:
        raise ValueError(
            "TransportClassifier requires y to be passed, but the target y is None. "
            "Give the source's classes, and -1 for each row of the target."
        )
    column = read_column(X, y, n_rows, "y")
    # Joined to an array of strings, -1 becomes one.
    known = ~(pd.isna(column) | pd.Series(column).isin([-1, "-1", "-1.0"]).to_numpy())
    if not known.any():
        raise ValueError("y has no labelled rows: every class is -1, NaN or missing.")
    labels = column[known]
    if labels.dtype == object:
        kind = pd.api.types.infer_dtype(labels)
        if kind in ("mixed", "mixed-integer"):
            raise ValueError("The classes in y mix strings and numbers. Use one kind.")
        if kind != "string" and not known.all():
            labels = np.array(labels.tolist())
    check_classification_targets(labels)
    return known, labels


def read_batches(X: Any, batch: Any, n_rows: int, name: str) -> Array:
    """Each row's batch. One label stands for all rows."""
    if batch is None:
        raise ValueError(
            f"BatchAligner needs {name}, the batch of each row. In a Pipeline, "
            "transform gets it as batch=, with scikit-learn's metadata routing on."
        )
    if np.isscalar(batch):
        batch = np.full(n_rows, batch)
    column = read_column(X, batch, n_rows, name)
    if pd.isna(column).any():
        raise ValueError(f"{name} has NaN or missing values: each row needs its batch.")
    return column
