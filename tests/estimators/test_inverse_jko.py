import pickle

import cvxpy as cp
import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from skuot import InverseJKO
from skuot.datasets import make_gradient_flow
from skuot.model_selection import SnapshotKFold
from tests.inverse import oracles


def error(model, X, time, gradient):
    later = time > time.min()
    miss = model.potential_gradient(X[later]) - gradient[later]
    return np.linalg.norm(miss) / np.linalg.norm(gradient[later])


@pytest.fixture(scope="module")
def wells():
    X, time, gradient = make_gradient_flow(random_state=0)
    return InverseJKO().fit(X, time), X, time, gradient


@pytest.fixture(scope="module")
def varying():
    """The mean moves by (2, 0) in one unit of time, and then by (0, -1) in two."""
    X, time = np.random.default_rng(0).normal(size=(1500, 2)), np.repeat([1, 2, 4], 500)
    X += np.repeat([[0, 0], [2, 0], [2, -1]], 500, axis=0)
    return InverseJKO(basis="quadratic", time_varying=True).fit(X, time), X, time


def test_a_small_problem_matches_cvxpy(rng):
    x, y = rng.normal(size=(15, 1)), 0.5 + 0.7 * rng.normal(size=(12, 1))
    epsilon, rho, tau = 0.3, 0.5, 0.4
    others, blur = (
        x.std() / y.std() * (y - y.T) ** 2 / 2 / epsilon + np.diag([np.inf] * 12),
        np.zeros(12),
    )
    for _ in range(20):
        blur = (blur - logsumexp(blur - others, axis=1, b=1 / 12)) / 2
    features = np.broadcast_to(tau / epsilon * np.c_[y, y**2], (15, 12, 2))
    expected = oracles.solve_dual(
        features,
        features[0].mean(axis=0),
        oracles.uniform(15),
        oracles.uniform(12),
        (np.inf, rho / epsilon),
        base=(x - y.T) ** 2 / 2 / epsilon - blur,
    )
    model = InverseJKO(0, basis="quadratic", epsilon=epsilon, rho=rho)
    model.fit(np.vstack([x, y]), [0] * 15 + [tau] * 12)
    assert_allclose(model.coef_, expected, atol=5e-4)


@pytest.mark.parametrize("alpha", [0, 0.05])
def test_without_debiasing_it_is_the_sharpened_loss_as_cvxpy_states_it(alpha, rng):
    """⟨V, b⟩ - inf [⟨V, m⟩ + W(m, a) + r KL(m | b)], for m the plan's second marginal.

    It is convex and least where the infimum's m matches b's moments, so CVXPY solves
    that inner problem as written, with no duality.
    """
    x, y = rng.normal(size=(14, 2)), 0.5 + 0.7 * rng.normal(size=(11, 2))
    epsilon, rho, tau = 0.3, 0.5, 0.4
    model = InverseJKO(
        alpha, basis=np.tanh, epsilon=epsilon, rho=rho, debias=False, tol=1e-8
    ).fit(np.vstack([x, y]), [0] * 14 + [tau] * 11)
    plan, a, b = cp.Variable((14, 11)), oracles.uniform(14), oracles.uniform(11)
    m = cp.sum(plan, axis=0)
    cost = ot.dist(x, y) / 2 + tau * (np.tanh(y) @ model.coef_)
    # ε KL(π | a⊗m) + r KL(m | b) is this, with r = rho + ε.
    entropy = epsilon * cp.sum(cp.rel_entr(plan, np.outer(a, b)))
    inner = cp.sum(cp.multiply(cost, plan)) + entropy + rho * cp.sum(cp.rel_entr(m, b))
    cp.Problem(cp.Minimize(inner), [cp.sum(plan, axis=1) == a]).solve("CLARABEL")
    ridge = (
        0.1 * alpha * tau * model.coef_ * np.tanh(y).var(axis=0) / y.var(axis=0).mean()
    )
    assert_allclose((m.value - b) @ np.tanh(y), ridge, atol=1e-4)
    assert np.abs(model.coef_).min() > 0.1


def test_a_callable_basis_gives_the_fit_of_the_same_monomials():
    X, time, _ = make_gradient_flow(300, potential="quadratic", random_state=0)
    X = 3 * X + [5, -2]
    plain = InverseJKO(0, basis="quadratic").fit(X, time)
    custom = InverseJKO(0, basis=lambda x: (x[:, None] ** plain.powers_).prod(axis=2))
    assert_allclose(custom.fit(X, time).coef_, plain.coef_, atol=1e-3)
    assert_allclose(custom.trajectory(X[:50]), plain.trajectory(X[:50]), atol=1e-3)
    assert custom.powers_ is None


def test_a_callable_basis_recovers_a_potential_that_is_no_polynomial(rng):
    """Under V = -2 cos x, the point that arrives at z left from z + 2τ sin z."""
    arrived, other = rng.normal(size=(2, 3000, 1))
    X = np.vstack([other + 0.4 * np.sin(other), arrived])
    model = InverseJKO(basis=lambda x: np.c_[np.cos(x), np.sin(x)])
    model.fit(X, np.repeat([0, 0.2], 3000))
    assert_allclose(model.coef_, [-2, 0], atol=0.4)


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (lambda x: x[:, 0], r"shape \(n_points, n_terms\)"),
        (lambda x: x * np.nan, "NaN"),
    ],
)
def test_a_bad_callable_is_named(basis, message, rng):
    with pytest.raises(ValueError, match=message):
        InverseJKO(basis=basis).fit(rng.normal(size=(20, 2)), np.arange(20) % 2)


def test_defaults_recover_a_double_well(wells):
    assert error(*wells) < 0.2


def test_defaults_recover_a_quadratic_from_uneven_snapshots():
    sizes, times = [2000, 1200, 2800], [3, 3.2, 4]
    data = make_gradient_flow(sizes, potential="quadratic", times=times, random_state=0)
    assert error(InverseJKO().fit(*data[:2]), *data) < 0.1


def test_l1_finds_the_terms(wells):
    model = InverseJKO(basis="polynomial", penalty="l1").fit(*wells[1:3])
    assert model.powers_[model.coef_ != 0].tolist() == [[2, 0], [0, 2], [4, 0]]
    assert_allclose(model.coef_[model.coef_ != 0], [-0.5, 0.5, 0.25], atol=0.07)


def test_l1_keeps_few_bumps():
    data = make_gradient_flow(500, times=[0, 0.5, 1], random_state=0)
    model = InverseJKO(penalty="l1", n_centres=40).fit(*data[:2])
    assert error(model, *data) < 0.3
    assert (model._landscapes[0].coef == 0).sum() > 15


@pytest.mark.parametrize("epsilon", [0.05, 0.5])
def test_the_blur_does_not_change_the_spread(epsilon, rng):
    X = rng.normal(size=(3000, 3))
    model = InverseJKO(basis="quadratic", epsilon=epsilon).fit(
        X, np.arange(3000) >= 1500
    )
    assert_allclose(model.transform(X[:1500]).var(), X[1500:].var(), rtol=0.03)


@pytest.mark.parametrize("factor", [0.02, 20])
def test_a_violent_step_has_the_right_spread(factor, rng):
    X, y = rng.normal(size=(2, 300, 2))
    model = InverseJKO(basis="quadratic").fit(
        np.r_[X, factor * y], [0] * 300 + [1] * 300
    )
    assert_allclose(model.transform(X).std(), factor * y.std(), rtol=0.1)


def test_coef_potential_and_gradient_agree(rng):
    X, time, _ = make_gradient_flow(200, times=[0, 0.3], random_state=0)
    model = InverseJKO(1e-3, basis="polynomial").fit(3 * X + [5, -2], time)
    points = rng.normal(size=(20, 2))
    polynomial = (points[:, None] ** model.powers_).prod(axis=2) @ model.coef_
    assert_allclose(np.diff(model.potential(points)), np.diff(polynomial), rtol=1e-8)


def test_the_gradient_matches_finite_differences(wells):
    model, X = wells[0], wells[1][-20:]
    slopes = [
        (model.potential(X + h) - model.potential(X - h)) / 2e-3
        for h in 1e-3 * np.eye(2)
    ]
    assert_allclose(model.potential_gradient(X), np.transpose(slopes), atol=1e-4)


def test_a_long_step_finds_the_global_minimum_where_v_is_not_convex():
    X, time, _ = make_gradient_flow(
        500, potential={(4,): 0.25, (2,): -0.5}, random_state=0
    )
    model = InverseJKO(0, basis="polynomial").fit(X, time)
    starts, grid = np.linspace(-2, 2, 81)[:, None], np.linspace(-3, 3, 6001)[:, None]
    objective = model.potential(grid) + (grid.T - starts) ** 2 / (2 * 5)
    ends = model.trajectory(starts, [10, 15])[1]
    assert_allclose(ends, grid[objective.argmin(axis=1)], atol=1e-3)
    assert np.diff(ends[:, 0]).max() > 1


def test_a_step_without_a_minimum_warns():
    X, time, _ = make_gradient_flow(200, potential={(2,): -0.5}, random_state=0)
    with pytest.warns(ConvergenceWarning, match="No proximal step"):
        ends = InverseJKO(basis="quadratic").fit(X, time).trajectory([[1.0]], [10, 20])
    assert X.min() <= ends[1, 0, 0] <= X.max()


def test_each_step_has_its_own_potential_and_length(varying):
    model, X, time = varying
    assert_allclose(
        model.transform([[0, 0], [2, 0]], [1, 2]), [[2, 0], [2, -1]], atol=0.2
    )
    assert_allclose(model.potential_gradient([[2, -1]], 3), [[0, 0.5]], atol=0.1)
    path = model.trajectory(X[:5])
    assert_allclose(path[2], model.transform(model.transform(X[:5], 1), 2))
    assert_allclose(model.trajectory(X[:5], [1, 4])[1], path[2])
    distances = [
        ot.emd2(
            [], [], ot.dist(model.transform(X[time == s], s), X[time == t], "euclidean")
        )
        for s, t in ((1, 2), (2, 4))
    ]
    assert_allclose(
        pickle.loads(pickle.dumps(model)).score(X, time), -np.mean(distances)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: m.transform(X), "give a time from 1 to 4"),
        (lambda m, X: m.transform(X, 4.5), "outside the time-varying fit"),
        (lambda m, X: m.potential(X, 0.5), "outside the time-varying fit"),
        (lambda m, X: m.trajectory(X, [2, 5]), "outside the time-varying fit"),
        (lambda m, X: m.trajectory(X, [0, 2]), "outside the time-varying fit"),
        (lambda m, X: m.trajectory(X, [2, 1]), "increasing"),
        (lambda m, X: m.transform(X, [1, 2]), r"shape \(6,\)"),
        (lambda m, X: m.fit(X, [3] * 6), "single snapshot"),
        (lambda m, X: m.fit(X, list("aaabbb")), "numeric times"),
        (lambda m, X: m.fit(X, pd.to_datetime([0, 0, 0, 1, 1, 1])), "numeric times"),
        (lambda m, X: m.fit(X, [0, 0, 0, 1, 1, np.nan]), "NaN"),
        (lambda m, X: m.fit(X, np.arange(6)), "only one distinct point"),
        (lambda m, X: m.fit(pd.DataFrame(X), pd.Series([0, 1] * 3)[::-1]), "order"),
        (
            lambda m, X: m.transform(pd.DataFrame(X), pd.Series([1, 2] * 3)[::-1]),
            "order",
        ),
        (lambda m, X: m.fit(X, [0, 1] * 3, [1, 1, 1, 1e-9, 1, 1e-9]), "99.99%"),
        (lambda m, X: m.fit(X, [0, 1]), "6 rows and y has 2"),
        (lambda m, X: m.fit(np.tile(X, 100), [0, 0, 0, 1, 1, 1]), "past the limits"),
    ],
)
def test_bad_input_is_named_and_leaves_the_fit(varying, call, message):
    model, X = varying[0], varying[1][:6]
    before = model.transform(X, 1)
    with pytest.raises(ValueError, match=message):
        call(model, X)
    assert_array_equal(model.transform(X, 1), before)


@settings(max_examples=8)
@given(length=st.integers(-8, 8), duration=st.integers(-6, 6), seed=st.integers(0, 99))
def test_units_origins_and_row_order_change_nothing(length, duration, seed):
    X, time, _ = make_gradient_flow(60, times=[0, 0.3, 1], random_state=seed)
    unit, model = 10.0**length, InverseJKO(1e-3, n_centres=10)
    plain = model.fit(X, time).transform(X)
    moved = model.fit(unit * (X[::-1] + 1e3), 10.0**duration * (time[::-1] + 7))
    assert_allclose(moved.transform(unit * (X + 1e3)) / unit - 1e3, plain, atol=2e-3)


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        InverseJKO(max_iter=5).fit(*make_gradient_flow(50, random_state=0)[:2])


def test_a_search_picks_the_basis_with_every_time_in_every_fold():
    X, time, _ = make_gradient_flow(300, times=[0, 0.75, 1.5], random_state=0)
    cv = SnapshotKFold(2)
    for _, test in cv.split(X, time):
        assert np.unique(time[test], return_counts=True)[1].tolist() == [150] * 3
    grid = {"basis": ["quadratic", "polynomial"], "alpha": [1e-4], "epsilon": [0.03]}
    search = GridSearchCV(InverseJKO(), grid, cv=cv).fit(X, time)
    assert search.best_params_["basis"] == "polynomial"
    with pytest.raises(ValueError, match="Time 1.5 has 1 rows"):  # noqa: RUF043
        cv.split(X[:601], time[:601])


def test_more_monomials_than_points_give_the_whole_basis_fit(rng, monkeypatch):
    X, time = rng.normal(size=(40, 12)), np.arange(40) % 2
    model = InverseJKO(0.1, basis="quadratic", tol=1e-8)
    reduced = model.fit(X, time).coef_
    monkeypatch.setattr(
        "skuot.inverse.jko.basis._nonlinear_span", lambda *_: (np.eye(78), np.zeros(78))
    )
    assert_allclose(reduced, model.fit(X, time).coef_, atol=1e-6)


@pytest.mark.parametrize("varying", [False, True])
def test_fit_transform_steps_from_each_rows_time(varying, rng):
    time = np.repeat([0.0, 0.1, 1.0], 60)
    X = rng.normal(size=(180, 2)) + time[:, None]
    model = InverseJKO(basis="quadratic", time_varying=varying)
    moved = model.fit_transform(X, time)
    assert_allclose(moved[:60], model.trajectory(X[:60], [0, 0.1])[1])
    assert_allclose(moved[60:120], model.trajectory(X[60:120], [0.1, 1])[1])
    assert np.isfinite(moved).all()


def test_a_fit_stored_without_the_newer_fields_has_no_growth_or_noise(wells):
    model, X = pickle.loads(pickle.dumps(wells[0])), wells[1][:5]
    state = model.__getstate__()
    for name in ["growth", "use_counts", "diffusion", "debias", "_growth", "_seed"]:
        del state[name]
    for name in "diffusion", "span":
        del vars(state["_landscapes"][0])[name]
    old = InverseJKO.__new__(InverseJKO)
    old.__setstate__(state)
    assert_array_equal(old.trajectory(X), wells[0].trajectory(X))
    assert_array_equal(old.mass(X), 1)


@parametrize_with_checks([InverseJKO()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
