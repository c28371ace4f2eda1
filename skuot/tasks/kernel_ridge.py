"""The default classifier: kernel ridge regression on the classes' indicators."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve, cholesky, inv, solve_triangular
from scipy.linalg.lapack import dpstrf
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from skuot._sample import inliers
from skuot._typing import Array

_LEADING, _COMPONENTS = 30, 200
_LANDMARKS, _TRIAL_ROWS, _BLOCK = 2500, 600, 4096
_RIDGE, _GAMMA = 0.3, 1.0
_UNEXPLAINED = 1e-3
_GAMMAS = (0.5, 2.0, 8.0, 32.0)
# Angles carry over between domains best, so distances must clearly beat them.
_CLEARLY = 0.9


@dataclass(frozen=True)
class KernelRidge:
    """A Gaussian kernel expansion, on the rows or on their directions from the mean."""

    mean: Array
    scale: float
    components: Array | None
    angular: bool
    gamma: float
    landmarks: Array
    coefficients: Array
    intercept: Array

    def embed(self, rows: Array) -> Array:
        """The coordinates in which the kernel measures distance."""
        rows = (rows - self.mean) / self.scale
        if self.components is not None:
            rows = rows @ self.components
        return normalize(rows) if self.angular else rows

    def kernel(self, rows: Array) -> Array:
        """Each row's similarity to each landmark."""
        return rbf_kernel(self.embed(rows), self.landmarks, self.gamma)

    def predict_proba(self, rows: Array) -> Array:
        """A score for each row and class, near its probability."""
        blocks = gen_batches(len(rows), _BLOCK)
        scores = [self.kernel(rows[block]) @ self.coefficients for block in blocks]
        return self.intercept + np.vstack(scores)


def _choose_kernel(
    source: Array, indicators: Array, target: Array, rng: np.random.RandomState
) -> KernelRidge:
    """The kernel with the least leave-one-out error on the source. No coefficients."""
    rows = np.vstack([source[:_LANDMARKS], target[:_LANDMARKS]])
    rows = rows[inliers(rows, np.ones(len(rows)))]
    mean, scale = rows.mean(axis=0), float(np.sqrt(rows.var(axis=0).sum())) or 1.0
    components, leading = None, max(_LEADING, 3 * indicators.shape[1])
    if min(rows.shape) > 2 * leading:
        width = min(max(_COMPONENTS, 2 * leading), *rows.shape)
        directions = normalize((rows - mean) / scale)
        components = randomized_svd(directions, width, random_state=rng)[2].T
        # Later components are mostly noise; fading them out beats any cut.
        components = components / np.hypot(1, np.arange(width) / leading)
    empty, even = np.empty(0), np.full(indicators.shape[1], 1 / indicators.shape[1])
    angular = KernelRidge(mean, scale, components, True, _GAMMA, empty, empty, even)
    wanted = (indicators - indicators.mean(axis=0))[:_TRIAL_ROWS]

    def error(model: KernelRidge) -> float:
        gram = rbf_kernel(model.embed(source[:_TRIAL_ROWS]), gamma=model.gamma)
        inverse = inv(gram + _RIDGE * np.eye(len(gram)))
        squares = ((inverse @ wanted / np.diag(inverse)[:, None]) ** 2).sum()
        return squares * (_CLEARLY if model.angular else 1)

    others = [replace(angular, angular=False, gamma=gamma) for gamma in _GAMMAS]
    best = min([angular, *others], key=error)
    n_target = min(len(target), max(_LANDMARKS // 2, _LANDMARKS - len(source)))
    landmarks = np.vstack([source[: _LANDMARKS - n_target], target[:n_target]])
    landmarks = best.embed(landmarks)
    # Pivoting leaves out those that the others explain: most, in few dimensions.
    _, pivots, rank, _ = dpstrf(rbf_kernel(landmarks, gamma=best.gamma), _UNEXPLAINED)
    return replace(best, landmarks=landmarks[pivots[:rank] - 1])


class KernelLearner:
    """Refits to new labels of the target without refactorising. Rows come shuffled."""

    def __init__(
        self, source: Array, codes: Array, target: Array, rng: np.random.RandomState
    ) -> None:
        indicators = np.eye(codes.max() + 1)[codes]
        self._blank = model = _choose_kernel(source, indicators, target, rng)
        gram = _RIDGE * rbf_kernel(model.landmarks, gamma=model.gamma)
        moments = np.zeros((len(gram), indicators.shape[1]))
        for block in gen_batches(len(source), _BLOCK):
            kernel = model.kernel(source[block])
            gram += kernel.T @ kernel
            moments += kernel.T @ (indicators[block] - model.intercept)
        self._source, self._indicators, self._moments = source, indicators, moments
        self._factor = cholesky(gram, lower=True)
        self.base = self._fitted(self._factor, moments)
        if len(target):
            self._kernel = model.kernel(target)
            self._joint = cholesky(gram + self._kernel.T @ self._kernel, lower=True)
            self._leverage = _leverage(self._joint, self._kernel)

    def _fitted(self, factor: Array, moments: Array) -> KernelRidge:
        return replace(self._blank, coefficients=cho_solve((factor, True), moments))

    def fit(self, labels: Array) -> KernelRidge:
        """The fit to the source, and to the target's rows with these probabilities."""
        moments = self._kernel.T @ (labels - self._blank.intercept)
        return self._fitted(self._joint, self._moments + moments)

    def source_scores(self, count: int) -> Array:
        """The scores of the first source rows, each from the fit to all others."""
        kernel = self.base.kernel(self._source[:count])
        leverage = _leverage(self._factor, kernel)
        return _left_out(self.base, kernel, self._indicators[:count], leverage)

    def target_scores(self, labels: Array) -> Array:
        """The scores of the target's rows, each from the fit to all other rows."""
        return _left_out(self.fit(labels), self._kernel, labels, self._leverage)


def _leverage(factor: Array, kernel: Array) -> Array:
    return (solve_triangular(factor, kernel.T, lower=True) ** 2).sum(axis=0)[:, None]


def _left_out(
    model: KernelRidge, kernel: Array, labels: Array, leverage: Array
) -> Array:
    fitted = model.intercept + kernel @ model.coefficients
    return (fitted - leverage * labels) / (1 - leverage)
