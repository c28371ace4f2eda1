"""Inputs on which other libraries have gone wrong, for every map estimator."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skuot import SSNB, SemiDualUOT, SinkhornUOT
from tests.oracles import (
    entropic_plan,
    q,
    random_problem,
    semi_dual_cost,
)

KINDS = ["sinkhorn", "smoothed", "exact"]
every_kind = pytest.mark.parametrize("kind", KINDS)


def build(kind, epsilon, **settings):
    if kind == "sinkhorn":
        return SinkhornUOT(epsilon, **settings, debias=False)
    return SemiDualUOT(0.5, epsilon=epsilon if kind == "smoothed" else 0, **settings)


def true_cost(kind, X, Y, a, b, rho, epsilon):
    if kind == "sinkhorn":
        return entropic_plan(X, Y, a, b, rho, epsilon)[0]
    return semi_dual_cost(X, Y, a, b, rho, 0.5, epsilon=epsilon * (kind == "smoothed"))


@every_kind
def test_a_far_target_takes_no_mass_from_the_rest(kind, rng):
    X, Y = rng.normal(size=(50, 3)), rng.normal(size=(41, 3))
    Y[-1], weights = 30, np.full(41, 1 / 40)
    model = build(kind, 0.3, rho=(1, 2))
    model.fit(X, Y, sample_weight=np.full(50, 1 / 50), target_weight=weights)
    # The smoothed potential averages over the targets, so their total weight counts.
    clean = build(kind, 0.3, rho=(1, 2)).fit(X, Y[:-1])
    assert_allclose(
        model.mass(X), clean.mass(X), rtol=5e-3 if kind == "smoothed" else 1e-4
    )
    assert model.plan_.sum(axis=0)[-1] < 1e-9
    assert np.abs(model.transform(X)).max() < 5


@every_kind
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rho", [np.inf, 1.0])
def test_zero_weights_are_dropped_rows(kind, dtype, rho):
    X, Y, a, b = (array.astype(dtype) for array in random_problem(0, 2, 20, 15))
    a[:4], b[-3:] = 0, 0
    model = build(kind, 0.1, rho=rho).fit(X, Y, sample_weight=a, target_weight=b)
    kept = build(kind, 0.1, rho=rho)
    kept.fit(X[4:], Y[:-3], sample_weight=a[4:], target_weight=b[:-3])
    assert_allclose(model.transform(X), kept.transform(X), atol=1e-12)
    padded = np.pad(kept.plan_.toarray(), ((4, 0), (0, 3)))
    assert_allclose(model.plan_.toarray(), padded, atol=1e-12)


@every_kind
@pytest.mark.parametrize("rho", [(np.inf, np.inf), (1.0, 2.0)])
@pytest.mark.parametrize("seed", range(3))
def test_weights_spanning_thirty_decades(kind, rho, seed):
    X, Y, _, _ = random_problem(seed, 2, 60, 50)
    a, b = np.logspace(0, -30, 60), np.logspace(0, -30, 50)
    model = build(kind, 0.2, rho=rho).fit(X, Y, sample_weight=a, target_weight=b)
    expected = true_cost(kind, X[:18], Y[:15], a[:18], b[:15], rho, 0.2)
    assert model.cost_ == pytest.approx(expected, rel=2e-6)
    assert np.isfinite(model.transform(X)).all()


@every_kind
def test_two_points_with_swapped_weights(kind):
    X, a, b = np.array([[0], [2**0.5]]), np.array([0.3, 0.7]), np.array([0.7, 0.3])
    model = build(kind, 0.01, rho=100).fit(X, X, sample_weight=a, target_weight=b)
    assert model.cost_ == pytest.approx(
        true_cost(kind, X, X, a, b, (100, 100), 0.01), rel=1e-6
    )
    assert_allclose(model.plan_.toarray(), [[0.3, 0], [0.4, 0.3]], atol=0.006)


@every_kind
@pytest.mark.parametrize("share", [1e-3, 0.1, 10])
def test_unequal_rho_and_masses(kind, share):
    X, Y, a, b = random_problem(5, 2)
    a, b, cost = a / a.sum(), 1000 * b / b.sum(), q(X[:, None] - Y).mean()
    rho = share * cost, 3 * share * cost
    epsilon = min(0.1, 10 * share)
    model = build(kind, epsilon, rho=rho).fit(X, Y, sample_weight=a, target_weight=b)
    assert model.cost_ == pytest.approx(
        true_cost(kind, X, Y, a, b, rho, epsilon), rel=1e-6
    )


@every_kind
def test_huge_rho_is_balanced_transport_of_the_geometric_mean_mass(kind):
    X, Y, a, b = random_problem(5, 2)
    a, b, rho = a / a.sum(), 1000 * b / b.sum(), 1e6 * q(X[:, None] - Y).mean()
    fit = {"sample_weight": a, "target_weight": b}
    model, balanced = (
        build(kind, 0.1, rho=r).fit(X, Y, **fit) for r in ((rho, 2 * rho), np.inf)
    )
    assert_allclose(model.plan_.toarray() / 100, balanced.plan_.toarray(), atol=1e-4)
    assert_allclose(model.mass(X), 100, rtol=1e-4)


@every_kind
def test_a_point_a_million_away(kind):
    X, Y, _, _ = random_problem(0, 2)
    model, far = build(kind, 0.01, rho=1.0).fit(X, Y), [[1e6, -1e6]]
    for method in (
        model.transform,
        model.inverse_transform,
        model.potential,
        model.mass,
    ):
        assert np.isfinite(method(far)).all()
    if kind == "sinkhorn":
        assert_allclose(model.transform(far)[0], Y[(Y @ far[0]).argmax()])


@pytest.mark.parametrize("estimator", [SinkhornUOT, SemiDualUOT, SSNB])
@pytest.mark.parametrize(
    ("factors", "shifts"),
    [
        ((1e-6, 1e-6), (0, 0)),
        ((1e6, 1e6), (0, 0)),
        ((1, 1), (1e6, 1e6)),
        ((1e-3, 1e4), (5, -1e6)),
    ],
)
def test_defaults_follow_the_units(estimator, factors, shifts):
    X, Y, _, _ = random_problem(0, 3, 60, 50)
    new = np.r_[X, 0.9 * X]
    expected = estimator().fit(X, Y).transform(new)
    model = estimator().fit(factors[0] * X + shifts[0], factors[1] * Y + shifts[1])
    moved = model.transform(factors[0] * new + shifts[0])
    assert_allclose((moved - shifts[1]) / factors[1], expected, atol=1e-4)


@pytest.mark.parametrize(
    "estimator", [SinkhornUOT, SemiDualUOT, partial(SemiDualUOT, epsilon=0.1), SSNB]
)
class TestDegenerateShapes:
    @pytest.mark.parametrize("n", [1, 12])
    @pytest.mark.parametrize("destination", [[1.0, 2.0], [4.0, -2.0]])
    def test_one_distinct_point_a_side(self, estimator, n, destination):
        X, Y = np.tile([1.0, 2.0], (n, 1)), np.tile(destination, (n, 1))
        model = estimator().fit(X, Y)
        assert_allclose(model.transform(X), Y, atol=1e-5)
        assert model.cost_ == pytest.approx(q(X - Y)[0], abs=1e-6)
        assert_allclose(model.plan_.toarray(), 1 / n**2, rtol=1e-5)
        assert np.isfinite(model.score(X, Y))

    def test_a_constant_column(self, estimator):
        X, Y, _, _ = random_problem(0, 2, 30, 25)
        padded = estimator().fit(
            np.c_[X, np.full(30, 3.0)], np.c_[Y, np.full(25, -8.0)]
        )
        fixed = {
            k: getattr(padded, k + "_")
            for k in ["strong_convexity"]
            if hasattr(padded, k)
        }
        plain = estimator(**fixed).fit(X, Y)
        assert_allclose(
            padded.transform(np.c_[X, np.full(30, 3.0)])[:, 2], -8, atol=1e-6
        )
        assert padded.cost_ == pytest.approx(plain.cost_ + 11**2 / 2, rel=1e-8)

    def test_more_columns_than_rows(self, estimator, rng):
        X, Y, _, _ = random_problem(0, 5, 8, 6)
        embed = np.linalg.qr(rng.normal(size=(300, 5))).Q.T
        wide = estimator().fit(X @ embed, Y @ embed)
        fixed = {
            k: getattr(wide, k + "_") for k in ["strong_convexity"] if hasattr(wide, k)
        }
        assert wide.cost_ == pytest.approx(estimator(**fixed).fit(X, Y).cost_, rel=1e-6)
        assert np.isfinite(wide.score(X @ embed, Y @ embed))


@every_kind
def test_samples_out_of_reach_are_refused(kind):
    with pytest.raises(ValueError, match="No mass is transported"):
        build(kind, 0.1, rho=0.1).fit([[0], [1]], [[100], [101]])


@pytest.mark.parametrize("constant", [1e6, -1e6])
def test_a_drifting_constant_leaves_the_plan_its_marginals(constant, rng):
    X, Y = rng.normal(size=(5, 1)), np.array([[0.0], [1.0]])
    model = SinkhornUOT(3e-9, warm_start=True).fit(X, Y, target_weight=[1, 1e-20])
    model._solution.start.columns[:] += constant
    plan = model.fit(X, Y, target_weight=[1, 1e-20]).plan_
    assert_allclose(plan.sum(axis=1), 0.2, rtol=1e-5)


def test_a_mass_that_overflows_is_refused(rng):
    X, Y = rng.normal(size=(2, 20, 2))
    with pytest.raises(ValueError, match="overflows"):
        SemiDualUOT(50.0, epsilon=0.1, rho=1e-3).fit(X, Y)
