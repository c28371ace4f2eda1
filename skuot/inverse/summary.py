"""Tables of estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from skuot._typing import Array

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
                z, half_width = coef / stderr, ndtri(0.975) * stderr
            interval = {"low": coef - half_width, "high": coef + half_width}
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
