"""Matched pairs and the unmatched, as a market."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skuot._sample import Sample, effective_size
from skuot._typing import Array
from skuot.inverse.curvature import Profile, invert
from skuot.inverse.loss import DualState, Loss, Market
from skuot.inverse.matching.bases import Basis, Bilinear, Custom, Design
from skuot.inverse.matching.extended import ChooSiow, Extended
from skuot.inverse.matching.singles import SinglesMarket
from skuot.inverse.metric import Gram
from skuot.pairwise.products import inner

_CHUNK_ENTRIES = 2**22


def market_loss(basis: Basis, design: Design, observed: Array, n_pairs: float) -> Loss:
    """The loss of a market that has about this many pairs."""
    pairs, rows, columns, metric = design
    if isinstance(basis, ChooSiow):
        market = SinglesMarket(pairs, rows, columns, observed, n_pairs)
        return Loss([market], metric, every_column=True)
    return Loss([Market(pairs, rows, columns, observed)], metric)


def profile_of(market: Market, dual: DualState, free: Array) -> Profile:
    """The second derivatives of either kind of market."""
    if isinstance(market, SinglesMarket):
        return market.profile(dual, free)
    return Profile.of(market, dual, free)


@dataclass(frozen=True)
class Matches:
    """Row i of x is matched with row i of y, unless one of the two is NaN."""

    x: Array
    y: Array
    weights: Array
    sampled: bool = False
    """Whether each row was seen once, whatever its weight; otherwise that counts it."""

    @cached_property
    def present(self) -> tuple[Array, Array]:
        """Which rows hold a source, and which a target."""
        counted = self.weights > 1e-200 * self.weights.max()
        return counted & ~np.isnan(self.x[:, 0]), counted & ~np.isnan(self.y[:, 0])

    @cached_property
    def matched(self) -> Array:
        """The rows that hold a pair."""
        return np.flatnonzero(self.present[0] & self.present[1])

    @cached_property
    def source(self) -> Sample:
        """The population of sources."""
        return Sample.of(self.x, self.weights * self.present[0])

    @cached_property
    def target(self) -> Sample:
        """The population of targets."""
        return Sample.of(self.y, self.weights * self.present[1])

    @property
    def count(self) -> float:
        """The weight of all the pairs."""
        return float(self.weights[self.matched].sum())

    @property
    def sample_size(self) -> float:
        """How many pairs were seen or, if they were sampled, are as precise."""
        return (
            effective_size(self.weights[self.matched]) if self.sampled else self.count
        )

    def pairs(self) -> tuple[Array, Array, Array]:
        """The matched x and y, and each pair's share."""
        rows = self.matched
        return self.x[rows], self.y[rows], self.weights[rows] / self.count

    def weighted(self, weights: Array) -> "Matches":
        """The rows to which these other weights give any."""
        rows = np.flatnonzero(weights)
        return Matches(self.x[rows], self.y[rows], weights[rows], self.sampled)

    def loss(self, basis: Basis, device: str) -> Loss:
        """The Fenchel-Young loss of these matches."""
        design = basis.design(self.source, self.target, device)
        return market_loss(basis, design, basis.paired(*self.pairs()), self.count)

    def log_likelihood_ratio(
        self, basis: Basis, market: Market, dual: DualState
    ) -> float:
        """The mean of log π / (a⊗b) over the pairs."""
        rows = dual.row_bias - np.log(market.rows.shares)
        columns = dual.column_bias - np.log(market.columns.shares)
        rows = rows + market.rows.costs(dual.coef)
        columns = columns + market.columns.costs(dual.coef)
        i, j = (side.merge.index[self.matched] for side in (self.source, self.target))
        x, y, shares = self.pairs()
        known = basis.known(x, y)[:, 0] if isinstance(basis, Extended) else 0.0
        potentials = (shares * (rows[i] + columns[j] - known)).sum()
        return float(potentials - (dual.coef * market.observed).sum())

    def reproduced(self, basis: Basis, market: Market, dual: DualState) -> bool:
        """Whether the plan is the matches themselves, empty cells and all.

        No finite cost can leave a cell empty, so the likelihood has no maximum.
        """
        a, b = market.rows.shares, market.columns.shares
        i, j = (side.merge.index[self.matched] for side in (self.source, self.target))
        cells, places = np.unique(i * len(b) + j, return_inverse=True)
        if len(cells) == len(a) * len(b):
            return False
        shares = np.bincount(places, self.weights[self.matched]) / self.count
        most = (shares * np.log(shares / a[cells // len(b)] / b[cells % len(b)])).sum()
        missed = most - self.log_likelihood_ratio(basis, market, dual)
        return bool(missed < 0.01 / max(self.sample_size, 1e4))

    def covariance(
        self,
        basis: Basis,
        market: Market,
        dual: DualState,
        free: Array,
        robust: bool,
    ) -> Array:
        """Of the ``free`` coefficients: the inverse Hessian, or else the sandwich."""
        profile = profile_of(market, dual, free)
        bread = invert(profile.hessian)
        if not (np.diag(bread) > 0).all():
            raise ValueError(
                "The matches are too nearly separable for standard errors."
            )
        if not robust:
            return bread / self.count
        meat, step = np.zeros_like(bread), _CHUNK_ENTRIES // len(free) + 1
        sides = (self.source, profile.row_pull), (self.target, profile.column_pull)
        # Only a plan of mass one is unmoved by the number of pairs.
        mean = 0.0 if isinstance(market, SinglesMarket) else market.observed
        roots = self.weights if self.sampled else np.sqrt(self.weights)
        for start in range(0, len(self.x), step):
            rows = slice(start, start + step)
            influence = np.zeros((len(self.x[rows]), len(bread)))
            both = self.present[0][rows] & self.present[1][rows]
            if both.any():
                features = basis.paired(self.x[rows][both], self.y[rows][both])
                influence[both] = (features - mean)[:, free] / self.count
            for present, (sample, response) in zip(self.present, sides, strict=True):
                members = sample.merge.index[rows]
                influence -= (
                    response[members]
                    * (present[rows] / sample.weights[members])[:, None]
                )
            rooted = influence * roots[rows, None]
            meat += rooted.T @ rooted
        return bread @ meat @ bread

    def has_no_types(self) -> bool:
        """Whether on some side most rows have traits that no other row has."""
        sides = zip((self.source, self.target), self.present, strict=True)
        return any(
            (np.bincount(side.merge.index[rows]) == 1).sum() > rows.sum() / 2
            for side, rows in sides
        )

    def perfectly_sorted(self, basis: Basis) -> Array:
        """The traits (k of x, l of y) that no rematching could sort any better.

        The likelihood then has no maximum. These common cases take a solver longest
        to find, because the nearest rival of each partner is so near.
        """
        hard = min(basis.rho) == np.inf
        basis = basis.inner if isinstance(basis, Extended) else basis
        if isinstance(basis, Custom) or not hard:
            return np.empty((0, 2), int)
        x, y = (
            side[self.matched].T - side[self.matched[0], :, None]
            for side in (self.x, self.y)
        )
        x, y = (side - side.mean(axis=1, keepdims=True) for side in (x, y))
        observed, low, high = inner(x, y), np.sort(x), np.sort(y)
        most, least = inner(low, high), inner(low, high[:, ::-1])
        slack = 1e-13 * (most - least)
        extreme = (observed >= most - slack) | (observed <= least + slack)
        extreme &= most > least
        if not isinstance(basis, Bilinear):
            return np.argwhere(extreme & np.eye(len(x), dtype=bool))
        if not extreme.any():
            both = np.vstack([x, y])
            tied = Gram(inner(both, both)).collinear
            extreme = np.outer(tied[: len(x)], tied[len(x) :])
        return np.argwhere(extreme)
