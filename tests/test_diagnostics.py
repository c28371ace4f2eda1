import cvxpy as cp
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from skuot import InverseOT
from skuot.datasets import make_gaussian_matches
from skuot.diagnostics import dual_certificate, gaussian_certificate, gaussian_hessian

A, B = np.array([[1.0, 0.4], [0.4, 0.8]]), np.array([[0.7, -0.2], [-0.2, 1.2]])
THETA = np.array([[-0.8, 0.5], [0.1, -0.4]])
# Two sources of sorting, and a third trait that is nearly their sum.
MIMIC = np.array([[1, 0, 0.65], [0, 1, 0.65], [0.65, 0.65, 1]])
TWO = np.array([[-0.4], [-0.4], [0.0]])


def cross_moments(theta, epsilon):
    """Of POT's plan between the Gaussians, on a grid."""
    axis = np.linspace(-6, 6, 21)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    a, b = (multivariate_normal(cov=c).pdf(grid) for c in (A, B))
    plan = ot.sinkhorn(
        a / a.sum(), b / b.sum(), grid @ theta @ grid.T, epsilon, stopThr=1e-14
    )
    return grid.T @ plan @ grid


@pytest.mark.parametrize("epsilon", [1.0, 2.5])
def test_the_closed_form_matches_finite_differences(epsilon):
    slopes = [
        (cross_moments(THETA - h, epsilon) - cross_moments(THETA + h, epsilon)).ravel()
        / 2e-4
        for h in 1e-4 * np.eye(4).reshape(4, 2, 2)
    ]
    assert_allclose(gaussian_hessian(THETA, A, B, epsilon=epsilon), slopes, atol=1e-5)


def test_the_generator_draws_from_pots_plan():
    X, y, _ = make_gaussian_matches(
        200_000, coef=THETA, x_covariance=A, y_covariance=B, epsilon=2, random_state=0
    )
    cross = cross_moments(THETA, 2.0)
    assert_allclose(np.cov(X.T, y.T), np.block([[A, cross], [cross.T, B]]), atol=0.01)


def test_a_degenerate_certificate_matches_cvxpy():
    theta, covariance = np.c_[TWO, [0, 0, 0]], [[1, 0.3], [0.3, 1]]
    z, inverse = (
        cp.Variable(6),
        np.linalg.inv(gaussian_hessian(theta, MIMIC, covariance)),
    )
    objective = cp.Minimize(cp.quad_form(z, cp.psd_wrap(inverse)))
    cp.Problem(objective, [cp.abs(z) <= 1, z[[0, 2]] == -1]).solve("CLARABEL")
    certificate = gaussian_certificate(theta, MIMIC, covariance)
    assert not certificate.nondegenerate
    assert_allclose(certificate.values.ravel(), z.value, atol=1e-5)


def test_a_fit_has_the_certificate_of_its_population():
    theta = np.array([[-0.8, 0], [0, -0.6]])
    X, y, _ = make_gaussian_matches(3000, coef=theta, x_covariance=A, random_state=0)
    model = InverseOT().fit(X * [1, 50], y)
    fitted, exact = (
        dual_certificate(model),
        gaussian_certificate(model.coef_ * [[1], [50]], A),
    )
    assert fitted.nondegenerate
    assert_allclose(fitted.values, exact.values, atol=0.05)
    with pytest.raises(ValueError, match="penalty='l1'"):
        dual_certificate(InverseOT(penalty="nuclear").fit(X, y))


def test_the_lasso_and_graphical_lasso_limits():
    hot = 1e4 * gaussian_hessian(THETA, A, B, epsilon=1e4)
    assert_allclose(hot, np.kron(A, B), atol=1e-6)
    # On symmetric matrices this is the Hessian of -log det.
    symmetric = (np.eye(4) + np.eye(4)[[0, 2, 1, 3]]) / 2
    cold = gaussian_hessian(-A, epsilon=1e-4) / 1e-4
    assert_allclose(
        2 * cold @ symmetric, np.linalg.inv(np.kron(A, A)) @ symmetric, atol=1e-3
    )
