"""Reading a long table whose columns hold labels or cost features."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skuot._sklearn import safe_indexing
from skuot._typing import Array
from skuot._validation import feature_names
from skuot.inverse.metric import listing


class Columns:
    """The columns of a data frame or an array, by position or by name."""

    def __init__(self, estimator: BaseEstimator, X: Any, reset: bool) -> None:
        if not hasattr(X, "columns"):
            mixed = object if isinstance(X, list | tuple) else None
            X = check_array(
                X, dtype=mixed, ensure_all_finite=False, estimator=estimator
            )
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        self._table, self.n_rows = X, X.shape[0]
        self.names = feature_names(estimator)
        if not self.n_rows:
            raise ValueError("X has no rows.")

    def positions(self, keys: Any, role: str) -> list[int]:
        """Of the columns that a parameter names."""
        keys, width = [keys] if np.isscalar(keys) else list(keys), len(self.names)
        for key in keys:
            if not (
                -width <= int(key) < width
                if isinstance(key, Integral)
                else key in self.names
            ):
                raise ValueError(
                    f"{role}={key!r} is not among the {width} feature(s) of X: "
                    f"{listing(self.names)}."
                )
        if not keys:
            raise ValueError(f"{role} must name at least one column.")
        return [
            int(k) % width if isinstance(k, Integral) else self.names.index(k)
            for k in keys
        ]

    def _column(self, position: int) -> Any:
        column = safe_indexing(self._table, position, axis=1)
        return column.array if isinstance(column, pd.Series) else np.asarray(column)

    def features(self, positions: Sequence[int]) -> Array:
        """These columns as the rows of a finite float array."""
        values = np.empty((len(positions), self.n_rows))
        for row, position in zip(values, positions, strict=True):
            column, name = self._column(position), self.names[position]
            try:
                if column.dtype.kind in "cMm":
                    raise ValueError(f"its type is {column.dtype}")
                row[:] = np.asarray(column, dtype=np.float64)
            except ValueError as error:
                raise ValueError(
                    f"Column {name!r} is not named as a label, so it is a cost feature "
                    f"and must be a number: {error}."
                ) from error
            if not np.isfinite(row).all():
                raise ValueError(f"The cost feature {name!r} contains NaN or infinity.")
        return values

    def labels(self, positions: Sequence[int]) -> tuple[Array, "Labels"]:
        """A code for each row's combination of these columns, and what each code is."""
        codes = np.empty(0, int)
        levels: list[Array] = []
        for position in positions:
            own, values = pd.Series(self._column(position), copy=False).factorize()
            if own.min() < 0:
                raise ValueError(
                    f"The label {self.names[position]!r} is missing (NaN) in some rows."
                )
            values = np.asarray(values)
            if values.dtype.kind == "f" and np.isinf(values).any():
                raise ValueError(f"The label {self.names[position]!r} contains inf.")
            if levels:
                codes, combined = pd.factorize(codes * len(values) + own)
                earlier, latest = np.divmod(combined, len(values))
                levels = [level[earlier] for level in levels] + [values[latest]]
            else:
                codes, levels = own, [values]
        return codes, Labels(levels)


@dataclass(frozen=True)
class Labels:
    """Distinct combinations of labels, as an array for each column."""

    levels: list[Array]

    def name(self, code: int) -> str:
        """One of them, for a message."""
        parts = [level[code : code + 1].tolist()[0] for level in self.levels]
        return repr(parts[0] if len(parts) == 1 else tuple(parts))

    def find(self, others: "Labels", role: str) -> Array:
        """The code here of each of ``others``."""
        known, wanted = (pd.MultiIndex.from_arrays(x.levels) for x in (self, others))
        codes = known.get_indexer(wanted)
        if len(unseen := np.flatnonzero(codes < 0)):
            raise ValueError(
                f"{len(unseen)} {role}(s) not seen in fit, such as "
                f"{others.name(unseen[0])}: there is no total flow to hold for them."
            )
        return codes
