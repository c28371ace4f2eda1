"""Tables of estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from skuot._typing import Array

Facts = tuple[tuple[str, str], ...]
_NUMBER = "{:.4g}".format


def pair_label(name: str | tuple[str, str]) -> str:
    """The name of a coefficient, which for a product of traits is a pair."""
    return " × ".join(filter(None, name)) if isinstance(name, tuple) else name


@dataclass(frozen=True, repr=False)
class Summary:
    """A table of estimates that prints with its title and notes.

    Attributes
    ----------
    title : str
    table : pandas.DataFrame
        A row for each coefficient. The columns are ``coef`` and, where they are
        valid, ``stderr``, ``z``, ``p``, and the 95% interval ``low`` to ``high``.
        With clusters, ``p`` and the interval take ``z`` for a Student's t.
    notes : str
    facts : tuple of (str, str)
        The rows, effects and clusters behind the estimates, each with its name.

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
    facts: Facts = ()

    @classmethod
    def of(
        cls,
        title: str,
        names: Sequence[Any] | Array,
        coef: Array,
        stderr: Array | None,
        notes: str,
        facts: Facts = (),
        df: float = np.inf,
    ) -> "Summary":
        """The table of these coefficients; tuples of names become two levels."""
        table = pd.DataFrame({"coef": coef}, index=pd.Index(list(names)))
        if stderr is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                z, half_width = coef / stderr, stdtrit(df, 0.975) * stderr
            interval = {"low": coef - half_width, "high": coef + half_width}
            p = 2 * stdtr(df, -np.abs(z))
            table = table.assign(stderr=stderr, z=z, p=p, **interval)
            if df < np.inf:
                facts = *facts, ("Degrees of freedom of t", f"{df:,}")
        return cls(title, table, notes, facts)

    def __repr__(self) -> str:
        body = (
            self.table.to_string(float_format=_NUMBER) if len(self.table) else "(none)"
        )
        facts = [f"{name}: {value}" for name, value in self.facts]
        return "\n".join([self.title, body, *facts, fill(self.notes, 79)])

    def _repr_html_(self) -> str:
        body = self.table.to_html(float_format=_NUMBER)
        lines = [f"{name}: {value}" for name, value in self.facts] + [self.notes]
        notes = "<br>".join(map(escape, lines))
        return f"<p><b>{escape(self.title)}</b></p>{body}<p>{notes}</p>"
