"""The potential and the diffusion of dX = -∇V dt + √(2D) dW, from its snapshots.

For any test function ψ, the mean of ψ changes at the rate E[-∇V·∇ψ + D Δψ]. This weak
Fokker-Planck equation is linear in V and D, and needs no density. Both of its sides are
noisy, so least squares would shrink them. The misses are weighted instead by their
covariance at the coefficients in hand: the continuously updated method of moments.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.optimize import OptimizeResult, minimize

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._typing import Array
from skuot.inverse.jko.basis import Basis
from skuot.inverse.jko.debiasing import power
from skuot.inverse.jko.lineages import Lineages
from skuot.inverse.jko.potential import Terms
from skuot.inverse.jko.selection import Candidate, Expansion
from skuot.inverse.jko.snapshots import count_observations, covariance
from skuot.inverse.metric import Gram

_FEWEST_TESTS, _MOST_TESTS = 30, 150
_FAINTEST = 3e-4
_TEST_WIDTH = 0.43
_DOUBT = 0.14
_PILOT_ALPHA = 1e-3
_PILOT_TOLERANCE = 1e-3


class Moments:
    """The test functions in each snapshot, and the rule that joins their means.

    They are the coordinates and Gaussian bumps, which travel with the population's
    mean. The rule could not follow a population that passed a fixed bump between two
    snapshots, nor the quick collapse of the tails that higher powers would see.
    """

    def __init__(
        self, samples: Sequence[Sample], times: Array, lineages: Lineages
    ) -> None:
        self.points = [sample.points for sample in samples]
        self.shares = [sample.weights / sample.weights.sum() for sample in samples]
        for (a, b), pairs in zip(pairwise(self.shares), lineages, strict=True):
            for rows, columns in pairs:  # This undoes each lineage's growth.
                b[columns] *= a[rows].sum() / b[columns].sum()
        self.sizes = np.array([count_observations(s.weights) for s in samples])
        clock, unit = (times - times[0]) / np.diff(times).mean(), np.eye(len(times))
        spline = CubicSpline(clock, unit, bc_type="natural")
        self.differences = np.diff(unit, axis=0)
        # The trapezoid rule would make every rate several percent too slow.
        self.quadrature = np.diff(spline.antiderivative()(clock), axis=0)
        cubic = np.diff(CubicSpline(clock, unit).antiderivative()(clock), axis=0)
        trapezoid = np.abs(self.differences) * np.diff(clock)[:, None] / 2
        self.doubt = _DOUBT * (cubic - trapezoid)
        """About the rule's error, which counts as noise: else it shrinks V and D."""
        means = np.array(list(map(np.matmul, self.shares, self.points)))
        self.velocities = spline(clock, 1) @ means
        self.centred = [x - mean for x, mean in zip(self.points, means, strict=True)]

        points, shares = (
            np.vstack(self.centred),
            np.concatenate(self.shares) / len(times),
        )
        d, fewest = points.shape[1], min(map(len, self.points))
        count = min(np.clip(10 * d, _FEWEST_TESTS, _MOST_TESTS), 1 + fewest // 10)
        centres = points[np.random.default_rng(0).choice(len(points), count, p=shares)]
        spread = np.sqrt(np.trace(covariance(points.T, shares)))
        terms = Terms.of(1, centres, _TEST_WIDTH * spread * max(d / 2, 1) ** 0.2)
        values, vectors = np.linalg.eigh(covariance(terms.features(points), shares))
        kept = values > _FAINTEST * min(values[-1], 1)
        whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
        self.tests = Basis(terms, whitening, np.zeros(len(whitening)))
        self.values = [self.tests.features(x) for x in self.centred]
        self.laplacians = [
            whitening[:, d:] @ (bumps * (2 * np.log(bumps) + d)) / -(terms.bandwidth**2)
            for bumps in map(terms.bumps, self.centred)
        ]


class Evaluation(NamedTuple):
    """The loss at one point."""

    value: float
    gradient: Array
    factor: tuple[Array, bool]
    """Cholesky's, of the misses' covariance."""
    misses: Array


class MomentLoss:
    """Half the weighted squared miss, for each observation.

    Its unknowns are the basis's coefficients and then D, both for the mean step.
    """

    def __init__(
        self,
        moments: Moments,
        basis: Basis,
        diffusion: float | None,
        progress: Progress,
    ) -> None:
        self.moments, self.basis, self._given = moments, basis, diffusion
        self._size, rates = moments.sizes.mean(), []
        for j, (x, a) in enumerate(zip(moments.points, moments.shares, strict=True)):
            axes = [np.broadcast_to(axis, x.shape) for axis in np.eye(x.shape[1])]
            drift = sum(
                (moments.tests.slopes(moments.centred[j], e) * a) @ basis.slopes(x, e).T
                for e in axes
            )
            rates.append(np.column_stack([drift, -moments.laplacians[j] @ a]))
        jacobian = np.tensordot(moments.quadrature, np.array(rates), 1)
        self._jacobian = jacobian.reshape(-1, jacobian.shape[-1])
        start = np.r_[np.zeros(len(basis.ridge)), diffusion or 0.0]
        # Far from the truth the loss is nearly flat, so begin with plain least squares.
        ridge, slopes = _PILOT_ALPHA * basis.ridge, self._jacobian[:, :-1]
        normal = Gram(slopes.T @ slopes + np.diag(ridge))
        start[:-1] = -normal.inverse @ (self._evaluate(start).misses @ slopes)
        self._pilot = self._minimise(start, ridge, None, _PILOT_TOLERANCE, progress)[0]
        self.expansion = self._expand()

    def _evaluate(self, point: Array) -> Evaluation:
        m, surface = (
            self.moments,
            self.basis.terms.surface(point[:-1] @ self.basis.transform),
        )
        rules = np.stack([m.differences.T, -m.quadrature.T], axis=2)
        count, steps = len(m.values[0]), len(m.differences)
        misses, spread, sides = (
            np.zeros((steps, count)),
            np.zeros((steps * count,) * 2),
            [],
        )
        for j, (x, a) in enumerate(zip(m.points, m.shares, strict=True)):
            drift = -surface.evaluate(x)[1] - m.velocities[j]
            rate = point[-1] * m.laplacians[j] + m.tests.slopes(m.centred[j], drift)
            sides.append(both := np.vstack([m.values[j], rate]))
            misses += rules[j] @ (both @ a).reshape(2, count)
            # A small snapshot understates the variance of some test functions.
            floor = (1e-4 + count / len(x) / 10) * np.eye(2 * count)
            rule = np.kron(rules[j], np.eye(count))
            spread += (
                rule
                @ (covariance(both, a) + floor)
                @ rule.T
                * (self._size / m.sizes[j])
            )
        rates = [both[count:] @ a for both, a in zip(sides, m.shares, strict=True)]
        doubts = np.sqrt(self._size) * m.doubt @ rates
        factor = cho_factor(spread + block_diag(*(np.outer(e, e) for e in doubts)))
        multipliers = cho_solve(factor, misses.ravel()).reshape(steps, count)
        excused = multipliers * (multipliers * doubts).sum(axis=1)[:, None]
        gradient, excused = (
            np.zeros(len(point)),
            np.sqrt(self._size) * m.doubt.T @ excused,
        )
        for j, (x, a) in enumerate(zip(m.points, m.shares, strict=True)):
            mixes = rules[j].T @ multipliers
            scores = mixes.ravel() @ sides[j]
            tilted = a * (1 - (scores - scores @ a) * self._size / m.sizes[j])
            flux = np.zeros(x.shape)
            for mix, weights in (mixes[1], tilted), (-excused[j], a):
                test = m.tests.terms.surface(mix @ m.tests.transform)
                flux += test.evaluate(m.centred[j])[1] * weights[:, None]
                gradient[-1] += mix @ m.laplacians[j] @ weights
            gradient[:-1] -= self.basis.transform @ self.basis.terms.slopes(
                x, flux
            ).sum(axis=1)
        value = float((misses * multipliers).sum()) / 2
        return Evaluation(value, gradient, factor, misses.ravel())

    def _curvature(self, factor: tuple[Array, bool]) -> Array:
        return self._jacobian.T @ cho_solve(factor, self._jacobian)

    def _expand(self) -> Expansion:
        """About the pilot fit, with a learnt D following the coefficients."""
        _, gradient, factor, _ = self._evaluate(self._pilot)
        full, coef = self._curvature(factor), self._pilot[:-1]
        hessian, slope = full[:-1, :-1], gradient[:-1]
        if self._given is None and self._pilot[-1] > 0:
            following = full[-1, :-1] / full[-1, -1]
            hessian = hessian - np.outer(following, full[-1, :-1])
            slope = slope - following * gradient[-1]
        return Expansion(
            hessian=hessian,
            slope=slope - hessian @ coef,
            noise=hessian / self._size,
            pull=0 * slope,
        )

    def solve(
        self, guess: Candidate, tol: float, progress: Progress
    ) -> tuple[Array, float]:
        """The unknowns and their error. An ℓ1 penalty only chooses the terms."""
        start = np.r_[guess.coef, self._pilot[-1]]
        if guess.l1 is None and guess.alpha < np.inf:
            return self._minimise(
                start, guess.alpha * self.basis.ridge, None, tol, progress
            )
        ridge = np.full(len(guess.coef), 1e-4 if self.basis.n_bumps else 1e-8)
        return self._minimise(start, ridge, guess.coef != 0, tol, progress)

    def _minimise(
        self,
        start: Array,
        ridge: Array,
        kept: Array | None,
        tol: float,
        progress: Progress,
    ) -> tuple[Array, float]:
        """L-BFGS, in coordinates that make the Gauss-Newton Hessian the identity."""
        free = np.r_[
            np.ones(len(ridge), bool) if kept is None else kept, self._given is None
        ]
        point, error = self._descend(start, np.r_[ridge, 0.0], free, tol, progress)
        if point[-1] < 0:
            point[-1], free[-1] = 0.0, False
            return self._descend(point, np.r_[ridge, 0.0], free, tol, progress)
        return point, error

    def _descend(
        self, start: Array, ridge: Array, free: Array, tol: float, progress: Progress
    ) -> tuple[Array, float]:
        if not free.any():
            return start, 0.0
        hessian = (self._curvature(self._evaluate(start).factor) + np.diag(ridge))[
            np.ix_(free, free)
        ]
        axes = np.zeros((len(start), free.sum()))
        axes[free] = power(hessian + 1e-9 * np.diag(np.diag(hessian) + 1e-3), -0.5)
        errors = [np.inf]

        def objective(move: Array) -> tuple[float, Array]:
            point = start + axes @ move
            value, gradient = self._evaluate(point)[:2]
            slope = (gradient + ridge * point) @ axes
            errors.append(float(np.abs(slope).max()))
            return value + ridge @ point**2 / 2, slope

        def record(intermediate_result: OptimizeResult) -> None:
            progress.record(errors[-1])

        options = {
            "gtol": tol,
            "ftol": 0.0,
            "maxiter": max(progress.left, 1),
            "maxcor": 30,
        }
        result = minimize(
            objective,
            np.zeros(free.sum()),
            jac=True,
            method="L-BFGS-B",
            callback=record,
            options=options,
        )
        return start + axes @ result.x, float(np.abs(result.jac).max())
