"""The methods, containers and errors that every map estimator shares."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from skuot import SSNB, SemiDualUOT, SinkhornUOT
from tests.oracles import random_problem

MODELS = [SinkhornUOT(), SemiDualUOT(), SemiDualUOT(epsilon=0.1), SSNB()]
X, Y, A, B = random_problem(1, 2, 24, 18)


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@parametrize_with_checks(
    [
        SinkhornUOT(reference="uniform"),
        SemiDualUOT(reference="normal"),
        SSNB(reference="normal"),
        SemiDualUOT(epsilon=0.3, reference="normal"),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_transform_is_the_gradient_of_potential(model, rng):
    model.fit(X + 5, Y - 3)
    x, step = 5 + rng.normal(size=(20, 2)), 1e-6
    slopes = [
        (model.potential(x + e) - model.potential(x - e)) / (2 * step)
        for e in step * np.eye(2)
    ]
    assert_allclose(model.transform(x), np.transpose(slopes), atol=1e-6)
    assert_array_equal(model.mass(x), 1)


@pytest.mark.parametrize("template", MODELS, ids=repr)
@given(st.integers(0, 999))
def test_weights_are_repetition_in_any_order(template, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, len(X))
    rows, columns = (
        rng.permutation(np.repeat(np.arange(len(X)), counts)),
        rng.permutation(len(Y)),
    )
    weighted = clone(template).fit(X, Y, sample_weight=counts)
    repeated = clone(template).fit(X[rows], Y[columns])
    assert_allclose(repeated.transform(X), weighted.transform(X), atol=1e-5)
    expected = (weighted.plan_.toarray() / counts[:, None])[np.ix_(rows, columns)]
    assert_allclose(repeated.plan_.T @ X[rows], expected.T @ X[rows], atol=1e-6)
    # Where pieces coincide, the exact plan has only those unique.
    if getattr(template, "epsilon", 0):
        assert_allclose(repeated.plan_.toarray(), expected, atol=1e-6)


def test_plan_acts_as_its_matrix(model, rng):
    plan = model.fit(
        np.r_[X, X[:3]], np.r_[Y, Y[:2]], target_weight=np.r_[0, B, 1]
    ).plan_
    dense, right, left = plan.toarray(), rng.normal(size=(20, 3)), rng.normal(size=27)
    assert plan.shape == dense.shape == (27, 20)
    assert_allclose(plan @ right, dense @ right, atol=1e-12)
    assert_allclose(left @ plan, left @ dense, atol=1e-12)
    assert_allclose(plan.T.toarray(), dense.T, atol=1e-12)
    assert_allclose(plan.sum(axis=0), dense.sum(axis=0), atol=1e-12)
    assert plan.sum() == pytest.approx(1, abs=1e-5)
    with pytest.raises(ValueError, match="shape"):
        plan @ left


def test_a_dense_plan_past_the_limit_is_refused():
    plan = SinkhornUOT().fit(np.zeros((40_000, 1)), np.zeros((40_000, 1))).plan_
    with pytest.raises(ValueError, match="limit"):
        plan.toarray()


@pytest.mark.parametrize("estimator", [SinkhornUOT, SemiDualUOT])
def test_transfer_is_the_mean_under_the_plan(estimator, rng):
    model = estimator(epsilon=0.1, rho=2.0).fit(
        X, np.r_[Y, Y[:2]], target_weight=np.r_[B, 1, 0]
    )
    values, plan = rng.normal(size=(20, 3)), model.plan_.toarray()
    expected = plan @ values / plan.sum(axis=1)[:, None]
    assert_allclose(model.transfer(X, values), expected, atol=1e-9)
    assert_allclose(model.transfer(X, list(values[:, 0])), expected[:, 0], atol=1e-9)
    with pytest.raises(ValueError, match="values has 3 rows"):
        model.transfer(X, values[:3])


def test_transfer_labels_new_points(model, rng):
    def two_groups(n):
        return rng.normal(size=(n, 2)) / 2 + np.outer(np.arange(n) % 2, [6, 0])

    model.fit(two_groups(60), two_groups(40) + 9)
    labels = model.transfer(two_groups(30), np.arange(40) % 2)
    assert_allclose(labels, np.arange(30) % 2, atol=0.1)


@pytest.mark.parametrize(
    ("reference", "law"), [("normal", "norm"), ("uniform", "uniform")]
)
def test_reference_is_a_quantile_transform(model, reference, law, rng):
    skewed = rng.gamma(4, size=(500, 1))
    model.set_params(reference=reference)
    model.set_params(**{"epsilon": 0.003} if getattr(model, "epsilon", 0) else {})
    assert stats.kstest(model.fit_transform(skewed)[:, 0], law).statistic < 0.1


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda array: array.astype(int),
        lambda array: array.astype(np.float32),
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: pd.DataFrame(array) if array.ndim > 1 else pd.Series(array),
        lambda array: pl.DataFrame(array) if array.ndim > 1 else pl.Series(array),
    ],
)
def test_containers(model, convert):
    arrays = [(10 * array).round() + 1 for array in (X, Y, A, B)]

    def results(x, y, a, b):
        model.fit(x, y, sample_weight=a, target_weight=b)
        return np.r_[
            model.transform(x).ravel(),
            model.inverse_transform(y).ravel(),
            model.score(x, y),
        ]

    converted = [convert(array) for array in arrays]
    assert_allclose(
        results(*converted), results(*[a.copy() for a in arrays]), atol=1e-6
    )
    for before, after in zip((X, Y, A, B), converted, strict=True):
        assert_array_equal(np.asarray(after), (10 * before).round() + 1)


@pytest.mark.filterwarnings("error")
def test_names_and_set_output(model):
    source, target = (pd.DataFrame(p, columns=["<a>", "b"]) for p in (X, Y))
    source.index += 100
    assert (
        model.fit(source, target).inverse_transform(model.transform(source)).shape
        == X.shape
    )
    moved = model.set_output(transform="pandas").fit_transform(source, target)
    assert list(moved.columns) == ["<a>", "b"]
    assert moved.index.equals(source.index)
    with pytest.raises(ValueError, match="feature names of y"):
        model.fit(source, target[["b", "<a>"]])
    with pytest.raises(ValueError, match="feature names"):
        model.inverse_transform(target[["b", "<a>"]])


def test_pickle_and_independence_from_the_callers_arrays(model):
    x, y = X.copy(), Y.copy()
    expected = model.fit(x, y).transform(X), model.plan_.toarray()
    x[:], y[:] = 0, 0
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.transform(X), expected[0])
    assert_array_equal(loaded.plan_.toarray(), expected[1])


def test_many_rows_are_moved_in_batches(model, rng):
    x = rng.normal(size=(9000, 300))
    model.fit(x[:5], x[5:9])
    assert_allclose(model.transform(x)[-3:], model.transform(x[-3:]), atol=1e-12)


BAD_FITS = [
    ({"X": np.where(X > 1, np.nan, X)}, "X contains NaN"),
    ({"y": np.where(Y > 1, np.inf, Y)}, "y contains infinity"),
    ({"X": X[:0]}, "0 sample"),
    ({"y": Y[:0]}, "0 sample"),
    ({"X": sparse.csr_array(X)}, "[Ss]parse"),
    ({"y": sparse.csr_array(Y)}, "[Ss]parse"),
    ({"y": np.c_[Y, Y]}, "y has 4 features"),
    ({"X": np.c_[X, X], "y": None}, "three ways"),
    ({"y": np.arange(24)}, "three ways"),
    ({"y": ["cat"] * 24}, "three ways"),
    ({"X": 1e200 * X}, "spread"),
    ({"sample_weight": -A}, "Negative values in sample_weight"),
    ({"sample_weight": 0 * A}, "sample_weight are zero"),
    ({"target_weight": 0 * B}, "target_weight are zero"),
    ({"target_weight": A}, "target_weight must have shape"),
    ({"target_weight": np.nan * B}, "target_weight contains NaN"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_FITS)
def test_bad_input_is_named_and_changes_nothing(model, arguments, message):
    expected = model.fit(X, Y).transform(X)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"X": X, "y": Y, **arguments})
    assert_array_equal(model.transform(X), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("epsilon", -1),
        ("epsilon", np.nan),
        ("epsilon", 1e-30),
        ("rho", 0),
        ("rho", (1, -1)),
        ("rho", (1, 2, 3)),
        ("rho", (1, np.nan)),
        ("divergence", "l2"),
        ("reference", "cauchy"),
        ("tol", 0),
        ("max_iter", 0),
        ("device", "tpu"),
    ],
)
def test_bad_parameters_are_named(model, name, value):
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X, Y)
    with pytest.raises(NotFittedError):
        model.transform(X)


@pytest.mark.parametrize("max_iter", [1, 3])
@pytest.mark.parametrize("estimator", [SinkhornUOT, SemiDualUOT])
def test_max_iter_warns_and_gives_a_finite_map(estimator, max_iter):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = estimator(epsilon=1e-4, rho=1.0, max_iter=max_iter).fit(X, Y)
    assert model.n_iter_ == max_iter
    assert np.isfinite(
        np.r_[model.transform(X).ravel(), model.cost_, model.mass(X)]
    ).all()


def test_verbose_shows_a_bar(model, capsys):
    model.fit(X, Y)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(X, Y)
    assert f"{type(model).__name__}: {model.n_iter_}it" in capsys.readouterr().err
