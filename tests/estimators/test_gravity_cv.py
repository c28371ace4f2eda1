from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from skuot import GravityOT, GravityOTCV
from skuot.inverse.gravity.flows import Flows
from tests.inverse.tables import PAIR, SIDES, levels, panel


def noisy(rng, **options):
    X, y = panel(**options)
    return X.assign(**{f"noise{k}": rng.normal(size=len(X)) for k in range(6)}), y + 1


@pytest.mark.parametrize("effects", [None, PAIR])
def test_it_is_a_grid_search(effects, rng):
    X, y = noisy(rng, kept=1, years=4)
    alphas, rows = [1, 0.1, 0.01, 0.0], np.arange(len(X))
    folds = rng.permuted(rows.reshape(4, -1) // 64, axis=0).ravel()
    cv = [(rows[folds != k], rows[folds == k]) for k in range(3)]
    template = GravityOT(**SIDES, effects=effects)
    search = GridSearchCV(template, {"alpha": alphas}, cv=cv).fit(X, y)
    model = GravityOTCV(alphas, **SIDES, effects=effects, cv=cv).fit(X, y)
    expected = [search.cv_results_[f"split{k}_test_score"] for k in range(3)]
    assert_allclose(model.score_path_.T, expected, atol=1e-5)
    assert model.alpha_ == search.best_params_["alpha"] < 1
    assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-6)


def test_the_path_starts_where_the_first_feature_enters(rng):
    X, y = noisy(rng)
    top = GravityOTCV(3, **SIDES).fit(X, y).alphas_[0]
    assert not GravityOT(top, **SIDES).fit(X, y).coef_.any()
    assert GravityOT(0.99 * top, **SIDES).fit(X, y).coef_.any()


def test_every_effect_stays_in_training(rng, monkeypatch):
    X, y = noisy(rng, n=12, kept=0.7, years=4)
    trained = []

    def spy(data, penalised):
        trained.append(data.masses > 0)
        return Flows(data, penalised)

    monkeypatch.setattr("skuot.estimators.gravity_cv.Flows", spy)
    model = GravityOTCV(8, **SIDES, effects=PAIR).fit(X, y - 1)
    assert np.sign(model.coef_).tolist() == [1, -1, 0, 0, 0, 0, 0, 0]
    assert len(trained) == 5
    for rows, own in product(trained, levels(X, PAIR)):
        assert set(own[rows]) == set(own[y > 1])
        assert rows.sum() < 0.9 * (y > 1).sum()
    # Unshuffled folds hold out whole origins, and these groups whole pairs.
    plain = GravityOTCV(8, **SIDES, cv=KFold(3)).fit(X, y)
    grouped = GravityOTCV(8, **SIDES, effects=PAIR).fit(X, y, groups=X.o + X.d)
    assert np.isfinite([*plain.score_path_.flat, *grouped.score_path_.flat]).all()


def test_groups_reach_the_splitter(rng):
    X, y = noisy(rng, years=3)
    groups, cv = X.o + X.d, GroupKFold(3, shuffle=True, random_state=0)
    found = GravityOTCV(3, **SIDES, cv=3).fit(X, y, groups=groups)
    expected = GravityOTCV(3, **SIDES, cv=list(cv.split(X, y, groups))).fit(X, y)
    assert_allclose(found.score_path_, expected.score_path_)
    with pytest.raises(ValueError, match="index of groups"):
        found.fit(X, y, groups=groups[::-1])


def test_counts_are_split_like_repeated_rows(rng):
    X, y = noisy(rng)
    counts = rng.integers(1, 4, len(X))
    model = GravityOTCV(3, **SIDES, weight_type="frequency")
    expected = model.fit(X.loc[X.index.repeat(counts)], y.repeat(counts)).score_path_
    assert_allclose(model.fit(X, y, counts).score_path_, expected, atol=1e-5)
