"""The linear model: a Gaussian map that does no more than the data show."""

import numpy as np
from scipy.special import chdtri

from skuot._typing import Array
from skuot.pairwise.products import half_squared_norm
from skuot.potentials.parametric import Linear, Parametric
from skuot.potentials.quadratic import LinearMap
from skuot.solvers.entropic.reweighting import RoughFit
from skuot.solvers.gaussian import shrunk_gaussian_map
from skuot.solvers.problem import Problem, Side

# The p-values at which the map starts to move points, and moves them all the way.
_LEVELS = np.array([0.05, 0.002])
# As a share of the variance, noise is harmless up to the first, and matters from the
# second.
_HARMLESS = np.array([0.002, 0.005])
_FEWEST_POINTS, _MOST_ROWS = 8, 2000


def solve_linear(
    problem: Problem, rough: RoughFit, strong_convexity: float, identity: LinearMap
) -> tuple[Parametric, bool]:
    """The potential, and whether it moves points at all.

    ``identity`` is the map that leaves the caller's points where they are.
    """
    source, target = problem.matched(rough.sent, rough.received)
    linear = shrunk_gaussian_map(source, target)
    share = _evidence(source, target, linear, identity)
    tilt = share * linear.tilt + (1 - share) * identity.tilt
    matrix = linear.matrix.affine(share, (1 - share) * identity.matrix.rest)
    # The image of the source's mean stays where it is, even if λ binds.
    stretch = matrix.clip(strong_convexity)
    tilt += (matrix(linear.source_mean[None]) - stretch(linear.source_mean[None]))[0]
    function = Linear(stretch.affine(1.0, -strong_convexity), tilt)
    return Parametric(strong_convexity, function, stretch), share > 0


def _evidence(
    source: Side, target: Side, linear: LinearMap, identity: LinearMap
) -> float:
    """0 if chance explains how far the map moves the source, rising to 1 if it cannot.

    By chance alone, the samples' means and their spreads would differ this much.
    """
    n, m = source.size, target.size
    if min(n, m) < _FEWEST_POINTS:  # Too few to tell what chance does.
        return 1.0
    source, target = source.thinned(_MOST_ROWS), target.thinned(_MOST_ROWS)
    still = identity(source.points)
    images = linear(source.points)
    # The noise is known for the scaled translation alone, so the rest counts for less.
    centred = source.points - linear.source_mean
    before, after = (
        source.weights @ half_squared_norm(c) for c in (centred, linear.matrix(centred))
    )
    scaled = linear.target_mean + np.sqrt(after / (before or 1.0)) * centred
    misses = 2 * half_squared_norm(scaled - still) + half_squared_norm(images - scaled)
    moved = source.weights @ misses
    pooled = np.vstack(
        [still - identity(linear.source_mean[None]), target.points - linear.target_mean]
    )
    shares = np.r_[n * source.weights, m * target.weights] / (n + m)
    squares = 2 * half_squared_norm(pooled)
    if (variance := shares @ squares) < 1e-18:
        return 1.0
    of_spread = shares @ (squares - variance) ** 2 / (4 * variance)
    noise = (variance + of_spread) * (1 / n + 1 / m)
    # Satterthwaite's degrees of freedom, for a sum of unequal squares.
    freedom = (variance + of_spread) ** 2 / (
        _trace_square(pooled, shares) + of_spread**2
    )
    share = np.interp(moved / noise, chdtri(freedom, _LEVELS) / freedom, [0, 1])
    return float(max(share, np.interp(noise / variance, _HARMLESS, [1, 0])))


def _trace_square(points: Array, shares: Array) -> float:
    rows = points * np.sqrt(shares)[:, None]
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return float((gram**2).sum())
