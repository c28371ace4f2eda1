"""The distances between samples, against POT, GeomLoss and closed forms."""

import tracemalloc

import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skuot.metrics import sinkhorn_divergence, wasserstein_distance
from skuot.solvers.qp import assignment
from tests.benchmarks.extremes import cloud
from tests.oracles import entropic_plan, random_problem

both = pytest.mark.parametrize("distance", [wasserstein_distance, sinkhorn_divergence])


@given(
    st.integers(0, 9999),
    st.sampled_from([1, 2, 3, 20]),
    st.sampled_from([(90, 90), (150, 150), (120, 70), (3, 200), (200, 1)]),
    st.booleans(),
)
def test_wasserstein_is_pots(seed, d, sizes, weighted):
    rng = np.random.default_rng(seed)
    X, Y = (cloud(n, d, rng) for n in sizes)
    a, b = (rng.random(n) ** 3 if weighted else np.ones(n) for n in sizes)
    expected = ot.emd2(a / a.sum(), b / b.sum(), ot.dist(X, Y))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "_FEW", 10)
        found = wasserstein_distance(X, Y, sample_weight=a, target_weight=b)
    assert found**2 == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e6, 1e9)])
def test_wasserstein_of_a_shift_is_its_length_in_any_units(unit, origin, rng):
    X = origin + unit * rng.normal(size=(700, 2))
    assert wasserstein_distance(X, X[::-1]) == 0
    assert wasserstein_distance(X, X + unit * np.array([3, 4])) == pytest.approx(
        5 * unit, rel=1e-9
    )


def test_wasserstein_holds_no_matrix_of_pairs(rng):
    X, Y = rng.normal(size=(2, 4000, 3))
    wasserstein_distance(X[:500], Y[:500])
    tracemalloc.start()
    wasserstein_distance(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * len(Y)


@pytest.mark.parametrize("rho", [np.inf, 0.7])
def test_the_divergence_is_made_of_cvxpys_costs(rho):
    X, Y, a, b = random_problem(0, 2)
    costs = [
        entropic_plan(x, y, u, v, (rho, rho), 0.3, "kl")[0]
        for x, y, u, v in ((X, Y, a, b), (X, X, a, a), (Y, Y, b, b))
    ]
    masses = 0.15 * (a.sum() - b.sum()) ** 2 if rho < np.inf else 0
    found = sinkhorn_divergence(
        X, Y, epsilon=0.3, rho=rho, sample_weight=a, target_weight=b
    )
    assert found == pytest.approx(np.dot(costs, [1, -0.5, -0.5]) + masses, rel=1e-5)


def test_the_divergence_is_geomlosss(rng):
    torch, geomloss = pytest.importorskip("torch"), pytest.importorskip("geomloss")
    X, Y = rng.normal(size=(40, 3)), rng.gamma(2, size=(30, 3))
    loss = geomloss.SamplesLoss(blur=0.7, scaling=0.999, backend="tensorized")
    expected = loss(torch.tensor(X), torch.tensor(Y)).item()
    assert sinkhorn_divergence(X, Y, epsilon=0.49) == pytest.approx(expected, rel=1e-3)


@given(st.integers(0, 999), st.sampled_from([np.inf, 5.0, 0.1]))
def test_the_divergence_is_zero_on_equal_samples_and_else_positive(seed, rho):
    X, Y, a, b = random_problem(seed, 3)
    weights = {"sample_weight": a, "target_weight": a[::-1]}
    assert sinkhorn_divergence(X, X[::-1], rho=rho, **weights) == pytest.approx(
        0, abs=1e-12
    )
    assert sinkhorn_divergence(X, X + 0.01, rho=rho) > 1e-7
    there = sinkhorn_divergence(X, Y, rho=rho, sample_weight=a, target_weight=b)
    back = sinkhorn_divergence(Y, X, rho=rho, sample_weight=b, target_weight=a)
    assert there == pytest.approx(back, rel=1e-5)


@both
def test_a_vector_is_one_column(distance):
    assert distance([0, 1, 5], pd.Series([2, 3])) == distance(
        [[0], [1], [5]], [[2], [3]]
    )


@both
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": [[np.nan, 0]]}, "Y contains NaN"),
        ({"Y": [[0, 1, 2]]}, "Y has 3 features"),
        ({"Y": pd.DataFrame({"b": [0], "a": [1]})}, "feature names of Y"),
        ({"sample_weight": [1, -1]}, "Negative"),
    ],
)
def test_bad_input_is_named(distance, arguments, message):
    X = pd.DataFrame({"a": [0, 1], "b": [2, 3]})
    with pytest.raises(ValueError, match=message):
        distance(**{"X": X, "Y": X, **arguments})
