import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

from skuot import SinkhornUOT
from tests.oracles import (
    RHOS,
    entropic_objective,
    entropic_plan,
    masses,
    plain_sinkhorn,
    q,
    random_problem,
)


@pytest.mark.parametrize("divergence", ["kl", "chi2", "tv"])
@pytest.mark.parametrize("rho", RHOS)
@pytest.mark.parametrize("d", [1, 3, 6])
def test_matches_cvxpy(d, rho, divergence):
    X, Y, a, b = random_problem(d, d)
    cost, plan = entropic_plan(X, Y, a, b, rho, 0.3, divergence)
    model = SinkhornUOT(0.3, rho=rho, divergence=divergence)
    model.fit(X, Y, sample_weight=a, target_weight=b)
    assert model.cost_ == pytest.approx(cost, rel=1e-6)
    assert_allclose(model.plan_.toarray(), plan, atol=2e-5)
    assert_allclose(model.mass(X) * masses(a, b, rho)[0], plan.sum(axis=1), atol=2e-5)


@pytest.mark.parametrize("rho", RHOS)
def test_conversion_to_pot(rho):
    X, Y, a, b = random_problem(0, 3, 60, 45)
    a, b = masses(a / 5, b / 5, rho)
    unbalanced = None if min(rho) == np.inf else (2 * rho[0], 2 * rho[1])
    options = {"unbalanced": unbalanced, "tol": 1e-13, "max_iter": 100_000}
    expected = ot.solve_sample(X, Y, a, b, reg=2 * 0.4, **options).plan
    model = SinkhornUOT(0.4, rho=rho).fit(X, Y, sample_weight=a, target_weight=b)
    assert_allclose(model.plan_.toarray(), expected, atol=1e-6 * expected.max() * 5)


def test_approaches_the_gaussian_closed_form(rng):
    # Between N(0, 1) and N(3, 4) the plan's covariance solves c² + εc = 4.
    slope, x = (np.sqrt(0.5**2 + 16) - 0.5) / 2, np.linspace(-1.5, 1.5, 30)[:, None]

    def error(n):
        model = SinkhornUOT(0.5, debias=False).fit(
            rng.normal(size=(n, 1)), rng.normal(3, 2, (n, 1))
        )
        return np.abs(model.transform(x) - 3 - slope * x).mean()

    small, large = (np.mean([error(n) for _ in range(4)]) for n in (60, 6000))
    assert large < min(0.05, small / 4)


@given(st.integers(0, 999), st.sampled_from(RHOS), st.floats(0.05, 3))
def test_plan_cost_and_maps_agree(seed, rho, epsilon):
    X, Y, a, b = random_problem(seed, 2)
    b = b**4
    model = SinkhornUOT(epsilon, rho=rho, debias=False, tol=1e-9)
    plan = model.fit(X, Y, sample_weight=a, target_weight=b).plan_.toarray()
    primal = entropic_objective(plan, X, Y, a, b, rho, epsilon)
    assert model.cost_ == pytest.approx(primal, rel=1e-6)
    assert_allclose(model.transform(X), plan @ Y / plan.sum(axis=1)[:, None], atol=1e-9)
    assert_allclose(
        model.inverse_transform(Y), plan.T @ X / plan.sum(axis=0)[:, None], atol=1e-9
    )
    if rho[0] < np.inf:
        excess = model.potential(X) - q(X)
        assert_allclose(np.exp(excess / (rho[0] + epsilon)), plan.sum(axis=1) / a)


@pytest.mark.parametrize("share", [1e-3, 1e-2, 1.0])
def test_map_is_right_where_little_mass_is_left(share):
    X, Y, a, b = random_problem(3, 4, 25, 20)
    cost = q(X[:, None] - Y).mean()
    rho, epsilon = (share * cost, 2 * share * cost), 0.05 * cost
    model = SinkhornUOT(epsilon, rho=rho, debias=False).fit(
        X, Y, sample_weight=a, target_weight=b
    )
    log_plan = plain_sinkhorn(X, Y, a, b, rho, epsilon)
    assert_allclose(model.transform(X), softmax(log_plan, axis=1) @ Y, atol=1e-3)


def test_tiny_epsilon_is_exact_transport(rng):
    X, Y = rng.normal(size=(80, 2)), rng.normal(size=(60, 2)) + 1
    cost = q(X[:, None] - Y)
    model = SinkhornUOT(1e-5 * cost.mean()).fit(X, Y)
    exact = ot.emd([], [], cost)
    assert model.cost_ == pytest.approx((exact * cost).sum(), rel=2e-4)
    assert np.abs(model.plan_.toarray() - exact).sum() < 0.02
