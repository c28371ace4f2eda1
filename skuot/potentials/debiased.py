"""An entropic potential, corrected for its blur and shrunk toward a quadratic."""

from dataclasses import dataclass
from functools import partial

from skuot._typing import Array
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.potentials.parametric import Linear, climb_to_conjugate
from skuot.potentials.quadratic import Quadratic

_MOST_PASSES = 60


@dataclass(frozen=True)
class Debiased:
    """f = l + share (entropic - l) + correction (l - blurred).

    l is the potential of a linear map, and ``blurred`` is what Sinkhorn makes of that
    same map. f need not be convex, so ``conjugate`` finds a local maximum.
    """

    entropic: LogSumExp
    linear: Linear
    blurred: LogSumExp
    share: float
    correction: float

    def _evaluate(self, x: Array, device: str) -> tuple[Array, Array]:
        values, gradients = self.linear(x)
        weight = 1 - self.share + self.correction
        values, gradients = weight * values, weight * gradients
        for weight, part in (
            (self.share, self.entropic),
            (-self.correction, self.blurred),
        ):
            if weight:
                own = part.value_and_gradient(x, device)
                values += weight * own[0]
                gradients += weight * own[1]
        return values, gradients

    def value(self, x: Array, device: str = "cpu") -> Array:
        return self._evaluate(x, device)[0]

    def gradient(self, x: Array, device: str = "cpu") -> Array:
        return self._evaluate(x, device)[1]

    def average(self, x: Array, values: Array, device: str = "cpu") -> Array:
        return self.entropic.average(x, values, device)

    def conjugate(
        self, y: Array, extra: Quadratic, tolerance: float = 1e-10, device: str = "cpu"
    ) -> tuple[Array, Array]:
        function, stretch = partial(self._evaluate, device=device), self.linear.matrix
        hessian = stretch.plus(extra)
        start = hessian.power(-1.0)(y - self.linear.tilt)
        return climb_to_conjugate(
            function, extra, hessian, y, start, tolerance, _MOST_PASSES
        )[:2]
