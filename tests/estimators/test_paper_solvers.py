"""The variable-metric scheme and Frank-Wolfe."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from skuot import SemiDualUOT
from skuot.solvers.qp.solve import solve_all_pairs
from tests.oracles import (
    RHOS,
    random_problem,
    semi_dual_cost,
    semi_dual_of,
    variable_metric_bound,
)

stops_early = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)


def fit(problem, solver="variable-metric", strength=0.2, **settings):
    X, Y, a, b = problem
    model = SemiDualUOT(strength, solver=solver, **settings)
    return model.fit(X, Y, sample_weight=a, target_weight=b)


@stops_early
@pytest.mark.parametrize(
    ("qp_solver", "smoothness"),
    [
        ("osqp", np.inf),
        ("clarabel", np.inf),
        ("clarabel", 3),
        ("auto", np.inf),
        ("auto", 3),
    ],
)
def test_an_iterate_solves_the_all_pairs_program(qp_solver, smoothness, monkeypatch):
    def spy(program, solver):
        answer, (linear, curvature) = solve_all_pairs(program, solver), program.model
        changes.append((answer[0] * (linear + curvature * answer[0] / 2)).sum())
        return answer

    changes = []
    monkeypatch.setattr("skuot.solvers.exact.variable_metric.solve_all_pairs", spy)
    problem = random_problem(0, 2, 20, 20)
    settings = {"qp_solver": qp_solver, "smoothness": smoothness, "tol": 1e-9}
    first, second = (fit(problem, max_iter=k, **settings) for k in (1, 2))
    assert second.history_[0] == pytest.approx(semi_dual_of(first, *problem, RHOS[0]))
    assert second.history_[1] == pytest.approx(semi_dual_of(second, *problem, RHOS[0]))
    bound = variable_metric_bound(first, *problem)
    assert second.history_[1] <= bound + 1e-5 < second.history_[0]
    change = second._frame.unit * changes[-1]
    assert change == pytest.approx(bound - second.history_[0], rel=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"smoothness": 2.0}, {"lipschitz": 1.5}, {"divergence": "chi2"}]
)
@pytest.mark.parametrize("rho", RHOS)
def test_variable_metric_reaches_the_optimum_at_least_as_one_over_k(rho, settings):
    problem = random_problem(1, 2, 14, 12)
    model = fit(problem, rho=rho, tol=1e-6, **settings)
    optimum = semi_dual_cost(*problem, rho, 0.2, **settings)
    assert model.cost_ == pytest.approx(optimum, abs=1e-5)
    assert model.cost_ - 1e-8 <= optimum <= model.cost_ + model.dual_gap_ + 1e-8
    excess = model.history_ + optimum
    assert model.n_iter_ > 1
    assert (np.diff(excess) < 0).all()
    assert (excess * np.arange(1, len(excess) + 1) <= 1.5 * excess[0]).all()


@given(st.integers(0, 999), st.integers(1, 3), st.floats(1.5, 8))
def test_smooth_balanced_iterates_contract_as_theorem_4_2_says(seed, d, ratio):
    problem, settings = (
        random_problem(seed, d),
        {"strength": 0.5, "smoothness": ratio / 2},
    )
    optimum = fit(problem, "working-set", tol=1e-9, **settings).cost_
    excess = fit(problem, tol=1e-6, **settings).history_ + optimum
    assert (excess[1:] <= (1 - 1 / ratio) * excess[:-1] + 1e-8).all()
    assert -1e-8 < excess[-1] < 1e-5


@pytest.mark.parametrize("rho", [RHOS[0], RHOS[3]])
def test_frank_wolfe_converges_and_is_slower(rho):
    problem, settings = random_problem(1, 2), {"lipschitz": 2.0, "rho": rho}
    model, optimum = (
        fit(problem, "frank-wolfe", **settings),
        semi_dual_cost(*problem, rho, 0.2, lipschitz=2.0),
    )
    assert (np.diff(model.history_) < 0).all()
    assert model.cost_ < optimum <= model.cost_ + model.dual_gap_ < model.cost_ + 0.05
    assert -model.cost_ == pytest.approx(semi_dual_of(model, *problem, rho))
    assert fit(problem, tol=1e-2, **settings).n_iter_ < model.n_iter_ / 2


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert fit(random_problem(0, 2, 20, 20), max_iter=1).n_iter_ == 1
