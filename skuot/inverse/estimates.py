"""Named coefficients with their covariance, and tests of their combinations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from skuot._typing import Array
from skuot.inverse.metric import COLLINEAR, listing
from skuot.inverse.summary import Facts, Summary, pair_label


@dataclass(frozen=True)
class Estimates:
    """Coefficients, and what a summary says of them."""

    title: str
    names: list[Any]
    coef: Array
    covariance: Array | None = None
    notes: str = ""
    facts: Facts = ()
    df: float = np.inf
    """The degrees of freedom of the t statistics."""
    omitted: tuple[str, ...] = ()

    def summary(self, shown: Array | None = None, note: str = "") -> Summary:
        """The table of the coefficients that are ``shown``."""
        if shown is None:
            shown = np.array([name not in self.omitted for name in self.names], bool)
        stderr = None
        if self.covariance is not None:
            stderr = np.sqrt(np.diag(self.covariance))[shown]
        return Summary.of(
            self.title,
            list(compress(self.names, shown)),
            self.coef[shown],
            stderr,
            f"{self.notes} {note}".strip(),
            self.facts,
            self.df,
        )

    def combined(self, combinations: Any) -> "Estimates":
        """Those of these linear combinations of the coefficients."""
        assert self.covariance is not None
        weights = self._weights(combinations)
        used = np.asarray(weights.any(axis=0))
        names = [pair_label(name) for name in compress(self.names, used)]
        if omitted := [name for name in names if name in self.omitted]:
            raise ValueError(
                f"{listing(omitted)} had to be omitted, and has no estimate."
            )
        weights, covariance = weights[:, used], self.covariance[np.ix_(used, used)]
        if np.isnan(covariance).any():
            raise ValueError(NO_COVARIANCE)
        if np.isinf(covariance).any():
            raise ValueError("The fit is exact, so nothing is left to estimate errors.")
        covariance = weights @ covariance @ weights.T
        if (np.diag(covariance) < 0).any():
            raise ValueError(
                "This combination has a negative variance, as multiway clustering can "
                "give with few clusters. Cluster in one way."
            )
        return replace(
            self,
            names=[_formula(row, names) for row in weights],
            coef=weights @ self.coef[used],
            covariance=covariance,
        )

    def _weights(self, combinations: Any) -> Array:
        one = isinstance(combinations, str | Mapping | pd.Series)
        if one or (isinstance(combinations, tuple) and combinations in self.names):
            combinations = [combinations]
        rows = list(combinations)
        rows = [rows] if all(isinstance(row, Real) for row in rows) else rows
        weights = np.vstack([self._row(row) for row in rows])
        if not (np.isfinite(weights).all() and weights.any(axis=1).all()):
            raise ValueError("Each combination needs finite weights, not all zero.")
        return weights

    def _row(self, combination: Any) -> Array:
        if isinstance(combination, str) or (
            isinstance(combination, tuple)
            and all(isinstance(k, str) for k in combination)
        ):
            combination = {combination: 1.0}
        if not isinstance(combination, Mapping | pd.Series):
            if np.shape(combination) != self.coef.shape:
                raise ValueError(
                    f"A row of weights needs one for each of the {len(self.coef)} "
                    f"coefficients; got shape {np.shape(combination)}."
                )
            return np.asarray(combination, float)
        row, labels = np.zeros(len(self.coef)), list(map(pair_label, self.names))
        for name, weight in combination.items():
            if pair_label(name) not in labels:
                raise ValueError(
                    f"{name!r} is not among the coefficients: {listing(labels)}."
                )
            row[labels.index(pair_label(name))] += weight
        return row

    def wald_test(self, value: Any) -> pd.Series:
        """Of the hypothesis that the coefficients all have this value."""
        assert self.covariance is not None
        value, size = np.asarray(value, float), len(self.coef)
        if value.shape not in ((), (size,)) or not np.isfinite(value).all():
            raise ValueError(f"value must be one finite number, or {size} of them.")
        scale = np.sqrt(np.diag(self.covariance)) + 1e-150
        correlation = self.covariance / np.outer(scale, scale)
        if np.linalg.eigvalsh(correlation)[0] < COLLINEAR:
            raise ValueError(
                "These hypotheses cannot be tested together: some follow from the "
                "others, or there are too few clusters for so many."
            )
        gaps = (self.coef - value) / scale
        statistic = gaps @ np.linalg.solve(correlation, gaps)
        p = chdtrc(size, statistic)
        if self.df < np.inf:
            p = fdtrc(size, self.df, statistic / size)
        return pd.Series({"statistic": statistic, "df": size, "p": p})


NO_COVARIANCE = "skuot 0.1.0 stored the errors without their covariance. Fit again."


def _formula(weights: Array, names: list[str]) -> str:
    terms = [
        ("- " if weight < 0 else "+ ")
        + f"{abs(weight):g} " * int(abs(weight) != 1)
        + name
        for weight, name in zip(weights, names, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")
