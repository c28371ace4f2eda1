"""Named coefficients with their covariance."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from skuot._typing import Array
from skuot.inverse.summary import Summary


@dataclass(frozen=True)
class Estimates:
    """Coefficients, and what a summary says of them."""

    title: str
    names: list[Any]
    coef: Array
    covariance: Array | None = None
    notes: str = ""

    def summary(self, shown: Array | None = None, note: str = "") -> Summary:
        """The table of the coefficients that are ``shown``."""
        shown = np.ones(len(self.coef), bool) if shown is None else shown
        stderr = None
        if self.covariance is not None:
            stderr = np.sqrt(np.diag(self.covariance))[shown]
        names, notes = list(compress(self.names, shown)), f"{self.notes} {note}".strip()
        return Summary.of(self.title, names, self.coef[shown], stderr, notes)
