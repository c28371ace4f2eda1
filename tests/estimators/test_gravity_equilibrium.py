from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from skuot import GravityOT
from tests.inverse.tables import PAIR, SIDES, panel


def armington(endowments, spending_ratios, costs, elasticity):
    """An economy in levels, by slow adjustment of its prices; place 0 has P = 1."""
    prices = np.ones(len(costs))
    for _ in range(3000):
        appeal = prices[:, None] ** (1 - elasticity) * np.exp(-costs)
        inward, income = (
            appeal.sum(axis=0) ** (1 / (1 - elasticity)),
            prices * endowments,
        )
        spending = spending_ratios * income * income.sum() / (spending_ratios @ income)
        flows = appeal / appeal.sum(axis=0) * spending
        excess = flows.sum(axis=1) / income
        if abs(excess - 1).max() + abs(inward[0] - 1) < 1e-12:
            break
        prices = prices * excess ** (0.9 / elasticity) / inward[0]
    access = np.exp(-costs) @ (inward ** (elasticity - 1) * spending / income.sum())
    abroad = flows - np.diag(np.diag(flows))
    outward = access ** (1 / (1 - elasticity))
    levels = abroad.sum(axis=1), abroad.sum(axis=0), prices, outward, inward
    return flows, np.column_stack([*levels, income / inward])


@given(seed=st.integers(0, 1000), elasticity=st.sampled_from([1.5, 4, 9]))
def test_changes_are_those_between_two_economies_solved_in_levels(seed, elasticity):
    rng, (i, j) = np.random.default_rng(seed), np.indices((5, 5)).reshape(2, -1)
    sizes = rng.lognormal(size=5), rng.uniform(0.8, 1.2, 5)
    X = pd.DataFrame({"o": i, "d": j, "far": rng.random(25) + (i != j)})
    new = X.assign(far=X.far + (i != j) * rng.normal(size=25))
    (flows, before), (_, after) = (
        armington(*sizes, table.far.to_numpy().reshape(5, 5), elasticity)
        for table in (X, new)
    )
    order = rng.permutation(25)
    model = GravityOT(origin="o", destination="d").fit(
        X.iloc[order], flows.ravel()[order]
    )
    changes = model.equilibrium(new[i != j], elasticity, reference=0).sort_index()
    assert_allclose(changes, 100 * (after / before - 1), rtol=1e-4, atol=1e-4)
    free = model.equilibrium(new, elasticity).sort_index()
    assert_allclose(free.welfare, changes.welfare, atol=1e-4)
    assert abs(free.price @ flows.sum(axis=1)) < 1e-6


def test_each_year_of_a_panel_is_its_own_world():
    X, y = panel(kept=1, years=3)
    model = GravityOT(**SIDES, effects=PAIR).fit(X, y + 1)
    new = X.assign(far=X.far - (X.o != X.d) * (X.year == 1))
    changes = model.equilibrium(new, 5, reference="c2")
    assert_allclose(changes.drop(1, level="year"), 0, atol=1e-5)
    rows = X.year == 1
    alone = GravityOT(origin="o", destination="d", features=[], offset="cost")
    alone.fit(
        X[rows].assign(cost=-np.log(model.predict(X[rows]))), model.predict(X[rows])
    )
    cost = (new.far - X.far)[rows] * model.coef_[0] - np.log(model.predict(X[rows]))
    expected = alone.equilibrium(X[rows].assign(cost=cost), 5, reference="c2")
    assert_allclose(changes.xs(1, level="year"), expected, atol=1e-4)
    assert (expected.welfare > 1).all()


@pytest.mark.parametrize(
    ("fitted", "options", "message"),
    [
        ("o != d", {}, "sales to itself"),
        ("o != 'c1'", {}, r"destination \('c1', 0\) is not an origin"),
        ("far < 99", {"reference": "DEU"}, "reference='DEU' must be one of"),
        ("far < 99", {"elasticity": 1}, "elasticity"),
        ("o != 'c2' or d != 'c3'", {}, "no single row of the fit"),
    ],
)
def test_what_is_not_an_economy_is_named(fitted, options, message):
    X, y = panel(kept=1)
    rows = X.eval(fitted)
    model = GravityOT(**SIDES).fit(X[rows], y[rows] + 1)
    with pytest.raises(ValueError, match=message):
        model.equilibrium(
            X if "single" in message else X[rows], **{"elasticity": 5} | options
        )


def test_deficits_without_trade_have_no_equilibrium():
    X, y = panel(kept=1, years=1)
    model = GravityOT(**SIDES).fit(X, y + 1)
    with pytest.warns(ConvergenceWarning, match="deficits"):
        model.equilibrium(X.assign(far=X.far + 300 * (X.o != X.d)), 5)


def test_the_guides_world_without_borders(agreements, data_home):
    rows = agreements.data.year == 2006
    X, features = agreements.data[rows], ["log_distance", "contiguous", "international"]
    model = GravityOT(origin="exporter", destination="importer", features=features)
    model.fit(X, agreements.target[rows])
    found = model.equilibrium(X.assign(international=0), 7, reference="DEU")
    guide = pd.read_csv(
        Path(data_home, "wto_gravity/no_border_results.csv"), index_col=0
    )
    assert len(found) == len(guide) == 69
    # The guide stops once no price moves by 0.01, and trade moves six times as much.
    for ours, theirs, tolerance in (
        ("price", "price", 0.01),
        ("inward_resistance", "IMR", 0.01),
        ("welfare", "rGDP", 0.01),
        ("exports", "Xi", 0.03),
    ):
        errors = abs((100 + found[ours]) / (100 + guide[f"change_{theirs}_FULL"]) - 1)
        assert errors.max(skipna=False) < tolerance
        assert errors.median() < tolerance / 10
