"""BatchAligner, on batches with a known effect and on real data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skuot import BatchAligner, SemiDualUOT, SinkhornUOT
from skuot.datasets import fetch_blood_cells, fetch_cell_lines
from skuot.tasks.displacement import Displacement
from tests.benchmarks.bench_aligner import (
    cell_line_measures,
    effect_left,
    make_batches,
    make_groups,
)


@pytest.fixture
def batches():
    return make_batches(3, 100, 8, 10)[:2]


def draw(counts, shifts, rng):
    """Batches with these counts of types that are 10 apart. Also the clean rows."""
    batch, types = (
        np.repeat(i, np.ravel(counts))
        for i in np.indices(np.shape(counts)).reshape(2, -1)
    )
    clean = 7 * np.eye(5)[types] + rng.normal(size=(len(types), 5))
    return clean + np.array(shifts)[batch, None], batch, types, clean


@pytest.mark.parametrize("seed", [10, 11, 12])
def test_under_a_third_of_the_effect_is_left_on_new_rows(seed):
    X, batch, types, clean = make_batches(4, 800, 20, seed)
    aligned = BatchAligner().fit(X[::2], batch[::2]).transform(X[1::2], batch[1::2])
    assert effect_left(X[1::2], aligned, types[1::2], clean[1::2]) < 1 / 3


@pytest.mark.parametrize(
    ("counts", "shifts"),
    [
        pytest.param([[300], [300]], [0, 50], id="one type, far apart"),
        pytest.param([[300, 300], [540, 60]], [0, 0], id="no effect, other shares"),
        pytest.param([[300, 300], [540, 60]], [0, 1000], id="far, other shares"),
        pytest.param([[300, 300], [300, 0], [0, 300]], [0, 1, -1], id="pure batches"),
        pytest.param([[300, 300, 0], [0, 300, 300]], [0, 1], id="a type of its own"),
        pytest.param(
            [[300, 300, 0, 0], [0, 0, 300, 300], [0, 300, 300, 0]],
            [0, 1, -1],
            id="a chain",
        ),
    ],
)
def test_each_type_returns_to_where_the_reference_has_it(counts, shifts, rng):
    X, batch, types, clean = draw(counts, shifts, rng)
    aligned = BatchAligner(reference=0).fit_transform(X, batch)
    assert_array_equal(aligned[batch == 0], X[batch == 0])
    misses = pd.DataFrame(aligned - clean).groupby([batch, types]).mean()
    assert np.linalg.norm(misses, axis=1).max() < 1


def test_the_barycentre_weighs_batches_by_their_rows(rng):
    X, batch, _, clean = draw([[300, 300], [100, 100]], [0, 4], rng)
    moved = BatchAligner().fit_transform(X, batch) - clean
    assert_allclose(pd.DataFrame(moved).groupby(batch).mean(), 1, atol=0.2)


def test_mass_is_the_share_that_has_a_counterpart(rng):
    X, batch, types, _ = draw([[200, 600, 0], [400, 200, 200]], [0, 1], rng)
    mass = BatchAligner(reference=0).fit(X, batch).mass(X, batch)
    means = pd.Series(mass).groupby([batch, types]).mean()
    assert_allclose(means, [1, 1, 0.5, 1, 0], atol=0.12)


@pytest.mark.parametrize("reference", [None, 1])
def test_the_inverse_is_exact_far_from_the_data_too(reference, batches, rng):
    X, batch = batches
    model = BatchAligner(reference=reference).fit(X, batch)
    new = X * rng.choice([1, 3, 100], (len(X), 1))
    back = model.inverse_transform(model.transform(new, batch), batch)
    assert_allclose(back, new, atol=1e-8)


@given(st.integers(1, 20), st.floats(0.01, 30), st.integers(0, 99))
def test_no_offsets_fold_a_displacement(n, size, seed):
    rng = np.random.default_rng(seed)
    knots, offsets = rng.normal(size=(2, n, 1))
    effect = Displacement.through(knots, size * offsets, np.full(n, 1e4))
    line = np.linspace(-5, 5, 200)[:, None]
    assert np.diff(effect.transform(line), axis=0).min() > 0
    assert_allclose(effect.inverse_transform(effect.transform(line)), line, atol=1e-8)


def test_a_balanced_barycentre_of_normal_laws_has_their_mean_deviation(rng):
    X = np.r_[rng.normal(0, 1, 1500), rng.normal(10, 3, 1500)][:, None]
    model = BatchAligner(SinkhornUOT()).fit(X, np.repeat(["a", "b"], 1500))
    assert_allclose(model.transform([[-1], [1]], "a"), [[3], [7]], atol=0.25)
    assert_allclose(model.transform([[7], [13]], "b"), [[3], [7]], atol=0.25)
    assert_allclose(model.inverse_transform([[3], [7]], "b"), [[7], [13]], atol=0.35)
    assert_array_equal(model.mass(X, "a"), 1)


@pytest.mark.parametrize("reference", [None, 0])
def test_after_fairness_repair_the_group_is_recovered_at_chance(reference, rng):
    train, (X, group) = make_groups(4500, 3, rng), make_groups(1500, 3, rng)
    model = BatchAligner(SinkhornUOT(), reference=reference).fit(*train)
    for judge in QuadraticDiscriminantAnalysis(), KNeighborsClassifier(25):
        assert cross_val_score(judge, X, group).mean() > 0.7
        assert cross_val_score(judge, model.transform(X, group), group).mean() < 0.4


@pytest.mark.parametrize(
    "transport",
    [SinkhornUOT(0.05, rho=0.1), SemiDualUOT(epsilon=0.05, rho=(np.inf, 0.05))],
    ids=str,
)
def test_other_unbalanced_maps(transport):
    X, batch, types, clean = make_batches(2, 300, 20, 10)
    aligned = BatchAligner(transport).fit_transform(X, batch)
    assert effect_left(X, aligned, types, clean) < 0.5
    assert not hasattr(transport, "plan_")


def test_the_score_sees_an_effect_but_not_other_shares(rng):
    X, batch, _, _ = draw([[300, 300], [540, 60]], [0, 1], rng)
    model = BatchAligner().fit(X, batch)
    assert abs(model.score(X, batch)) < 0.01
    assert model.score(X + batch[:, None], batch) < -0.05


def test_a_search_reaches_the_transport(batches):
    model = BatchAligner(SinkhornUOT(rho=(np.inf, 0.05), debias=False), n_rounds=2)
    grid, folds = {"transport__epsilon": [0.05, 5.0]}, StratifiedKFold(2)
    search = GridSearchCV(model, grid, cv=folds, error_score="raise").fit(*batches)
    assert search.best_params_ == {"transport__epsilon": 0.05}


def test_in_a_pipeline_with_data_frames(batches):
    X, batch = batches
    table = pd.DataFrame(X, index=np.arange(len(X)) + 5).add_prefix("pc")
    pipeline = make_pipeline(StandardScaler(), BatchAligner())
    aligned = pipeline.set_output(transform="pandas").fit_transform(table, batch)
    assert aligned.index.equals(table.index) and aligned.columns.equals(table.columns)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(pipeline.transform(table, batch=batch), aligned)
        for rows in aligned, aligned.to_numpy():
            assert_allclose(pipeline.inverse_transform(rows, batch=batch), X, atol=1e-8)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_batches_may_have_names(kind, batches):
    X, batch = batches
    names = kind(["abc"[k] for k in batch])
    expected = BatchAligner(reference=1, n_rounds=1).fit_transform(X, batch)
    model = BatchAligner(reference="b", n_rounds=1).fit(X, names)
    assert model.batches_.tolist() == list("abc")
    assert_array_equal(model.transform(X, names), expected)
    assert_allclose(model.transform(X[-1:], "c"), expected[-1:])


def test_float32_stays_float32(batches):
    X, batch = batches[0].astype(np.float32), batches[1]
    model = BatchAligner(n_rounds=1).fit(X, batch)
    assert model.transform(X, batch).dtype == np.float32
    assert model.inverse_transform(X, batch).dtype == np.float32


@pytest.mark.parametrize("transport", [None, SinkhornUOT()])
def test_one_batch_stays(transport, batches):
    X = batches[0]
    assert_allclose(BatchAligner(transport).fit_transform(X, "a"), X, atol=1e-8)


def test_a_far_outlier_changes_little():
    X, batch, types, clean = make_batches(3, 400, 20, 10)
    X[0] = 1e6
    aligned = BatchAligner().fit_transform(X, batch)
    assert effect_left(X[1:], aligned[1:], types[1:], clean[1:]) < 1 / 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: m.fit(X, np.r_[7, y[1:]]), "Batch 7 has 1 sample"),
        (lambda m, X, y: m.fit(X), "needs y"),
        (lambda m, X, y: m.fit(X, [None, *y[1:]]), "missing"),
        (lambda m, X, y: m.fit(X, y[1:]), "299 labels"),
        (lambda m, X, y: m.fit(X, X), "1d array"),
        (lambda m, X, y: m.fit(pd.DataFrame(X), pd.Series(y)[::-1]), "another order"),
        (lambda m, X, y: m.fit(csr_array(X), y), "toarray"),
        (lambda m, X, y: m.fit(type("AnnData", (), {})(), y), "obsm"),
        (lambda m, X, y: m.set_params(reference="0").fit(X, y), "'0' was not seen"),
        (lambda m, X, y: m.set_params(reference=[0, 1]).fit(X, y), "one label"),
        (lambda m, X, y: m.transform(X), "needs batch"),
        (lambda m, X, y: m.transform(X, y + 1), r"3 was not seen.*\[0 1 2\]"),
        (lambda m, X, y: m.score(X, 0), "two batches"),
    ],
)
def test_bad_input_is_named_and_leaves_the_fit(call, message, batches):
    model = BatchAligner(n_rounds=1).fit(*batches)
    before = model.transform(*batches)
    with pytest.raises((ValueError, TypeError), match=message):
        call(model, *batches)
    assert_array_equal(model.transform(*batches), before)


def test_cell_lines(data_home):
    pytest.importorskip("rdata")
    cells = fetch_cell_lines()
    aligned = BatchAligner().fit_transform(cells.data, cells.batch)
    found = cell_line_measures(cells, aligned)
    assert found["accuracy"] >= 0.99 and found["from mixed"] >= 0.34


def test_stimulated_blood_cells_express_an_interferon_gene(data_home):
    pytest.importorskip("rdata")
    cells = fetch_blood_cells()
    assert cells.counts.shape == (2000, 9015)
    counts = cells.counts[:, [cells.feature_names.index("ISG15")]].toarray()
    stimulated = cells.batch == "stimulated"
    assert counts[stimulated].mean() > 10 * counts[~stimulated].mean()
