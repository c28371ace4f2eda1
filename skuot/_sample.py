"""The caller's weighted rows, as the distinct points that solvers see."""

from dataclasses import dataclass

import numpy as np

from skuot._typing import Array
from skuot.plans import Merge


@dataclass(frozen=True)
class Sample:
    """Distinct points of positive weight, in an order that ignores the caller's."""

    points: Array
    weights: Array
    merge: Merge

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Sample":
        """Drop the rows of weight zero and merge the duplicates."""
        kept = np.flatnonzero(weights > 1e-290 * weights.max())
        # Equal rows have equal keys. Unequal ones rarely do, and that is harmless.
        mixer = np.sqrt(np.arange(2, 2 + rows.shape[1]) + np.pi)
        keys = np.einsum("ij,j->i", rows, mixer)
        order = kept[np.argsort(keys[kept])]
        points, fresh = rows.take(order, axis=0), np.ones(len(order), bool)
        twins = np.flatnonzero(np.diff(keys[order]) == 0)
        fresh[twins + 1] = (points[twins] != points[twins + 1]).any(axis=1)
        groups = np.cumsum(fresh) - 1
        merged = np.bincount(groups, weights[order])
        index, shares = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        index[order], shares[order] = groups, weights[order] / merged[groups]
        return cls(
            points[fresh] if twins.size else points, merged, Merge(index, shares)
        )


def effective_size(*weights: Array) -> float:
    """How many equal points are as precise as these; of several, the harmonic mean."""
    return len(weights) / float(sum(((w / w.sum()) ** 2).sum() for w in weights))
