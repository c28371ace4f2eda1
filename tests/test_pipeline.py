"""Pipelines and searches give the right answer, or refuse and say why."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skuot import SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot.datasets import make_transport
from skuot.model_selection import DomainKFold
from skuot.pipeline import make_map_pipeline

DATA = make_transport(200, 3, random_state=0)
X, Y = 5 + 3 * DATA.source, 5 + 3 * DATA.target
WEIGHTS = np.linspace(0.1, 1, 200)


@pytest.mark.parametrize(
    "table",
    [
        np.asarray,
        np.ndarray.tolist,
        *(
            lambda a, t=t: t(dict(zip("abc", a.T, strict=True)))
            for t in (pd.DataFrame, pl.DataFrame)
        ),
    ],
)
def test_both_samples_pass_through_the_steps(table):
    pca = PCA(2).fit(np.vstack([X, Y[:150]]))
    x, y = pca.transform(X), pca.transform(Y[:150])
    model = SinkhornUOT(rho=20).fit(x, y, sample_weight=WEIGHTS)
    pipeline, source, target = (
        make_map_pipeline(PCA(2), SinkhornUOT(rho=20)),
        table(X),
        table(Y[:150]),
    )
    moved = pipeline.fit_transform(source, target, sample_weight=WEIGHTS)
    pipeline = pickle.loads(pickle.dumps(pipeline))
    assert_allclose(moved, model.transform(x), atol=1e-6)
    assert_allclose(pipeline.transform(source), moved)
    assert_allclose(pipeline.mass(source), model.mass(x), atol=1e-6)
    assert_allclose(pipeline.transfer(source, y), model.transfer(x, y), atol=1e-6)
    assert pipeline.score(source, target) == pytest.approx(model.score(x, y), rel=1e-4)
    back = pca.inverse_transform(model.inverse_transform(moved))
    assert_allclose(pipeline.inverse_transform(moved), back, atol=1e-6)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_search_routes_weights_to_the_map_alone(stacked):
    pipeline = make_map_pipeline(StandardScaler(), SemiDualUOT())
    samples, params, cv = (X, Y), {"target_weight": WEIGHTS}, None
    if stacked:
        samples, cv = (np.vstack([X, Y]),), DomainKFold()
        params = {"sample_domain": np.repeat([1, -1], 200)}
    search = GridSearchCV(
        pipeline, {"semidualuot__epsilon": [10.0, 0.1]}, cv=cv, error_score="raise"
    )
    with config_context(enable_metadata_routing=True):
        assert search.fit(*samples, **params).best_params_ == {
            "semidualuot__epsilon": 0.1
        }
        domain = {"sample_domain": 1} if stacked else {}
        assert search.best_estimator_.transform(X, **domain).shape == X.shape


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (Y[:, 0], "second sample"),
        (np.full_like(Y, np.nan), "NaN"),
        (pd.DataFrame(Y, columns=list("abc")), "names"),
    ],
)
def test_a_bad_target_leaves_the_pipeline(target, message):
    pipeline = make_map_pipeline(StandardScaler(), SinkhornUOT())
    expected = pipeline.fit_transform(X, Y)
    with pytest.raises(ValueError, match=message):
        pipeline.fit(2 * X, target)
    assert_allclose(pipeline.transform(X), expected)


def test_a_plain_pipeline_is_refused_where_y_would_skip_a_step():
    for method in "fit", "fit_transform":
        with pytest.raises(ValueError, match="make_map_pipeline"):
            getattr(make_pipeline(PCA(), SinkhornUOT()), method)(X, Y)
    with pytest.raises(ValueError, match="make_map_pipeline"):
        SinkhornUOT().fit(X, pd.DataFrame(Y, columns=list("abc")))
    assert make_pipeline(SinkhornUOT()).fit_transform(X, Y).shape == X.shape
    assert (
        make_pipeline(PCA(), SinkhornUOT(reference="normal")).fit_transform(X, Y).shape
        == X.shape
    )


def test_a_search_that_would_drop_target_weight_is_refused():
    search = GridSearchCV(SinkhornUOT(), {"epsilon": [1.0, 2.0]})
    with pytest.raises(ValueError, match="target_weight needs metadata routing"):
        search.fit(X, Y, target_weight=WEIGHTS)


def test_consecutive_folds_of_sorted_rows_are_refused():
    ordered = Y[np.argsort(Y[:, 1])]
    with pytest.raises(ValueError, match="rows of y are sorted"):
        GridSearchCV(SinkhornUOT(), {"epsilon": [1.0, 2.0]}).fit(X, ordered)
    with pytest.raises(ValueError, match="rows of X are sorted"):
        SemiDualUOTCV(cv=KFold()).fit(ordered, X)
    shuffled = KFold(shuffle=True, random_state=0)
    assert np.isfinite(cross_val_score(SinkhornUOT(), X, ordered, cv=shuffled)).all()
    assert np.isfinite(cross_val_score(SinkhornUOT(), X, Y)).all()


def test_weights_in_another_order_than_their_rows_are_refused():
    weights = pd.Series(WEIGHTS).sort_values(ascending=False)
    for name in "sample_weight", "target_weight":
        with pytest.raises(ValueError, match=f"index of {name}"):
            SinkhornUOT().fit(pd.DataFrame(X), pd.DataFrame(Y), **{name: weights})
