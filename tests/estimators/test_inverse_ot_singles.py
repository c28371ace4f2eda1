"""Choo and Siow's market."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skuot import InverseOT, InverseOTCV
from skuot.datasets import fetch_marriage_by_age
from skuot.diagnostics import dual_certificate
from tests.inverse import oracles

X_TYPES = np.array([[0, 1], [1, 1], [2, 1], [0, 2], [1, 3.0]]) + 2
Y_TYPES = np.array([[0, 0], [1, 2], [2, 1], [3, 2.0]]) + 1
MEN, WOMEN = np.array([300, 500, 200, 900, 400.0]), np.array([700, 300, 600, 350.0])
THETAS = {
    "bilinear": [-0.3, 0.1, 0.0, -0.2],
    "squared-difference": [0.4, 0.1],
    "absolute-difference": [0.7, -0.2],
}


def singles(alpha=0, **options):
    return InverseOT(alpha, unmatched="choo-siow", **options)


def market(basis, extra=0.0):
    cost = 2.5 + oracles.all_features(basis, X_TYPES, Y_TYPES) @ THETAS[basis] + extra
    couples = oracles.choo_siow(cost, MEN, WOMEN)
    return cost, oracles.outer_join(X_TYPES, Y_TYPES, MEN, WOMEN, couples)


def test_an_exact_market_of_affinity_8():
    x, n = np.linspace(0, 1, 6)[:, None], np.linspace(1, 2, 6)
    couples = oracles.choo_siow(3 - 8 * x * x.T, n, n[::-1])
    X, y, counts = oracles.outer_join(x, x, n, n[::-1], couples)
    model = singles().fit(X, y, counts)
    assert_allclose([model.affinity_.item(), model.intercept_], [8, 3], rtol=1e-5)
    assert model.wald_test("intercept", 3).p > 0.999
    assert_allclose(InverseOT(0).fit(X[:36], y[:36], counts[:36]).affinity_, 8, 1e-5)
    assert not hasattr(
        model.set_params(unmatched="kl", rho=1).fit(X, y, counts), "intercept_"
    )


@pytest.mark.parametrize("solver", ["sista", "proximal-gradient", "lbfgs"])
@pytest.mark.parametrize("basis", THETAS)
def test_a_market_gives_back_its_cost_and_a_new_one_clears(basis, solver):
    def offset(x, y):
        return np.sin(x[..., 0] * y[..., 1])

    cost, data = market(basis, offset(X_TYPES[:, None], Y_TYPES[None]) / 2)
    model = singles(basis=basis, epsilon=2, offset=offset, solver=solver).fit(*data)
    assert_allclose(model.coef_.ravel() / 2, THETAS[basis], atol=1e-5)
    assert_allclose(model.intercept_ / 2, 2.5, atol=1e-4)
    assert_allclose(model.cost(X_TYPES, Y_TYPES) / 2, cost, atol=1e-4)
    shares = data[2][:20].reshape(5, 4) / data[2][:20].sum()
    partners = shares @ Y_TYPES / shares.sum(axis=1)[:, None]
    assert_allclose(model.transform(X_TYPES), partners, atol=1e-5)
    random = np.outer(MEN / MEN.sum(), WOMEN / WOMEN.sum())
    assert_allclose(model.score(*data), (shares * np.log(shares / random)).sum(), 1e-5)

    # The first two rows are one type, and so share its matches.
    rows, men, women = [1, 1, 3, 4], np.array([1, 3, 50, 2.0]), WOMEN / 100
    couples = oracles.choo_siow(cost[rows[1:]], np.r_[4, men[2:]], women)
    couples = np.vstack([couples[0] / 4, couples[0] * 3 / 4, couples[1:]])
    new = model.equilibrium(X_TYPES[rows], Y_TYPES, men, women)
    assert_allclose(new.matches, couples, rtol=1e-4)
    assert_allclose(new.single_sources, men - couples.sum(axis=1), rtol=1e-4)
    assert_allclose(new.single_targets, women - couples.sum(axis=0), rtol=1e-4)
    assert_allclose(
        model.coupling(X_TYPES[rows], Y_TYPES, men, women),
        couples / couples.sum(),
        1e-4,
    )


@pytest.mark.parametrize("penalty", ["l1", "nuclear", "group"])
def test_penalties_match_cvxpy_and_leave_the_intercept_free(penalty, rng):
    X, y, counts = market("bilinear")[1]
    counts = rng.poisson(counts) / 1.0
    couples = counts[:20].reshape(5, 4)
    n, m = couples.sum(axis=1) + counts[20:25], couples.sum(axis=0) + counts[25:]
    n, m, shares = (own / couples.sum() for own in (n, m, couples))
    theta, constant, u, v = (
        cp.Variable((2, 2)),
        cp.Variable(),
        cp.Variable((5, 1)),
        cp.Variable((1, 4)),
    )
    cost = constant + X_TYPES @ theta @ Y_TYPES.T
    loss = (
        cp.sum(cp.multiply(shares, cost) + cp.exp(u + v - cost))
        - n @ u[:, 0]
        - m @ v[0]
    )
    loss += (cp.sum(cp.exp(2 * u)) + cp.sum(cp.exp(2 * v))) / 2
    norms = {
        "l1": cp.sum(cp.abs(theta)),
        "nuclear": cp.normNuc(theta),
        "group": 2**0.5 * cp.sum(cp.norm(theta, 2, axis=1)),
    }
    cp.Problem(cp.Minimize(loss + 0.1 * norms[penalty])).solve(
        "CLARABEL", canon_backend="SCIPY"
    )
    model = singles(0.1, penalty=penalty, standardize=False).fit(X, y, counts)
    assert_allclose(model.coef_, theta.value, atol=3e-4)
    assert_allclose(model.intercept_, constant.value, atol=3e-3)
    if penalty == "l1":
        assert_allclose(
            dual_certificate(model).values[model.coef_ != 0],
            np.sign(model.coef_[model.coef_ != 0]),
        )
        kept = (model.coef_ != 0).ravel()
        alone = singles(basis=lambda x, y: oracles.FEATURES["bilinear"](x, y)[:, kept])
        expected = alone.fit(X, y, counts).summary().table
        assert not kept.all()
        assert_allclose(model.summary(refit=True).table, expected, 1e-3, 1e-6)


@pytest.mark.parametrize("weight_type", ["frequency", "sampling"])
def test_the_errors_are_the_infinitesimal_jackknife(weight_type, rng):
    X, y, counts = market("bilinear")[1]
    counts = counts * rng.gamma(20, 0.05, len(counts))
    model = singles(tol=1e-11, weight_type=weight_type)

    def estimate(weights):
        return np.r_[model.fit(X, y, weights).coef_.ravel(), model.intercept_]

    centre, stderr = estimate(counts), model.summary().table.stderr
    assert_allclose(model.stderr_.ravel(), stderr[:4])
    slopes = [
        (estimate(counts * (1 + 1e-4 * row)) - centre) / 1e-4 for row in np.eye(29)
    ]
    repeats = counts if weight_type == "frequency" else np.ones(29)
    assert_allclose(stderr, np.sqrt(1 / repeats @ np.square(slopes)), rtol=1e-3)


def test_cross_validation_splits_the_counts(rng):
    X, y, counts = market("bilinear")[1]
    model = InverseOTCV(6, eps=1e-4, cv=3, unmatched="choo-siow")
    model.fit(X, y, rng.poisson(1e4 * counts))
    assert_allclose(model.coef_.ravel(), THETAS["bilinear"], atol=0.01)


def test_the_surplus_of_cupid_matching(data_home):
    data = fetch_marriage_by_age(n_ages=25, data_home=data_home)

    def raw(x, y):
        x, y = (x - 15) / 25, (y - 15) / 25
        return -((x - y) ** 2) * np.c_[x**0, ((x + y) / 2) ** 2, ((x + y - 2) / 2) ** 2]

    cells = raw(data.men.to_numpy()[:625], data.women.to_numpy()[:625])
    model = singles(
        epsilon=2, basis=lambda x, y: (raw(x, y) - cells.mean(0)) / cells.std(0)
    )
    table = model.fit(data.men, data.women, data.counts).summary().table
    assert_allclose(-table.coef, [-7.26, 6.26, 6.09, -10.321], atol=0.01)
    assert 0.05 < table.stderr.max() < 0.06


def test_what_the_model_cannot_fit_is_named(rng):
    X, y, counts = market("bilinear")[1]
    with pytest.raises(ValueError, match="singles of both sides"):
        singles().fit(X[:25], y[:25], counts[:25])
    with pytest.raises(ValueError, match="absorbed by the intercept: basis1"):
        singles(basis=lambda x, y: np.c_[x[:, 0], np.full(len(x), 0.1)]).fit(
            X, y, counts
        )
    with pytest.raises(ValueError, match="Only unmatched='choo-siow'"):
        InverseOT(rho=1).fit(X, y, counts).equilibrium(X_TYPES, Y_TYPES)
    with pytest.raises(ValueError, match="between hard marginals"):
        singles(accelerate=False).fit(X, y, counts)
    with pytest.warns(UserWarning, match="most are seen only once"):
        singles().fit(X + rng.normal(size=X.shape), y)
