import pickle

import cvxpy as cp
import numpy as np
import ot
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from skuot import GravityOT
from skuot.datasets import fetch_trade

SIDES = {"origin": ["o", "year"], "destination": ["d", "year"]}


def panel(seed=0, n=8, kept=0.85):
    """Two years, with absent pairs and zero flows."""
    rng = np.random.default_rng(seed)
    year, i, j = np.indices((2, n, n)).reshape(3, -1)[:, rng.random(2 * n * n) < kept]
    X = pd.DataFrame(
        {"o": [f"c{k}" for k in i], "d": [f"c{k}" for k in j], "year": year}
    )
    X = X.assign(far=rng.normal(size=len(X)) + i / 4, near=rng.integers(0, 2, len(X)))
    return X, rng.poisson(np.exp(2 - X.far + 0.4 * X.near + j / 8)).astype(float)


def dummies(X):
    groups = [pd.get_dummies(X[side] + X.year.astype(str)) for side in "od"]
    return np.hstack([X.drop(columns=["o", "d", "year"]), *groups]).astype(float)


def poisson(design, y):
    """Newton's method on a dense design; the fitted means and the coefficients."""
    mean = (y + y.mean()) / 2
    for _ in range(30):
        root = np.sqrt(mean)
        target = root * (np.log(mean) + y / mean - 1)
        beta = np.linalg.lstsq(design * root[:, None], target, rcond=1e-11)[0]
        mean = np.exp(design @ beta)
    return mean, beta


@pytest.mark.parametrize("cluster", [None, ["o", "d"]])
@pytest.mark.parametrize("solver", ["sista", "proximal-gradient", "lbfgs"])
def test_it_is_poisson_regression_on_dummies(solver, cluster):
    X, y = panel()
    model = GravityOT(**SIDES, cluster=cluster, solver=solver).fit(X, y)
    design = dummies(X)
    mean, beta = poisson(design, y)
    assert_allclose(model.coef_, -beta[:2], atol=1e-6)
    assert_allclose(model.predict(X), mean, rtol=1e-6)
    assert_allclose(model.score(X, y), d2_tweedie_score(y, mean, power=1))
    scores = (
        (y - mean)[:, None] * design @ np.linalg.pinv(design.T * mean @ design, 1e-11)
    )
    groups = X.o + X.d if cluster else X.index
    sums = pd.DataFrame(scores[:, :2]).groupby(groups).sum()
    spare = len(X) - np.linalg.matrix_rank(design)
    factor = len(sums) / (len(sums) - 1) * (len(X) - 1) / spare
    assert_allclose(model.stderr_, np.sqrt(factor * (sums**2).sum()), rtol=1e-5)


def test_the_wto_guide_and_pyfixest(data_home):
    trade = fetch_trade(data_home=data_home)
    model = GravityOT(
        origin=["exporter", "year"], destination=["importer", "year"], cluster="pair"
    )
    model.fit(trade.data, trade.target)
    assert len(trade.data) == 28_152
    assert_array_equal(-model.coef_.round(3), [-0.841, 0.437, 0.247, -0.222])
    assert_allclose(-model.coef_, [-0.84093, 0.43744, 0.24748, -0.22249], 0, 1e-5)
    assert_allclose(model.stderr_, [0.0321, 0.0844, 0.0777, 0.1180], rtol=2e-3)


def test_the_penalty_matches_cvxpy_and_the_refit_drops_the_column():
    X, y = panel()
    design = dummies(X)
    beta = cp.Variable(design.shape[1])
    loss = (cp.sum(cp.exp(design @ beta)) - y @ design @ beta) / y.sum()
    cp.Problem(cp.Minimize(loss + 0.15 * cp.norm1(beta[:2]))).solve("CLARABEL")
    model = GravityOT(0.15, **SIDES, standardize=False).fit(X, y)
    assert_allclose(model.coef_, -beta.value[:2], atol=3e-4)
    assert model.coef_[1] == 0
    assert not hasattr(model, "stderr_")
    refit = pickle.loads(pickle.dumps(model)).summary(refit=True).table
    alone = GravityOT(**SIDES).fit(X.drop(columns="near"), y).summary().table
    assert_allclose(refit, alone, rtol=1e-4, atol=1e-12)
    assert "(none)" in str(model.set_params(alpha=9).fit(X, y).summary(refit=True))


def test_a_counterfactual_is_sinkhorn_on_the_fitted_totals():
    X, y = panel(kept=1)
    model, first = GravityOT(**SIDES).fit(X, y), X.year == 0
    changed = X.assign(far=X.far + 2 * ((X.o == "c1") & (X.d == "c2")))
    flows = y[first].reshape(8, 8)
    cost = (changed[first][["far", "near"]] @ model.coef_).to_numpy().reshape(8, 8)
    expected = ot.sinkhorn(
        flows.sum(axis=1), flows.sum(axis=0), cost, 1.0, stopThr=1e-12
    )
    assert_allclose(model.predict(changed)[first], expected.ravel(), rtol=1e-6)
    assert_allclose(
        model.predict(changed.iloc[[10, 3]]), expected.ravel()[[10, 3]], 1e-6
    )


def test_held_out_pairs_are_predicted_from_the_effects():
    X, y = panel()
    train, design = np.arange(len(X)) % 7 > 0, dummies(X)
    beta = poisson(design[train], y[train])[1]
    model = GravityOT(**SIDES).fit(X[train], y[train])
    assert_allclose(model.predict(X[~train]), np.exp(design[~train] @ beta), rtol=1e-6)
    search = GridSearchCV(
        model, {"alpha": [5, 0.01]}, cv=KFold(4, shuffle=True, random_state=0)
    )
    assert search.fit(X, y).best_params_ == {"alpha": 0.01}


def test_an_origin_that_sends_nothing_is_dropped_and_predicted_zero():
    X, y = panel()
    idle = (X.o == "c3").to_numpy()
    model = GravityOT(**SIDES).fit(X, y * ~idle)
    rest = GravityOT(**SIDES).fit(X[~idle], y[~idle])
    assert model.n_dropped_ == idle.sum() + rest.n_dropped_
    assert_allclose([model.coef_, model.stderr_], [rest.coef_, rest.stderr_], rtol=1e-6)
    assert not model.predict(X)[idle].any()


@given(seed=st.integers(0, 10**6))
def test_separation_is_found_exactly_when_a_linear_program_finds_it(seed):
    X, y = panel(seed, n=4)
    y = y * (np.random.default_rng(seed + 1).random(len(y)) < 0.65)

    def separated(design):
        """How many zeros some direction fits exactly, leaving the other flows alone."""
        zeros, p = design[y == 0], design.shape[1]
        eye, free = np.eye(len(zeros)), np.zeros(((y > 0).sum(), len(zeros)))
        bounds = [(None, None)] * p + [(0, 1)] * len(zeros)
        constraints = (
            np.c_[zeros, eye],
            eye[0] * 0,
            np.c_[design[y > 0], free],
            y[y > 0] * 0,
        )
        return round(
            -linprog(np.r_[np.zeros(p), -eye.sum(0)], *constraints, bounds).fun
        )

    design = dummies(X)
    by_margins, in_all = separated(design[:, 2:]), separated(design)
    try:
        model = GravityOT(**SIDES).fit(X, y)
    except ValueError as error:
        assert "not identified" in str(error) or in_all > by_margins
    else:
        assert model.n_dropped_ == by_margins == in_all


def test_separation_names_the_features():
    X, y = panel()
    X = X.assign(mixed=X.near + (y == 0) * 0.5)
    with pytest.raises(
        ValueError, match=f"separation: {(y == 0).sum()} or more.*near, mixed"
    ):
        GravityOT(**SIDES).fit(X, y)
    assert np.isfinite(GravityOT(0.01, **SIDES).fit(X, y).coef_).all()


def test_a_feature_that_varies_both_ways_on_zeros_is_identified():
    X, y = panel()
    X = X.assign(odd=(y == 0) * np.where(X.index % 2, 1.0, -1.0))
    assert_allclose(
        GravityOT(**SIDES).fit(X, y).coef_, -poisson(dummies(X), y)[1][:3], atol=1e-6
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda X: 0.1, "absorbed by the fixed effects: extra"),
        (
            lambda X: X.o.str[1].astype(int) + X.year,
            "absorbed by the fixed effects: extra",
        ),
        (lambda X: X.far / 3 + X.d.str[1].astype(int), "collinear: far, extra"),
    ],
)
def test_unidentified_features_are_named(column, message):
    X, y = panel()
    with pytest.raises(ValueError, match=message):
        GravityOT(**SIDES).fit(X.assign(extra=column), y)
    with pytest.warns(UserWarning, match=message):
        model = GravityOT(1e-6, **SIDES).fit(X.assign(extra=column), y)
    assert_allclose(
        model.predict(X.assign(extra=column)), poisson(dummies(X), y)[0], 1e-3
    )


@given(seed=st.integers(0, 20), unit=st.integers(-12, 12), money=st.integers(-12, 12))
def test_units_and_row_order_change_nothing(seed, unit, money):
    X, y = panel(seed)
    plain = GravityOT(**SIDES).fit(X, y)
    moved = GravityOT(**SIDES).fit(
        X.assign(far=(X.far + 1e4) * 10.0**unit)[::-1], y[::-1] * 10.0**money
    )
    assert_allclose(moved.coef_ * [10.0**unit, 1], plain.coef_, atol=1e-6)
    assert_allclose(moved.stderr_ * [10.0**unit, 1], plain.stderr_, rtol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pl.DataFrame(X.to_dict("list")),
        lambda X: X.astype(
            {"o": "category", "d": object, "near": bool, "year": "Int64"}
        ),
        lambda X: X.assign(year=pd.to_datetime(X.year, unit="D")).set_index(X.o),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
    ],
)
def test_ordinary_tables(convert):
    X, y = panel()
    model = GravityOT(origin=[0, 2], destination=[1, 2]).fit(convert(X), y.astype(int))
    assert_allclose(model.predict(convert(X)), GravityOT(**SIDES).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y - 1), "Negative values in y"),
        (lambda X, y: (X, y * 0), "Every flow in y is zero"),
        (lambda X, y: (X, y[1:]), "rows and y has"),
        (lambda X, y: (X.assign(year=0), y), "have 2 rows. For a panel"),
        (lambda X, y: (X.drop(columns="d"), y), "destination='d' is not among"),
        (
            lambda X, y: (X.assign(region="north"), y),
            "'region' is not named as a label",
        ),
        (lambda X, y: (X.assign(far=np.inf), y), "'far' contains NaN or infinity"),
        (lambda X, y: (X.assign(o=None), y), "'o' is missing"),
        (lambda X, y: (X[["o", "d", "year"]], y), "0 are not labels"),
    ],
)
def test_bad_input_is_named_and_leaves_the_fit(change, message):
    X, y = panel()
    model = GravityOT(**SIDES).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(*change(X, y))
    assert_array_equal(model.predict(X), before)


def test_an_unseen_origin_is_named():
    X, y = panel()
    with pytest.raises(ValueError, match=r"origin\(s\) not seen in fit.*\('Mu', 0\)"):
        GravityOT(**SIDES).fit(X, y).predict(X.replace({"o": {"c0": "Mu"}}))


# scikit-learn's data have no labels, so columns 0 and 1 stand in for them.
TWO_COLUMNS = "its X has two columns, which leaves no cost feature beside the labels"
REPEATS = "its X repeats values, which as labels list a pair twice"
INAPPLICABLE = {
    "check_estimators_overwrite_params": TWO_COLUMNS,
    "check_estimators_fit_returns_self": TWO_COLUMNS,
    "check_readonly_memmap_input": TWO_COLUMNS,
    "check_fit_idempotent": TWO_COLUMNS,
    "check_fit_check_is_fitted": TWO_COLUMNS,
    "check_n_features_in": TWO_COLUMNS,
    "check_positive_only_tag_during_fit": REPEATS,
    "check_estimators_dtypes": REPEATS,
    "check_non_transformer_estimators_n_iter": REPEATS,
    "check_dtype_object": "it expects a label that is not a number to be refused",
}


@pytest.mark.filterwarnings("ignore:The cost is not identified")
@parametrize_with_checks(
    [GravityOT(0.1, origin=0, destination=1)],
    expected_failed_checks=lambda _: INAPPLICABLE,
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
