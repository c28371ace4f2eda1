"""The distance between two snapshots, by which a flow is scored."""

import numpy as np
from scipy.spatial.distance import cdist

from skuot._sample import Sample
from skuot._typing import Array

MOST_SCORED_POINTS = 4000


def scored_part(sample: Sample) -> tuple[Array, Array]:
    """The points and shares of a sample, or of a fixed random part of a large one."""
    rows = np.random.default_rng(0).permutation(len(sample.points))[:MOST_SCORED_POINTS]
    return sample.points[rows], sample.weights[rows] / sample.weights[rows].sum()


def wasserstein(x: Array, a: Array, y: Array, b: Array) -> float:
    """The exact W1 distance."""
    import ot  # It imports every array library that it finds, which takes seconds.

    distances = cdist(x, y)
    unit = distances.max() or 1.0
    distances /= unit
    return float(unit * ot.emd2(a, b, distances, numItermax=10**9))
