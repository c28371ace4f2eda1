"""Fit the potential of a gradient flow, choosing its smoothness from the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from sklearn.cluster import kmeans_plusplus

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._typing import Array
from skuot.inverse.jko.loss import JKOLoss, Series
from skuot.inverse.jko.potential import Landscape, Terms, proximal_step
from skuot.inverse.loss import Loss
from skuot.inverse.metric import Gram, moments
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.sista import Sista
from skuot.pairwise import top_k
from skuot.pairwise.products import half_squared_norm
from skuot.penalties import GroupNorm, Penalty

# In spreads of the data, times √(d / 2). The search stops two after the best.
_BANDWIDTHS = (4.0, 2.0, 1.0, 0.5, 0.25)
_RIDGE_ALPHAS = 1 / 10.0 ** np.arange(8)
_SPARSE_ALPHAS = 1 / 10.0 ** np.arange(0, 7, 0.25)
_PILOT_ALPHA = 1e-6
_MARGIN = 6.0
_PROBES = 2000
_STRAYING = 1.25
_MONOMIAL_RIDGE = 0.1
_SMALLEST_EIGENVALUE = 1e-11
_SEARCH_TOLERANCE = 1e-3
_LANDMARKS = 2000


@dataclass(frozen=True)
class Settings:
    """As ``InverseJKO``'s parameters, in the caller's units. None is chosen here."""

    degree: int
    n_centres: int
    bandwidth: float | None
    sparse: bool
    alpha: float | None
    epsilon: float
    rho: float
    tol: float
    random_state: Any
    device: str


class Candidate(NamedTuple):
    """One rough fit."""

    criterion: float
    chance: float
    """The standard deviation of the criterion's gain, were there nothing to gain."""
    alpha: float
    jko_loss: JKOLoss
    loss: Loss
    penalty: Penalty | None
    estimate: SolverResult

    @property
    def coef(self) -> Array:
        """Of the terms, for the mean step."""
        return self.estimate.coef @ self.jko_loss.transform


def fit_landscape(
    samples: Sequence[Sample], times: Array, settings: Settings, progress: Progress
) -> tuple[Landscape, float, SolverResult]:
    """The potential, the strength of its penalty, and the solver's result."""
    later = Sample.of(
        np.vstack([sample.points for sample in samples[1:]]),
        np.concatenate([sample.weights for sample in samples[1:]]),
    )
    (centre, variances), d = moments(later), later.points.shape[1]
    scale = float(np.sqrt(variances.mean()))
    if settings.sparse and not settings.n_centres:
        centre = np.zeros(d)  # Which monomials are zero depends on the origin.
    points = (later.points - centre) / scale
    scaled = [replace(s, points=(s.points - centre) / scale) for s in samples]
    epsilon, rho = settings.epsilon / scale**2, settings.rho / scale**2
    series, centres = Series(scaled, times, epsilon, rho, settings.device), points[:0]
    if count := min(settings.n_centres, len(points)):
        options = {
            "sample_weight": later.weights,
            "random_state": settings.random_state,
        }
        centres = kmeans_plusplus(points, count, n_local_trials=1, **options)[0]

    widths = [width * np.sqrt(d / 2) for width in _BANDWIDTHS]
    if settings.bandwidth is not None:
        widths = [settings.bandwidth / scale]
    elif settings.sparse or not count:
        widths = widths[1:2]  # Wider bumps only act together.
    landmarks, best = points[:: -(-len(points) // _LANDMARKS)].copy(), None
    for width in widths:
        terms = Terms.of(settings.degree, centres, width)
        start = series.start if best is None else best.estimate.state.potentials
        path = _sparse_path if settings.sparse else _ridge_path
        best = _choose(path(series, terms, settings.alpha, start, progress), best)
        if best.jko_loss.terms.bandwidth > 3 * width:
            break
    assert best is not None
    search = Sista(best.loss, best.estimate.state.point)
    best = best._replace(estimate=search.solve(best.penalty, settings.tol, progress))
    coef = best.coef / np.diff(times).mean()
    heights = best.jko_loss.terms.surface(coef).evaluate(landmarks)[0]
    landscape = Landscape(best.jko_loss.terms, coef, centre, scale, landmarks, heights)
    return landscape, best.alpha, best.estimate


def _ridge_path(
    series: Series, terms: Terms, alpha: float | None, start: Array, progress: Progress
) -> list[Candidate]:
    """Under the kernel's norm of the bumps; a constant drift is free."""
    values, vectors = np.linalg.eigh(terms.bumps(terms.centres))
    kept = values > _SMALLEST_EIGENVALUE * values.max(initial=0.0)
    whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
    d, span = terms.centres.shape[1], _monomial_span(series, terms)
    jko_loss = JKOLoss(series, terms, block_diag(np.eye(d), span, whitening))
    weights = np.repeat([0, _MONOMIAL_RIDGE, 1], [d, len(span), len(whitening)])
    alphas = _RIDGE_ALPHAS if alpha is None else [alpha]
    return _walk(jko_loss, [(a, a * weights, None) for a in alphas], start, progress)


def _monomial_span(series: Series, terms: Terms) -> Array:
    """Orthonormal mixes of the nonlinear monomials, no more than there are points.

    A ridge fit lies in the span of the points' features, so nothing is lost.
    """
    points = np.vstack(series.points[1:])
    nonlinear = slice(points.shape[1], len(terms.factors))
    if (count := len(terms.factors[nonlinear])) <= len(points):
        return np.eye(count)
    return np.linalg.qr(terms.features(points)[nonlinear]).Q.T


def _sparse_path(
    series: Series, terms: Terms, alpha: float | None, start: Array, progress: Progress
) -> list[Candidate]:
    """Under an ℓ1 norm. Each monomial's weight is one over its size in a ridge fit.

    Powers are too alike for equal weights to tell x² from x⁴: this is the adaptive
    lasso. Bumps are too alike for such a pilot, and are weighted by their heights.
    """
    weights = np.ones(terms.size)
    if not len(terms.centres):
        pilot = _ridge_path(series, terms, _PILOT_ALPHA, start, progress)[0]
        weights, start = (
            1 / np.maximum(np.abs(pilot.coef), 1e-50),
            pilot.estimate.state.potentials,
        )
    norm, ridge = GroupNorm.of(np.arange(terms.size)), np.zeros(terms.size)
    penalties = [
        (a, ridge, Penalty(norm, a / series.epsilon, weights) if a else None)
        for a in (_SPARSE_ALPHAS if alpha is None else [alpha])
    ]
    return _walk(JKOLoss(series, terms, np.eye(terms.size)), penalties, start, progress)


def _walk(
    jko_loss: JKOLoss,
    penalties: list[tuple[float, Array, Penalty | None]],
    start: Array,
    progress: Progress,
) -> list[Candidate]:
    """Rough fits at falling strengths, until they are clearly too flexible.

    The criterion is Takeuchi's, twice the loss plus twice its optimism. A gain over
    the first fit counts only if it is a few times what chance would give. To
    select monomials, log n takes the place of the second two, as in BIC.
    """
    path: list[Candidate] = []
    least = enough = np.inf
    # The last directions that bumps can add are the worst determined.
    monomials = jko_loss.transform[:, : len(jko_loss.terms.factors)]
    plain, size = monomials.any(axis=1).sum(), len(monomials)
    most = plain + 0.7 * (size - plain) + 1
    for alpha, ridge, penalty in penalties:
        loss = jko_loss.loss(ridge)
        point = path[-1].estimate.state.point if path else jko_loss.start(loss, start)
        estimate = Sista(loss, point).solve(penalty, _SEARCH_TOLERANCE, progress)
        state, active = estimate.state, np.ix_(estimate.coef != 0, estimate.coef != 0)
        hessian, noise = jko_loss.sandwich(state)
        inverse = np.zeros_like(hessian)
        inverse[active] = Gram((hessian + np.diag(ridge))[active]).inverse
        optimism = inverse @ noise
        if not path:
            first = optimism
        chance = np.sqrt(2 * abs(((optimism - first) * (optimism - first).T).sum()))
        criterion = 2 * jko_loss.series.epsilon * state.value - ridge @ state.coef**2
        selecting = penalty is not None and not len(jko_loss.terms.centres)
        factor = np.log(jko_loss.series.sizes.mean()) if selecting else 2
        criterion += factor * np.trace(optimism)
        if path and criterion + _MARGIN * chance > path[0].criterion:
            criterion += _MARGIN * chance
        path.append(
            Candidate(criterion, chance, alpha, jko_loss, loss, penalty, estimate)
        )
        freedom = (inverse * hessian).sum()
        if criterion < least:
            least, enough = criterion, 2 * freedom + 5
        # After a fit that stalls, weaker penalties would only stall for longer.
        stalled = estimate.residual > _SEARCH_TOLERANCE or progress.left <= 0
        if freedom > min(enough, most) or stalled:
            break
    return path


def _choose(path: list[Candidate], best: Candidate | None) -> Candidate:
    """The best fit whose steps stay with the data, if it clearly beats a smoother one.

    The loss only sees V at the data, and a rough V can have pits just outside.
    """
    series, limit = path[0].jko_loss.series, 0.0
    for candidate in sorted(path, key=lambda c: c.criterion):
        if (
            best is not None
            and candidate.criterion + candidate.chance >= best.criterion
        ):
            continue
        if candidate is path[0]:
            return candidate
        if not limit:
            gaps = [_gaps(_probes(y, series), y, 1).mean() for y in series.points[1:]]
            limit = max(_STRAYING * float(np.mean(gaps)), _straying(path[0]))
        if _straying(candidate) < limit:
            return candidate
    return best or path[0]


def _probes(points: Array, series: Series) -> Array:
    return points[:: -(-len(points) * len(series.steps) // _PROBES)]


def _gaps(x: Array, y: Array, skip: int) -> Array:
    """The distance from each x to the nearest y, after the first ``skip``."""
    nearest = top_k(x, y, -half_squared_norm(y), skip + 1)[0][:, -1]
    return np.linalg.norm(x - y[nearest], axis=1)


def _straying(candidate: Candidate) -> float:
    """How far from the next snapshot's points a step ends, on average."""
    series, terms, gaps = candidate.jko_loss.series, candidate.jko_loss.terms, []
    for (x, y), tau in zip(pairwise(series.points), series.steps, strict=True):
        surface = terms.surface(tau * candidate.coef)
        moved, lost = proximal_step(
            surface, _probes(x, series), y, surface.evaluate(y)[0]
        )
        gaps.append(np.inf if lost else _gaps(moved, y, 0).mean())
    return float(np.mean(gaps))
