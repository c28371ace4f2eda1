"""Read the values that a map carries from one sample's rows to the other's points."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from skuot._typing import Array
from skuot.plans import MAX_DENSE_ENTRIES, Merge, by_blocks

_FEW_CLASSES = 50


def carry(
    values: Any, merge: Merge, average: Callable[[Array], Array], X: Any, side: str
) -> Any:
    """``average`` of each distinct point's values, in the same kind of table."""
    table, names = _as_numbers(values)
    if table.shape[0] != len(merge.index):
        raise ValueError(
            f"values has {table.shape[0]} rows, but the {side} had {len(merge.index)}."
        )
    shape = np.shape(X)[0], table.shape[1] if table.ndim == 2 else 1
    if shape[0] * shape[1] > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"A result of shape {shape} is past the limit of {MAX_DENSE_ENTRIES:,} "
            "entries. Transfer fewer columns, or to fewer points, at a time."
        )
    merged = merge.collect(table.reshape((-1, shape[1])))
    means = by_blocks(average, merged).astype(table.dtype, copy=False)
    if names is None:
        return means.reshape(-1, *table.shape[1:])
    return pd.DataFrame(means, X.index if isinstance(X, pd.DataFrame) else None, names)


def _as_numbers(values: Any) -> tuple[Any, Any]:
    """A dense or sparse table of floats, and its columns' names if it needs any."""
    names = None
    if hasattr(values, "columns"):
        if not isinstance(values, pd.DataFrame):
            values = pd.DataFrame(
                {name: values[name].to_numpy() for name in values.columns}
            )
        _require_labels(values.select_dtypes(exclude=["number", "bool"]))
        values = pd.get_dummies(values.infer_objects(), prefix_sep="=")
        names = values.columns
    elif not sparse.issparse(values) and np.ndim(values) == 1:
        column = pd.Series(
            values
            if isinstance(values, pd.Series | pd.Categorical)
            else np.asarray(values)
        ).infer_objects()
        if column.dtype.kind in "OSU" or isinstance(column.dtype, pd.CategoricalDtype):
            _require_labels(column)
            labels = pd.Categorical(column)
            ones, rows = np.ones(len(labels)), np.arange(len(labels))
            shape = len(labels), len(labels.categories)
            return sparse.csr_array(
                (ones, (rows, labels.codes)), shape
            ), labels.categories
        if column.dtype.kind in "iu" and 2 < column.nunique() <= min(
            _FEW_CLASSES, len(column) / 2
        ):
            warnings.warn(
                "values are integers, and are averaged. If they are class labels, pass "
                "pandas.Categorical(values); if they are numbers, pass floats.",
                stacklevel=4,
            )
    options = {"accept_sparse": "csr", "ensure_2d": False, "input_name": "values"}
    return check_array(values, dtype=[np.float64, np.float32], **options), names


def _require_labels(labels: Any) -> None:
    if labels.isna().to_numpy().any():
        raise ValueError(
            "Some labels in values are missing. Give them a name, such as 'unknown'."
        )
