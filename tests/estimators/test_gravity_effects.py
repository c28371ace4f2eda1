"""Further effects, weights, offsets, repeated pairs, and the inference on them."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skuot import GravityOT, compare_models
from tests.inverse.tables import PAIR, SIDES, dummies, influence, levels, panel, poisson

TWO_WAY = [["o"], ["d"]]


def repeated(seed=0):
    """Four years in which no flow is zero, and some pairs have several rows."""
    X, y = panel(seed, n=6, kept=1, years=4)
    rng = np.random.default_rng(seed + 1)
    rows = np.r_[: len(X), rng.choice(len(X), 40)]
    X = X.iloc[rows].reset_index(drop=True)
    X["far"] += rng.normal(size=len(X)) / 3
    return X, (1 + y[rows]) * rng.gamma(9, 1 / 9, len(X))


def clustered(scores, *groups):
    sums = pd.DataFrame(scores).groupby(list(groups)).sum().to_numpy()
    return sums.T @ sums


@pytest.mark.parametrize("solver", ["sista", "proximal-gradient", "lbfgs"])
@pytest.mark.parametrize("effects", [[], PAIR, [["o", "d"], ["o", "near"]]])
def test_it_is_weighted_poisson_regression_with_an_offset(effects, solver, rng):
    X, y = repeated()
    weights, known = rng.gamma(2, 1, len(X)), rng.normal(size=len(X))
    model = GravityOT(**SIDES, effects=effects, features="far", offset="known")
    model.set_params(solver=solver).fit(table := X.assign(known=known), y, weights)
    design = np.delete(dummies(X, effects), 1, axis=1)
    mean, beta = poisson(design, y, weights, -known)
    assert_allclose(model.coef_, -beta[:1], atol=1e-6)
    assert_allclose(model.predict(table[::-1]), mean[::-1], rtol=1e-6)
    scores, n = influence(design, y, mean, weights)[:, 0], len(X)
    # Four years are four blocs, and a further set is taken to lose one level.
    k = 1 + sum(own.max() + 1 for own in levels(X, effects)) - 4 - len(effects)
    assert_allclose(model.stderr_**2, n / (n - k) * scores @ scores, rtol=1e-4)
    logs = -model.coef_[0] * X.far - known
    for own in model.effects_.values():
        logs += own[X.set_index(own.index.names).index].to_numpy()
    assert_allclose(np.exp(logs), mean, rtol=1e-6)


def test_a_counterfactual_holds_the_totals_and_the_pair_effects(rng):
    X, y = repeated()
    weights = rng.gamma(2, 1, len(X))
    model = GravityOT(**SIDES, effects=PAIR).fit(X, y, weights)
    changed = X.assign(far=X.far + (X.o == "c1") * rng.normal(size=len(X)))
    fitted = poisson(dummies(X, PAIR), y, weights)[0]
    known = np.log(fitted) - model.coef_[0] * (changed.far - X.far).to_numpy()
    expected = poisson(dummies(X)[:, 2:], y, weights, known)[0]
    assert_allclose(model.predict(changed), expected, rtol=1e-6)
    rows = (X.o == "c1").to_numpy()
    assert_allclose(model.predict(changed[rows]), expected[rows], rtol=1e-6)


def test_held_out_rows_are_predicted_from_all_the_effects():
    X, y = panel(n=6, kept=1, years=4)
    train, design, y = np.arange(len(X)) % 7 > 0, dummies(X, PAIR), y + 1
    beta = poisson(design[train], y[train])[1]
    for model in (
        GravityOT(**SIDES, effects=PAIR).fit(X[train], y[train]),
        GravityOT(**SIDES, effects=PAIR).fit(X, y, train),
    ):
        assert_allclose(model.predict(X), np.exp(design @ beta), rtol=1e-6)


def test_the_penalty_with_pair_effects_matches_cvxpy(rng):
    X, y = repeated()
    design, weights = dummies(X, PAIR), rng.gamma(2, 1, len(X))
    beta = cp.Variable(design.shape[1])
    loss = weights @ cp.exp(design @ beta) - weights * y @ design @ beta
    cp.Problem(cp.Minimize(loss / (weights @ y) + 0.09 * cp.norm1(beta[:2]))).solve(
        "CLARABEL"
    )
    model = GravityOT(0.09, **SIDES, effects=PAIR, standardize=False).fit(X, y, weights)
    assert_allclose(model.coef_, -beta.value[:2], atol=3e-4)
    assert (model.coef_ != 0).tolist() == [True, False]


@pytest.mark.parametrize("cluster", [None, TWO_WAY])
def test_frequency_weights_are_repeats_and_sampling_weights_have_no_unit(cluster, rng):
    X, y = panel()
    counts, model = rng.integers(0, 4, len(X)), GravityOT(**SIDES, cluster=cluster)
    plain = model.fit(X, y).stderr_
    assert_allclose(model.fit(X, y, np.full(len(X), 1000)).stderr_, plain, rtol=1e-5)
    expected = (
        model.fit(X.loc[X.index.repeat(counts)], y.repeat(counts)).summary().table
    )
    model.set_params(weight_type="frequency").fit(X, y, counts)
    assert_allclose(model.summary().table, expected, rtol=1e-4, atol=1e-12)


def test_multiway_clusters_add_and_take_off_their_overlap():
    X, y = panel(n=12, years=9)
    design = dummies(X)
    scores = influence(design, y, poisson(design, y)[0])[:, :2]
    o, d, t = X.o, X.d, X.year
    two = clustered(scores, o) + clustered(scores, d) - clustered(scores, o, d)
    three = two + clustered(scores, t) + clustered(scores, o, d, t)
    three -= clustered(scores, o, t) + clustered(scores, d, t)
    # Both sets of effects are nested in the clusters, which leaves one constant.
    factor = (len(X) - 1) / (len(X) - 3)
    for cluster, meat, g in (TWO_WAY, two, 12), ([*TWO_WAY, "year"], three, 9):
        model = GravityOT(**SIDES, cluster=cluster).fit(X, y)
        assert_allclose(model.covariance_, g / (g - 1) * factor * meat, rtol=1e-3)
        table = model.summary().table
        assert_allclose(table.p, 2 * stats.t.sf(abs(table.z), g - 1))
        assert_allclose(
            table.high - table.coef, stats.t.ppf(0.975, g - 1) * table.stderr
        )


def test_a_negative_variance_gives_way_to_the_sum_of_the_groupings():
    found = []
    for seed in range(8):
        X, y = panel(seed, n=4, kept=1)
        design, y = dummies(X), y + 1
        scores = influence(design, y, poisson(design, y)[0])[:, :2]
        both = np.diag(clustered(scores, X.o) + clustered(scores, X.d))
        net = both - np.diag(clustered(scores, X.o, X.d))
        model = GravityOT(**SIDES, cluster=TWO_WAY).fit(X, y)
        found.append("negative" in model.summary().notes)
        expected = both if net.min() < 0 else net
        assert_allclose(model.stderr_**2, 4 / 3 * 31 / 29 * expected, rtol=1e-3)
    assert 0 < sum(found) < 8


@pytest.mark.parametrize("parameter", ["cluster", "effects"])
def test_a_flat_list_is_refused_with_both_spellings(parameter):
    with pytest.raises(ValueError, match=r"\[\['o'\], \['d'\]\] .* \[\['o', 'd'\]\]"):
        GravityOT(**SIDES, **{parameter: ["o", "d"]}).fit(*panel())


@pytest.mark.parametrize("cluster", [None, "o"])
def test_a_combination_is_the_coefficient_of_another_parametrisation(cluster):
    X, y = panel()
    model = GravityOT(**SIDES, cluster=cluster).fit(X, y)
    other = GravityOT(**SIDES, cluster=cluster).fit(
        X.assign(near=X.near - 2 * X.far), y
    )
    expected = other.summary().table.loc[["far"]]
    for weights in {"far": 1, "near": 2}, [1, 2], np.array([[1, 2]]):
        table = model.linear_combination(weights).table
        assert list(table.index) == ["far + 2 near"]
        assert_allclose(table, expected, rtol=1e-3)
        assert_allclose(model.wald_test(weights).p, expected.p.far, rtol=1e-3)
    gaps = model.coef_ - [1, -0.5]
    statistic = gaps @ np.linalg.solve(model.covariance_, gaps)
    p = stats.f.sf(statistic / 2, 2, 7) if cluster else stats.chi2.sf(statistic, 2)
    assert_allclose(model.wald_test(["far", "near"], [1, -0.5]), [statistic, 2, p])


@pytest.mark.parametrize(
    ("alpha", "hypotheses", "message"),
    [
        (0, "tariff", "'tariff' is not among the coefficients: far, near"),
        (0, [1, 2, 3], "one for each of the 2"),
        (0, [], "one for each of the 2"),
        (0, {"far": 0}, "not all zero"),
        (0, ["far", {"far": 2}], "follow from the others"),
        (0.01, "far", "no valid standard errors"),
    ],
)
def test_bad_hypotheses_are_named(alpha, hypotheses, message):
    with pytest.raises(ValueError, match=message):
        GravityOT(alpha, **SIDES).fit(*panel()).wald_test(hypotheses)


def test_models_go_side_by_side_and_names_stay_text():
    X, y = repeated()
    name = r"<b>50% & $x_1^{\a}$"
    X = X.rename(columns={"near": name})
    models = {
        "[plain]": GravityOT(**SIDES, features="far").fit(X, y),
        "<i>": GravityOT(**SIDES, effects=PAIR, cluster=TWO_WAY).fit(X, y),
        "lasso": GravityOT(0.01, **SIDES).fit(X, y),
    }
    table, first = compare_models(models, negate=True), models["[plain]"]
    assert table.coefficients["[plain]"].tolist() == [
        f"{-first.coef_[0]:.3f}***", f"({first.stderr_[0]:.3f})", "", ""
    ]  # fmt: skip
    assert table.facts["<i>"].to_dict() == {
        "Rows used": "184",
        "Rows dropped": "0",
        "Effects of o × year": "24",
        "Effects of d × year": "24",
        "Effects of o × d": "36",
        "Clusters of o": "6",
        "Clusters of d": "6",
        "Degrees of freedom of t": "5",
    }
    assert name in str(table)
    html, latex = table.to_html(), table.to_latex()
    assert "&lt;b&gt;50% &amp;" in html
    assert "<b>" not in html
    assert "<i>" not in html
    escaped = r"\textless{}b\textgreater{}50\% \& \$x\_1"
    escaped += r"\textasciicircum{}\{\textbackslash{}a\}\$"
    assert f"\n{escaped} &  & $" in latex
    assert " & {[}plain] & " in latex


LAGS = ["rta", "rta_lag4", "rta_lag8", "rta_lag12"]
GEOGRAPHY = ["log_distance", "contiguous", "common_language", "colony"]
BORDERS = [f"border{year}" for year in range(1986, 2006, 4)]
# The guide's Table 3, with the errors of pyfixest 0.60.
COLUMNS = [
    (["rta", *GEOGRAPHY], "home", [0.409], [0.06994]),
    (["rta"], "pair", [0.557], [0.10299]),
    (["rta", "rta_lead4"], "pair", [0.520, 0.077], [0.08652, 0.09281]),
    (LAGS, "pair", [0.291, 0.414, 0.169, 0.119], [0.08984, 0.06774, 0.04345, 0.03028]),
    (
        LAGS + BORDERS,
        "pair",
        [0.116, 0.288, 0.069, 0.002, -0.706, -0.480, -0.367, -0.158, -0.141],
        [
            0.08736,
            0.06212,
            0.04852,
            0.02933,
            0.04815,
            0.04327,
            0.03371,
            0.02344,
            0.01701,
        ],
    ),
]


def test_the_guides_table_of_trade_agreements(agreements):
    X, y = agreements.data, agreements.target
    X = X.assign(
        home=X.exporter.mask(X.international == 1, "abroad"),
        **{name: X.international * (X.year == int(name[-4:])) for name in BORDERS},
    )
    model = GravityOT(
        origin=["exporter", "year"], destination=["importer", "year"], cluster="pair"
    )
    sums = []
    for features, effects, published, errors in COLUMNS:
        model.set_params(features=features, effects=effects).fit(X, y)
        assert_array_equal(-model.coef_[: len(published)].round(3), published)
        assert_allclose(model.stderr_[: len(errors)], errors, rtol=0.01)
        assert len(X) - model.n_dropped_ == (28_482 if effects == "pair" else 28_566)
        if features[:4] == LAGS:
            sums.append(model.linear_combination(dict.fromkeys(LAGS, -1)).table)
    assert_allclose(pd.concat(sums).coef, [0.992, 0.475], atol=1e-3)
    assert_allclose(pd.concat(sums).stderr, [0.094, 0.109], rtol=0.02)

    X, y = X[X.international == 1], y[X.international == 1]
    model.set_params(features=["rta", *GEOGRAPHY], effects=None).fit(X, y)
    assert_array_equal(-model.coef_[:2].round(3), [0.191, -0.822])
    assert_allclose(model.stderr_[0], 0.066, rtol=0.02)
    model.set_params(cluster=[["exporter"], ["importer"]]).fit(X, y)
    assert_allclose(model.stderr_[0], 0.10138, atol=1e-5)
    model.set_params(features=["rta", "contiguous"]).fit(X, y, np.exp(-X.log_distance))
    assert_allclose(-model.coef_[0], 0.85551, atol=1e-5)
    model.set_params(offset="log_distance").fit(X, y)
    assert_allclose(-model.coef_[0], 0.07487, atol=1e-5)
