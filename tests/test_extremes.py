"""Problems from the robustness sweep that reach rare paths of the solvers."""

import pytest

from tests.benchmarks.sweep_robustness import attempt
from tests.catalogue import BY_NAME


@pytest.mark.parametrize(
    ("name", "seed", "outcome", "reason"),
    [
        pytest.param("gravity-l1", 11150, "solved", "", id="a linear stretch of loss"),
        pytest.param("gravity-l1", 12651, "solved", "", id="the same, collinear"),
        pytest.param("jko", 10190, "warned", "", id="an indefinite model"),
        pytest.param("smoothed-kl", 12144, "refused", "overflows", id="infinite mass"),
    ],
)
def test_the_ending_is_honest(name, seed, outcome, reason):
    [(found, why)] = attempt(BY_NAME[name], seed)
    assert found == outcome
    assert reason in why
