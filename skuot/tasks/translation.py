"""The shift between samples that share only some of their clusters."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import kmeans_plusplus

from skuot._typing import Array
from skuot.pairwise import nearest

_ROWS_PER_CENTRE, _LLOYD_STEPS, _MOST_STEPS = 20, 8, 100
# The kernel's variance, as a share of the samples' total variance.
_BANDWIDTH = 0.05
_STARTS = 5
# A longer shift must bring the centres nearer by this much of its extra length.
_PRICE = 0.4


class Clusters(NamedTuple):
    """A sample in brief."""

    centres: Array
    shares: Array
    grain: float = 0.0
    """The squared length below which the centres show nothing of the sample."""

    @property
    def mean(self) -> Array:
        return self.shares @ self.centres

    @property
    def variance(self) -> float:
        return float(self.shares @ ((self.centres - self.mean) ** 2).sum(axis=1))


def shuffled(rows: Array, rng: np.random.RandomState) -> Array:
    """A random order of the rows that does not depend on the order they came in."""
    lengths = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1)
    return np.argsort(lengths, kind="stable")[rng.permutation(len(rows))]


def cluster(rows: Array, most: int, rng: np.random.RandomState) -> Clusters:
    """Rough k-means, with fewer centres if there are few rows."""
    count = int(np.clip(len(rows) // _ROWS_PER_CENTRE, 1, most))
    centres = kmeans_plusplus(rows, count, random_state=rng)[0]
    for _ in range(_LLOYD_STEPS):
        index = nearest(rows, centres)
        members = np.unique(index)[:, None] == index
        counts = members.sum(axis=1)
        centres = members @ rows / counts[:, None]
    within = ((rows - centres[members.argmax(axis=0)]) ** 2).sum(axis=1).mean()
    between = cdist(centres, centres, "sqeuclidean")
    np.fill_diagonal(between, np.inf)
    grain = min(within, np.median(between.min(axis=1)))
    return Clusters(centres, counts / len(rows), float(grain))


def find_shift(moving: Clusters, fixed: Clusters) -> Array:
    """What to subtract from one sample so that its clusters lie on the other's.

    The difference of the means is wrong if the clusters' shares differ. This is the
    mode of the differences between centres that fits best, at a price on its length.
    """
    apart = moving.mean - fixed.mean
    total = max(moving.variance, fixed.variance)
    if not total:
        return apart
    unit = np.sqrt(max(_BANDWIDTH * total, moving.grain))
    x, y = (moving.centres - moving.mean) / unit, (fixed.centres - fixed.mean) / unit
    costs = cdist(x, y, "sqeuclidean") / 2
    logits = np.log(np.outer(moving.shares, fixed.shares)) - costs

    def climb(shift: Array) -> Array:
        for _ in range(_MOST_STEPS):
            weights = softmax(logits + (x @ shift)[:, None] - y @ shift)
            last, shift = shift, weights.sum(axis=1) @ x - weights.sum(axis=0) @ y
            if ((shift - last) ** 2).sum() < 1e-4:
                break
        return shift

    def misfit(shift: Array) -> float:
        gaps = unit * cdist(x - shift, y)
        unmatched = moving.shares @ gaps.min(axis=1)
        return unmatched + _PRICE * np.linalg.norm(apart + unit * shift)

    # k-means++ puts the first centres in different clusters.
    pairs = (x[:3, None] - y[:_STARTS]).reshape(-1, len(apart))
    return apart + unit * min(
        map(climb, [-apart / unit, 0 * apart, *pairs]), key=misfit
    )
