"""The path of costs as the penalty falls, and the choice of a point on it."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skuot._progress import Progress
from skuot._typing import Array
from skuot._validation import check_aligned
from skuot.estimators._base.cost import check_estimate
from skuot.estimators._base.fitting import all_or_nothing
from skuot.estimators._base.matching import BaseMatching
from skuot.estimators._base.matching_problem import MatchingProblem
from skuot.estimators._base.search import PATH, alpha_grid, split_weights
from skuot.estimators._input.matches import trait_names
from skuot.inverse.matching.matches import Matches
from skuot.inverse.solvers.optimality import SolverResult
from skuot.inverse.solvers.path import solve_path
from skuot.inverse.solvers.sista import solve_forward

# The error in a score is about the square of this.
_SCORE_TOLERANCE = 1e-5


class InverseOTCV(BaseMatching):
    """:class:`InverseOT` with ``alpha`` chosen by held-out likelihood.

    Each fold follows one warm-started path. The best alpha for prediction is smaller
    than the best for selection, so expect some small false entries.

    Parameters
    ----------
    alphas : int or array-like, default=30
        The strengths to try; or how many, evenly in logarithm from the least that
        fits a cost of zero.
    eps : float, default=0.01
        The ratio of the smallest of those to the largest.
    cv : int, splitter or iterable of splits, default=5
        An integer gives that many folds, shuffled with ``random_state``: of the
        pairs, or of the ``groups`` given to ``fit``. With an integer or a ``KFold``, a
        row that counts several pairs is split among the folds.
    n_jobs : int, default=None
        How many folds joblib runs at once.
    random_state : int, RandomState or None, default=0
        Seeds the folds.
    basis, penalty, groups, epsilon, rho, unmatched, offset, weight_type, standardize
        The model and its penalty, as in :class:`InverseOT`.
    robust, tol, max_iter, verbose, device
        The errors of a refit and the solver's limits, as in :class:`InverseOT`.

    Attributes
    ----------
    alpha_ : float
        The strength with the best mean score.
    alphas_ : ndarray of shape (n_alphas,)
        Those tried, falling.
    score_path_ : ndarray of shape (n_alphas, n_folds)
        The held-out scores. A fold stops, with a warning, at a fit that is far from
        converged, and scores its smaller strengths as -inf.
    coef_, affinity_, n_iter_, residuals_, n_features_in_, feature_names_in_
        As in :class:`InverseOT`, from a fit to all the rows at ``alpha_``.

    Examples
    --------
    >>> from skuot import InverseOTCV
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(500, coef=[[-1, 0], [0, 0]], random_state=0)
    >>> model = InverseOTCV(10).fit(X, y)
    >>> model.score_path_.shape, round(model.coef_[0, 0].item())
    ((10, 5), -1)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMatching._parameter_constraints,
        **PATH,
    }

    def __init__(
        self,
        alphas: Any = 30,
        *,
        eps: float = 0.01,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
        basis: Any = "bilinear",
        penalty: str = "l1",
        groups: Any = None,
        epsilon: float = 1.0,
        rho: float | tuple[float, float] = np.inf,
        unmatched: str = "kl",
        offset: Any = None,
        weight_type: str = "frequency",
        standardize: bool = True,
        robust: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.alphas = alphas
        self.eps = eps
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.basis = basis
        self.penalty = penalty
        self.groups = groups
        self.epsilon = epsilon
        self.rho = rho
        self.unmatched = unmatched
        self.offset = offset
        self.weight_type = weight_type
        self.standardize = standardize
        self.robust = robust
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.device = device

    @all_or_nothing
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Choose alpha, and fit to all the rows. See :meth:`InverseOT.fit`.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`InverseOT.fit`.
        groups : array-like of shape (n_samples,), default=None
            Labels of rows that are held out together, such as a firm's workers.

        Returns
        -------
        self
        """
        check_aligned(X, groups=groups)
        problem, self.alphas_ = self._pose_path(X, y, sample_weight)
        whole = problem.matches
        splits = split_weights(
            self, whole.x, whole.y, whole.weights, not whole.sampled, groups
        )
        folds = [
            (whole.weighted(train), whole.weighted(test)) for train, test in splits
        ]
        if not all(
            len(part.x) and len(part.matched) for fold in folds for part in fold
        ):
            raise ValueError("A fold of cv has no matched pair of positive weight.")
        scores = Parallel(self.n_jobs, return_as="generator")(
            delayed(self._score_fold)(*fold) for fold in folds
        )
        bar = tqdm(scores, type(self).__name__, len(folds), disable=not self.verbose)
        self.score_path_ = np.column_stack(list(bar))
        mean = np.average(self.score_path_, 1, [test.count for _, test in folds])
        best = self.alphas_[np.argmax(mean >= mean.max() - 1e-9)]
        self._solve(problem, best, "sista", problem.loss.origin())
        return self

    def _pose_path(self, X: Any, y: Any, weights: Any) -> tuple[MatchingProblem, Array]:
        problem = self._pose(X, y, weights, penalised=bool(np.all(self.alphas)))
        return problem, alpha_grid(self, problem.loss, problem.norm, problem.weights)

    def _walk(self, problem: MatchingProblem, alphas: Array) -> Iterator[SolverResult]:
        """The fit at each strength."""
        names = problem.basis.names(*trait_names(self))
        penalties = [problem.penalty(alpha) for alpha in alphas]
        for estimate, progress in solve_path(
            problem.loss, penalties, self.tol, self.max_iter
        ):
            check_estimate(self, estimate, progress, names)
            yield estimate

    def _score_fold(self, train: Matches, test: Matches) -> list[float]:
        problem = MatchingProblem.of(self, train)
        loss, start, scores = test.loss(problem.basis, self.device), None, []
        for fit in self._walk(problem, self.alphas_):
            progress, tol = Progress(self.max_iter), max(self.tol, _SCORE_TOLERANCE)
            cleared = solve_forward(loss, fit.coef, tol, progress, start)
            if not cleared.converged:
                check_estimate(self, cleared, progress)
            scores.append(self._score(problem.basis, test, loss, cleared))
            start = cleared.state.point
            if fit.residual > tol:  # It has warned, and weaker penalties are harder.
                break
        return scores + [-np.inf] * (len(self.alphas_) - len(scores))


def inverse_ot_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    alphas: Any = 30,
    eps: float = 0.01,
    sample_weight: Any = None,
    **parameters: Any,
) -> tuple[Array, Array]:
    """The coefficients of :class:`InverseOT` along falling strengths of its penalty.

    Parameters
    ----------
    X, y
        See :meth:`InverseOT.fit`.
    alphas, eps
        See :class:`InverseOTCV`.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each pair was seen.
    **parameters
        ``basis``, ``penalty``, ``groups``, ``epsilon``, ``rho``, ``unmatched``,
        ``offset``, ``weight_type``, ``standardize``, ``tol``, ``max_iter``, ``verbose``
        and ``device``, as in :class:`InverseOT`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_alphas, d_x, d_y) or (n_alphas, p)

    Examples
    --------
    >>> from skuot import inverse_ot_path
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(1000, coef=[[-1, 0], [0, 0.3]], random_state=0)
    >>> alphas, coefs = inverse_ot_path(X, y, alphas=[1, 0.5, 0.1])
    >>> (coefs != 0).sum(axis=(1, 2))
    array([0, 1, 2])
    """
    model = InverseOTCV(alphas, eps=eps, **parameters)
    model._validate_params()
    problem, grid = model._pose_path(X, y, sample_weight)
    walk = tqdm(model._walk(problem, grid), total=len(grid), disable=not model.verbose)
    coefs = (
        model.epsilon * np.array([fit.coef for fit in walk])[:, : len(problem.weights)]
    )
    return grid, coefs.reshape(len(grid), *problem.basis.shape)
