"""A transport problem between two weighted point sets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skuot._typing import Array
from skuot.divergences import Divergence


@dataclass(frozen=True)
class Side:
    """Points with positive weights, and the penalty for not keeping those."""

    points: Array
    weights: Array
    offsets: Array
    """This side's share of the cost; q(x) unless coordinates were changed."""
    divergence: Divergence

    @property
    def hard(self) -> bool:
        """Whether the weights are a constraint."""
        return self.divergence.rho == np.inf

    def thinned(self, size: int) -> "Side":
        """About ``size`` points of the same total mass, by systematic resampling."""
        if size >= len(self.points):
            return self
        ends = np.cumsum(self.weights)
        picks = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
        kept, counts = np.unique(picks, return_counts=True)
        return replace(
            self,
            points=self.points[kept],
            weights=counts * ends[-1] / size,
            offsets=self.offsets[kept],
        )


@dataclass(frozen=True)
class Problem:
    """Transport at cost ``source.offsets[i] + target.offsets[j] - x_i·y_j``.

    Solvers expect the points centred and of about unit length.
    """

    source: Side
    target: Side

    def softened(self, rho: float) -> "Problem":
        """The problem with no penalty's strength below ``rho``."""

        def soften(side: Side) -> Side:
            penalty: Any = side.divergence
            return replace(side, divergence=replace(penalty, rho=max(penalty.rho, rho)))

        return Problem(soften(self.source), soften(self.target))
