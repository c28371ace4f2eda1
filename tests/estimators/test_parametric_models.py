"""SemiDualUOT's network and radial models."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import sqrtm
from scipy.stats import ortho_group
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from skuot import SemiDualUOT, SinkhornUOT
from skuot.datasets import make_cone_transport, make_transport
from skuot.metrics import map_error
from tests import oracles

both = pytest.mark.parametrize("model", ["network", "radial"])


def weights(data):
    return {"sample_weight": data.source_weight, "target_weight": data.target_weight}


def radial_cost(X, Y, a, b, rho, divergence, strength, centres, epsilon):
    """Minus the least J. A sum's conjugate is the best split of y among its terms."""
    (count, d), (a, b) = centres.shape, oracles.masses(a, b, rho)
    w, linear, constant = cp.Variable(count), cp.Variable(d), cp.Variable()
    Q = cp.Variable((d, d), PSD=True) + strength * np.eye(d)
    cones = np.sqrt(2 * oracles.q(X[:, None] - centres) + epsilon)
    f = cones @ w + X @ linear + cp.sum(cp.multiply(X @ Q, X), axis=1) / 2 + constant
    stars, constraints = cp.Variable(len(Y)), []
    for j, y in enumerate(Y):
        z, spare = cp.Variable((count, d)), cp.Variable((count, 1))
        star = cp.matrix_frac(y - linear - cp.sum(z, axis=0), Q) / 2 - constant
        star += cp.sum(cp.multiply(z, centres)) - np.sqrt(epsilon) * cp.sum(spare)
        constraints += [cp.norm(cp.hstack([z, spare]), axis=1) <= w, stars[j] >= star]
    value = a @ oracles.conjugate_divergence(f - oracles.q(X), rho[0], divergence, cp)
    value += b @ oracles.conjugate_divergence(
        stars - oracles.q(Y), rho[1], divergence, cp
    )
    return -cp.Problem(cp.Minimize(value), constraints).solve("CLARABEL")


@pytest.mark.parametrize("divergence", ["kl", "chi2"])
@pytest.mark.parametrize("rho", oracles.RHOS)
def test_radial_optimum_matches_cvxpy(rho, divergence):
    X, Y, a, b = oracles.random_problem(3, 2, 14, 10)
    Y += 2 * Y / np.linalg.norm(Y, axis=1, keepdims=True)
    model = SemiDualUOT(0.3, epsilon=0.2, rho=rho, divergence=divergence)
    model.set_params(model="radial", n_components=4)
    model.fit(X, Y, sample_weight=a, target_weight=b)
    frame, radial = model._frame, model._solution.potential.function
    assert radial.weights.max() > 0.01
    centres = frame.source_mean + frame.source_scale * radial.centres
    expected = radial_cost(X, Y, a, b, rho, divergence, 0.3, centres, 0.2)
    assert model.cost_ == pytest.approx(expected, abs=1e-5)
    found = oracles.semi_dual_of(model, X, Y, a, b, rho, divergence)
    assert found == pytest.approx(-expected, abs=1e-5)


def test_radial_recovers_a_potential_of_its_family_from_many_points(rng):
    def truth(x):
        return (
            x @ [[1, 0.3], [0.3, 0.6]]
            + 2 * x / np.sqrt(2 * oracles.q(x) + 0.5)[:, None]
        )

    X = rng.normal(size=(15_000, 2))
    X -= X.mean(axis=0)
    model = SemiDualUOT(0.1, epsilon=0.5, model="radial", n_components=1, tol=1e-11)
    assert_allclose(model.fit(X, truth(X) + 4).transform(X), truth(X) + 4, atol=1e-4)


@parametrize_with_checks([SemiDualUOT(model="radial", reference="normal")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module", params=["network", "radial"])
def unbalanced(request):
    data = make_transport(500, 3, rho=5.0, random_state=0)
    model = SemiDualUOT(0.2, rho=5.0, model=request.param)
    return data, model.fit(data.source, data.target, **weights(data))


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.01, 1, 100, 1e6]))
def test_the_map_is_the_gradient_of_a_strongly_convex_potential(unbalanced, seed, size):
    model, (x, z) = (
        unbalanced[1],
        size * np.random.default_rng(seed).normal(size=(2, 30, 3)),
    )
    y, step = model.transform(x), z - x
    above = model.potential(z) - model.potential(x) - (y * step).sum(axis=1)
    assert (above >= 0.2 * oracles.q(step) * (1 - 1e-6)).all()
    assert_allclose(model.inverse_transform(y), x, atol=1e-7 * max(size, 1))
    pairing = (x * y).sum(axis=1)
    assert_allclose(model.potential(x) + model.conjugate(y), pairing, 1e-9, 1e-9)


def test_masses_are_those_that_the_problem_was_built_with(unbalanced):
    data, model = unbalanced
    sent = data.source_weight * model.mass(data.source)
    assert np.median(np.abs(500 * sent - 1)) < 0.08
    assert_allclose(model.plan_.sum(axis=1), sent, rtol=1e-4)
    assert np.median(np.abs(500 * model.plan_.sum(axis=0) - 1)) < 0.08
    assert (
        map_error(data.transport(data.source), model.transfer(data.source, data.target))
        < 12
    )


def test_network_halves_the_error_of_the_best_sinkhorn():
    data = make_transport(1800, 10, n_target=800, random_state=3)
    X, new = data.source[:800], data.source[800:]
    models = [
        SemiDualUOT(model="network"),
        *(SinkhornUOT(e, debias=False) for e in np.geomspace(0.05, 2, 9)),
    ]
    own, *others = (
        map_error(data.transport(new), model.fit(X, data.target).transform(new))
        for model in models
    )
    assert 0 < np.argmin(others) < 8
    assert own < min(others) / 2


@pytest.mark.parametrize("d", [2, 8])
def test_network_is_as_good_as_the_linear_map_on_ill_conditioned_gaussians(d, rng):
    def matrix(source, target):
        root = sqrtm(source)
        return np.linalg.inv(root) @ sqrtm(root @ target @ root) @ np.linalg.inv(root)

    S, T = (
        ortho_group.rvs(d, random_state=rng) * np.geomspace(1, 1e-3, d) for _ in "ST"
    )
    X, Y, new = (rng.normal(size=(500, d)) @ root.T for root in (S, T, S))
    truth = new @ matrix(S @ S.T, T @ T.T)
    linear = (new - X.mean(axis=0)) @ matrix(np.cov(X.T), np.cov(Y.T)) + Y.mean(axis=0)
    found = SemiDualUOT(model="network").fit(X, Y).transform(new)
    assert map_error(truth, found) < 1.5 * map_error(truth, linear)


@pytest.mark.parametrize("divergence", ["kl", "chi2"])
def test_network_masses_stay_sound_under_a_stiff_penalty(divergence):
    data = make_cone_transport(300, 2, random_state=0)
    X, Y = data.source, data.target / 3 + 0.05
    network, radial = (
        SemiDualUOT(rho=1e-3, divergence=divergence, model=model).fit(X, Y).mass(X)
        for model in ("network", "radial")
    )
    assert np.corrcoef(network, radial)[0, 1] > 0.8
    assert network.mean() == pytest.approx(radial.mean(), rel=0.3)


def test_network_depends_on_its_seed_and_not_on_the_threads():
    data = make_transport(60, random_state=0)

    def images(seed):
        model = SemiDualUOT(model="network", n_components=4, random_state=seed)
        return model.fit(data.source, data.target).transform(data.source)

    with threadpool_limits(1):
        serial = images(0)
    with threadpool_limits(2):
        assert_array_equal(images(0), serial)
    assert 0 < map_error(serial, images(1)) < 2


@both
@pytest.mark.parametrize("n, m", [(1, 12), (12, 1), (3, 3)])
def test_a_few_collinear_points(model, n, m):
    X, Y = np.outer(np.arange(n), [1, 2]), 1 + np.outer(np.arange(m), [2, 4])
    images = SemiDualUOT(model=model).fit(X, Y).transform(X)
    assert_allclose(images.mean(axis=0), Y.mean(axis=0), atol=0.1 * (1 + Y.std()))


@both
def test_stopping_short_warns(model):
    data = make_transport(100, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        SemiDualUOT(model=model, max_iter=1).fit(data.source, data.target)


@pytest.mark.parametrize(
    "parameters, d, message",
    [
        ({"model": "network", "epsilon": 0.1}, 2, "support epsilon > 0"),
        ({"model": "network", "smoothness": 9.0}, 2, "support a finite smoothness"),
        ({"model": "radial", "lipschitz": 9.0}, 2, "smoothness or lipschitz"),
        ({"model": "radial", "solver": "frank-wolfe"}, 2, "support solver="),
        ({"model": "radial", "device": "cuda"}, 2, "support device="),
        ({"model": "radial"}, 65, "at most 64 columns"),
        ({"model": "linear", "epsilon": 0.1}, 2, "support epsilon > 0"),
    ],
)
def test_refusals(parameters, d, message, rng):
    with pytest.raises(ValueError, match=message):
        SemiDualUOT(**parameters).fit(*rng.normal(size=(2, 5, d)))


def test_masses_do_not_collapse_on_one_source(rng):
    X, Y = rng.normal(size=(20, 20)), rng.normal(size=(5, 20))
    model = SemiDualUOT(model="network", rho=(1e-3, np.inf), max_iter=400, tol=1e9)
    assert model.fit(X, Y).plan_.sum(axis=1).max() < 0.9
    assert_allclose(model.plan_.sum(axis=0), 0.2, rtol=1e-4)
