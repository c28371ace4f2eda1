"""The choice of a model, λ and ε, and the metrics."""

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skuot import SemiDualUOT, SemiDualUOTCV
from skuot.datasets import make_transport
from skuot.metrics import SemiDualScorer, map_error
from skuot.model_selection import DomainKFold

PIECES = ["max-affine"]
DATA = make_transport(300, 3, random_state=0)


@parametrize_with_checks(
    [SemiDualUOTCV([0.1], epsilons=[0.3, 1], models=PIECES, cv=2, reference="normal")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind, d", [("separable", 2), ("clusters", 8)])
def test_it_picks_as_well_as_a_grid_search(kind, d):
    data = make_transport(1400, d, kind=kind, n_target=400, random_state=1)
    X, new = data.source[:400], data.source[400:]
    strengths, epsilons = [0.05, 0.5, 2.0], [0.03, 0.3, 3.0]
    grid = {"strong_convexity": strengths, "epsilon": epsilons}
    own, search = (
        map_error(data.transport(new), model.fit(X, data.target).transform(new))
        for model in (
            SemiDualUOTCV(strengths, epsilons=epsilons, models=PIECES),
            GridSearchCV(
                SemiDualUOT(), grid, cv=KFold(5, shuffle=True, random_state=0)
            ),
        )
    )
    assert own <= 1.05 * search


@pytest.mark.parametrize(
    "parameters",
    [{}, {"models": ["radial"], "rho": 4.0}, {"models": PIECES, "epsilons": [0, 9]}],
)
def test_it_is_the_fit_with_its_best_parameters(parameters):
    X, Y = DATA.source, DATA.target[:200]
    search = SemiDualUOTCV(**parameters).fit(X, Y)
    alone = SemiDualUOT(rho=search.rho, **search.best_params_).fit(X, Y)
    assert_array_equal(search.transform(X), alone.transform(X))
    assert_array_equal(search.mass(X), alone.mass(X))
    assert (search.cost_, search.epsilon_) == (alone.cost_, alone.epsilon_)


def test_its_score_is_that_of_held_out_points():
    data = make_transport(6000, 3, random_state=2)
    search = SemiDualUOTCV(models=["radial"]).fit(
        data.source[:3000], data.target[:3000]
    )
    fresh = search.score(data.source[3000:], data.target[3000:])
    assert search.best_score_ == pytest.approx(fresh, rel=0.2)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_splitter_gives_the_scores_of_a_grid_search(stacked):
    X, y, cv, metadata = DATA.source, DATA.target, KFold(3), {}
    if stacked:
        X, y, cv = np.vstack([y[:200], X]), None, DomainKFold(3)
        metadata = {"sample_domain": np.repeat([-1, 1], [200, 300])}
    own = SemiDualUOTCV([0.4, 0.41], epsilons=[0.2], models=PIECES, cv=cv)
    search = GridSearchCV(SemiDualUOT(0.4), {"epsilon": [0.2]}, cv=cv)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = own.fit(X, y, **metadata).cv_results_["scores"][0]
        results = search.fit(X, y, **metadata).cv_results_
    assert_allclose(scores[0], results["split0_test_score"][0], rtol=2e-3)


def test_splits_that_do_not_fit_the_samples_are_refused():
    with pytest.raises(ValueError, match="300 and 200 rows"):
        SemiDualUOTCV(cv=KFold()).fit(DATA.source, DATA.target[:200])
    with pytest.raises(ValueError, match="lacks source or target"):
        SemiDualUOTCV(cv=[([0, 1], [2])]).fit(
            DATA.source[:3], DATA.target[:3], target_weight=[1, 1, 0]
        )


def test_hopeless_settings_leave_after_one_fold():
    search = SemiDualUOTCV([0.4, 0.41, 9], epsilons=[0.1], models=PIECES)
    search.fit(DATA.source, DATA.target)
    folds = [len(scores) for scores in search.cv_results_["scores"]]
    assert min(folds[:2]) > folds[2] == 1


def test_a_target_of_a_few_heavy_atoms_keeps_them_in_every_fold(rng):
    X, Y = rng.uniform(-1, 1, (400, 1)), np.repeat([[-2.0], [2.0]], 50, axis=0)
    search = SemiDualUOTCV([0.01, 1.5], epsilons=[0.01], models=PIECES).fit(X, Y)
    assert_allclose(search.transform([[-0.5], [0.5]]), [[-2], [2]], atol=0.05)


def test_jobs_change_nothing():
    search = SemiDualUOTCV(models=PIECES)
    serial = search.fit(DATA.source, DATA.target).cv_results_
    with joblib.parallel_config("threading"):
        assert (
            search.set_params(n_jobs=2).fit(DATA.source, DATA.target).cv_results_
            == serial
        )


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"epsilons": []}, "epsilons must be a flat list"),
        ({"epsilons": [-1]}, "'epsilon' parameter"),
        ({"strong_convexities": [[1, 2]]}, "strong_convexities must be a flat list"),
        ({"models": ["forest"]}, "'model' parameter"),
        ({"models": "network"}, "'models' parameter"),
    ],
)
def test_bad_grids_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        SemiDualUOTCV(**parameters).fit(DATA.source, DATA.target)


def test_map_error_is_the_unexplained_percentage():
    truth = np.array([[0, 0], [2, 0], [50, 50]])
    assert map_error(truth, np.tile(truth.mean(axis=0), (3, 1))) == pytest.approx(100)
    error = map_error(truth, truth + np.array([0, 0.5]), sample_weight=[3, 1, 0])
    assert error == pytest.approx(100 * 0.25 / 0.75)
    with pytest.raises(ValueError, match="no variance"):
        map_error([[0.1, 1]] * 3, truth)


def test_the_scorer_routes_metadata_through_a_pipeline():
    X, domain = np.vstack([DATA.source, DATA.target]), np.repeat([1, -1], 300)
    params = {"sample_domain": domain, "target_weight": np.linspace(0, 1, 600)}
    pipeline = make_pipeline(StandardScaler(), SemiDualUOT(epsilon=0.1))
    with sklearn.config_context(enable_metadata_routing=True):
        plain, named = (
            cross_validate(
                pipeline, X, cv=DomainKFold(3), scoring=scoring, params=params
            )
            for scoring in (None, {"semi_dual": SemiDualScorer()})
        )
    assert_array_equal(named["test_semi_dual"], plain["test_score"])
