"""Scale a map to the normal law, so that its central region holds half of new points.

In many dimensions new points land nearer the centre, or farther, than those of the fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from skuot._sample import effective_size, weighted_quantiles
from skuot.potentials.base import Potential
from skuot.solvers.folds import shuffled_split
from skuot.solvers.frame import Frame
from skuot.solvers.problem import Problem

_FOLDS, _FEWEST_POINTS, _ENOUGH_POINTS = 10, 50, 2000


def calibrate(
    fit: Callable[[Problem], Potential], problem: Problem, frame: Frame
) -> float:
    """The factor that gives the images of held-out points the law's median length."""
    source = problem.source
    if (size := effective_size(source.weights)) < _FEWEST_POINTS:
        return 1.0
    folds = shuffled_split(source, _FOLDS, np.random.default_rng(0))
    squares, shares = [], []
    for kept, held in folds[: int(np.ceil(_FOLDS * _ENOUGH_POINTS / size))]:
        potential = fit(replace(problem, source=kept.side(source)))
        images = potential.gradient(source.points[held.rows])
        squares.append(
            ((frame.target_mean + frame.target_scale * images) ** 2).sum(axis=1)
        )
        shares.append(source.weights[held.rows] * held.portions)
    found, weights = np.concatenate(squares), np.concatenate(shares)
    wanted = chdtri(source.points.shape[1], 0.5)
    # Within a standard error of a half, a factor would only add noise.
    if abs(np.average(found < wanted, weights=weights) - 0.5) < 0.5 / np.sqrt(
        effective_size(weights)
    ):
        return 1.0
    return float(
        np.sqrt(
            wanted
            / max(weighted_quantiles(found, weights, np.array(0.5)), 1e-6 * wanted)
        )
    )
