import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from scipy.special import logsumexp, softmax

from skuot.potentials.log_sum_exp import LogSumExp
from skuot.potentials.max_affine import MaxAffine
from skuot.potentials.quadratic import Quadratic, gaussian_map
from skuot.potentials.simplex import solve_simplex, top_pieces


def random_quadratic(rng, d):
    axes = np.linalg.qr(rng.normal(size=(d, d))).Q
    return Quadratic(axes, rng.uniform(0.05, 1, d), 1.0)


@given(st.integers(0, 999), st.integers(1, 80), st.integers(1, 12), st.booleans())
def test_simplex_closes_its_duality_gap(seed, m, d, on_a_grid):
    rng = np.random.default_rng(seed)
    z, c, y = rng.normal(size=(m, d)), rng.normal(size=m), rng.normal(size=(20, d))
    if on_a_grid:  # Duplicate and collinear pieces, and exact ties.
        z, c, y = z.round(), c.round(), y.round()
    x, levels = solve_simplex(z, c, y)
    assert_allclose(
        (x @ z.T + c).max(axis=1), levels + (x * (y - x)).sum(axis=1), atol=1e-11
    )


@pytest.mark.parametrize("softness", [0.0, 0.7])
def test_max_affine_conjugate_matches_cvxpy(softness, rng):
    z, c, y = rng.normal(size=(9, 3)), rng.normal(size=9), rng.normal(size=3)
    extra, x, w = random_quadratic(rng, 3), cp.Variable(3), cp.Variable(3)
    pieces = [
        z[j] @ x + c[j] + softness * cp.sum_squares(w - z[j]) / 2 for j in range(9)
    ]
    f = cp.quad_form(x, cp.psd_wrap(extra(np.eye(3)) + 0.3 * np.eye(3))) / 2
    expected = cp.Problem(cp.Maximize(y @ x - f - cp.max(cp.hstack(pieces)))).solve()
    values, points = MaxAffine(0.3, z, c, np.ones(9), softness).conjugate(
        y[None], extra
    )
    assert_allclose(values, expected, atol=1e-5)
    assert_allclose(points[0], x.value, atol=1e-3)


@pytest.mark.parametrize("epsilon", [1, 0.02, 1e-3, 1e-6])
@pytest.mark.parametrize(("n", "m"), [(5, 7), (600, 900)])
def test_log_sum_exp_conjugate_is_stationary(epsilon, n, m, rng):
    z, y, extra = (
        rng.normal(size=(m, 5)) / 2,
        rng.normal(size=(n, 5)),
        random_quadratic(rng, 5),
    )
    c = -(z**2).sum(axis=1) / 2
    values, x = LogSumExp(0.1, z, c, epsilon, 3.0).conjugate(y, extra)
    scores, linear = (x @ z.T + c) / epsilon, 0.1 * x + extra(x)
    assert_allclose(linear + softmax(scores, axis=1) @ z, y, atol=1e-7)
    f = (x * linear).sum(axis=1) / 2 + epsilon * logsumexp(scores, axis=1) + 3
    assert_allclose(values, (x * y).sum(axis=1) - f, atol=1e-9)


def test_a_kink_takes_the_nearest_subgradient_despite_noise():
    z, x = np.array([[-1.0, 0], [1, 0]]), np.array([[0, 5.0], [1e-3, 5]])
    for noise in (0, 4e-9, -4e-9):
        slopes = top_pieces(z, np.array([0, noise]), x, 1e-8)[1]
        assert_allclose(slopes, [[0, 0], [1, 0]], atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(300, 4), (4, 30)])
def test_gaussian_map_matches_the_closed_form(n, d, rng):
    x, y = (rng.normal(size=(n, d)) @ rng.normal(size=(d, d)) for _ in range(2))
    first, second = (np.cov(p.T, bias=True) for p in (x, y))
    first, second = (c + 1e-3 * np.trace(c) / d * np.eye(d) for c in (first, second))
    root = sqrtm(first)
    expected = np.linalg.inv(root) @ sqrtm(root @ second @ root) @ np.linalg.inv(root)
    assert_allclose(
        gaussian_map(x, np.ones(n), y, np.ones(n))[2](np.eye(d)), expected, atol=1e-6
    )
