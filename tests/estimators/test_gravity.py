import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import ot
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from skuot import GravityOT
from skuot.datasets import fetch_trade
from tests.inverse.tables import PAIR, SIDES, dummies, influence, panel, poisson


@pytest.mark.parametrize("cluster", [None, PAIR])
@pytest.mark.parametrize("solver", ["sista", "proximal-gradient", "lbfgs"])
def test_it_is_poisson_regression_on_dummies(solver, cluster):
    X, y = panel()
    model = GravityOT(**SIDES, cluster=cluster, solver=solver).fit(X, y)
    design = dummies(X)
    mean, beta = poisson(design, y)
    assert_allclose(model.coef_, -beta[:2], atol=1e-6)
    assert_allclose(model.predict(X), mean, rtol=1e-6)
    assert_allclose(model.score(X, y), d2_tweedie_score(y, mean, power=1))
    scores = influence(design, y, mean)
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


def narrow(X, level):
    """The sum of an origin's and a destination's number, rounded to float32."""
    o, d = (np.log(2.0 + X[side].str[1].astype(int)) for side in "od")
    return (level + o + d).astype("float32")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda X: 0.1, "absorbed by the fixed effects: extra"),
        (
            lambda X: X.o.str[1].astype(int) + X.year,
            "absorbed by the fixed effects: extra",
        ),
        (lambda X: X.far / 3 + X.d.str[1].astype(int), "collinear: far, extra"),
        (lambda X: narrow(X, 30), "absorbed by the fixed effects: extra"),
        (
            lambda X: narrow(X, 1e4).astype(float),
            "absorbed by the fixed effects: extra",
        ),
        (lambda X: (X.far + narrow(X, 300)).astype("float32"), "collinear: far, extra"),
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


def numbered(X, y):
    return X.assign(id=X.index.astype(str)), y


def relabel(X, column, value):
    return X.assign(**{column: X[column].astype(object).mask(X.index == 0, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y - 1), "Negative values in y"),
        (lambda X, y: (X, y * 0), "Every flow in y is zero"),
        (lambda X, y: (X, y[1:]), "rows and y has"),
        (lambda X, y: (X.drop(columns="d"), y), "destination='d' is not among"),
        (lambda X, y: (X.assign(far=X.far.mask(X.index > 4)), y), "'far' .* in row 5"),
        (
            lambda X, y: (X[2:].replace({"o": {"c0": None}}), y[2:]),
            r"'o' .* row 0 \(index 2\).*\"NA\"",
        ),
        (lambda X, y: (X.convert_dtypes().assign(near=pd.NA), y), "'near' .* in row 0"),
        (lambda X, y: (X.convert_dtypes().shift(1)[::-1], y), "'far' .* row 99"),
        (lambda X, y: (X, np.where(X.index == 7, np.nan, y)), "y .* first in row 7"),
        (lambda X, y: (X.sort_values("far"), pd.Series(y)), "index of y"),
        (lambda X, y: (X[::-1], y[::-1], X.near + 1), "index of sample_weight"),
        (lambda X, y: (relabel(X, "o", "c0 "), y), "'o' has both 'c0 ' and 'c0'"),
        (lambda X, y: (relabel(X, "o", "C0"), y), "'o' has both 'C0' and 'c0'"),
        (lambda X, y: (relabel(X, "year", "0"), y), "'year' has both '0' and 0"),
        (lambda X, y: (X.assign(trade=y), y), "'trade' is the flow itself"),
        (lambda X, y: (X.assign(trade=np.float32(y / 7)), y), "'trade' is the flow"),
        (lambda X, y: (X.assign(**{"Unnamed: 0": X.index}), y), "row numbers"),
        (lambda X, y: numbered(*panel(n=9)), "'id' is text with 1"),
        (lambda X, y: (relabel(X.astype(str), "far", "n/a"), y), "convert.*n/a"),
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


def test_score_refuses_flows_in_another_order():
    X, y = panel()
    with pytest.raises(ValueError, match="index of y"):
        GravityOT(**SIDES).fit(X, y).score(X[::-1], pd.Series(y))


def test_features_selects_and_predict_needs_no_other_column():
    X, y = panel()
    wide = X.assign(**{"Unnamed: 0": X.index}, trade=y, pair=X.o + X.d)
    model = GravityOT(**SIDES, features=["near", "far"], cluster="pair").fit(wide, y)
    plain = GravityOT(**SIDES).fit(X, y)
    assert_allclose(model.coef_, plain.coef_[::-1], rtol=1e-6)
    assert_allclose(model.predict(X.iloc[:, ::-1]), plain.predict(X), rtol=1e-6)
    with pytest.raises(ValueError, match="lacks the column 'far'"):
        model.predict(X.drop(columns="far"))


BANDS = pd.IntervalIndex.from_breaks([0, 1, 2, 3])


@pytest.mark.parametrize(
    ("convert", "names"),
    [
        (lambda k: pd.Categorical(np.array([2, 5, 10])[k]), ["5", "10"]),
        (lambda k: np.array(["2", "5", "10"])[k], ["5", "10"]),
        (lambda k: np.array(["a", "b", "c"], object)[k], ["b", "c"]),
        (lambda k: pd.Categorical.from_codes(k, ["z", "b", "c", "unused"]), ["b", "c"]),
        (lambda k: pd.Categorical.from_codes(k, BANDS), ["(1, 2]", "(2, 3]"]),
    ],
)
def test_categories_become_dummies(convert, names, rng):
    X, y = panel()
    k = rng.integers(0, 3, len(X))
    model = GravityOT(**SIDES).fit(table := X.assign(band=convert(k)), y)
    mean, beta = poisson(dummies(X.assign(one=k == 1, two=k == 2)), y)
    assert list(model.cost_features_[2:]) == [f"band={name}" for name in names]
    assert_allclose(model.coef_, -beta[:4], atol=1e-6)
    assert_allclose(model.predict(table[k == 2]), mean[k == 2], rtol=1e-6)
    with pytest.raises(ValueError, match="'band' has a level not seen in fit, 'new'"):
        model.predict(X.assign(band="new"))
    grouped = GravityOT(0.06, **SIDES, penalty="group").fit(table, y)
    labelled = grouped.set_params(groups=[0, 1, 2, 2]).coef_
    assert_array_equal(grouped.fit(table, y).coef_, labelled)


def test_polars_categories_keep_their_order_and_decimal_text_is_a_number():
    X, y = panel()
    table = pl.DataFrame(X.assign(near=np.where(X.near, "a", "z")).to_dict("list"))
    table = table.cast(
        {"near": pl.Enum(["z", "a"]), "far": pl.String, "o": pl.Categorical}
    )
    model = GravityOT(**SIDES).fit(table, y)
    assert list(model.cost_features_) == ["far", "near=a"]
    assert_allclose(model.coef_, GravityOT(**SIDES).fit(X, y).coef_)


def test_fits_that_0_1_0_pickled_give_what_they_gave():
    stored = Path(__file__).with_name("gravity-0.1.0.pickle").read_bytes()
    columns, y, fits = pickle.loads(stored)
    X = pd.DataFrame(columns)
    for model, predicted, table in fits:
        assert_allclose(model.predict(X.assign(near=0)), predicted, rtol=1e-6)
        assert_allclose(model.summary(refit=True).table, table, rtol=1e-4, atol=1e-12)
        assert "clustered by o, d." in model.summary(refit=True).notes
        if not model.alpha:
            assert_allclose(model.wald_test("near").p, table[1, 3])
            with pytest.raises(ValueError, match="without their covariance"):
                model.wald_test(["far", "near"])
            assert not hasattr(model, "covariance_")
        assert "by o × d." in model.fit(X[:-3], y[:-3]).summary(refit=True).notes


# scikit-learn's data have no labels, so columns 0 and 1 stand in for them.
UNSEEN = "it predicts for labels that were not in the fit"
INAPPLICABLE = {
    "check_fit_idempotent": UNSEEN,
    "check_sample_weight_equivalence_on_dense_data": UNSEEN,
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
