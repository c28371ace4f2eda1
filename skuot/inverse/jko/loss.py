"""A series of snapshots, and its loss in the coefficients of a potential."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._typing import Array
from skuot.inverse.jko.basis import Basis, Prior
from skuot.inverse.jko.debiasing import FixedKernel, power, self_potential, stretch
from skuot.inverse.jko.kernels import CompiledPotential
from skuot.inverse.jko.lineages import Lineages, lineage_variances
from skuot.inverse.jko.selection import Candidate, Expansion
from skuot.inverse.jko.snapshots import count_observations, covariance
from skuot.inverse.loss import Loss, Market, Population, State
from skuot.inverse.metric import Gram, Metric
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import Sista
from skuot.pairwise import softmax_rows
from skuot.pairwise.products import half_squared_norm
from skuot.penalties import GroupNorm, Penalty

_TIGHTEST = 0.01
_FIRMNESS, _FIRMEST = 0.01, 1e6
_ROUGH = 1e-3
_MOST_BALANCING, _MOST_PILOTING = 200, 40


class Passage(NamedTuple):
    """One lineage during one step, with each end centred on its own mean."""

    step: int
    rows: Array
    columns: Array
    x: Array
    a: Array
    y: Array
    b: Array
    shift: Array
    """From the one mean to the other."""
    epsilon: float
    offsets: Array
    """The known part of the cost over ε, at each later point."""
    blur: Array
    """p over ε, which the offsets have had taken out."""
    start: Array
    """The potential at which the step only shifts and stretches."""
    stretch: Array
    """The Gaussian map from y to x."""


class Anchor(NamedTuple):
    """A potential about which to expand the loss, and its plans."""

    state: State
    costs: list[Array]
    """τV over ε at each passage's later points."""
    potentials: list[Array]
    """Theirs, which makes up for what V misses."""


class Series:
    """Consecutive snapshots in scaled coordinates, and the steps between them.

    Steps are in units of their mean, so the unknown is that mean times V.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        times: Array,
        lineages: Lineages,
        *,
        epsilon: float,
        rho: float,
        debias: bool,
        device: str,
    ) -> None:
        self.samples, self.steps = samples, np.diff(times) / np.diff(times).mean()
        self.epsilon, self.rho, self.device = epsilon, rho, device
        self.counts = [
            s.weights * (count_observations(s.weights) / s.weights.sum())
            for s in samples
        ]
        self.passages = []
        for k, pairs in enumerate(lineages):
            # A tight lineage gets a small ε, and so counts as much as a wide one.
            variances, shares = lineage_variances(samples[k], samples[k + 1], pairs)
            ratios = np.maximum(variances / (shares @ variances or 1.0), _TIGHTEST)
            for (rows, columns), ratio in zip(
                pairs, ratios / (shares @ ratios), strict=True
            ):
                self.passages.append(
                    self._passage(k, rows, columns, epsilon * ratio, debias)
                )
        sizes = [
            (
                self.counts[p.step][p.rows].sum(),
                self.counts[p.step + 1][p.columns].sum(),
            )
            for p in self.passages
        ]
        precision = 1 / (1 / np.array(sizes)).sum(axis=1)
        self.importance = precision / precision.sum()
        """Each passage's share of the loss: the precision of its mean displacement."""

    def _passage(
        self, step: int, rows: Array, columns: Array, epsilon: float, debias: bool
    ) -> Passage:
        earlier, later = self.samples[step : step + 2]
        x, u = earlier.points[rows], earlier.weights[rows]
        y, v = later.points[columns], later.weights[columns]
        a, b = u / u.sum(), v / v.sum()
        before, after = a @ x, b @ y
        x, y = x - before, y - after
        # The first term is what centring the snapshots apart takes out of the cost.
        offsets = (y @ (after - before) + half_squared_norm(y)) / epsilon
        ratio, shape = stretch(x, u, y, v)
        copy = y @ power(ratio * shape, 0.5)
        start = self_potential(copy, v, epsilon, self.device)
        blur = debias * (half_squared_norm(copy) / epsilon + start)
        return Passage(
            step=step,
            rows=rows,
            columns=columns,
            x=x,
            a=a,
            y=y,
            b=b,
            shift=after - before,
            epsilon=epsilon,
            offsets=offsets - blur,
            blur=blur,
            start=start,
            stretch=ratio * shape,
        )

    def adopt_prior(self) -> Prior:
        """Add to each cost the quadratic that best gives the means and covariances."""
        d, total = self.passages[0].x.shape[1], 0.0
        (spread, change), (mean, drift) = np.zeros((2, d, d)), np.zeros((2, d))
        for p, weight in zip(self.passages, self.importance, strict=True):
            tau, later = self.steps[p.step], self.samples[p.step + 1]
            weight *= tau**2 * self.epsilon / p.epsilon
            own, centre = weight * covariance(p.y.T, p.b), p.b @ later.points[p.columns]
            spread += own
            change += (p.stretch - np.eye(d)) @ own / tau
            mean += weight * centre
            drift -= weight * p.shift / tau
            total += weight
        variances, axes = np.linalg.eigh(spread / total)
        variances = np.maximum(variances, 1e-8 * max(variances[-1], 1e-8))
        # Least squares in the displacements is a Lyapunov equation.
        change = axes.T @ (change + change.T) @ axes / total
        values, vectors = np.linalg.eigh(change / np.add.outer(variances, variances))
        # Even the longest step must have a minimum.
        least = min(1, *(np.linalg.eigvalsh(p.stretch)[0] for p in self.passages))
        values, vectors = (
            np.maximum(values, (least - 1) / self.steps.max()),
            axes @ vectors,
        )
        hessian = (vectors * values) @ vectors.T
        firmness = np.minimum(_FIRMNESS * (self.epsilon / variances) ** 2, _FIRMEST)
        prior = Prior(
            hessian,
            (drift - hessian @ mean) / total,
            axes.T[::-1],
            variances[::-1],
            firmness[::-1],
        )
        for k, p in enumerate(self.passages):
            costs = prior(self.samples[p.step + 1].points[p.columns])
            offsets = p.offsets + costs * (self.steps[p.step] / p.epsilon)
            self.passages[k] = p._replace(offsets=offsets - offsets @ p.b)
        return prior

    def missed_drift(self, surface: CompiledPotential) -> Array:
        """The constant that ∇V lacks to give the lineages' means."""
        slopes = [surface.evaluate(sample.points)[1] for sample in self.samples[1:]]
        misses, weights = [], []
        for p, weight in zip(self.passages, self.importance, strict=True):
            tau = self.steps[p.step]
            misses.append(-p.shift / tau - p.b @ slopes[p.step][p.columns])
            weights.append(weight * tau**2 / p.epsilon)
        return np.average(misses, axis=0, weights=weights)

    def market(
        self, passage: Passage, offsets: Array, effects: Array, softness: float
    ) -> Market:
        """The passage at these costs, with ``rho`` equal to ``softness`` times ε."""
        u = passage.x / passage.epsilon
        kernel = FixedKernel(u, passage.y, offsets, effects, self.device)
        sides = Population(passage.a), Population(passage.b, softness)
        return Market(kernel, *sides, effects @ passage.b)

    def balance(self, progress: Progress) -> Anchor:
        """Roughly, the plans that reach each later snapshot exactly."""
        markets = [
            self.market(p, -p.start, np.empty((0, len(p.b))), np.inf)
            for p in self.passages
        ]
        loss = Loss(markets, Metric(), self.importance.tolist())
        budget = Progress(min(_MOST_BALANCING, progress.left), progress.record)
        state = Sista(loss).solve(None, _ROUGH, budget).state
        costs = [
            -h - p.start - p.offsets
            for h, p in zip(self.split(state), self.passages, strict=True)
        ]
        return Anchor(state, costs, [0 * cost for cost in costs])

    def split(self, state: State) -> list[Array]:
        """The potential of each passage's later points."""
        ends = np.cumsum([len(passage.b) for passage in self.passages])
        return np.split(state.potentials, ends[:-1])


class JKOLoss:
    """The loss of a series over ε, in the coefficients of a basis."""

    def __init__(self, series: Series, basis: Basis, anchor: Anchor) -> None:
        self.series, self.basis, self._anchor = series, basis, anchor
        self._softness = series.rho / series.epsilon
        features = [basis.features(sample.points) for sample in series.samples[1:]]
        self._effects, self._curvature = [], np.zeros((len(basis.ridge) + 2,) * 2)
        for passage, weight, costs in zip(
            series.passages, series.importance, anchor.costs, strict=True
        ):
            own = features[passage.step][:, passage.columns]
            own = (own - own[:, :1]) * (series.steps[passage.step] / passage.epsilon)
            # The pull and the anchor are two more features, of known coefficients.
            effects = np.vstack([own, -passage.blur, -costs])
            effects -= (effects @ passage.b)[:, None]
            self._effects.append(effects)
            self._curvature += weight / self._softness * covariance(effects, passage.b)
        self.expansion, self._within = self._expand()

    def anchor(self, guess: Candidate, progress: Progress) -> Anchor:
        """At a rough minimum under the candidate's penalty."""
        budget = Progress(min(_MOST_PILOTING, progress.left), progress.record)
        state = self.solve(guess, _ROUGH, budget).state
        if any(
            np.abs(dual.asked - p.b).sum() > 1
            for dual, p in zip(state.duals, self.series.passages, strict=True)
        ):
            return self._anchor  # Such a plan has lost sight of most of the points.
        costs = [state.coef @ effects[:-2] for effects in self._effects]
        return Anchor(state, costs, self.series.split(state))

    def loss(self, ridge: Array, pull: float = 0.0) -> Loss:
        """With Σ ridge θ² / 2 added, and p taken 1 + ``pull`` times."""
        series, ridge, markets = self.series, ridge / self.series.epsilon, []
        for passage, effects in zip(series.passages, self._effects, strict=True):
            offsets = passage.offsets - pull * passage.blur
            markets.append(
                series.market(passage, offsets, effects[:-2], self._softness)
            )
        metric = Metric(Gram(self._within[:-2, :-2] + np.diag(ridge)))
        return Loss(markets, metric, series.importance.tolist(), ridge)

    def solve(self, guess: Candidate, tol: float, progress: Progress) -> SolverResult:
        """The minimum of the loss itself, under the candidate's penalty."""
        potentials, alpha, penalty = [], guess.alpha, None
        for h, effects in zip(self._anchor.potentials, self._effects, strict=True):
            # Potentials make up for part of a small change of cost.
            change = np.r_[guess.coef, guess.pull, 1] @ effects
            kept = np.clip(change * self._softness / (1 + self._softness), -1, 1)
            potentials.append(h + kept)
        ridge = alpha * self.basis.ridge + self.basis.floor
        if guess.l1 is not None and alpha:
            norm, ridge = GroupNorm.of(np.arange(len(ridge))), 0 * ridge
            penalty = Penalty(norm, alpha / self.series.epsilon, guess.l1)
        start = np.concatenate([*potentials, guess.coef])
        return Sista(self.loss(ridge, guess.pull), start).solve(penalty, tol, progress)

    def _expand(self) -> tuple[Expansion, Array]:
        """The expansion about the anchor, and the Hessian at fixed potentials.

        The potentials are taken to respond only within the span of the features.
        """
        series, within = self.series, np.zeros_like(self._curvature)
        gradient = np.zeros(len(within))
        influences = [np.zeros((len(within), len(c))) for c in series.counts]
        for passage, weight, effects, h, dual in zip(
            series.passages,
            series.importance,
            self._effects,
            self._anchor.potentials,
            self._anchor.state.duals,
            strict=True,
        ):
            u, k = passage.x / passage.epsilon, passage.step
            bias = np.log(passage.b) + h - passage.offsets + effects[-1]
            leaving = softmax_rows(u, passage.y, bias, effects.T, device=series.device)[
                1
            ].T
            within += weight * (
                covariance(effects, dual.sums.columns) - covariance(leaving, passage.a)
            )
            gradient += weight * series.epsilon * effects @ (passage.b - dual.asked)
            # A point counts once as it arrives, and with the other sign where it goes.
            leaving -= (leaving @ passage.a)[:, None]
            for j, rows, part in (
                (k, passage.rows, -leaving),
                (k + 1, passage.columns, effects),
            ):
                influences[j][:, rows] += part * (weight / series.counts[j][rows].sum())
        noise = np.zeros_like(within)
        for influence, counts in zip(influences, series.counts, strict=True):
            influence *= np.sqrt(counts)
            noise += influence @ influence.T
        # A soft marginal forgives fine detail.
        inverse = Gram(self._curvature + within).inverse
        damping = series.epsilon * self._curvature @ inverse
        hessian = damping @ within
        hessian, noise = (hessian + hessian.T) / 2, damping @ noise @ damping.T
        return Expansion(
            hessian=hessian[:-2, :-2],
            slope=hessian[-1, :-2] + gradient[:-2],
            noise=noise[:-2, :-2],
            pull=hessian[-2, :-2],
        ), within + 1e-6 * self._softness * self._curvature
