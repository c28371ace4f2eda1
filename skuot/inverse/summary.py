"""Tables of estimates, and tests on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from skuot._typing import Array
from skuot.inverse.curvature import invert

_NUMBER = "{:.4g}".format


def pair_label(name: str | tuple[str, str]) -> str:
    """The name of a coefficient, which for a product of traits is a pair."""
    return " × ".join(name) if isinstance(name, tuple) else name


@dataclass(frozen=True, repr=False)
class Summary:
    """A table of estimates that prints with its title and notes.

    Attributes
    ----------
    title : str
    table : pandas.DataFrame
        A row for each coefficient. The columns are ``coef`` and, where they are
        valid, ``stderr``, ``z``, ``p``, and the 95% interval ``low`` to ``high``.
    notes : str

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(300, 2, random_state=0)
    >>> list(InverseOT(alpha=0).fit(X, y).summary().table)
    ['coef', 'stderr', 'z', 'p', 'low', 'high']
    """

    title: str
    table: pd.DataFrame
    notes: str

    @classmethod
    def of(
        cls,
        title: str,
        names: Sequence[Any] | Array,
        coef: Array,
        stderr: Array | None,
        notes: str,
    ) -> "Summary":
        """The table of these coefficients; tuples of names become two levels."""
        table = pd.DataFrame({"coef": coef}, index=pd.Index(list(names)))
        if stderr is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                z, reach = coef / stderr, ndtri(0.975) * stderr
            interval = {"low": coef - reach, "high": coef + reach}
            table = table.assign(stderr=stderr, z=z, p=2 * ndtr(-np.abs(z)), **interval)
        return cls(title, table, notes)

    def __repr__(self) -> str:
        body = (
            self.table.to_string(float_format=_NUMBER) if len(self.table) else "(none)"
        )
        return f"{self.title}\n{body}\n{fill(self.notes, 79)}"

    def _repr_html_(self) -> str:
        body = self.table.to_html(float_format=_NUMBER)
        return f"<p><b>{escape(self.title)}</b></p>{body}<p>{escape(self.notes)}</p>"


class Saliency(NamedTuple):
    """The singular value decomposition of an affinity between standardised traits.

    Attributes
    ----------
    singular_values : ndarray
    shares : ndarray
        Each singular value over their sum.
    source_loadings, target_loadings : pandas.DataFrame
        Column k weights the traits in the k-th pair of indices of attraction.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(1000, 3, rank=1, random_state=0)
    >>> InverseOT(penalty="nuclear").fit(X, y).saliency().shares
    array([1., 0., 0.])
    """

    singular_values: Array
    shares: Array
    source_loadings: pd.DataFrame
    target_loadings: pd.DataFrame

    @classmethod
    def of(
        cls, affinity: Array, x_names: Sequence[str], y_names: Sequence[str]
    ) -> "Saliency":
        """Decompose it, with each index's largest source loading positive."""
        left, values, right = np.linalg.svd(affinity, full_matrices=False)
        values[values < 1e-13 * values[0]] = 0.0
        signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(values))])
        return cls(
            values,
            values / (values.sum() or 1.0),
            pd.DataFrame(left * signs, index=list(x_names)),
            pd.DataFrame(right.T * signs, index=list(y_names)),
        )


def rank_test(matrix: Array, covariance: Array) -> pd.DataFrame:
    """Wald tests that the block outside the first singular directions is zero."""
    left, _, right = np.linalg.svd(matrix)
    rotation = np.kron(left.T, right)
    rotated, covariance = rotation @ matrix.ravel(), rotation @ covariance @ rotation.T
    depth, rows = np.indices(matrix.shape).min(axis=0).ravel(), []
    for rank in range(min(matrix.shape)):
        tail = np.flatnonzero(depth >= rank)
        statistic = (
            rotated[tail] @ invert(covariance[np.ix_(tail, tail)]) @ rotated[tail]
        )
        rows.append((statistic, len(tail), chdtrc(len(tail), statistic)))
    return pd.DataFrame(rows, columns=["statistic", "df", "p"]).rename_axis("rank")
