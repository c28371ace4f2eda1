"""sample_domain: its guards, and its use in pipelines and searches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skuot import SemiDualUOT, SinkhornUOT
from skuot.datasets import make_transport
from skuot.model_selection import DomainKFold

DATA = make_transport(120, 3, n_target=90, random_state=0)
ORDER = np.random.default_rng(0).permutation(210)
X, DOMAIN = np.r_[DATA.source, DATA.target][ORDER], np.repeat([0, -2], [120, 90])[ORDER]
SOURCE, TARGET = X[DOMAIN == 0], X[DOMAIN < 0]
GRID = {"strong_convexity": [20.0, 0.4], "epsilon": [50.0, 0.1, 0.0]}


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(params=[SinkhornUOT(), SemiDualUOT(rho=5.0)], ids=repr)
def model(request):
    return clone(request.param)


def test_stacked_is_the_same_as_separate(model, rng):
    weights = rng.uniform(size=210) / 50
    sides = {
        "sample_weight": weights[DOMAIN == 0],
        "target_weight": weights[DOMAIN < 0],
    }
    separate = clone(model).fit(SOURCE, TARGET, **sides)
    stacked = {"sample_weight": weights, "sample_domain": DOMAIN}
    moved = model.fit_transform(X, np.zeros(210), **stacked)
    assert_allclose(moved[DOMAIN == 0], separate.transform(SOURCE))
    assert_array_equal(moved[DOMAIN < 0], TARGET)
    assert model.plan_.shape == (120, 90)
    assert model.score(X, **stacked) == separate.score(SOURCE, TARGET, **sides)
    assert_allclose(model.transform(SOURCE, sample_domain=1), moved[DOMAIN == 0])
    assert_array_equal(model.transform(X, sample_domain=-1), X)
    back = model.inverse_transform(moved, sample_domain=DOMAIN)
    assert_allclose(back[DOMAIN == 0], separate.inverse_transform(moved[DOMAIN == 0]))
    assert_array_equal(back[DOMAIN < 0], TARGET)

    stacked["sample_weight"] = np.where(DOMAIN == 0, weights, 9.0)
    assert model.fit(X, **stacked, target_weight=weights).cost_ == separate.cost_


def test_routing_must_be_on(model):
    with (
        config_context(enable_metadata_routing=False),
        pytest.raises(ValueError, match="enable_metadata_routing"),
    ):
        model.fit(X, sample_domain=DOMAIN)


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        (DOMAIN == 0, "Booleans"),
        (np.where(DOMAIN == 0, "a", "b"), "must be numbers"),
        (np.abs(DOMAIN), "no target"),
        (DOMAIN - 1, "no source"),
        (DOMAIN[1:], "shape"),
        (np.where(DOMAIN == 0, np.nan, -1), "NaN"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "score"])
def test_bad_domains(model, method, domain, message):
    model.fit(X, sample_domain=DOMAIN)
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, method)(X, sample_domain=domain)


def test_a_side_without_weight(model):
    with pytest.raises(ValueError, match="target rows are zero"):
        model.fit(X, sample_domain=DOMAIN, sample_weight=1.0 * (DOMAIN == 0))


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score"])
def test_a_stacked_fit_needs_the_domain_afterwards(model, method):
    model.fit(X, sample_domain=DOMAIN)
    with pytest.raises(ValueError, match="needs sample_domain"):
        getattr(model, method)(X)
    assert model.fit(SOURCE, TARGET).transform(X).shape == X.shape


def test_reference_excludes_the_other_ways(model):
    with pytest.raises(ValueError, match="cannot be combined"):
        model.set_params(reference="normal").fit(X, sample_domain=DOMAIN)


def test_folds_split_each_side():
    folds = list(DomainKFold(3).split(X, sample_domain=DOMAIN))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(210))
    for train, test in folds:
        assert sorted(np.r_[train, test]) == list(range(210))
        assert ((DOMAIN[test] == 0).sum(), (DOMAIN[test] < 0).sum()) == (40, 30)
    with pytest.raises(ValueError, match="needs sample_domain"):
        next(DomainKFold().split(X))
    with pytest.raises(ValueError, match="90 target rows"):
        next(DomainKFold(100).split(X, sample_domain=DOMAIN))


def test_bare_search_passes_target_weights(rng):
    weights, cv = rng.uniform(size=90), KFold(3)
    search = GridSearchCV(SemiDualUOT(), GRID, cv=cv, n_jobs=2, error_score="raise")
    search.fit(SOURCE[:90], TARGET, target_weight=weights)
    assert search.best_params_["strong_convexity"] == 0.4
    assert search.best_params_["epsilon"] < 50
    train, test = next(cv.split(TARGET))
    model = SemiDualUOT(**search.best_params_)
    model.fit(SOURCE[train], TARGET[train], target_weight=weights[train])
    expected = model.score(SOURCE[test], TARGET[test], target_weight=weights[test])
    assert search.cv_results_["split0_test_score"][search.best_index_] == pytest.approx(
        expected
    )


def test_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), PCA(2), SemiDualUOT())
    grid = {f"semidualuot__{name}": values for name, values in GRID.items()}
    search = GridSearchCV(
        pipeline, grid, cv=DomainKFold(3), n_jobs=2, error_score="raise"
    )
    moved = search.fit(X, sample_domain=DOMAIN).best_estimator_.transform(
        X, sample_domain=DOMAIN
    )
    assert search.best_params_["semidualuot__strong_convexity"] == 0.4
    assert search.best_params_["semidualuot__epsilon"] < 50
    assert_allclose(moved[DOMAIN < 0], search.best_estimator_[:2].transform(TARGET))
    assert_allclose(
        moved[DOMAIN == 0].mean(axis=0), moved[DOMAIN < 0].mean(axis=0), atol=0.1
    )


def test_skada_pipeline(model, rng):
    from skada import make_da_pipeline

    labels, domain = np.arange(200) % 2, np.repeat([1, -2], 100)
    points = (
        rng.normal(size=(200, 2)) / 2
        + np.outer(labels, [3, 0])
        + np.outer(domain < 0, [3, 1])
    )
    model.set_params(rho=np.inf)
    pipeline = make_da_pipeline(StandardScaler(), model, LogisticRegression())
    pipeline.fit(points, np.where(domain > 0, labels, -1), sample_domain=domain)
    predicted = pipeline.predict(points[100:], sample_domain=domain[100:])
    assert (predicted == labels[100:]).mean() > 0.95
