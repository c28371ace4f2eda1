"""A fitted table of flows, read as places that both sell and buy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from skuot._sample import group_rows
from skuot._typing import Array
from skuot.estimators._input.tables import Layout
from skuot.inverse.gravity import kernels
from skuot.inverse.gravity.endowment import COLUMNS, MOST_PLACES, Economy
from skuot.inverse.gravity.fitted import FittedFlows, Scenario
from skuot.inverse.metric import listing


class World:
    """The economies of a table: its groups of places that trade with each other."""

    def __init__(self, layout: Layout, flows: FittedFlows, scenario: Scenario) -> None:
        self._layout, self._labels = layout, layout.labels[0]
        new = np.flatnonzero(scenario.places < 0)
        if len(new := new[flows.is_positive(scenario, new)]):
            raise ValueError(
                f"Row {new[0]} of X stands for no single row of the fit, so it has no "
                "flow to change. Give fitted pairs only, and all the rows of a pair "
                "that has several."
            )
        size, destinations = len(self._labels), layout.labels[1]
        homes = self._labels.find(destinations)
        self._sellers, self._buyers = flows.codes[0], homes[flows.codes[1] - size]
        if (strangers := flows.codes[1, self._buyers < 0] - size).size:
            raise ValueError(
                "An equilibrium needs every place on both sides, under one label, but "
                f"the destination {destinations.name(strangers[0])} is not an origin."
            )
        places = np.flatnonzero(
            np.bincount(self._sellers, minlength=size)
            + np.bincount(self._buyers, minlength=size)
        )
        lacking = np.setdiff1d(places, self._sellers[self._sellers == self._buyers])
        if len(lacking):
            raise ValueError(
                "An equilibrium needs each place's sales to itself, and the fit has "
                f"none for {listing([self._labels.name(k) for k in lacking], 3)}."
            )
        logs = flows.log_flows()
        self._flows = np.exp(logs), np.exp(logs + flows.costs - scenario.changed)
        everything = np.ones(len(logs), bool)
        buyers = self._buyers.astype(np.uint32)
        blocs = kernels.link(self._sellers, buyers, everything, size)
        self._places = [places[own] for own in group_rows(blocs[places])[1]]
        self._rows = group_rows(blocs[self._sellers])[1]
        if (largest := max(map(len, self._places))) > MOST_PLACES:
            raise ValueError(
                f"{largest:,} places that trade are past the limit of {MOST_PLACES:,}."
            )

    def economies(
        self, elasticity: float, reference: Any
    ) -> Iterator[tuple[Economy, int | None]]:
        """Each one, and where in it the reference is."""
        for places, rows in zip(self._places, self._rows, strict=True):
            n = len(places)
            cells = np.searchsorted(places, self._sellers[rows]) * n
            cells += np.searchsorted(places, self._buyers[rows])
            before, after = (
                np.bincount(cells, own[rows], n * n).reshape(n, n)
                for own in self._flows
            )
            yield Economy(before, after, elasticity), self._find(places, reference)

    def _find(self, places: Array, reference: Any) -> int | None:
        if reference is None:
            return None
        names = self._labels.levels[0][places].tolist()
        if names.count(reference) != 1:
            raise ValueError(
                f"reference={reference!r} must be one of the places that trade with "
                f"{self._labels.name(places[0])}: {listing(names)}."
            )
        return names.index(reference)

    def frame(self, changes: list[Array]) -> pd.DataFrame:
        """The economies' changes, in the order in which the places first appear."""
        places, layout = np.concatenate(self._places), self._layout
        index = self._labels.index([layout.columns[k] for k in layout.effects[0]])
        order = np.argsort(places)
        return pd.DataFrame(np.vstack(changes)[order], index[places[order]], COLUMNS)
