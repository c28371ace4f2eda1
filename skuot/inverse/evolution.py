"""A series of snapshots, and the potential whose proximal steps best explain it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skuot._typing import Array
from skuot.frame import Sample
from skuot.inverse.landscapes import Terms
from skuot.inverse.loss import Loss, Market, State
from skuot.inverse.metric import Gram, Metric
from skuot.inverse.snapshots import self_potential, step_market
from skuot.pairwise import softmax_rows

_CHUNK = 2048


@dataclass(frozen=True)
class Series:
    """Consecutive snapshots in scaled coordinates, and the steps between them.

    Steps are in units of their mean, so the unknown is that mean times V.
    """

    points: Sequence[Array]
    weights: Sequence[Array]
    steps: Array

    @classmethod
    def of(
        cls, samples: Sequence[Sample], times: Array, centre: Array, scale: float
    ) -> "Series":
        """Scale them."""
        points = [(sample.points - centre) / scale for sample in samples]
        steps = np.diff(times)
        return cls(points, [sample.weights for sample in samples], steps / steps.mean())

    @cached_property
    def shares(self) -> list[Array]:
        """Each snapshot's weights, scaled to sum to one."""
        return [weights / weights.sum() for weights in self.weights]

    @cached_property
    def sizes(self) -> Array:
        """The effective number of points in each snapshot."""
        return np.array(
            [
                max(w.sum(), 1 / (s @ s))
                for w, s in zip(self.weights, self.shares, strict=True)
            ]
        )

    @cached_property
    def importance(self) -> Array:
        """Each step's share of the loss: the precision of its mean displacement."""
        precision = 1 / (1 / self.sizes[1:] + 1 / self.sizes[:-1])
        return precision / precision.sum()


def covariance(features: Array, shares: Array) -> Array:
    """Of (p, n) features."""
    rooted = (features - (features @ shares)[:, None]) * np.sqrt(shares)
    return rooted @ rooted.T


class Evolution:
    """The loss of a series in the coefficients of ``transform @ terms``, over ε."""

    def __init__(
        self,
        series: Series,
        terms: Terms,
        transform: Array,
        epsilon: float,
        rho: float,
        tol: float,
        device: str,
    ) -> None:
        self.series, self._terms, self._transform = series, terms, transform
        self._epsilon, self._rho, self._device = epsilon, rho, device
        self._markets: list[Market] = []
        self._centred = [
            x - a @ x for x, a in zip(series.points, series.shares, strict=True)
        ]
        self._curvature = np.zeros((len(transform),) * 2)
        self._blurs, self._slope = [], np.zeros(len(transform))
        for k, weight in enumerate(series.importance):
            a, b = series.shares[k : k + 2]
            x, y = self._centred[k : k + 2]
            blur = self_potential(y, b, epsilon, tol, device)
            # What centring the two snapshots apart took out of the cost.
            drift = y @ (b @ series.points[k + 1] - a @ series.points[k]) / epsilon
            effects = series.steps[k] / epsilon * self.features(k + 1)
            market = step_market(
                (x, a), (y, b), effects, drift - blur, epsilon, rho, device
            )
            self._curvature += weight * epsilon / rho * covariance(effects, b)
            self._slope += weight * epsilon / rho * market.columns.effects @ (b * drift)
            self._markets.append(market)
            self._blurs.append(blur)

    def features(self, snapshot: int) -> Array:
        """Of that snapshot's points, as rows."""
        return self._transform @ self._terms.features(self.series.points[snapshot])

    def loss(self, ridge: Array) -> Loss:
        """With Σ ridge θ² / 2 added, in units of the cost."""
        metric = Metric(Gram(self._curvature + np.diag(ridge / self._epsilon)))
        return Loss(
            self._markets,
            metric,
            self.series.importance.tolist(),
            ridge / self._epsilon,
        )

    def start(self, loss: Loss) -> Array:
        """The point at which each step only moves the mean."""
        return np.concatenate([*self._blurs, -loss.metric.solve(self._slope[None])[0]])

    def information(self) -> Array:
        """About the Hessian of the loss: the mean square of the step it predicts."""
        series, size = self.series, self._terms.size
        dirichlet = np.zeros((size, size))
        for k, weight in enumerate(series.importance * series.steps**2):
            for start in range(0, len(series.points[k + 1]), _CHUNK):
                y, b = (
                    side[k + 1][start : start + _CHUNK]
                    for side in (series.points, series.shares)
                )
                for axis in range(y.shape[1]):
                    rooted = self._terms.slopes(y, axis) * np.sqrt(weight * b)
                    dirichlet += rooted @ rooted.T
        return self._transform @ dirichlet @ self._transform.T

    def noise(self, state: State) -> Array:
        """About the covariance of the loss's gradient over fresh snapshots.

        A point counts once as it arrives and once, with the other sign, where it goes.
        """
        series, total = self.series, np.zeros_like(self._curvature)
        factors, arriving = series.importance * series.steps, 0.0
        for k, clearing in enumerate(state.clearings):
            features, (x, y) = self.features(k + 1), self._centred[k : k + 2]
            bias = clearing.column_bias
            leaving = softmax_rows(
                x / self._epsilon, y, bias, features.T, device=self._device
            )[1]
            total += (
                covariance(arriving - factors[k] * leaving.T, series.shares[k])
                / series.sizes[k]
            )
            arriving = factors[k] * features
        return (
            total
            + covariance(np.asarray(arriving), series.shares[-1]) / series.sizes[-1]
        )
