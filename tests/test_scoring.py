import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.model_selection import GridSearchCV

from skuot import SemiDualUOT, SinkhornUOT
from skuot.datasets import make_transport
from skuot.metrics import SemiDualScorer


@pytest.mark.parametrize(
    "model", [SinkhornUOT(0.2), SemiDualUOT(), SemiDualUOT(epsilon=0.1)], ids=repr
)
def test_score_is_the_blended_semi_dual(model, rng):
    x, y = rng.normal(3, 1, 40), rng.gamma(2, 2, 36)
    model.fit(x[:30, None], y[:30, None])
    x, y = x[30:], y[30:]

    def blend(t):
        gaussian = y.std() / x.std() * (t - x.mean()) ** 2 / 2 + y.mean() * t
        return 0.9 * model.potential([[t]])[0] + 0.1 * gaussian

    conjugates = [
        -minimize_scalar(lambda t, s=s: blend(t) - s * t, tol=1e-12).fun for s in y
    ]
    expected = np.mean(x**2 / 2 - [blend(t) for t in x]) + np.mean(
        y**2 / 2 - conjugates
    )
    assert model.score(x[:, None], y[:, None]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("rho", "outliers"), [(np.inf, 0), (5.0, 0.05)])
def test_score_prefers_the_more_accurate_map(rho, outliers, rng):
    data = make_transport(800, 3, rho=rho, outliers=outliers, random_state=0)

    def half(rows):
        a, b = 2 * data.source_weight[rows], 2 * data.target_weight[rows]
        return {
            "X": data.source[rows],
            "y": data.target[rows],
            "sample_weight": a,
            "target_weight": b,
        }

    models = [SemiDualUOT(s, epsilon=e, rho=rho) for s in (0.4, 2) for e in (0.2, 3)]
    scores = [m.fit(**half(np.s_[::2])).score(**half(np.s_[1::2])) for m in models]
    new = rng.normal(size=(1000, 3))
    errors = [((m.transform(new) - data.transport(new)) ** 2).mean() for m in models]
    assert np.argmax(scores) == np.argmin(errors)


def test_jumps_to_outliers_cost_their_square(rng):
    X, Y = rng.uniform(size=(50, 1)), np.r_[rng.uniform(size=(50, 1)), [[11.0]]]
    # At this rho the outlier gets enough mass to keep its piece.
    model, clean = (SemiDualUOT(rho=30.0).fit(X, y) for y in (Y, Y[:-1]))
    held_out = np.r_[X[:9], [[X.max() + 0.01]]]
    assert model.transform(held_out)[-1] > 10
    # A tenth of the points overshoots by about 10, and is 0.01 deep.
    loss = clean.score(held_out, Y[:10]) - model.score(held_out, Y[:10])
    assert loss == pytest.approx(0.1 * 10**2 / 2, rel=0.25)


def test_the_scorer_gets_weights_among_several(rng):
    (X, y), weights = rng.normal(size=(2, 60, 2)), rng.random(60)

    def scores(scoring, name):
        search = GridSearchCV(SinkhornUOT(), {}, scoring=scoring, refit=False, cv=2)
        return search.fit(X, y, sample_weight=weights).cv_results_[f"mean_test_{name}"]

    assert scores({"own": SemiDualScorer()}, "own") == scores(None, "score")
