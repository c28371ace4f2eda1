"""Problems from the robustness sweep that reach rare paths of the solvers."""

import pytest

from tests.benchmarks.extremes import PROBLEMS
from tests.benchmarks.sweep_robustness import LARGEST_ERROR, attempt
from tests.catalogue import BY_NAME


@pytest.mark.parametrize(
    ("name", "seed", "outcome", "reason"),
    [
        pytest.param("gravity-l1", 11150, "solved", "", id="a linear stretch of loss"),
        pytest.param("gravity-l1", 12651, "solved", "", id="the same, collinear"),
        pytest.param("jko", 10190, "solved", "", id="a flow that once stalled"),
    ],
)
def test_the_ending_is_honest(name, seed, outcome, reason):
    [(found, why)] = attempt(BY_NAME[name], seed)
    assert found == outcome
    assert reason in why


@pytest.mark.parametrize(
    ("name", "n_weights"), [("sinkhorn", 2), ("inverse", 1), ("gravity", 0)]
)
def test_the_sweep_notices_a_fit_that_stopped_early(name, n_weights):
    entry = BY_NAME[name]
    data, error = entry.draw(100, 2, 0), PROBLEMS[entry.family][1]
    weights = [None] * n_weights
    assert error(entry.new().fit(*data), *data, *weights) < LARGEST_ERROR
    assert error(entry.new(tol=0.3).fit(*data), *data, *weights) > LARGEST_ERROR
