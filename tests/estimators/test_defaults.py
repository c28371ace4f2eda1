"""With nothing set, a map must answer the user's question, and not only its own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2

from skuot import SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot.datasets import make_transport
from tests.benchmarks import known_answers as k


def error(model, case):
    return case.error(model.fit(case.X, case.Y).transform(case.new))


@pytest.mark.parametrize("n", [12, 15])
def test_a_dozen_sources_do_no_harm(n):
    case = k.affine(k.normal(*[1] * 10), n, 500, n)
    shift = case.error(case.new - case.X.mean(axis=0) + case.Y.mean(axis=0))
    assert error(SemiDualUOTCV(), case) < shift
    assert error(SinkhornUOT(), case) < 2 * shift


def test_columns_that_the_source_lacks_stay_in_range():
    case = k.affine(k.one_hot(20), 15, 500, 1)
    assert not case.X.any(axis=0).all()
    moved = SemiDualUOTCV().fit(case.X, case.Y).transform(case.new)
    assert -0.25 < moved.min() < moved.max() < 1.25


def test_a_linear_map_is_called_linear():
    case = k.generated("linear", 6, 300, 0)
    search = SemiDualUOTCV()
    assert error(search, case) < 1.2 * case.error(k.linear_map(*case[:3]))
    assert search.best_params_["model"] == "linear"


def test_the_linear_model_tends_to_the_gaussian_map():
    case = k.affine(k.normal(1, 0.1, 3), 50_000, 50_000, 0, k.stretch(3, 3, 0), 2.0)
    moved = SemiDualUOT(model="linear").fit(case.X, case.Y).transform(case.new)
    assert_allclose(moved, k.linear_map(*case[:3]), atol=0.02)


@pytest.mark.parametrize(
    "model", [SinkhornUOT(), SemiDualUOT(model="linear")], ids=repr
)
def test_with_more_columns_than_rows_a_map_beats_the_mean_shift(model):
    case = k.affine(k.factors(300, 5), 120, 80, 0, 1.5, 0.5)
    shift = case.error(case.new - case.X.mean(axis=0) + case.Y.mean(axis=0))
    assert error(model, case) < shift / 2


def test_a_shift_between_few_values_seen_often_is_believed(rng):
    X, Y = rng.integers(0, 12, (2, 3000, 1)) + np.array([0, 0.5])[:, None, None]
    moved = SemiDualUOT(model="linear").fit(X, Y).transform(X)
    assert moved.mean() == pytest.approx(Y.mean())


def test_a_network_bends_the_leading_axes_of_wide_data(rng):
    data, axes = (
        make_transport(600, 2, random_state=0),
        np.linalg.qr(rng.normal(size=(90, 2))).Q,
    )
    X, Y = (
        side @ axes.T + rng.normal(size=(600, 90)) / 20
        for side in (data.source, data.target)
    )
    truth = data.transport(X @ axes)
    network, linear = (
        SemiDualUOT(model=name).fit(X, Y) for name in ("network", "linear")
    )
    misses = [((m.transform(X) @ axes - truth) ** 2).mean() for m in (network, linear)]
    assert misses[0] < misses[1] / 3
    assert_allclose(network.inverse_transform(network.transform(X)), X, atol=1e-6)


def test_sinkhorn_keeps_the_spread_of_a_narrow_column():
    case = k.affine(k.normal(10, 1), 1000, 1000, 0)
    plain, debiased = (SinkhornUOT(debias=d).fit(case.X, case.Y) for d in (False, True))
    assert plain.transform(case.new)[:, 1].std() < 0.3
    for method in debiased.transform, debiased.inverse_transform:
        assert_allclose(method(case.new).std(axis=0), [10, 1], rtol=0.08)
    assert debiased.cost_ == plain.cost_
    assert_allclose(debiased.plan_.toarray(), plain.plan_.toarray())
    assert_allclose(
        debiased.transfer(case.new, case.Y), plain.transform(case.new), atol=1e-9
    )
    assert debiased.score(case.new[:1000], case.new[1000:]) > plain.score(
        case.new[:1000], case.new[1000:]
    )


def test_debiasing_keeps_a_bend_that_the_data_show():
    case = k.generated("clusters", 2, 1000, 0)
    assert error(SinkhornUOT(), case) < case.error(k.linear_map(*case[:3])) / 10


@given(st.integers(0, 999), st.sampled_from([np.inf, 2.0]))
def test_the_debiased_map_is_the_gradient_of_its_potential(seed, rho):
    data = make_transport(60, random_state=seed)
    model, x = SinkhornUOT(rho=rho).fit(data.source, data.target), data.source / 2
    slopes = [model.potential(x + e) - model.potential(x - e) for e in 1e-6 * np.eye(2)]
    assert_allclose(model.transform(x), np.transpose(slopes) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("d", [10, 30])
@pytest.mark.parametrize(
    "model",
    [
        SinkhornUOT(rho=3),
        SinkhornUOT(rho=3, divergence="chi2"),
        SinkhornUOT(rho=3, divergence="tv"),
        SinkhornUOT(rho="auto"),
        SemiDualUOT(epsilon=0.3, rho="auto"),
    ],
    ids=repr,
)
def test_sampling_noise_costs_no_mass(model, d, rng):
    X, Y, new = rng.normal(size=(3, 400, d))
    assert 0.9 < model.fit(X, Y).mass(X).mean() < 1.15
    assert 0.8 < model.mass(new).mean() < 1.25


@pytest.mark.parametrize(
    ("model", "d", "n"),
    [
        (SinkhornUOT(), 20, 600),
        (SinkhornUOT(), 50, 600),
        (SemiDualUOT(), 20, 300),
        (SemiDualUOT(epsilon=0.5), 50, 600),
    ],
    ids=repr,
)
def test_the_normal_laws_central_region_holds_half_of_new_points(model, d, n, rng):
    X = rng.gamma(2, size=(n + 4000, d))
    images = model.set_params(reference="normal").fit(X[:n]).transform(X[n:])
    assert np.mean((images**2).sum(axis=1) < chi2.median(d)) == pytest.approx(
        0.5, abs=0.05
    )


@pytest.mark.parametrize("name", ["sample_weight", "target_weight"])
def test_a_side_without_weights_takes_the_others_total(name, rng):
    (X, Y), ones = rng.normal(size=(2, 100, 2)), np.ones(100)
    one = SemiDualUOT(epsilon=0.1, rho=3).fit(X, Y, **{name: ones})
    both = SemiDualUOT(epsilon=0.1, rho=3).fit(
        X, Y, sample_weight=ones, target_weight=ones
    )
    assert_allclose(one.mass(X), both.mass(X))
    assert one.mass(X).mean() > 0.9


RHO_CASES = {
    "far targets": lambda: k.contaminated(k.generated("separable", 4, 400, 5), 0, 0.1),
    "unequal classes": lambda: k.classes([1, 1, 1], [6, 3, 1], 3, 400, 5),
    "clean": lambda: k.affine(k.normal(1, 1, 1), 400, 400, 5, 2.0, 1.5),
}


@pytest.mark.parametrize("name", RHO_CASES)
def test_scores_and_auto_choose_rho(name):
    case = RHO_CASES[name]()
    models = [
        SemiDualUOT(0.4, epsilon=0.1, rho=r, tol=1e-3) for r in (0.3, 3, 30, np.inf)
    ]
    scores = [
        m.fit(case.X[::2], case.Y[::2]).score(case.X[1::2], case.Y[1::2])
        for m in models
    ]
    errors = [error(model, case) for model in models]
    assert max(errors) > 4 * min(errors)
    assert errors[np.argmax(scores)] < 1.5 * min(errors)
    auto = SemiDualUOT(0.4, epsilon=0.1, rho="auto")
    assert error(auto, case) < 1.5 * min(errors)
    assert error(SemiDualUOT(0.4, epsilon=0.1, rho=auto.rho_), case) == error(
        auto, case
    )


def test_the_search_finds_rho_too():
    case = RHO_CASES["unequal classes"]()
    search = SemiDualUOTCV(rho="auto")
    assert error(search, case) < error(SinkhornUOT(), case) / 10
    assert search.rho_ < np.inf


@pytest.mark.parametrize("seed", [0, 10])
def test_a_clear_bend_is_found_in_few_points(seed):
    case = k.generated("separable", 1, 60, seed)
    assert error(SemiDualUOTCV(), case) < case.error(k.linear_map(*case[:3])) / 2


def test_a_sample_gains_no_mass_from_itself(rng):
    X = rng.normal(size=(300, 30))
    assert SinkhornUOT(rho=3).fit(X, X).mass(X).mean() == pytest.approx(1, abs=0.02)
