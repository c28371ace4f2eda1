"""The held-out semi-dual, by which fitted maps are compared."""

import numpy as np

from skuot._typing import Array
from skuot.frame import Frame, Sample, pose
from skuot.potentials.base import Potential
from skuot.potentials.quadratic import gaussian_map
from skuot.solvers.annealing import solve_entropic
from skuot.solvers.progress import Progress

_GAUSSIAN_SHARE = 0.1
_REWEIGHTING_EPSILON = 0.02
# The error of a conjugate's value is at most half the square of this.
_GRADIENT_TOLERANCE = 3e-4


def held_out_score(
    potential: Potential,
    frame: Frame,
    source: Sample,
    target: Sample,
    divergence: str,
    rho: tuple[float, float],
    device: str = "cpu",
) -> float:
    """Minus the balanced semi-dual of 0.9 f + 0.1 f_G, in the caller's cost.

    f_G is the potential of the Gaussian map between the samples. It keeps the
    conjugate finite and, like the weights, is the same for every candidate f.
    """
    a, b = _transported_shares(source, target, divergence, rho, device)
    x, y = frame.source(source.points), frame.target(target.points)
    source_mean, target_mean, matrix = gaussian_map(x, a, y, b)
    own, share = 1 - _GAUSSIAN_SHARE, _GAUSSIAN_SHARE
    linear = target_mean - matrix(source_mean[None])[0]
    gaussian = np.einsum("ij,ij->i", x, matrix(x) / 2 + linear)
    values = own * potential.value(x, device) + share * gaussian
    extra = matrix.affine(share / own, 0.0)
    centres = (y - share * linear) / own
    conjugates = (
        own * potential.conjugate(centres, extra, _GRADIENT_TOLERANCE, device)[0]
    )
    source_term = (a * (frame.source_offsets(x) - values)).sum()
    target_term = (b * (frame.target_offsets(y) - conjugates)).sum()
    strays = 0.0
    if min(rho) < np.inf:
        images = potential.gradient(x, device)
        # The semi-dual weighs squared errors by one over the map's typical stretch.
        stretch = matrix.values.mean()
        strays = _overshoot(images - target_mean, a, y - target_mean, b) / stretch
    return float(frame.unit * (source_term + target_term - strays))


def _overshoot(images: Array, a: Array, y: Array, b: Array) -> float:
    """The cost of bringing centred images back into the ball that holds the target.

    A target that gets almost no mass still has a piece touching the outermost source,
    so new points just beyond that jump to it. The semi-dual charges a jump only its
    length times the point's depth, whereas the map's error is its length squared.
    """
    lengths = np.linalg.norm(y, axis=1)
    radius = np.quantile(lengths, 1 - 0.1 / len(y), weights=b, method="inverted_cdf")
    beyond = np.maximum(np.linalg.norm(images, axis=1) - radius, 0)
    return float((a * beyond**2).sum() / 2)


def _transported_shares(
    source: Sample,
    target: Sample,
    divergence: str,
    rho: tuple[float, float],
    device: str,
) -> tuple[Array, Array]:
    """Each point's share of what an entropic plan between the samples moves.

    The unbalanced semi-dual itself exponentiates f* - q, so one outlier decides it.
    """
    a, b = source.weights, target.weights
    if min(rho) < np.inf:
        _, problem, _ = pose(source, target, divergence, rho)
        plan = solve_entropic(
            problem, _REWEIGHTING_EPSILON, 0.0, 1e-4, Progress(10_000), device=device
        ).plan
        a = (plan @ np.ones((len(b), 1)))[:, 0]
        b = (plan.T @ np.ones((len(a), 1)))[:, 0]
    return a / a.sum(), b / b.sum()
