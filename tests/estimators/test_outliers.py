"""A few bad rows must leave the map of the others as it was."""

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import clone

from skuot import SSNB, SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot._sample import inliers
from skuot.datasets import make_transport
from skuot.solvers.qp.assignment import exact_plan

MODELS = [
    SinkhornUOT(),
    SinkhornUOT(rho=3),
    SemiDualUOT(),
    SemiDualUOT(rho=3),
    SemiDualUOT(epsilon=0.05),
    SemiDualUOT(0.5, smoothness=2),
    SemiDualUOT(model="linear"),
    SemiDualUOT(model="linear", rho=3),
    SemiDualUOT(model="radial"),
    SSNB(),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("source", "target"), [(0, 9999), (999, 0), (1e5, 1e5)])
def test_one_bad_row_leaves_the_others(model, source, target, rng):
    X, Y = rng.normal(size=(2, 150, 2)) * np.array([1, 1.3])[:, None, None]
    new = rng.normal(size=(300, 2))
    expected = clone(model).fit(X, Y).transform(new)
    X, Y = (np.r_[s, [[v, 0]]] if v else s for s, v in ((X, source), (Y, target)))
    fitted = clone(model).fit(X, Y)
    assert np.median(((fitted.transform(new) - expected) ** 2).sum(axis=1)) < 0.02
    if getattr(model, "rho", np.inf) == np.inf:
        assert_allclose(fitted.plan_.sum(axis=0), 1 / len(Y), rtol=1e-3)


def test_a_far_source_counts_in_the_cost(rng):
    X, Y = rng.normal(size=(2, 100, 2))
    X[0] = 999
    exact = ot.emd2([], [], cdist(X, Y, "sqeuclidean") / 2)
    assert SemiDualUOT().fit(X, Y).cost_ == pytest.approx(exact, rel=1e-3)


def test_the_search_and_its_score_ignore_bad_rows(rng):
    X, Y = rng.normal(size=(2, 300, 1)) * np.array([1, 2])[:, None, None]
    Y[:3] = [[9999], [999], [-5000]]
    search = SemiDualUOTCV().fit(X, Y)
    assert_allclose(search.transform([[-1], [1]]), [[-2], [2]], atol=0.3)
    assert search.score(X, Y) == pytest.approx(search.score(X, Y[3:]))


@pytest.mark.parametrize("n", [200, 450])
def test_the_exact_plan_keeps_its_digits(n, rng):
    (X, Y), a = rng.normal(size=(2, n, 2)), np.full(n, 1 / n)
    least = ot.emd2(a[1:], a[1:], cdist(X[1:], Y[1:], "sqeuclidean"))
    X[0] = Y[0] = 1e5
    plan = exact_plan(X, a, Y, a)
    cost = plan.entries @ ((X[plan.rows] - Y[plan.columns]) ** 2).sum(axis=1)
    assert cost == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize(
    "model",
    [SemiDualUOTCV(), SemiDualUOT(model="network"), SemiDualUOT(model="linear")],
    ids=repr,
)
def test_a_far_group_loses_its_mass(model, rng):
    X, Y = rng.normal(size=(2, 500, 2))
    X[:100] += 10
    mass = clone(model).set_params(rho=3).fit(X, Y)
    assert mass.mass(X[:100]).max() < 1e-3
    # Between masses 0.8 and 1 of one law, KL moves their geometric mean.
    assert mass.mass(X[100:]).mean() == pytest.approx(0.8**-0.5, abs=0.05)
    assert mass.cost_ == pytest.approx(3 * (2 - 2 * 0.8**0.5), abs=0.05)


@pytest.mark.parametrize("far", [100, 999])
def test_a_far_source_takes_no_mass_from_a_network(far):
    data = make_transport(300, random_state=0)
    X = np.r_[data.source, [[far, 0]]]
    mass = SemiDualUOT(model="network", rho=3).fit(X, data.target).mass(X)
    exact = SemiDualUOT(rho=3).fit(data.source, data.target).mass(data.source)
    assert mass[-1] < 1e-9
    assert np.median(np.abs(mass[:-1] - exact)) < 0.05


@pytest.mark.parametrize(
    "model", [SemiDualUOT(), SemiDualUOT(epsilon=0.05), SinkhornUOT()], ids=repr
)
@pytest.mark.parametrize("seed", [0, 4])
def test_no_new_point_leaps_to_an_ignored_outlier(model, seed, rng):
    data = make_transport(400, 3, outliers=0.05, random_state=seed)
    fitted = clone(model).set_params(rho=5.0).fit(data.source, data.target)
    images = fitted.transform(rng.normal(size=(5000, 3)))
    assert cdist(images, data.target).argmin(axis=1).max() < 380


def test_a_row_beyond_the_limit_is_named(rng):
    X, Y = rng.normal(size=(2, 50, 2))
    Y[7, 1] = 1e30
    with pytest.raises(ValueError, match="Row 7 of the target"):
        SinkhornUOT().fit(X, Y)


@given(st.integers(0, 999), st.integers(1, 20), st.integers(30, 300), st.integers(0, 2))
def test_outliers_are_the_planted_rows(seed, d, n, count):
    rng = np.random.default_rng(seed)
    points = rng.gamma(4, size=(n, d))
    points[:count] = 10 ** rng.uniform(3, 12, (count, 1))
    assert_array_equal(inliers(points, np.ones(n)), np.arange(n) >= count)


def test_rare_rows_among_equal_ones_are_no_outliers(rng):
    points = np.r_[np.zeros((1, 3)), rng.normal(size=(30, 3))]
    assert inliers(points, np.r_[1e4, np.ones(30)]).all()
