"""Fit the potential of a gradient flow, choosing its smoothness from the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import kmeans_plusplus

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._typing import Array
from skuot.inverse.jko.basis import Basis, Prior, ridge_basis
from skuot.inverse.jko.custom import CustomTerms
from skuot.inverse.jko.diffusion import MomentLoss, Moments
from skuot.inverse.jko.lineages import Growth, Lineages
from skuot.inverse.jko.loss import JKOLoss, Series
from skuot.inverse.jko.potential import Landscape, Terms
from skuot.inverse.jko.selection import Candidate, Probes, Trial, walk
from skuot.inverse.jko.snapshots import count_observations
from skuot.inverse.metric import moments

# In spreads of the data, times √(d / 2). The search stops two after the best.
_BANDWIDTHS = (4.0, 2.0, 1.0, 0.5, 0.25)
_LANDMARKS = 2000
_SUBSTEPS = 10
_PILOT_MARGIN = 30.0
_MOST_ATTEMPTS = 4
_STRAYING = 1.25
_MOST_PULL = 1.0
# The pull towards the data may narrow a population this much, over all of its steps.
_NARROWEST = 0.85


@dataclass(frozen=True)
class Settings:
    """As ``InverseJKO``'s parameters, in the caller's units. None is chosen here."""

    function: Callable[[Array], Any] | None
    degree: int
    n_centres: int
    bandwidth: float | None
    sparse: bool
    alpha: float | None
    diffusion: float | None
    debias: bool
    epsilon: float
    rho: float
    tol: float
    n_steps: int
    random_state: Any
    device: str


class Fit(NamedTuple):
    """A potential, and what is known of its quality."""

    landscape: Landscape
    alpha: float
    error: float
    trial: Trial
    probes: Probes


class Option(NamedTuple):
    """A candidate, and the loss whose expansion gave it."""

    loss: JKOLoss | MomentLoss
    guess: Candidate


def fit_landscape(
    samples: Sequence[Sample],
    times: Array,
    lineages: Lineages,
    growth: Sequence[Growth],
    settings: Settings,
    progress: Progress,
) -> Fit:
    """The best potential by the criterion, among those whose steps are sound."""
    probes = Probes(samples, times, growth)
    search = Search(samples, times, probes, settings, progress)
    options = search.options(lineages)
    if settings.alpha is not None:
        sound = (o for o in options if len(options) > 1 and search.trial(o).sound)
        return search.finish(next(sound, options[0]))
    fits = []
    for option in islice(search.attempts(options), _MOST_ATTEMPTS):
        fit = search.finish(option)
        if progress.left <= 0:
            return fit
        if fit.trial.sound and fit.error <= settings.tol:
            fits.append(fit)
            # One that lands wide of the data gets a single rival.
            close, fair = (
                fit.trial.gap < _STRAYING,
                probes.explained(fit.trial.distance),
            )
            if close or not fair or len(fits) > 1:
                break
    if not any(probes.explained(fit.trial.distance) for fit in fits):
        fits.extend(search.cautious(options))
    return min(fits, key=lambda fit: fit.trial.distance)


class Search:
    """The snapshots in coordinates of unit spread, and the fits tried on them."""

    def __init__(
        self,
        samples: Sequence[Sample],
        times: Array,
        probes: Probes,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._probes, self._settings, self._progress = probes, settings, progress
        self._times, self._tau = times, np.diff(times).mean()
        # A flow that diffuses shows V at the first snapshot too.
        seen = samples[settings.diffusion == 0 :]
        pooled = Sample.of(
            np.vstack([sample.points for sample in seen]),
            np.concatenate([sample.weights for sample in seen]),
        )
        self._centre, variances = moments(pooled)
        self._scale = float(np.sqrt(variances.mean()))
        if settings.sparse and not (settings.n_centres or settings.function):
            self._centre *= 0  # Which monomials are zero depends on the origin.
        self._points = (pooled.points - self._centre) / self._scale
        self._weights = pooled.weights
        self._samples = [
            replace(s, points=(s.points - self._centre) / self._scale) for s in samples
        ]
        self._landmarks = self._points[:: -(-len(self._points) // _LANDMARKS)].copy()
        self._trials: dict[tuple[int, float, float], Trial] = {}

    def _centres(self, count: int) -> Array:
        if not (count := min(count, len(self._points))):
            return self._points[:0].copy()
        return kmeans_plusplus(
            self._points,
            count,
            sample_weight=self._weights,
            random_state=self._settings.random_state,
            n_local_trials=1,
        )[0]

    def _bases(self, prior: Prior) -> Iterator[Basis]:
        """One for each bandwidth, the widest first."""
        settings, points, weights = self._settings, self._points, self._weights
        if settings.function is not None:
            frame = self._centre, self._scale
            yield Basis.plain(
                CustomTerms.of(settings.function, *frame, points, weights)
            )
            return
        centres = self._centres(settings.n_centres)
        widths = [width * np.sqrt(points.shape[1] / 2) for width in _BANDWIDTHS]
        if settings.bandwidth is not None:
            widths = [settings.bandwidth / self._scale]
        elif settings.sparse or not len(centres):
            widths = widths[1:2]  # Wider bumps only act together.
        for width in widths:
            terms = Terms.of(settings.degree, centres, width)
            if settings.sparse:
                yield Basis.plain(terms)._replace(n_bumps=len(centres))
            else:
                yield ridge_basis(terms, points, prior)

    def _losses(self, lineages: Lineages) -> Iterator[JKOLoss | MomentLoss]:
        settings, unit = self._settings, self._scale**2
        prior = Prior.flat(self._points, self._weights)
        if settings.diffusion != 0:
            tests = Moments(self._samples, self._times, lineages)
            given = settings.diffusion and settings.diffusion * self._tau / unit
            for basis in self._bases(prior):
                yield MomentLoss(tests, basis, given, self._progress)
            return
        series = Series(
            self._samples,
            self._times,
            lineages,
            epsilon=settings.epsilon / unit,
            rho=settings.rho / unit,
            debias=settings.debias,
            device=settings.device,
        )
        ridge = not (settings.sparse or settings.function or settings.alpha == 0)
        if ridge and settings.debias and settings.degree > 1:
            prior = series.adopt_prior()
        anchor = series.balance(self._progress)
        for k, basis in enumerate(self._bases(prior)):
            if not k and settings.alpha is None:
                # The loss is bounded in each point's miss, and an expansion is not. One
                # about the balanced plans would chase the tails, so start again nearer.
                loss = JKOLoss(series, basis, anchor)
                path = self._walk(loss)
                best = min(path, key=lambda fit: fit.criterion)
                enough = best.criterion + _PILOT_MARGIN * best.chance
                pilot = next(fit for fit in path if fit.criterion <= enough)
                anchor = loss.anchor(pilot, self._progress)
            yield JKOLoss(series, basis, anchor)

    def _walk(self, loss: JKOLoss | MomentLoss) -> list[Candidate]:
        size = float(np.mean([count_observations(s.weights) for s in self._samples]))
        alpha, sparse = self._settings.alpha, self._settings.sparse
        return walk(loss.expansion, loss.basis, alpha, sparse, size)

    def options(self, lineages: Lineages) -> list[Option]:
        """The best first. A narrower bandwidth must gain more than chance would."""
        ranked: list[tuple[float, Option]] = []
        least, idle = np.inf, 0
        for loss in self._losses(lineages):
            path = self._walk(loss)
            ranks = [fit.criterion + bool(ranked) * fit.chance for fit in path]
            ranked += [
                (r, Option(loss, fit)) for r, fit in zip(ranks, path, strict=True)
            ]
            idle = 0 if min(ranks) < least else idle + 1
            least = least if idle else min(fit.criterion for fit in path)
            if idle == 2:
                break
        return [option for _, option in sorted(ranked, key=lambda pair: pair[0])]

    def _expand(self, loss: JKOLoss | MomentLoss, coef: Array) -> Array:
        """The terms' coefficients. Unless alpha is given, they match the means too."""
        settings, terms = self._settings, loss.basis.terms
        coef = loss.basis.origin + coef @ loss.basis.transform
        tuned = settings.alpha is None and settings.debias and not settings.sparse
        if tuned and isinstance(loss, JKOLoss) and isinstance(terms, Terms):
            coef[: len(self._centre)] += loss.series.missed_drift(terms.surface(coef))
        return coef

    def _landscape(
        self, basis: Basis, coef: Array, diffusion: float = 0.0
    ) -> Landscape:
        """From the terms' coefficients for the mean step."""
        coef = coef / self._tau
        return Landscape(
            terms=basis.terms,
            coef=coef,
            centre=self._centre,
            scale=self._scale,
            landmarks=self._landmarks,
            heights=basis.terms.surface(coef).evaluate(self._landmarks)[0],
            diffusion=diffusion * self._scale**2 / self._tau,
            span=np.inf if self._settings.diffusion == 0 else self._tau / _SUBSTEPS,
        )

    def trial(self, option: Option) -> Trial:
        """Of the expansion's minimum, which is near the loss's own."""
        key = id(option.loss), option.guess.alpha, option.guess.pull
        if key not in self._trials:
            landscape = self._landscape(
                option.loss.basis, self._expand(option.loss, option.guess.coef)
            )
            self._trials[key] = self._probes.trial(landscape)
        return self._trials[key]

    def attempts(self, options: list[Option]) -> Iterator[Option]:
        """Those worth finishing, in order. After each, only clearly smoother ones."""
        settings, left = self._settings, options
        while left:
            option = left[0]
            if settings.diffusion != 0:
                yield option
            elif self._plausible(option, options):
                if settings.debias and not settings.sparse:
                    yield from self._closer(option, options)
                yield option
            left = [
                other
                for other in left[1:]
                if other.loss is not option.loss
                or other.guess.freedom < 0.8 * option.guess.freedom
            ]

    def cautious(self, options: list[Option]) -> Iterator[Fit]:
        """Sound fits among no drift, a constant one, and fractions of smooth fits."""
        loss = max(
            options, key=lambda o: getattr(o.loss.basis.terms, "bandwidth", 0)
        ).loss
        basis, diffusion = loss.basis, 0.0
        zero = Candidate(np.inf, np.zeros(len(basis.ridge)), 0.0, 0.0, 0.0)
        if isinstance(loss, MomentLoss):
            diffusion = loss.solve(zero, self._settings.tol, self._progress)[0][-1]
        flat = self._landscape(basis, np.zeros(basis.terms.size), diffusion)
        yield Fit(flat, np.inf, 0.0, self._probes.trial(flat), self._probes)
        path = sorted(
            (o.guess for o in options if o.loss is loss), key=lambda g: -g.alpha
        )
        choices = [
            (g.alpha, self._expand(loss, g.coef)) for g in path[:: -(-len(path) // 4)]
        ]
        if isinstance(basis.terms, Terms):
            drift = np.zeros(basis.terms.size)
            drift[: len(self._centre)] = -self._probes.shift / self._scale
            choices.append((np.inf, drift))
        for (alpha, coef), fraction in product(choices, (1.0, 0.5, 0.25)):
            landscape = self._landscape(basis, fraction * coef, diffusion)
            if (trial := self._probes.trial(landscape)).sound:
                yield Fit(landscape, alpha, 0.0, trial, self._probes)

    def _plausible(self, option: Option, options: list[Option]) -> bool:
        """Whether its steps are sound, and about as near the data as a plain fit's."""
        trial = self.trial(option)
        if not trial.sound or trial.gap < _STRAYING:
            return trial.sound
        plain = (o for o in options if o.loss is option.loss and o.guess.alpha == 1)
        return trial.gap <= _STRAYING * self.trial(next(plain, option)).gap

    def _closer(self, option: Option, options: list[Option]) -> Iterator[Option]:
        """A fit whose steps end nearer the data, if this one's clearly miss them.

        The criterion forgives fine detail, so first each bandwidth is tried with about
        twice the freedom. Then p is taken more than once, which draws points to where
        the data are dense.
        """
        error = self._probes.gap_error
        # A gap goes as the density to the power -1 / d.
        if self.trial(option).gap <= 1 + max(2 * error, 0.25 / len(self._centre)):
            return
        freer = [
            min(path, key=lambda o: abs(o.guess.freedom - 2 * option.guess.freedom))
            for loss in dict.fromkeys(o.loss for o in options)
            if (path := [o for o in options if o.loss is loss])
        ]
        freer = [o for o in freer if o.guess.freedom > 1.2 * option.guess.freedom]
        sound = (o for o in freer if self.trial(o).sound)
        best = min(sound, key=lambda o: self.trial(o).gap, default=option)
        if self.trial(best).gap > self.trial(option).gap - error:
            best = option
        if self.trial(best).gap > 1 + error:
            best = self._pulled(best)
        if best is not option:
            yield best

    def _pulled(self, option: Option) -> Option:
        """With the pull that closes the gap, so far as the spread allows."""
        loss, guess = option
        near, far = (
            self.trial(option),
            self.trial(Option(loss, guess.pulled(_MOST_PULL))),
        )
        if not (far.gap < near.gap and far.spread < near.spread):
            return option
        least = _NARROWEST ** (1 / max(self._settings.n_steps, 3))
        share = min(
            (near.gap - 1) / (near.gap - far.gap),
            (near.spread - least) / (near.spread - far.spread),
        )
        pulled = Option(loss, guess.pulled(_MOST_PULL * min(share, 1.0)))
        return pulled if share > 0 and self.trial(pulled).sound else option

    def finish(self, option: Option) -> Fit:
        """Minimise the loss itself, from the expansion's minimum."""
        (loss, guess), tol = option, self._settings.tol
        if isinstance(loss, MomentLoss):
            point, error = loss.solve(guess, tol, self._progress)
            coef, diffusion = point[:-1], point[-1]
        else:
            result = loss.solve(guess, tol, self._progress)
            coef, diffusion, error = result.coef, 0.0, result.residual
        landscape = self._landscape(loss.basis, self._expand(loss, coef), diffusion)
        trial = self._probes.trial(landscape)
        return Fit(landscape, guess.alpha, error, trial, self._probes)
