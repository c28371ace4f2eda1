import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skuot.penalties import make_norm

NAMES = st.sampled_from(["l1", "group", "nuclear"])
SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 4))


@given(NAMES, SHAPES, st.floats(0.01, 3), st.integers(0, 999))
def test_shrinking_leaves_a_subgradient(name, shape, threshold, seed):
    norm, theta = (
        make_norm(name, shape),
        np.random.default_rng(seed).normal(size=shape).ravel(),
    )
    shrunk = norm.shrink(theta, np.full(theta.size, threshold))
    subgradient = (theta - shrunk) / threshold
    assert norm.dual(subgradient) <= 1 + 1e-10
    assert_allclose(subgradient @ shrunk, norm.value(shrunk), atol=1e-10)


@given(NAMES, SHAPES, st.integers(0, 999))
def test_factors_multiply_back_and_bound_the_norm(name, shape, seed):
    norm, theta = (
        make_norm(name, shape),
        np.random.default_rng(seed).normal(size=shape).ravel(),
    )
    u, v = norm.factor(theta)
    assert_allclose(norm.product(u, v), theta, atol=1e-12)
    assert -1e-12 <= ((u**2).sum() + (v**2).sum()) / 2 - norm.value(theta) < 0.1
