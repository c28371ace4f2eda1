"""Barycentres of batches, by repeated transport. Rows come shuffled."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import clone
from sklearn.metrics.pairwise import euclidean_distances

from skuot._typing import Array
from skuot.tasks.displacement import Displacement
from skuot.tasks.translation import Clusters, cluster, find_shift

_CENTRES = 50
_POOLED_ROWS, _SKETCH_ROWS, _SUPPORT_ROWS, _BATCH_ROWS = 5000, 1000, 2000, 5000
_NEIGHBOURS = 5
_FEWEST_ROWS = 1e-6


class Matching(NamedTuple):
    """Each batch's effect, its transport to the centres, and its share of each."""

    effects: list[Displacement]
    transports: list[Any]
    shares: Array
    pooled: Array

    def overlap(self, aligned: Array, own: int, other: int | None) -> Array:
        """The share of each row of one batch that another, or the pool, also has."""
        theirs = self.pooled if other is None else self.shares[other]
        ours = self.shares[own]
        ratios = np.divide(theirs, ours, out=np.ones(len(ours)), where=theirs < ours)
        return np.minimum(self.transports[own].transfer(aligned, ratios), 1.0)


def _pool(batches: list[Array], size: int) -> Array:
    share = size / sum(map(len, batches))
    return np.vstack([rows[: int(np.ceil(share * len(rows)))] for rows in batches])


def _shifts(batches: list[Array], rng: np.random.RandomState) -> Array:
    """Lay the batches on the widest, the nearest first, as it shares most clusters."""
    sketches = [cluster(rows[:_SKETCH_ROWS], _CENTRES, rng) for rows in batches]
    centres = np.vstack([sketch.centres for sketch in sketches])
    starts = np.cumsum([0, *(len(sketch.shares) for sketch in sketches[:-1])])
    shifts = np.zeros((len(batches), centres.shape[1]))
    last = int(np.argmax([sketch.variance for sketch in sketches]))

    def gaps_from(k: int) -> Array:
        distances = euclidean_distances(sketches[k].centres, centres, squared=True)
        return np.minimum.reduceat(distances.min(axis=0), starts)

    placed, gaps = [last], gaps_from(last)
    while len(placed) < len(batches):
        gaps[placed] = np.inf
        own = gaps_from(last := int(gaps.argmin()))
        gaps = np.minimum(gaps, own)
        # The first, and those placed that are nearest, stand for all of them.
        others = [placed[0], *sorted(placed[1:], key=own.__getitem__)[:_NEIGHBOURS]]
        fixed = Clusters(
            np.vstack([sketches[k].centres - shifts[k] for k in others]),
            np.concatenate([sketches[k].shares for k in others]) / len(others),
        )
        shifts[last] = find_shift(sketches[last], fixed)
        placed.append(last)
    return shifts - np.average(shifts, axis=0, weights=list(map(len, batches)))


def match_clusters(
    batches: list[Array], transport: Any, n_rounds: int, rng: np.random.RandomState
) -> Matching:
    """Move batches smoothly onto the centres that a transport matches them with."""
    sizes = np.array([len(rows) for rows in batches])
    shifts = _shifts(batches, rng)
    moved = [rows - shift for rows, shift in zip(batches, shifts, strict=True)]
    centres, shares, _ = cluster(_pool(moved, _POOLED_ROWS), _CENTRES, rng)
    batches = [rows[:_BATCH_ROWS] for rows in batches]
    moved = [rows[:_BATCH_ROWS] for rows in moved]
    for _ in range(n_rounds):
        transports = [
            clone(transport).fit(rows, centres, target_weight=shares) for rows in moved
        ]
        plans = (fitted.plan_.toarray() for fitted in transports)
        sums = np.array(
            [
                plan.T @ np.c_[np.ones(len(rows)), rows] / plan.sum()
                for plan, rows in zip(plans, batches, strict=True)
            ]
        )
        received, totals = sums[..., 0], sums[..., 1:]
        shares = sizes @ received / sizes.sum()
        shifted = totals - received[..., None] * shifts[:, None]
        pooled = np.tensordot(sizes / sizes.sum(), shifted, 1)
        used = shares[:, None] > 1e-100
        centres = np.divide(pooled, shares[:, None], out=centres.copy(), where=used)
        effects = []
        for rows, own, total in zip(batches, received, totals, strict=True):
            seen = own * len(rows) > _FEWEST_ROWS
            knots = total[seen] / own[seen, None]
            offsets = knots - centres[seen]
            effects.append(Displacement.through(knots, offsets, own[seen] * len(rows)))
        moved = [e.transform(rows) for e, rows in zip(effects, batches, strict=True)]
    return Matching(effects, transports, received, shares)


def balanced_barycentre(batches: list[Array], transport: Any, n_rounds: int) -> Array:
    """A sample of the Wasserstein barycentre: each point is the mean of its images."""
    sizes = np.array([len(rows) for rows in batches])
    support = _pool([rows - rows.mean(axis=0) for rows in batches], _SUPPORT_ROWS)
    for _ in range(n_rounds):
        images = np.zeros_like(support)
        for share, rows in zip(sizes / sizes.sum(), batches, strict=True):
            images += share * clone(transport).fit_transform(
                support, rows[:_BATCH_ROWS]
            )
        support = images
    return support
