"""Choose rho: the price of leaving mass at which only what has no counterpart stays."""

import numpy as np

from skuot._sample import Sample
from skuot.solvers.entropic.overlap import Overlap
from skuot.solvers.entropic.reweighting import reference_solution
from skuot.solvers.frame import pose

_MOST_POINTS = 1500
# In units of the product of the samples' spreads.
_GRID = 30 * 10 ** -np.arange(0, 3.6, 0.5)
# A distance from the overlap's map of 0.005 is about 1% of the target's variance. A
# smaller rho must gain the first. It may lose this share of the gain, up to the last.
_WORTHWHILE, _LOST, _MOST_LOST = 3.5e-3, 0.05, 6e-3


def choose_rho(source: Sample, target: Sample, divergence: str) -> float:
    """A rho whose map is about the nearest to that of the samples' overlap."""
    # Posed at no price, and then softened to each.
    frame, whole, _ = pose(source, target, divergence, (1e-300, 1e-300))
    problem = whole.without_outliers()
    clean, problem = problem.shape == whole.shape, problem.thinned(_MOST_POINTS)
    overlap = Overlap.of(problem, frame.identity, _MOST_POINTS)
    distances = {}
    if clean:  # Outliers are left only at a finite price.
        distances[np.inf] = overlap.distance(
            reference_solution(problem.balanced()).potential
        )
    for rho in _GRID:
        try:
            solution = reference_solution(problem.softened(rho))
        except ValueError:  # No mass moves at this price, or at any lower one.
            break
        distances[rho] = overlap.distance(solution.potential)
    if not distances:
        return np.inf
    least, largest = min(distances.values()), max(distances)
    if (gain := distances[largest] - least) < _WORTHWHILE:
        return float(frame.unit * largest)
    # The middle of the good values, since at their upper end a class may leap.
    enough = least + min(_LOST * gain, _MOST_LOST)
    good = [rho for rho, distance in distances.items() if distance <= enough]
    return float(frame.unit * good[len(good) // 2])
