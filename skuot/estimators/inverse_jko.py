"""The potential that drives a population, from its snapshots."""

import warnings
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from skuot._sklearn import StrOptions
from skuot._typing import Array
from skuot._validation import AUTO, COUNT, DEVICE, NON_NEGATIVE, POSITIVE, check_times
from skuot.estimators._base.cost import ITERATIVE, check_estimate
from skuot.estimators._base.estimator import Estimator
from skuot.estimators._base.fitting import all_or_nothing, track
from skuot.estimators._input.snapshots import (
    check_size,
    default_epsilon,
    read_snapshots,
)
from skuot.inverse.jko.distance import scored_part, wasserstein
from skuot.inverse.jko.solve import Settings, fit_landscape


class InverseJKO(OneToOneFeatureMixin, TransformerMixin, Estimator):
    r"""Learn the potential V down which a population flows, from unpaired snapshots.

    Between two times τ apart, each point is taken to move to
    :math:`\arg\min_z V(z) + |z - x|^2 / 2\tau`. With a and b the two snapshots, V
    minimises the sum over the steps of the sharpened Fenchel-Young loss

    .. math::
        \langle \tau V, b \rangle - \min_{\pi_1 = a} \big[
        \langle |x - y|^2 / 2 + \tau V(y) - p(y), \pi \rangle
        + \varepsilon\,\mathrm{KL}(\pi \mid a \otimes b)
        + \rho\,\mathrm{KL}(\pi_2 \mid b) \big],

    plus a penalty. Here p, from the plan between b and a copy, cancels the blur.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty, free of the data's units. "auto" minimises an
        information criterion for "ridge", and is the noise level for "l1".
    basis : {"rbf", "quadratic", "polynomial"}, default="rbf"
        "rbf" is a quadratic plus Gaussian bumps.
    penalty : {"ridge", "l1"}, default="ridge"
        For a smooth V, or for one with few terms.
    degree : int, default=4
        Of the "polynomial" basis.
    n_centres : int, default=300
        The number of bumps.
    bandwidth : float or "auto", default="auto"
        Their standard deviation, in the data's units. "auto" is chosen as alpha is.
    epsilon : float or "auto", default="auto"
        The entropy's weight, a squared length. "auto" follows the snapshots' spread,
        size and dimension.
    rho : float or "auto", default="auto"
        How firmly a step must reach the next snapshot. "auto" is ``epsilon_``; far
        smaller values converge slowly.
    time_varying : bool, default=False
        Fit a potential of its own to each step.
    tol : float, default=1e-5
        The bound on the share of misplaced mass and on the scaled gradient.
    max_iter : int, default=50000
        In all, the choice of alpha and bandwidth included.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the centres.
    verbose : bool, default=False
        Show a progress bar.
    device : {"cpu", "cuda"}, default="cpu"
        Where the pairs are summed in ``fit``.

    Attributes
    ----------
    times_ : ndarray of shape (n_times,)
        Those of the snapshots, in order.
    powers_ : ndarray of shape (n_monomials, n_features)
        Each monomial's power of each column.
    coef_ : ndarray of shape (n_monomials,)
        Their coefficients in V, in the data's units. Bumps are not listed.
    alpha_, bandwidth_ : float
        Those used. These two and ``coef_`` have a first axis of steps if
        ``time_varying``.
    epsilon_, rho_ : float
        Those used.
    n_iter_ : int
        The number of iterations.
    residuals_ : ndarray of shape (n_iter_,)
        The error that ``tol`` bounds, at each iteration.
    n_features_in_ : int
        The number of columns of X seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    skuot.model_selection.SnapshotKFold : Keeps every time in every fold.

    Examples
    --------
    >>> from skuot import InverseJKO
    >>> from skuot.datasets import make_gradient_flow
    >>> X, time, _ = make_gradient_flow(500, potential={(2,): 0.5}, random_state=0)
    >>> model = InverseJKO(basis="quadratic").fit(X, time)
    >>> model.potential_gradient([[2.0]]).round()
    array([[2.]])
    >>> model.trajectory([[2.0]]).shape
    (5, 1, 1)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ITERATIVE,
        "alpha": [NON_NEGATIVE, AUTO],
        "basis": [StrOptions({"rbf", "quadratic", "polynomial"})],
        "penalty": [StrOptions({"ridge", "l1"})],
        "degree": [COUNT],
        "n_centres": [COUNT],
        "bandwidth": [POSITIVE, AUTO],
        "epsilon": [POSITIVE, AUTO],
        "rho": [POSITIVE, AUTO],
        "time_varying": ["boolean"],
        "random_state": ["random_state"],
        "device": [DEVICE],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        basis: str = "rbf",
        penalty: str = "ridge",
        degree: int = 4,
        n_centres: int = 300,
        bandwidth: float | str = "auto",
        epsilon: float | str = "auto",
        rho: float | str = "auto",
        time_varying: bool = False,
        tol: float = 1e-5,
        max_iter: int = 50_000,
        random_state: Any = 0,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.alpha = alpha
        self.basis = basis
        self.penalty = penalty
        self.degree = degree
        self.n_centres = n_centres
        self.bandwidth = bandwidth
        self.epsilon = epsilon
        self.rho = rho
        self.time_varying = time_varying
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit the potential to stacked snapshots.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The time of each row. Snapshots may differ in size and spacing.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row was seen. Each snapshot is scaled to mass one.

        Returns
        -------
        self
        """
        times, samples = read_snapshots(self, X, y, sample_weight, reset=True)
        degree = self.degree if self.basis == "polynomial" else 2
        n_centres = self.n_centres if self.basis == "rbf" else 0
        check_size(samples, degree, n_centres)
        self.epsilon_ = _given(self.epsilon) or default_epsilon(samples)
        self.times_, self.rho_ = times, _given(self.rho) or self.epsilon_
        settings = Settings(
            degree=degree,
            n_centres=n_centres,
            bandwidth=_given(self.bandwidth),
            sparse=self.penalty == "l1",
            alpha=_given(self.alpha),
            epsilon=self.epsilon_,
            rho=self.rho_,
            tol=self.tol,
            random_state=self.random_state,
            device=self.device,
        )
        spans = [slice(k, k + 2) for k in range(len(times) - 1)]
        self._landscapes, self._varies, alphas = [], self.time_varying, []
        with track(self, self.max_iter) as progress:
            for span in spans if self._varies else [slice(None)]:
                landscape, alpha, estimate = fit_landscape(
                    samples[span], times[span], settings, progress
                )
                check_estimate(self, estimate._replace(runaway=None), progress)
                self._landscapes.append(landscape)
                alphas.append(alpha)
        shown = slice(None) if self._varies else 0
        self.powers_ = landscape.terms.powers
        self.coef_ = np.array([v.monomials() for v in self._landscapes])[shown]
        self.bandwidth_ = np.array(
            [v.scale * v.terms.bandwidth for v in self._landscapes]
        )[shown]
        self.alpha_ = np.array(alphas, dtype=float)[shown]
        return self

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
    ) -> Array:
        """Fit the potential, then move each row one step forward from its own time.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The stacked snapshots.
        y : array-like of shape (n_samples,)
            The time of each row.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row was seen.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            As ``transform(X, time=y)``.
        """
        return self.fit(X, y, sample_weight).transform(X, np.asarray(y).ravel())

    def _read(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64, order="C")

    def _by_time(self, time: Any, n_rows: int) -> list[tuple[Any, Any]]:
        """Each distinct time, and its rows."""
        if time is None:
            if self._varies:
                raise ValueError(f"The potential varies: give a time {self._range()}.")
            return [(None, slice(None))]
        times = check_times(time, "time")
        if times.shape not in ((), (n_rows,)):
            raise ValueError(
                f"time must be a number or have shape ({n_rows},); got {times.shape}."
            )
        times = np.broadcast_to(times, n_rows)
        order = np.argsort(times, kind="stable")
        distinct, starts = np.unique(times[order], return_index=True)
        return list(zip(distinct, np.split(order, starts[1:]), strict=True))

    def _range(self) -> str:
        return f"from {self.times_[0]:g} to {self.times_[-1]:g}"

    def _landscape(self, time: Any) -> Any:
        """The potential that acts from this time on."""
        if not self._varies:
            return self._landscapes[0]
        if not self.times_[0] <= time <= self.times_[-1]:
            raise ValueError(
                f"Time {time:g} is outside the time-varying fit, {self._range()}."
            )
        return self._landscapes[np.searchsorted(self.times_[1:-1], time, "right")]

    def _evaluate(self, X: ArrayLike, time: Any) -> tuple[Array, Array]:
        x = self._read(X)
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        for moment, rows in self._by_time(time, len(x)):
            values[rows], gradients[rows] = self._landscape(moment).evaluate(x[rows])
        return values, gradients

    def potential(self, X: ArrayLike, time: Any = None) -> Array:
        """V, up to a constant. It is only known where the later snapshots lie.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        time : float or array-like of shape (n_samples,), default=None
            Needed if ``time_varying``: V is that of the step from this time.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._evaluate(X, time)[0]

    def potential_gradient(self, X: ArrayLike, time: Any = None) -> Array:
        """∇V, which is minus the velocity. See :meth:`potential`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        time : float or array-like of shape (n_samples,), default=None
            Needed if ``time_varying``: V is that of the step from this time.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        return self._evaluate(X, time)[1]

    def _advance(self, x: Array, start: float, stop: float) -> Array:
        """Proximal steps from one time to another, one for each fitted time passed."""
        self._landscape(stop)
        passed = self.times_[(self.times_ > start) & (self.times_ < stop)]
        for before, after in pairwise([start, *passed, stop]):
            x = self._step(x, before, after - before)
        return x

    def _step(self, x: Array, time: Any, tau: float) -> Array:
        moved, lost = self._landscape(time).step(x, tau)
        if lost:
            warnings.warn(
                f"No proximal step was found for {lost} of {len(x)} rows, because V "
                "falls too fast away from the data; each went to the best fitted "
                "point instead. Raise alpha, or use basis='rbf'.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return moved

    def transform(self, X: ArrayLike, time: Any = None) -> Array:
        """Move each row one proximal step forward.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        time : float or array-like of shape (n_samples,), default=None
            When the step starts; needed if ``time_varying``. It ends at the next
            fitted time. With no time, or none after it, it has their median spacing.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        x, times = self._read(X), self.times_
        moved = np.empty(x.shape)
        for start, rows in self._by_time(time, len(x)):
            tau = float(np.median(np.diff(times)))
            if start is not None and times[0] <= start < times[-1]:
                tau = times[times > start][0] - start
            moved[rows] = self._step(x[rows], start, tau)
        return moved

    def trajectory(self, X: ArrayLike, times: ArrayLike | None = None) -> Array:
        """Follow each row through time.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The positions at the first of ``times``.
        times : array-like of shape (n_times,), default=None
            Increasing; by default the fitted times. A proximal step ends at each of
            these, and at each fitted time between them.

        Returns
        -------
        ndarray of shape (n_times, n_samples, n_features)
        """
        path = [self._read(X)]
        stops = self.times_ if times is None else check_times(times, "times")
        if stops.ndim != 1 or not len(stops) or (np.diff(stops) <= 0).any():
            raise ValueError("times must be a list of increasing numbers.")
        for start, stop in pairwise(stops):
            path.append(self._advance(path[-1], start, stop))
        return np.array(path)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Minus the mean W1 distance from each snapshot, once moved, to the next.

        Unlike the loss, it compares across ``epsilon`` and ``rho``. A snapshot of over
        4,000 points is represented by that many of them.

        Parameters
        ----------
        X, y, sample_weight
            As in ``fit``.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        times, samples = read_snapshots(self, X, y, sample_weight, reset=False)
        steps = zip(pairwise(times), pairwise(map(scored_part, samples)), strict=True)
        distances = [
            wasserstein(self._advance(x, *span), a, *later)
            for span, ((x, a), later) in steps
        ]
        return -float(np.mean(distances))


def _given(value: float | str) -> float | None:
    return None if isinstance(value, str) else float(value)
