"""A table of flows, as numbers."""

from dataclasses import dataclass, replace

import numpy as np

from skuot._typing import Array
from skuot.pairwise.products import mix


@dataclass(frozen=True)
class Observations:
    """Every array but ``bounds`` and ``centre`` has the rows along its last axis."""

    codes: Array
    """Each row's level in each set of effects: origins, destinations, any others."""
    bounds: Array
    """Where each set's levels begin, and where the last end."""
    features: Array
    """Less their ``centre``, so that far-off values keep their digits."""
    centre: Array
    flows: Array
    offset: Array | None = None
    weights: Array | None = None
    frequency: bool = False
    """Whether the weights count repeated rows."""
    clusters: tuple[Array, ...] = ()
    keep_singletons: bool = False

    @property
    def masses(self) -> Array:
        """The weighted flows."""
        return self.flows if self.weights is None else self.weights * self.flows

    @property
    def counted(self) -> Array:
        """Which rows have a positive weight."""
        if self.weights is None:
            return np.ones(len(self.flows), bool)
        return self.weights > 0

    def costs(self, coef: Array) -> Array:
        """Each row's cost, up to a constant."""
        return row_costs(coef, self.features, self.offset)

    def select(self, chosen: Array) -> "Observations":
        """With only these features."""
        return replace(self, features=self.features[chosen], centre=self.centre[chosen])

    def weighted(self, weights: Array) -> "Observations":
        """With these weights instead."""
        return replace(self, weights=weights)


def row_costs(coef: Array, features: Array, offset: Array | None) -> Array:
    """θ·features plus any known cost."""
    costs = mix(coef[None], features)[0]
    return costs if offset is None else costs + offset
