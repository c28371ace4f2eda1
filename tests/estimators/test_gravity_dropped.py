"""Rows that say nothing of the cost: separated zeros, and singletons."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose, assert_array_equal

from skuot import GravityOT
from tests.inverse.tables import PAIR, SIDES, dummies, panel, poisson, separated


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6))
def test_the_rows_are_those_of_a_linear_program_and_the_rest_are_fitted(seed):
    rng = np.random.default_rng(seed + 1)
    effects = [[], PAIR, PAIR, [["o", "d"], ["near"]]][rng.integers(4)]
    X, y = panel(seed, n=rng.integers(3, 6), years=rng.integers(2, 5))
    rows = np.r_[: len(X), rng.choice(len(X), rng.choice([0, 8]))]
    X, y = X.iloc[rows], y[rows] * (rng.random(len(rows)) < rng.choice([0.5, 0.7, 0.9]))
    X = X.assign(rare=(rng.random(len(X)) < 0.1) * rng.choice([-1, 1, 1, 3], len(X)))
    features = ["far", "rare"] if len(effects) == 2 else ["far", "near", "rare"]
    design = dummies(X, effects)
    design, p = np.delete(design, [1] * (len(effects) == 2), axis=1), len(features)
    model = GravityOT(**SIDES, effects=effects, features=features)
    if matrix_rank(design) < matrix_rank(design[:, p:]) + p:
        with pytest.raises(ValueError, match="not identified"):
            model.fit(X, y)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    live = ~separated(design, y)
    assert_array_equal(model.separated_, ~live)
    ranks = [
        matrix_rank(design[live][:, np.r_[:k, p : len(design.T)]]) for k in range(p + 1)
    ]
    omitted = np.diff(ranks) == 0
    assert list(model.omitted_) == list(np.array(features)[omitted][::-1])
    assert len(caught) == omitted.any()
    mean, beta = poisson(np.delete(design[live], np.flatnonzero(omitted), 1), y[live])
    assert_allclose(model.coef_[~omitted], -beta[: (~omitted).sum()], 1e-4, 1e-4)
    predicted = model.predict(X)
    assert_allclose(predicted[live], mean, 1e-5, 1e-5)
    assert not predicted[~live].any()


@pytest.mark.filterwarnings("ignore:.* zero flows are separated")
@pytest.mark.parametrize("name", ["01", "02", "04", "07", "12"])
def test_the_tables_of_ppmlhdfe(name, data_home):
    table = pd.read_csv(Path(data_home, "separation", f"{name}.csv"))
    X = table.drop(columns=["y", "separated"])
    model = GravityOT(origin="id1", destination="id2").fit(X, table.y)
    assert_array_equal(model.separated_, table.separated)
    assert_array_equal(model.predict(X[::-1])[::-1] == 0, table.separated)
    if name == "01":
        assert (model.n_dropped_, list(model.omitted_)) == (2, ["x2"])
        assert_allclose(model.summary().table.iloc[:, :2], [[-0.08603, 0.11385]], 1e-4)


def test_an_origin_that_sends_nothing_is_dropped_and_predicted_zero():
    X, y = panel()
    idle = (X.o == "c3").to_numpy()
    model = GravityOT(**SIDES).fit(X, y * ~idle)
    rest = GravityOT(**SIDES).fit(X[~idle], y[~idle])
    assert model.n_dropped_ == idle.sum() + rest.n_dropped_
    assert_allclose([model.coef_, model.stderr_], [rest.coef_, rest.stderr_], rtol=1e-6)
    assert not model.predict(X)[idle].any()
    assert (model.effects_["origin"]["c3"] == -np.inf).all()


def test_features_left_unidentified_are_omitted_last_first():
    X, y = panel()
    zeros = np.flatnonzero(y == 0)
    X = X.assign(
        ban=X.index.isin(zeros[:2]), mixed=X.near + X.index.isin(zeros[2:]) / 2
    )
    with pytest.warns(UserWarning, match=f"{len(zeros)} zero .* omitted: mixed, ban"):
        model = GravityOT(**SIDES).fit(X, y)
    rest = GravityOT(**SIDES, features=["far", "near"]).fit(X[y > 0], y[y > 0])
    assert_allclose(model.summary().table, rest.summary().table, rtol=1e-4)
    assert_array_equal([model.coef_[2:], model.stderr_[2:]], [[0, 0], [np.inf] * 2])
    assert "separated rows: mixed, ban" in model.summary().notes
    with pytest.raises(ValueError, match="ban had to be omitted"):
        model.wald_test(["far", "ban"])
    penalised = GravityOT(0.001, **SIDES).fit(X, y)
    assert np.isfinite(penalised.coef_).all()
    with pytest.warns(UserWarning, match="omitted: mixed, ban"):
        assert_allclose(penalised.summary(refit=True).table, rest.summary().table, 1e-4)


def test_a_feature_that_separates_has_an_infinite_cost_on_other_rows_too():
    X, y = panel(kept=1)
    X = X.assign(ban=1.0 * (X.index == np.flatnonzero(y == 0)[0]))
    with pytest.warns(UserWarning, match="omitted: ban"):
        model = GravityOT(**SIDES).fit(X, y)
    flows = model.predict(X.assign(ban=X.ban + (X.index == y.argmax())))
    assert flows[y.argmax()] == 0
    assert_allclose(*(X.assign(y=v).groupby(["o", "year"]).y.sum() for v in (flows, y)))
    assert model.predict(X.assign(ban=0)).all()
    with pytest.raises(ValueError, match="row 0 would be infinite"):
        model.predict(X.assign(ban=-1))


def test_a_feature_that_varies_both_ways_on_zeros_is_identified():
    X, y = panel()
    X = X.assign(odd=(y == 0) * np.where(X.index % 2, 1.0, -1.0))
    assert_allclose(
        GravityOT(**SIDES).fit(X, y).coef_, -poisson(dummies(X), y)[1][:3], atol=1e-6
    )


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize("cluster", [None, "o"])
def test_singletons_change_nothing_and_keep_their_flows(alpha, cluster, rng):
    X, y = panel()
    extra = X.sample(62, random_state=0).assign(
        o=[f"new{k}" for k in range(62)], year=0
    )
    # This origin has two rows, until the destination of one is seen to have no other.
    extra.iloc[-1, :2] = "new60", "lonely"
    more = pd.concat([X, extra], ignore_index=True), np.r_[y, rng.gamma(2, 500, 62)]
    plain, model = (
        GravityOT(alpha, **SIDES, cluster=cluster).fit(*d) for d in ((X, y), more)
    )
    assert model.n_dropped_ == plain.n_dropped_ + 62
    assert model.dropped_[-62:].all()
    assert not model.separated_[-62:].any()
    assert_allclose(model.coef_, plain.coef_, rtol=1e-6)
    assert_allclose(*(m.summary(refit=True).table for m in (model, plain)), rtol=1e-5)
    assert "62 singletons" in str(model.summary())
    assert_allclose(
        model.predict(more[0]), np.r_[plain.predict(X), more[1][-62:]], 1e-6
    )
    moved = model.predict(more[0].assign(near=0))
    assert_allclose(moved, np.r_[plain.predict(X.assign(near=0)), more[1][-62:]], 1e-5)
