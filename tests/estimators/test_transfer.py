"""Values and plans in the forms in which users hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import clone, config_context

from skuot import SemiDualUOT, SinkhornUOT
from tests.oracles import random_problem

X, Y, _, _ = random_problem(2, 2, 24, 18)
X, Y, WEIGHTS = np.r_[X, X[:2]], np.r_[Y, Y[:3]], np.r_[0, np.linspace(1, 2, 20)]
LABELS = np.array(["T", "B", "<NK>"])[np.arange(21) % 3]


@pytest.fixture(
    scope="module",
    params=[
        SinkhornUOT(rho=2.0),
        SemiDualUOT(),
        SemiDualUOT(epsilon=0.1),
        SemiDualUOT(model="linear"),
    ],
    ids=repr,
)
def model(request):
    return clone(request.param).fit(X, Y, target_weight=WEIGHTS)


@pytest.mark.parametrize(
    "hold", [np.asarray, list, pd.Series, pd.Categorical, pl.Series]
)
def test_labels_give_a_table_of_probabilities(model, hold):
    table = model.transfer(pd.DataFrame(X, index=np.arange(26) + 5), hold(LABELS))
    assert list(table.columns) == ["<NK>", "B", "T"]
    assert table.index[0] == 5
    assert_allclose(table["T"], model.transfer(X, 1.0 * (LABELS == "T")), atol=1e-12)
    assert_allclose(table.sum(axis=1), 1)


def test_integers_are_numbers_unless_they_are_categories(model):
    classes = np.arange(21) % 3
    with pytest.warns(UserWarning, match="pandas.Categorical"):
        means = model.transfer(X, classes)
    assert_allclose(
        model.transfer(X, pd.Categorical(classes)) @ [0, 1, 2], means, atol=1e-12
    )


def test_a_missing_label_is_refused(model):
    for values in [None, *LABELS[1:]], pd.DataFrame({"type": [None, *LABELS[1:]]}):
        with pytest.raises(ValueError, match="missing"):
            model.transfer(X, values)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_table_keeps_its_names(model, table):
    found = model.transfer(X, table({"gene": Y[:, 0], "type": LABELS}))
    assert list(found.columns) == ["gene", "type=<NK>", "type=B", "type=T"]
    assert_allclose(found.gene, model.transfer(X, Y[:, 0]), atol=1e-12)


@pytest.mark.parametrize(
    "kind", [sparse.csr_array, sparse.coo_array, sparse.csc_matrix]
)
def test_sparse_values_and_operands(model, kind, monkeypatch):
    monkeypatch.setattr("skuot.plans._BLOCK", 50)
    values, plan = (
        sparse.random_array((21, 7), density=0.3, rng=0).toarray(),
        model.plan_,
    )
    assert_allclose(
        model.transfer(X, kind(values)), model.transfer(X, values), atol=1e-12
    )
    assert_allclose(plan @ kind(values), plan.toarray() @ values, atol=1e-12)
    assert_allclose(kind(values.T) @ plan.T, values.T @ plan.toarray().T, atol=1e-12)


def test_the_way_back_is_the_mean_under_the_plan(model, rng):
    values, plan = rng.normal(size=(26, 2)), model.plan_.toarray()[:, 1:]
    expected = plan.T @ values / plan.sum(axis=0)[:, None]
    assert_allclose(model.inverse_transfer(Y[1:], values), expected, atol=1e-9)
    with pytest.raises(ValueError, match="the source had 26"):
        model.inverse_transfer(Y, Y)


def test_float32_gives_float32(model):
    x, y = X.astype(np.float32), Y.astype(np.float32)
    for found in model.transform(x), model.inverse_transform(y), model.transfer(x, y):
        assert found.dtype == np.float32
    assert_allclose(model.transform(x), model.transform(x.astype(float)), rtol=1e-7)


@pytest.mark.parametrize(
    "key",
    [
        3,
        -1,
        slice(2, 9),
        [4, 4, 0],
        X[:, 0] > 0,
        (3, 5),
        (slice(None), 2),
        (1, [0, 20]),
    ],
    ids=repr,
)
def test_a_plan_is_indexed_as_its_array(model, key):
    dense = model.plan_ @ np.eye(21)
    assert_allclose(np.asarray(model.plan_), dense, atol=1e-12)
    assert np.shape(model.plan_[key]) == dense[key].shape
    assert_allclose(model.plan_[key], dense[key], atol=1e-12)


@pytest.mark.parametrize("k", [1, 3, 99])
def test_a_plan_exports_each_rows_largest_entries(model, k):
    for plan in model.plan_, model.plan_.T:
        dense, kept = plan.toarray(), plan.tosparse(k)
        assert isinstance(kept, sparse.csr_array)
        assert np.diff(kept.indptr).max() <= k
        assert_allclose(kept.data, dense[kept.tocoo().coords], atol=1e-12)
        assert_allclose(
            kept.sum(axis=1), np.sort(dense)[:, -k:].sum(axis=1), atol=1e-12
        )


def test_a_plan_too_large_to_be_dense_is_exported_and_indexed():
    rows = np.arange(40_000.0)[:, None] % 100
    plan = SinkhornUOT(debias=False).fit(rows, rows).plan_
    assert plan.tosparse(2).nnz == 80_000
    assert plan[7].sum() == pytest.approx(1 / 40_000)


def test_several_domains_are_not_pooled_in_silence():
    domains = np.r_[np.arange(26) % 2 + 1, -np.ones(21)]
    with (
        config_context(enable_metadata_routing=True),
        pytest.warns(UserWarning, match="BatchAligner"),
    ):
        SinkhornUOT().fit(np.r_[X, Y], sample_domain=domains)
