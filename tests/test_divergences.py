import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

from skuot.divergences import DIVERGENCES

RATIOS = np.linspace(0, 40, 400_001)
PENALTIES = {
    "kl": xlogy(RATIOS, RATIOS) - RATIOS + 1,
    "chi2": (RATIOS - 1) ** 2 / 2,
    "tv": np.abs(RATIOS - 1),
}


@pytest.mark.parametrize("name", DIVERGENCES)
@given(st.floats(0.5, 3), st.floats(-3, 0.99), st.floats(0.1, 2))
def test_formulas_match_a_search_over_ratios(name, rho, share, blur):
    divergence, t = DIVERGENCES[name](rho), np.array([share * rho])
    gains = RATIOS * t - rho * PENALTIES[name]
    assert divergence.conjugate(t) == pytest.approx(gains.max(), abs=1e-6)
    mismatch = divergence.mismatch(RATIOS[::9000], t)
    assert mismatch == pytest.approx(gains.max() - gains[::9000], abs=1e-6)
    best = RATIOS[(gains - blur * PENALTIES["kl"]).argmax()]
    assert np.exp(divergence.log_ratio(t, blur)) == pytest.approx(best, abs=2e-4)
