"""The held-out semi-dual, by which fitted maps are compared."""

import numpy as np

from skuot._sample import Sample
from skuot._typing import Array
from skuot.potentials.base import Potential
from skuot.potentials.quadratic import gaussian_map
from skuot.solvers.entropic.reweighting import entropic_masses
from skuot.solvers.folds import HeldOutMean
from skuot.solvers.frame import Frame, pose

_GAUSSIAN_SHARE = 0.1
# The error of a conjugate's value is at most half the square of this.
_GRADIENT_TOLERANCE = 3e-4


class HeldOut:
    """Scores potentials on samples x and y in a frame, with shares a and b.

    The score is minus the balanced semi-dual of 0.9 f + 0.1 f_G, in the caller's cost.
    f_G is the potential of the Gaussian map between the samples. It keeps the conjugate
    finite and, like the shares, is the same for every candidate f.
    """

    def __init__(
        self, frame: Frame, x: Array, a: Array, y: Array, b: Array, balanced: bool
    ) -> None:
        self.frame, self.samples, self.balanced = frame, (x, a, y, b), balanced
        source_mean, self.target_mean, self.matrix = gaussian_map(x, a, y, b)
        self.linear = self.target_mean - self.matrix(source_mean[None])[0]

    def score(self, potential: Potential, device: str = "cpu") -> HeldOutMean:
        """Higher is better."""
        (x, a, y, b), frame, matrix = self.samples, self.frame, self.matrix
        own, share = 1 - _GAUSSIAN_SHARE, _GAUSSIAN_SHARE
        gaussian = np.einsum("ij,ij->i", x, matrix(x) / 2 + self.linear)
        values = own * potential.value(x, device) + share * gaussian
        extra, centres = (
            matrix.affine(share / own, 0.0),
            (y - share * self.linear) / own,
        )
        conjugates = potential.conjugate(centres, extra, _GRADIENT_TOLERANCE, device)[0]
        if not self.balanced:
            # The semi-dual weighs squared errors by one over the map's typical stretch.
            values += (
                self._overshoot(potential.gradient(x, device)) / matrix.values.mean()
            )
        return HeldOutMean.of(
            (frame.unit * (frame.source_offsets(x) - values), a),
            (frame.unit * (frame.target_offsets(y) - own * conjugates), b),
        )

    def _overshoot(self, images: Array) -> Array:
        """The cost of bringing each image back into the ball that holds the target.

        A target that gets almost no mass still has a piece touching the outermost
        source, so new points just beyond that jump to it. The semi-dual charges a jump
        only its length times the point's depth, whereas the map's error is its square.
        """
        y, b = self.samples[2:]
        lengths = np.linalg.norm(y - self.target_mean, axis=1)
        radius = np.quantile(
            lengths, 1 - 0.1 / len(y), weights=b, method="inverted_cdf"
        )
        beyond = np.linalg.norm(images - self.target_mean, axis=1) - radius
        return np.maximum(beyond, 0) ** 2 / 2


def held_out_score(
    potential: Potential,
    frame: Frame,
    source: Sample,
    target: Sample,
    divergence: str,
    rho: tuple[float, float],
    device: str = "cpu",
) -> float:
    """The score on the caller's samples.

    The unbalanced semi-dual exponentiates f* - q, so one outlier would decide it.
    Instead each point counts for its share of an entropic plan between the samples.
    """
    a, b, balanced = source.weights, target.weights, min(rho) == np.inf
    if not balanced:
        a, b = entropic_masses(pose(source, target, divergence, rho)[1], device)
    x, y = frame.source(source.points), frame.target(target.points)
    return HeldOut(frame, x, a, y, b, balanced).score(potential, device).value
