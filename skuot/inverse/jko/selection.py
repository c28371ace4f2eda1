"""Choose a penalty's strength on a quadratic model of the loss, and try its steps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skuot._sample import Sample
from skuot._typing import Array
from skuot.inverse.jko.basis import Basis
from skuot.inverse.jko.lineages import Growth
from skuot.inverse.jko.potential import Landscape
from skuot.inverse.jko.snapshots import (
    count_observations,
    principal_axes,
    sliced_distance,
    thinned,
)
from skuot.inverse.metric import Gram
from skuot.pairwise import top_k
from skuot.pairwise.compiler import kernel
from skuot.pairwise.products import half_squared_norm

_RIDGE_ALPHAS = 10.0 ** -np.arange(0, 7.5, 0.5)
_SPARSE_ALPHAS = 10.0 ** -np.arange(0, 7, 0.25)
_PILOT_ALPHA = 1e-6
_MARGIN = 6.0
_PROBES, _FEWEST_PROBES = 2000, 250
# Of the steps' ends, this share may lie this share of the data's range outside it.
_STRAYS, _OVERSHOOT = 0.02, 0.1


class Expansion(NamedTuple):
    """A loss of about θ·Hθ / 2 + slope·θ, less its value at zero."""

    hessian: Array
    slope: Array
    noise: Array
    """The covariance of its gradient over fresh snapshots."""
    pull: Array
    """What a pull towards the data's dense places adds to the slope."""

    def at(self, coef: Array) -> float:
        """The loss."""
        return float(coef @ (self.hessian @ coef / 2 + self.slope))


class Candidate(NamedTuple):
    """The minimum of an expansion under one penalty."""

    alpha: float
    coef: Array
    criterion: float
    """Takeuchi's: twice the loss plus twice its optimism."""
    chance: float
    """The standard deviation of the criterion's gain, were there nothing to gain."""
    freedom: float
    l1: Array | None = None
    """The weights of an ℓ1 penalty, which then replaces the ridge."""
    response: Array | float = 0.0
    """How the coefficients follow the pull."""
    pull: float = 0.0

    def pulled(self, pull: float) -> "Candidate":
        """With this pull towards the data."""
        return self._replace(coef=self.coef + pull * self.response, pull=pull)


def ridge_path(
    model: Expansion, basis: Basis, alphas: Sequence[float] | Array
) -> Iterator[Candidate]:
    """All from one diagonalisation. ``chance`` is measured from alpha = 1."""
    hessian = model.hessian + np.diag(basis.floor + 0 * basis.ridge)
    total = hessian + np.diag(basis.ridge)
    scale = np.sqrt(np.maximum(np.diag(total), 1e-12 * np.diag(total).max()) + 1e-300)
    values, vectors = np.linalg.eigh(total / np.outer(scale, scale))
    kept = values > 1e-10
    whitening = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
    shares, vectors = np.linalg.eigh(whitening.T @ hessian @ whitening)
    shares, modes = np.clip(shares, 0, 1), whitening @ vectors
    slope, pull = model.slope @ modes, model.pull @ modes
    noise = modes.T @ model.noise @ modes
    for alpha in alphas:
        inverse = (shares > 1e-12) / np.maximum(shares + alpha * (1 - shares), 1e-300)
        coef, extra = -modes @ (inverse * slope), np.maximum(inverse - 1, 0)
        yield Candidate(
            alpha=alpha,
            coef=coef,
            criterion=2 * model.at(coef) + 2 * inverse @ np.diag(noise),
            chance=np.sqrt(2 * extra @ noise**2 @ extra),
            freedom=inverse @ shares,
            response=-modes @ (inverse * pull),
        )


def sparse_path(
    model: Expansion, basis: Basis, alphas: Sequence[float] | Array, size: float
) -> Iterator[Candidate]:
    """Under an ℓ1 norm. Each term's weight is one over its size in a ridge fit.

    Powers are too alike for equal weights to tell x² from x⁴: this is the adaptive
    lasso, and log n takes the place of the criterion's second two, as in BIC. Bumps
    are too alike for such a pilot, and are weighted by their heights.
    """
    weights, factor = np.ones(len(model.slope)), 2.0
    if not basis.n_bumps:
        pilot = next(ridge_path(model, basis, [_PILOT_ALPHA])).coef
        weights, factor = 1 / np.maximum(np.abs(pilot), 1e-50), np.log(size)
    # Weights that span many decades can leave the expansion indefinite.
    values, vectors = np.linalg.eigh(model.hessian)
    hessian = (vectors * np.maximum(values, 1e-10 * abs(values[-1]))) @ vectors.T
    coef, first = np.zeros(len(weights)), None
    for alpha in alphas:
        coef, sweeps = coef.copy(), 100 + 10**7 // len(coef) ** 2
        _lasso(hessian, model.slope + hessian @ coef, alpha * weights, coef, sweeps)
        inverse, active = np.zeros_like(hessian), np.ix_(coef != 0, coef != 0)
        inverse[active] = Gram(hessian[active]).inverse
        optimism = inverse @ model.noise
        first = optimism if first is None else first
        yield Candidate(
            alpha=alpha,
            coef=coef,
            criterion=2 * model.at(coef) + factor * np.trace(optimism),
            chance=np.sqrt(2 * abs(((optimism - first) * (optimism - first).T).sum())),
            freedom=int(np.count_nonzero(coef)),
            l1=weights,
        )


@kernel
def _lasso(
    hessian: Array, gradient: Array, bounds: Array, coef: Array, sweeps: int
) -> None:
    """Coordinate descent, in place."""
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(coef)):
            if hessian[j, j] <= 1e-300:
                continue
            free = coef[j] * hessian[j, j] - gradient[j]
            new = (free - min(max(free, -bounds[j]), bounds[j])) / hessian[j, j]
            if new != coef[j]:
                for k in range(len(coef)):
                    gradient[k] += (new - coef[j]) * hessian[j, k]
                gain += (new - coef[j]) ** 2 * hessian[j, j]
                coef[j] = new
        if gain < 1e-18:
            break


def walk(
    model: Expansion, basis: Basis, alpha: float | None, sparse: bool, size: float
) -> list[Candidate]:
    """Fits at falling strengths, until they are clearly too flexible.

    A gain over the first counts only if it is a few times what chance
    would give.
    """
    alphas = (_SPARSE_ALPHAS if sparse else _RIDGE_ALPHAS) if alpha is None else [alpha]
    fits = (
        sparse_path(model, basis, alphas, size)
        if sparse
        else ridge_path(model, basis, alphas)
    )
    # The last directions that bumps can add are the worst determined.
    most = len(basis.ridge) - 0.3 * basis.n_bumps + 1
    path: list[Candidate] = []
    reference, least, enough = np.inf, np.inf, np.inf
    for fit in fits:
        if not path:
            reference = fit.criterion
        elif fit.criterion + _MARGIN * fit.chance > reference:
            fit = fit._replace(criterion=fit.criterion + _MARGIN * fit.chance)
        path.append(fit)
        if fit.criterion < least:
            least, enough = fit.criterion, 3 * fit.freedom + 5
        if fit.freedom > min(enough, most):
            break
    return path


class Trial(NamedTuple):
    """How a potential's steps fare on the snapshots. Distances are means over steps."""

    lost: float
    """The largest share of a snapshot that has no step."""
    sound: bool
    """Every point has a step, none leaves the data, and it beats not moving."""
    distance: float = np.inf
    gap: float = np.inf
    """From a step's end to the nearest later point, over that between later points."""
    spread: float = np.inf
    """Of the moved points, over that of the later ones."""


class Probes:
    """Some points of each snapshot, on which to try a potential's steps.

    The loss only sees V at the data, and a rough V can have pits just outside.
    """

    def __init__(
        self, samples: Sequence[Sample], times: Array, growth: Sequence[Growth]
    ) -> None:
        self._later, self._steps = samples[1:], np.diff(times)
        # In many columns a step costs more, and its gap varies less.
        total = _PROBES * min(10 / samples[0].points.shape[1], 1)
        most = max(int(total / len(self._steps)), _FEWEST_PROBES)
        parts = [thinned(sample.weights, most) for sample in samples]
        self._points = [s.points[p.rows] for s, p in zip(samples, parts, strict=True)]
        self._shares = [part.weights / part.weights.sum() for part in parts]
        self._grown = self._shares[:-1]
        for k, step in enumerate(growth):
            grown = self._grown[k] * np.exp(step.rate(self._points[k]) * self._steps[k])
            self._grown[k] = grown / grown.sum()
        gaps = [
            _gaps(y, later.points, 1)
            for y, later in zip(self._points[1:], self._later, strict=True)
        ]
        self._gap = self._mean(gaps, self._shares[1:]) or 1.0
        sizes = [
            min(count_observations(s.weights), len(y))
            for s, y in zip(samples, self._points, strict=True)
        ]
        squares = self._mean([g**2 for g in gaps], self._shares[1:])
        self.gap_error = np.sqrt(
            max(squares / self._gap**2 - 1, 0) * 2 / sum(sizes[1:])
        )
        """The standard error of a trial's gap."""
        spreads = list(map(_spread, self._points, self._shares))
        self._spread = np.mean(spreads[1:]) or 1.0
        errors = np.square(spreads) / sizes
        self.noise = float(np.mean([np.sqrt(a + b) for a, b in pairwise(errors)]))
        """About the distance that sampling alone leaves."""
        self.still = self._distance(self._points[:-1])
        """The distance left by not moving."""
        shifted = [
            (x - a @ x) * (after / (_spread(x, a) or after or 1.0)) + b @ y
            for (x, y), a, b, after in zip(
                pairwise(self._points),
                self._grown,
                self._shares[1:],
                spreads[1:],
                strict=True,
            )
        ]
        self.shifted = self._distance(shifted)
        """That left by giving each step a shift and a scale of its own."""
        moves = [
            b @ y - a @ x
            for (x, y), a, b in zip(
                pairwise(self._points), self._grown, self._shares[1:], strict=True
            )
        ]
        self.shift = np.mean(moves, axis=0)
        """The mean displacement in a step."""

        pooled = np.vstack([*(sample.points for sample in samples), *shifted])
        self._axes = principal_axes(pooled, np.ones(len(pooled)))
        lines = pooled @ self._axes
        self._middle = (lines.max(axis=0) + lines.min(axis=0)) / 2
        ranges = np.ptp(lines, axis=0)
        self._ranges = np.maximum(ranges, 0.01 * ranges.max())

    def explained(self, distance: float) -> bool:
        """Whether steps that leave this distance account for the snapshots."""
        return distance <= max(1.5 * self.shifted, 0.3 * self.still) + 4 * self.noise

    @staticmethod
    def _mean(values: Sequence[Array], shares: Sequence[Array]) -> float:
        return float(np.mean(list(map(np.dot, values, shares))))

    def _distance(self, moved: Sequence[Array]) -> float:
        ends = self._points[1:], self._shares[1:]
        return float(np.mean(list(map(sliced_distance, moved, self._grown, *ends))))

    def _inside(self, x: Array) -> bool:
        beyond = (np.abs(x @ self._axes - self._middle) / self._ranges).max(
            axis=1
        ) - 0.5
        return beyond.max() < 1 and (beyond > _OVERSHOOT).sum() <= 2 + _STRAYS * len(x)

    def trial(self, landscape: Landscape) -> Trial:
        """Move each snapshot one step, and the first through all."""
        longest = min(self._steps.max(), landscape.span)
        hessian = landscape.terms.surface(longest * landscape.coef).hessian
        # Otherwise points far enough out would have no step.
        convex = np.linalg.eigvalsh(hessian)[0] > -1
        if not (convex or len(getattr(landscape.terms, "centres", ()))):
            return Trial(1.0, False)
        moved, rng, inside = [], np.random.default_rng(0), True
        carried = self._points[0][:0]
        for x, tau in zip(self._points, self._steps, strict=False):
            ends, lost = landscape.step(np.vstack([x, carried]), tau, rng)
            if lost:
                return Trial(lost / len(ends), False)
            moved.append(ends[: len(x)])
            inside = inside and self._inside(ends)
            carried = (
                ends[len(x) :]
                if len(carried)
                else ends[:: 1 + len(x) // _FEWEST_PROBES]
            )
        distance = self._distance(moved)
        gaps = [_gaps(z, s.points, 0) for z, s in zip(moved, self._later, strict=True)]
        # The noise of a diffusing step adds to the distance as sampling does.
        allowed = self.still + (2 * self.noise if landscape.diffusion else 0.0)
        return Trial(
            lost=0.0,
            sound=bool(convex and inside and distance <= allowed),
            distance=distance,
            gap=self._mean(gaps, self._grown) / self._gap,
            spread=float(
                np.mean(list(map(_spread, moved, self._grown))) / self._spread
            ),
        )


def _spread(x: Array, shares: Array) -> float:
    return float(np.sqrt(2 * shares @ half_squared_norm(x - shares @ x)))


def _gaps(x: Array, y: Array, skip: int) -> Array:
    """The distance from each x to the nearest y, after the first ``skip``."""
    x, y = x - y[0], y - y[0]
    nearest = top_k(x, y, -half_squared_norm(y), skip + 1)[0][:, -1]
    return np.linalg.norm(x - y[nearest], axis=1)
