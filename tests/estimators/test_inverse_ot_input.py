"""Frames, categories and weights, each read as its user means it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

from skuot import InverseOT, InverseOTCV
from skuot.datasets import make_gaussian_matches

COUNTS = np.array([104, 77, 3, 152, 590, 39, 12, 102, 79])
TABLE = np.indices((3, 3)).reshape(2, -1, 1)


def frames(n=150):
    X, y, _ = make_gaussian_matches(n, coef=[[-1, 0], [0, -0.3]], random_state=0)
    return (pd.DataFrame(side, columns=["educ", "bmi"]) for side in (X, y))


@pytest.mark.parametrize("model", [InverseOT(), InverseOTCV(2, cv=2)])
def test_rows_in_another_order_are_refused(model):
    X, y = frames()
    for method in model.fit(X, y).score, model.fit:
        with pytest.raises(ValueError, match="index of y"):
            method(X.sort_values("educ"), y)
        with pytest.raises(ValueError, match="index of sample_weight"):
            method(X[::-1], y[::-1], X.bmi**2)


@pytest.mark.parametrize(
    ("convert", "names"),
    [
        (lambda k: pd.DataFrame({"e": pd.Categorical(5 * k)}), ["5", "10"]),
        (lambda k: pd.DataFrame({"e": (5 * k).astype(str)}), ["5", "10"]),
        (lambda k: pd.DataFrame({"e": pd.cut(k, [-1, 0, 1, 2])}), ["(0, 1]", "(1, 2]"]),
        (lambda k: pl.DataFrame({"e": np.array(list("abc"))[k]}), ["b", "c"]),
    ],
)
def test_categories_give_the_tables_log_odds_ratios(convert, names):
    X, y = (convert(side.ravel()) for side in TABLE)
    model, logs = InverseOT(0).fit(X, y["e"], COUNTS), np.log(COUNTS).reshape(3, 3)
    odds = (logs - logs[0] - logs[:, :1] + logs[0, 0])[1:, 1:]
    assert_allclose(model.affinity_, odds, rtol=1e-5)
    names = [f"e={name}" for name in names]
    assert list(model.summary().table.index) == [(a, b) for a in names for b in names]
    assert list(model.get_feature_names_out()) == names
    assert_allclose(model.transform(X[-1:]), [[102 / 193, 79 / 193]], rtol=1e-5)
    assert model.wald_test((names[0], names[1])).p == pytest.approx(
        model.summary().table.p.iloc[1]
    )


def test_a_difference_of_categories_is_a_cost_of_leaving_each():
    X, y = (pd.DataFrame({"e": np.array(list("abc"))[side.ravel()]}) for side in TABLE)
    cost = np.add.outer([1, 0.2, 0.5], [1, 0.2, 0.5]) * (1 - np.eye(3))
    model = InverseOT(0, basis="absolute-difference").fit(X, y, np.exp(-cost).ravel())
    assert_allclose(model.coef_, [1, 0.2, 0.5], rtol=1e-5)
    with pytest.raises(ValueError, match="only one of 'e' in X"):
        model.fit(X, TABLE[1])


@pytest.mark.parametrize("basis", ["squared-difference", "absolute-difference"])
def test_differences_pair_columns_by_name(basis):
    X, y = frames()
    plain = InverseOT(0, basis=basis).fit(X, y)
    model = InverseOT(0, basis=basis).fit(X, swapped := y[["bmi", "educ"]])
    pd.testing.assert_frame_equal(model.summary().table, plain.summary().table)
    assert list(model.get_feature_names_out()) == ["bmi", "educ"]
    assert_allclose(model.transform(X), plain.transform(X)[:, ::-1])
    assert_allclose(model.cost(X, swapped.to_numpy()), plain.cost(X, y))
    with pytest.raises(ValueError, match="compare 'educ' of X with 'weight'"):
        model.fit(X, swapped.rename(columns={"bmi": "weight"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(bmi=X.bmi.mask(X.index > 2)), "row 3, column 'bmi'"),
        (lambda X: X.assign(land=["USA", "usa"] * 75), "both 'USA' and 'usa'"),
        (lambda X: X.assign(land=["USA", None] * 75), "'land' .* row 1.*\"NA\""),
        (lambda X: X.assign(**{"Unnamed: 0": X.index}), "row numbers"),
    ],
)
def test_columns_that_would_be_misread_are_named(change, message):
    X, y = frames()
    for sides in (change(X), y), (X, change(y)):
        with pytest.raises(ValueError, match=message):
            InverseOT().fit(*sides)


def test_a_float32_feature_that_the_marginals_absorb_is_named():
    def basis(x, y):
        return np.c_[x[:, 0] * y[:, 0], 9 + x[:, 1] + y[:, 1]].astype(np.float32)

    with pytest.raises(ValueError, match="absorbed by the marginals: basis1"):
        InverseOT(0, basis=basis).fit(*frames())


def test_sampling_weights_have_no_unit(rng):
    X, y = frames(25)
    plain = InverseOT(0, robust=True).fit(X, y).stderr_
    model, heavy = InverseOT(0, weight_type="sampling", tol=1e-11), np.full(25, 1000)
    assert_allclose(model.fit(X, y, heavy).stderr_, plain, rtol=1e-5)
    auto = InverseOT(weight_type="sampling").fit(X, y, heavy * 1e-9)
    assert_allclose(auto.alpha_, InverseOT().fit(X, y).alpha_)
    weights = rng.gamma(2, 500, 25)
    centre, stderr = model.fit(X, y, weights).coef_, model.stderr_
    slopes = [
        (model.fit(X, y, weights * (1 + 1e-5 * row)).coef_ - centre) / 1e-5
        for row in np.eye(25)
    ]
    assert_allclose(stderr, np.linalg.norm(slopes, axis=0), rtol=1e-3)


def test_cross_validation_splits_counts_as_it_would_repeated_rows():
    model = InverseOTCV().fit(*TABLE, COUNTS)
    repeated = InverseOTCV().fit(*TABLE.repeat(COUNTS, axis=1))
    assert_allclose(model.score_path_, repeated.score_path_, atol=1e-8)
    assert_allclose(model.affinity_, 1.7, atol=0.05)
    assert_allclose(InverseOTCV().fit(*TABLE, 1e9 * COUNTS).affinity_, 1.7, atol=0.05)


def test_groups_are_held_out_together():
    (X, y), groups = frames(), np.arange(150) // 10
    splits = list(GroupKFold(3, shuffle=True, random_state=0).split(X, y, groups))
    found = InverseOTCV(3, cv=3).fit(X, y, groups=groups).score_path_
    assert_allclose(found, InverseOTCV(3, cv=splits).fit(X, y).score_path_)
