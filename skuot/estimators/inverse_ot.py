"""The cost that explains observed matches."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from skuot._validation import AUTO, NON_NEGATIVE
from skuot.estimators._base.cost import SOLVER
from skuot.estimators._base.fitting import all_or_nothing
from skuot.estimators._base.matching import BaseMatching


class InverseOT(BaseMatching):
    r"""Learn the cost under which matched pairs are an entropic transport plan.

    With the cost :math:`c = \theta \cdot \varphi(x, y)`, the observed pairs
    :math:`\hat\pi` and the populations a and b, θ minimises

    .. math::
        \langle c, \hat\pi \rangle - \min_\pi \big[ \langle c, \pi \rangle
        + \varepsilon\,\mathrm{KL}(\pi \mid a \otimes b)
        + \rho_1 \mathrm{KL}(\pi_1 \mid a) + \rho_2 \mathrm{KL}(\pi_2 \mid b) \big]
        + \alpha R(\theta),

    every measure of mass one. With hard marginals and no penalty this is maximum
    likelihood.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" is of order √(log n / n), which recovers
        a sparse cost's support but shrinks its entries; n is the sum of the pairs'
        weights. Use 0 for unbiased estimates with standard errors.
    basis : str or callable, default="bilinear"
        "bilinear" is xᵀθy, "squared-difference" Σ θ_k (x_k - y_k)² and
        "absolute-difference" Σ θ_k abs(x_k - y_k). A callable takes two arrays whose
        rows are k pairs, and returns their (k, p) features.
    penalty : {"l1", "nuclear", "group"}, default="l1"
        R: for exact zeros, for exact low rank, or for whole groups of zeros.
    groups : {"rows", "columns"} or array-like, default=None
        For the "group" penalty, a label for each coefficient. With a bilinear basis,
        "rows" (the default) drops traits of X and "columns" traits of y.
    epsilon : float, default=1.0
        With hard marginals only the unit of θ, so there is no point in tuning it.
    rho : float or pair of floats, default=inf
        How firmly the (source, target) populations must all be matched, in units of
        the cost. If one is finite, ``fit`` needs the unmatched too.
    standardize : bool, default=True
        Penalise the coefficients of features of unit spread. ``coef_`` is in the
        data's units either way.
    solver : {"sista", "proximal-gradient", "lbfgs"}, default="sista"
        Accelerated Sinkhorn and proximal steps; proximal steps on a solved inner
        problem; or L-BFGS on the semi-dual with θ factored. The first is the fastest.
    robust : bool, default=False
        Sandwich standard errors, valid if the basis is wrong, rather than those of
        the inverse Hessian. A finite ``rho`` always has them.
    tol : float, default=1e-7
        The bound on the share of misplaced mass, and on the error in each
        optimality condition in units of its feature's spread.
    max_iter : int, default=10000
        The most iterations.
    warm_start : bool, default=False
        Start from the last fit, if it had the same targets and coefficients.
    verbose : bool, default=False
        Show a progress bar.
    device : {"cpu", "cuda"}, default="cpu"
        Where the bilinear and squared-difference bases are summed.

    Attributes
    ----------
    coef_ : ndarray of shape (d_x, d_y) or (p,)
        θ.
    affinity_ : ndarray
        -θ: positive where like attracts like, for the bilinear basis.
    stderr_ : ndarray
        Only if ``alpha=0``.
    alpha_ : float
        The strength that was used.
    n_iter_ : int
        The number of iterations.
    residuals_ : ndarray of shape (n_iter_,)
        The residual that ``tol`` bounds, at each iteration.
    n_features_in_ : int
        The number of columns of X seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    InverseOTCV : Chooses ``alpha`` by cross-validation.
    GravityOT : The same loss on a table of flows.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(3000, coef=[[-1, 0], [0, 0]], random_state=0)
    >>> (InverseOT().fit(X, y).coef_ != 0).astype(int)
    array([[1, 0],
           [0, 0]])
    >>> model = InverseOT(alpha=0).fit(X, y)
    >>> print(f"{model.coef_[0, 0]:.1f} ± {model.stderr_[0, 0]:.2f}")
    -1.0 ± 0.04
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMatching._parameter_constraints,
        "alpha": [NON_NEGATIVE, AUTO],
        "solver": [SOLVER],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        basis: Any = "bilinear",
        penalty: str = "l1",
        groups: Any = None,
        epsilon: float = 1.0,
        rho: float | tuple[float, float] = np.inf,
        standardize: bool = True,
        solver: str = "sista",
        robust: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        warm_start: bool = False,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.alpha = alpha
        self.basis = basis
        self.penalty = penalty
        self.groups = groups
        self.epsilon = epsilon
        self.rho = rho
        self.standardize = standardize
        self.solver = solver
        self.robust = robust
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.verbose = verbose
        self.device = device

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit the cost to matched pairs.

        Parameters
        ----------
        X : array-like of shape (n_samples, d_x)
            The sources. If the targets' ``rho`` is finite, a row that is all NaN
            marks the target in that row as unmatched.
        y : array-like of shape (n_samples, d_y) or (n_samples,)
            Row i is the partner of row i of X. If the sources' ``rho`` is finite, a
            row that is all NaN marks that source as unmatched.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row was seen.

        Returns
        -------
        self
        """
        problem = self._pose(X, y, sample_weight, penalised=self.alpha != 0)
        alpha = problem.auto_alpha() if isinstance(self.alpha, str) else self.alpha
        start, last = problem.loss.origin(), getattr(self, "_fit", None)
        if self.warm_start and last is not None and len(last.point) == len(start):
            same = np.array_equal(
                last.matches.target.points, problem.matches.target.points
            )
            start = last.point if same else start
        self._solve(problem, alpha, self.solver, start)
        return self
