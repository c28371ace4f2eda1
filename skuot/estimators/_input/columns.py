"""Reading the columns of a data frame as labels, numbers or dummies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skuot._sklearn import safe_indexing
from skuot._typing import Array
from skuot.inverse.gravity.table import factorize_integers
from skuot.pairwise.threads import for_row_ranges

MOST_TEXT_LEVELS = 100
MOST_DUMMY_ENTRIES = 5 * 10**8
_WORK_PER_LABEL = 100
_DIGITS = re.compile(r"\s*[+-]?\d+\s*")
_DECIMAL = re.compile(
    r"\s*[+-]?(\d*\.\d+|\d+\.|\d+(\.\d*)?e[+-]?\d+)\s*", re.IGNORECASE
)
_ROW_NUMBERS = re.compile(r"Unnamed: \d+|")
_NA_HINT = (
    ' If it is the country code "NA", which pandas reads as missing, read the file '
    'with keep_default_na=False and na_values=[""].'
)


class Columns:
    """The columns of a data frame or a 2-D array, under these names.

    ``places`` says where each is in X, if not in the same order. While ``learning``
    the labels, near duplicates among them are refused.
    """

    def __init__(
        self,
        X: Any,
        names: Sequence[str],
        places: Sequence[int] | None = None,
        learning: bool = False,
    ) -> None:
        self._table, self.names, self.n_rows = X, names, X.shape[0]
        self._places = range(len(names)) if places is None else places
        self._learning = learning
        self._columns: dict[int, Any] = {}
        self._codes: dict[int, tuple[Array, Any]] = {}

    def __getitem__(self, position: int) -> Any:
        if position not in self._columns:
            if self._places[position] < 0:
                raise ValueError(
                    f"X lacks the column {self.names[position]!r}, which is among the "
                    "labels and features seen in fit."
                )
            self._columns[position] = self._read(self._places[position])
        return self._columns[position]

    def _read(self, place: int) -> Any:
        X = self._table
        if isinstance(X, np.ndarray):
            return X[:, place]
        if isinstance(X, pd.DataFrame):
            column = X[X.columns[place]] if X.columns.is_unique else X.iloc[:, place]
            plain = isinstance(column.dtype, np.dtype) and column.dtype.kind not in "Mm"
            return column.to_numpy() if plain else column.array
        column = safe_indexing(X, place, axis=1)
        kind = str(getattr(column, "dtype", ""))
        if kind.startswith(("Categorical", "Enum")):  # Those of polars.
            levels = list(column.dtype.categories) if kind.startswith("Enum") else None
            return pd.Categorical(column.to_numpy(), levels)
        return column.to_numpy()

    def row(self, position: int) -> str:
        """A row, for a message."""
        label = position
        if isinstance(self._table, pd.DataFrame):
            (label,) = self._table.index[[position]].tolist()
        return f"row {position}" + (f" (index {label!r})" if label != position else "")

    def factorize(self, position: int, gaps: bool = False) -> tuple[Array, Any]:
        """A code for each row, -1 in a gap, and the value that each code stands for."""
        if position not in self._codes:
            column, name = self[position], self.names[position]
            if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
                codes, values = factorize_integers(column)
            else:
                codes, values = pd.factorize(column, size_hint=1024)
            if not gaps and codes.min() < 0:
                raise ValueError(
                    f"Column {name!r} is missing (NaN), first in "
                    f"{self.row(int(codes.argmin()))}."
                    + _NA_HINT
                    * (values.dtype.kind not in "iufbMm")
                )
            if (plain := np.asarray(values)).dtype.kind in "OU" and self._learning:
                _check_distinct(plain.tolist(), name)
            elif plain.dtype.kind == "f" and np.isinf(plain).any():
                raise ValueError(f"The label {name!r} contains inf.")
            self._codes[position] = codes, values
        return self._codes[position]

    def factorize_together(self, positions: Sequence[int]) -> None:
        """Have these columns' codes ready, using a thread for each if they are long."""

        def task(worker: int, start: int, stop: int) -> None:
            for position in positions[start:stop]:
                self.factorize(position)

        for_row_ranges(task, len(positions), _WORK_PER_LABEL * self.n_rows)

    def numbers(self, position: int, out: Array, gaps: bool = False) -> None:
        """Copy a column of finite numbers, or with ``gaps`` NaN, into ``out``."""
        column, name = self[position], self.names[position]
        try:
            if column.dtype.kind in "cMm":
                raise ValueError(f"its type is {column.dtype}")
            if not isinstance(column, np.ndarray) or column.dtype.kind == "O":
                column = pd.Series(column).to_numpy(np.float64, na_value=np.nan)
            out[:] = column
        except ValueError as error:
            raise ValueError(
                f"Column {name!r} is a feature, so it must hold either numbers or "
                f"categories: {error}."
            ) from error
        if (bad := np.isinf(out) if gaps else ~np.isfinite(out)).any():
            raise ValueError(
                f"The feature {name!r} contains NaN or infinity, first in "
                f"{self.row(int(bad.argmax()))}."
            )

    def categories(self, position: int, gaps: bool = False) -> list[str] | None:
        """The levels of a categorical or text column, in order; None for numbers."""
        column = self[position]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return list(map(_text, self.factorize(position, gaps)[1].sort_values()))
        # In an array of fixed-width text, numbers have no other way to be written.
        if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) != "string":
            return None
        if any(map(_DECIMAL.fullmatch, pd.unique(column[~pd.isna(column)]))):
            return None
        levels = list(self.factorize(position, gaps)[1])
        if len(levels) > MOST_TEXT_LEVELS:
            raise ValueError(
                f"Column {self.names[position]!r} is text with {len(levels):,} values, "
                f"such as {levels[0]!r}. Convert it to numbers for one slope or to a "
                "category for a dummy each, or leave it out of the features."
            )
        digits = all(map(_DIGITS.fullmatch, levels))
        return sorted(levels, key=int) if digits else sorted(levels)


def _text(value: Any) -> str:
    whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    return str(int(value) if whole else value)


def _check_distinct(values: list[Any], name: str) -> None:
    seen: dict[str, Any] = {}
    for value in values:
        key = (value if isinstance(value, str) else _text(value)).strip().casefold()
        if key in seen:
            raise ValueError(
                f"Column {name!r} has both {seen[key]!r} and {value!r}, which differ "
                "only in case, spaces or type. Write them alike or, if they are "
                "distinct, label them with integers."
            )
        seen[key] = value


def refuse_row_numbers(names: Sequence[str], remedy: str) -> None:
    """Refuse the index that a data frame leaves in a CSV file."""
    for name in filter(_ROW_NUMBERS.fullmatch, names):
        raise ValueError(
            f"Column {name!r} looks like the row numbers of a CSV file, and would be "
            f"taken for a feature. {remedy}"
        )


@dataclass(frozen=True)
class Encoding:
    """Columns as features: numbers as they are, and categories as dummies."""

    positions: list[int]
    categories: list[list[str] | None]
    every_level: bool = False
    """Whether, of three or more levels, the first has a dummy too."""

    @classmethod
    def of(
        cls, table: Columns, positions: Sequence[int], gaps: bool = False
    ) -> "Encoding":
        """That which these columns ask for."""
        return cls(list(positions), [table.categories(k, gaps) for k in positions])

    def _dummies(self, levels: list[str]) -> list[str]:
        whole = len(levels) == 1 or (self.every_level and len(levels) > 2)
        return levels if whole else levels[1:]

    @property
    def widths(self) -> list[int]:
        """How many features each column gives."""
        return [
            1 if own is None else len(self._dummies(own)) for own in self.categories
        ]

    def names(self, columns: Sequence[str]) -> list[str]:
        """Of the features, given those of all the columns."""
        return [
            columns[k] if level is None else f"{columns[k]}={level}"
            for k, own in zip(self.positions, self.categories, strict=True)
            for level in ([None] if own is None else self._dummies(own))
        ]

    def read(self, table: Columns, gaps: bool = False) -> Array:
        """The features, as rows."""
        widths = self.widths
        if (sum(widths) - len(widths)) * table.n_rows > MOST_DUMMY_ENTRIES:
            widest = table.names[self.positions[np.argmax(widths)]]
            raise ValueError(
                f"The {max(widths):,} dummies of {widest!r} are past the limit of "
                f"{MOST_DUMMY_ENTRIES:,} entries. In a table of flows, give such a "
                "column in `effects`."
            )
        values, start = np.empty((sum(widths), table.n_rows)), 0
        for position, levels, width in zip(
            self.positions, self.categories, widths, strict=True
        ):
            if levels is None:
                table.numbers(position, values[start], gaps)
            else:
                codes = _find_levels(table, position, levels, gaps)
                dummies = values[start : start + width]
                dummies[:] = codes == np.arange(len(levels))[-width:, None]
                dummies[:, codes < 0] = np.nan
            start += width
        return values


def _find_levels(table: Columns, position: int, levels: list[str], gaps: bool) -> Array:
    codes, values = table.factorize(position, gaps)
    places = pd.Index(levels).get_indexer(list(map(_text, values)))
    if (places < 0).any():
        raise ValueError(
            f"Column {table.names[position]!r} has a level not seen in fit, "
            f"{_text(values[places.argmin()])!r}."
        )
    return np.append(places, -1)[codes]
