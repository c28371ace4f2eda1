"""Where the radial model puts its cones, and how round it makes them."""

import numpy as np
from scipy.spatial.distance import cdist

from skuot._typing import Array
from skuot.pairwise import nearest
from skuot.solvers.problem import Side

_LLOYD_STEPS = 8


def place_centres(side: Side, count: int | None) -> Array:
    """k-means, seeded with the point that the centres so far serve worst.

    By default there are 100 centres, or one for every five points if that is fewer.
    """
    x, weights = side.points, side.weights / side.weights.sum()
    count = count or min(round(0.2 / (weights @ weights)), 100)
    centres = (weights @ x)[None]
    squares = cdist(x, centres, "sqeuclidean")[:, 0]
    while len(centres) < min(count, len(x)):
        centres = np.vstack([centres, x[np.argmax(weights * squares)]])
        squares = np.minimum(squares, cdist(x, centres[-1:], "sqeuclidean")[:, 0])
    for _ in range(_LLOYD_STEPS):
        cells = nearest(x, centres)
        masses = np.bincount(cells, weights, len(centres))
        sums = [np.bincount(cells, weights * column, len(centres)) for column in x.T]
        centres = np.transpose(sums)[masses > 0] / masses[masses > 0, None]
    return centres


def spacing(centres: Array) -> float:
    """The median squared distance from a centre to the next."""
    squares = np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)
    return max(float(np.median(squares[:, 1])), 1e-4) if len(centres) > 1 else 1.0
