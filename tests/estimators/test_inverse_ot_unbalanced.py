import numpy as np
import pytest
from numpy.testing import assert_allclose

from skuot import InverseOT, InverseOTCV
from tests.inverse import oracles

THETA = np.array([[-0.9, 0.3], [0.0, -0.5]])
RHOS = [(1.0, 1.0), (0.3, 2.0), (np.inf, 1.0), (0.5, np.inf)]


def market(rho):
    """A hard side is all matched, so the other must be the larger."""
    x, y, a, b, masses = oracles.unbalanced_counts(THETA, rho)
    a, b = (
        side * (1 if strength == np.inf else 4)
        for side, strength in zip((a, b), rho, strict=True)
    )
    return x, y, a, b, masses


def draw(rho, n, rng):
    X, y, weights = oracles.outer_join(*market(rho))
    rows = rng.choice(len(X), n, p=weights / weights.sum())
    return X[rows], y[rows]


@pytest.mark.parametrize("rho", RHOS)
def test_pots_unbalanced_plan_gives_back_its_cost(rho):
    x, y, a, b, masses = market(rho)
    X, Y, weights = oracles.outer_join(x, y, a, b, masses)
    model = InverseOT(0, rho=tuple(2 * np.array(rho)), epsilon=2).fit(X, Y, weights)
    assert_allclose(model.coef_, 2 * THETA, atol=1e-5)
    shares = masses / masses.sum()
    information = (shares * np.log(shares / np.outer(a / a.sum(), b / b.sum()))).sum()
    assert_allclose(model.score(X, Y, weights), information, atol=1e-6)
    assert_allclose(
        model.transform(x), masses @ y / masses.sum(axis=1)[:, None], atol=1e-5
    )
    if max(rho) < np.inf:
        assert_allclose(model.cost(x, y), 2 * x @ THETA @ y.T, atol=1e-4)


@pytest.mark.parametrize("rho", RHOS[1:3])
def test_an_offset_that_the_basis_spans_only_shifts_the_cost(rho):
    X, y, weights = oracles.outer_join(*market(rho))
    plain = InverseOT(0, rho=rho).fit(X, y, weights)
    model = InverseOT(0, rho=rho, offset=lambda x, y: x[:, 0] * y[:, 1]).fit(
        X, y, weights
    )
    assert_allclose(model.coef_, THETA - [[0, 1], [0, 0]], atol=1e-5)
    assert_allclose(model.stderr_, plain.stderr_, rtol=1e-4)
    assert_allclose(model.score(X, y, weights), plain.score(X, y, weights), atol=1e-6)


def test_drawn_matches_recover_the_cost_within_its_errors(rng):
    X, y, weights = oracles.outer_join(*market((1.0, 1.0)))
    model = InverseOT(0, rho=1.0).fit(X, y, rng.poisson(1e5 * weights))
    assert (np.abs(model.coef_ - THETA) < 3 * model.stderr_).all()
    assert model.stderr_.max() < 0.02


@pytest.mark.parametrize("basis", list(oracles.FEATURES))
@pytest.mark.parametrize("rho", RHOS[1:])
def test_matches_cvxpy(basis, rho, rng):
    x, y = rng.normal(size=(2, 24, 2))
    y += x / 2 + 0.5
    soft = np.isfinite(rho)
    x[:4] = np.nan if soft[1] else x[:4]
    y[-6:] = np.nan if soft[0] else y[-6:]

    def features(x, y):
        """With the free constant, and the bilinear basis's free linear terms."""
        x, y = np.broadcast_arrays(x, y)
        linear = [side for side, free in zip((x, y), soft, strict=True) if free]
        extra = [np.ones_like(x[..., :1])] * all(soft) + linear * (basis == "bilinear")
        return np.concatenate([oracles.FEATURES[basis](x, y), *extra], axis=-1)

    sources, targets = x[~np.isnan(x[:, 0])], y[~np.isnan(y[:, 0])]
    both, size = ~np.isnan(x + y)[:, 0], 4 if basis == "bilinear" else 2
    expected = oracles.solve_dual(
        features(sources[:, None], targets[None]),
        features(x[both], y[both]).mean(axis=0),
        *(oracles.uniform(len(side)) for side in (sources, targets)),
        rho,
        lambda theta: 0.02 * oracles.cp.norm1(theta[:size]),
    )
    model = InverseOT(0.02, basis=basis, rho=rho, standardize=False).fit(x, y)
    assert_allclose(model.coef_.ravel(), expected[:size], atol=5e-4)


@pytest.mark.parametrize("basis", list(oracles.FEATURES))
@pytest.mark.parametrize("rho", RHOS[1:3])
def test_the_sandwich_is_the_infinitesimal_jackknife(basis, rho, rng):
    x, y = rng.normal(size=(2, 24, 2))
    y += x / 2
    x[:4], y[-5:] = np.nan, np.nan if rho[0] < np.inf else y[-5:]
    model = InverseOT(0, basis=basis, rho=rho, tol=1e-11)
    centre, stderr = model.fit(x, y).coef_, model.stderr_
    slopes = [
        (model.fit(x, y, 1 + 1e-5 * row).coef_ - centre) / 1e-5 for row in np.eye(24)
    ]
    assert_allclose(stderr, np.linalg.norm(slopes, axis=0), rtol=1e-3)


def test_cross_validation_splits_the_unmatched_too(rng):
    X, y = draw((np.inf, 1.0), 3000, rng)
    order = np.argsort(np.isnan(X[:, 0]))
    model = InverseOTCV(5, cv=3, rho=(np.inf, 1.0)).fit(X[order], y[order])
    assert_allclose(model.coef_, THETA, atol=0.2)
    assert (np.isnan(model.transform(X)) == np.isnan(X)).all()


def test_the_populations_at_risk_are_required_and_checked(rng):
    X, y = rng.normal(size=(2, 30, 2))
    with pytest.raises(ValueError, match="needs the unmatched as well"):
        InverseOT(rho=1.0).fit(X, y)
    y[0] = np.nan
    with pytest.raises(ValueError, match="unmatched sources, but"):
        InverseOT(rho=(np.inf, 1.0)).fit(X, y)
    y[1, 0] = np.nan
    with pytest.raises(ValueError, match="Row 1 of y is partly NaN"):
        InverseOT(rho=1.0).fit(X, y)
