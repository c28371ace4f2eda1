"""A series of snapshots, and its loss in the coefficients of a potential."""

from collections.abc import Sequence

import numpy as np

from skuot._sample import Sample, effective_size
from skuot._typing import Array
from skuot.inverse.jko.debiasing import FixedKernel, self_potential
from skuot.inverse.jko.potential import Terms
from skuot.inverse.loss import Loss, Market, Population, State
from skuot.inverse.metric import Gram, Metric, moments
from skuot.pairwise import softmax_rows
from skuot.pairwise.products import half_squared_norm


def count_observations(weights: Array) -> float:
    """Their sum if they are counts; if they are shares, the size that is as precise."""
    return float(max(weights.sum(), effective_size(weights)))


class Series:
    """Consecutive snapshots in scaled coordinates, and the steps between them.

    Steps are in units of their mean, so the unknown is that mean times V.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        times: Array,
        epsilon: float,
        rho: float,
        device: str,
    ) -> None:
        self.points = [sample.points for sample in samples]
        self.shares = [sample.weights / sample.weights.sum() for sample in samples]
        self.sizes = np.array(
            [count_observations(sample.weights) for sample in samples]
        )
        self.steps = np.diff(times) / np.diff(times).mean()
        self.epsilon, self.rho, self.device = epsilon, rho, device
        precision = 1 / (1 / self.sizes[1:] + 1 / self.sizes[:-1])
        self.importance = precision / precision.sum()
        """Each step's share of the loss: the precision of its mean displacement."""
        means = [a @ x for x, a in zip(self.points, self.shares, strict=True)]
        self.centred = [x - mean for x, mean in zip(self.points, means, strict=True)]
        spreads = np.sqrt([moments(sample)[1].sum() for sample in samples])
        self.offsets, blurs = [], []
        for k, y in enumerate(self.centred[1:]):
            # The copy is as wide as the earlier snapshot, so that it blurs as much.
            ratio = spreads[k] / spreads[k + 1] or 1.0
            blurs.append(
                self_potential(y, samples[k + 1].weights, epsilon / ratio, device)
            )
            # The first term is what centring the snapshots apart takes out of the cost.
            own = y @ (means[k + 1] - means[k]) + (1 - ratio) * half_squared_norm(y)
            self.offsets.append(own / epsilon - blurs[-1])
        self.start = np.concatenate(blurs)
        """The potentials at which each step only shifts and scales."""


def covariance(features: Array, shares: Array) -> Array:
    """Of (p, n) features."""
    rooted = (features - (features @ shares)[:, None]) * np.sqrt(shares)
    return rooted @ rooted.T


class JKOLoss:
    """The loss of a series over ε, in the coefficients of ``transform @ terms``."""

    def __init__(self, series: Series, terms: Terms, transform: Array) -> None:
        self.series, self.terms, self.transform = series, terms, transform
        self._markets: list[Market] = []
        self._curvature = np.zeros((len(transform), len(transform)))
        epsilon, softness = series.epsilon, series.rho / series.epsilon
        for k, weight in enumerate(series.importance):
            (a, b), (x, y) = series.shares[k : k + 2], series.centred[k : k + 2]
            effects = transform @ terms.features(series.points[k + 1])
            effects -= (effects @ b)[:, None]
            effects *= series.steps[k] / epsilon
            kernel = FixedKernel(x, y, epsilon, series.device)
            later = Population(b, softness, effects, series.offsets[k])
            self._markets.append(
                Market(kernel, Population(a), later, np.zeros(len(effects)))
            )
            self._curvature += weight / softness * covariance(effects, b)

    def loss(self, ridge: Array) -> Loss:
        """With Σ ridge θ² / 2 added, in units of the cost."""
        ridge = ridge / self.series.epsilon
        metric = Metric(Gram(self._curvature + np.diag(ridge)))
        return Loss(self._markets, metric, self.series.importance.tolist(), ridge)

    def start(self, loss: Loss, potentials: Array) -> Array:
        """These potentials, with about the coefficients that suit them."""
        slope, ends = 0.0, np.cumsum([len(b) for b in self.series.shares[1:]])
        for k, h in enumerate(np.split(potentials, ends[:-1])):
            later = self._markets[k].columns
            gradient = later.effects @ (later.shares * (h + later.offsets))
            slope = slope + self.series.importance[k] / later.rho * gradient
        return np.concatenate([potentials, -loss.metric.solve(np.atleast_2d(slope))[0]])

    def sandwich(self, state: State) -> tuple[Array, Array]:
        """About the loss's Hessian, and its gradient's covariance over fresh snapshots.

        Both are in units of the cost. The potentials are taken to respond only within
        the span of the features.
        """
        series, arriving = self.series, np.zeros((1, 1))
        within, noise = np.zeros((2, *self._curvature.shape))
        for k, dual in enumerate(state.duals):
            effects, weight = self._markets[k].columns.effects, series.importance[k]
            u, y, a = (
                series.centred[k] / series.epsilon,
                series.centred[k + 1],
                series.shares[k],
            )
            leaving = softmax_rows(
                u, y, dual.column_bias, effects.T, device=series.device
            )[1].T
            within += weight * (
                covariance(effects, dual.sums.columns) - covariance(leaving, a)
            )
            # A point counts once as it arrives, and with the other sign where it goes.
            noise += covariance(arriving - weight * leaving, a) / series.sizes[k]
            arriving = weight * effects
        noise += covariance(arriving, series.shares[-1]) / series.sizes[-1]
        # A soft marginal forgives fine detail.
        damping = (
            series.epsilon * self._curvature @ Gram(self._curvature + within).inverse
        )
        hessian = damping @ within
        return (hessian + hessian.T) / 2, damping @ noise @ damping.T
