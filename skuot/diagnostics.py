"""Whether an ℓ1 penalty can find the support of a cost."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.optimize import lsq_linear
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skuot._typing import Array
from skuot.inverse import gaussian
from skuot.inverse.curvature import invert
from skuot.penalties import Penalty

__all__ = [
    "Certificate",
    "dual_certificate",
    "gaussian_certificate",
    "gaussian_hessian",
]


class Certificate(NamedTuple):
    """z = argmin zᵀH⁻¹z over the subgradients of ‖θ‖₁, for the loss's Hessian H.

    Attributes
    ----------
    values : ndarray
        z, in the shape of θ: its sign on the support, and within ±1 elsewhere.
    margin : float
        One less the largest size that z would have off the support, were it not held
        within ±1. If this is positive, a small alpha and enough pairs recover the
        support; if negative, the entries where z is ±1 come in too, however many pairs.

    Examples
    --------
    >>> gaussian_certificate([[-1, 0], [0, 0]]).values.round(2) + 0
    array([[-1.,  0.],
           [ 0.,  0.]])
    """

    values: Array
    margin: float

    @property
    def nondegenerate(self) -> bool:
        """Whether the margin is positive."""
        return self.margin > 0


def _certificate(hessian: Array, theta: Array) -> Certificate:
    z, on = np.sign(theta).ravel(), theta.ravel() != 0
    if on.any():
        z[~on] = hessian[np.ix_(~on, on)] @ invert(hessian[np.ix_(on, on)]) @ z[on]
    margin = 1 - float(np.abs(z[~on]).max(initial=0.0))
    if margin < 0:
        root = solve_triangular(np.linalg.cholesky(hessian), np.eye(len(z)), lower=True)
        root /= np.abs(root).max()
        z[~on] = lsq_linear(root[:, ~on], -root[:, on] @ z[on], (-1, 1), "bvls").x
    return Certificate(z.reshape(theta.shape), margin)


def dual_certificate(estimator: BaseEstimator) -> Certificate:
    """The certificate of a fit's own support, from the Hessian of its sample loss.

    Parameters
    ----------
    estimator : InverseOT or InverseOTCV
        Fitted with the "l1" penalty. The certificate is for the coefficients as the
        penalty sees them, so it depends on ``standardize``.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(1000, 3, n_nonzero=2, random_state=0)
    >>> dual_certificate(InverseOT().fit(X, y)).nondegenerate
    True
    """
    check_is_fitted(estimator)
    penalty = getattr(getattr(estimator, "_fit", None), "penalty", None)
    if not (isinstance(penalty, Penalty) and penalty.entrywise):
        raise ValueError(
            "The certificate is of an InverseOT with penalty='l1' and alpha > 0."
        )
    hessian, size = estimator._fit.hessian(), len(penalty.weights)
    if size < len(hessian):
        hessian = invert(invert(hessian)[:size, :size])
    return _certificate(
        hessian / np.outer(penalty.weights, penalty.weights), estimator.coef_
    )


def gaussian_hessian(
    coef: ArrayLike,
    x_covariance: ArrayLike | None = None,
    y_covariance: ArrayLike | None = None,
    *,
    epsilon: float = 1.0,
) -> Array:
    """The Hessian of the loss at the cost xᵀθy, for Gaussian populations.

    It is ε [ε² P ⊗ Q + T]⁻¹, where P and Q are the inverse covariances of x given y
    and of y given x, and T[(i, j), (k, l)] = θ[i, l] θ[k, j].

    Parameters
    ----------
    coef : array-like of shape (d_x, d_y)
    x_covariance, y_covariance : array-like, optional
        The identity by default.
    epsilon : float, default=1.0

    Returns
    -------
    ndarray of shape (d_x * d_y, d_x * d_y)
        In the order of ``coef.ravel()``.

    Examples
    --------
    >>> gaussian_hessian([[0.0]], [[2.0]], [[3.0]]).round(6)
    array([[6.]])
    """
    if not epsilon > 0:
        raise ValueError(f"epsilon must be positive; got {epsilon!r}.")
    theta = check_array(coef, dtype=float, input_name="coef") / epsilon
    covariance = gaussian.joint_covariance(theta, x_covariance, y_covariance)
    return gaussian.hessian(theta, covariance) / epsilon


def gaussian_certificate(
    coef: ArrayLike,
    x_covariance: ArrayLike | None = None,
    y_covariance: ArrayLike | None = None,
    *,
    epsilon: float = 1.0,
    standardize: bool = True,
) -> Certificate:
    """The certificate of a true bilinear cost, for Gaussian populations.

    Parameters
    ----------
    coef, x_covariance, y_covariance, epsilon
        See :func:`gaussian_hessian`.
    standardize : bool, default=True
        As in :class:`~skuot.InverseOT`.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> gaussian_certificate([[-1, 0], [0, -1]]).nondegenerate
    True
    """
    hessian = gaussian_hessian(coef, x_covariance, y_covariance, epsilon=epsilon)
    theta = np.asarray(coef, dtype=float)
    if standardize:
        at_zero = gaussian_hessian(0 * theta, x_covariance, y_covariance)
        hessian = hessian / np.sqrt(np.outer(np.diag(at_zero), np.diag(at_zero)))
    return _certificate(hessian, theta)
