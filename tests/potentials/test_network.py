"""The compiled network, against its formula in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

from skuot.pairwise.simd import aligned_empty, pack
from skuot.potentials.network import Layers, Networks, Signals
from skuot.solvers.network.steps import add_gradient, conjugates

D, RIDGES, GROUPS, PIECES = 3, 5, 4, 3
FLOOR = np.array([0.1, 0.2, 0.3], np.float32)


@pytest.fixture
def layers(rng):
    second = rng.normal(size=(GROUPS * PIECES + 1, D + 1 + RIDGES))
    second[:, D + 1 :] = np.abs(second[:, D + 1 :]) / RIDGES
    first = rng.normal(size=(RIDGES + D, D + 1))
    return Layers(first, second, rng.uniform(0.3, 1, (RIDGES + 2 * GROUPS, 1)))


def single(layers):
    return Layers(*(array.astype(np.float32) for array in layers))


def formula(layers, x, floor=0.0):
    widths, heights, heats = np.split(layers.scales[:, 0], [RIDGES, RIDGES + GROUPS])
    inputs = np.c_[x, np.ones(len(x))]
    u = inputs @ layers.first.T
    z = np.c_[inputs, np.hypot(u[:, :RIDGES], widths)] @ layers.second.T
    groups = logsumexp(z[:, :-1].reshape(-1, GROUPS, PIECES) / heats[:, None], axis=2)
    bowl = (u[:, RIDGES:] ** 2).sum(axis=1) + (floor * x**2).sum(axis=1)
    return bowl / 2 + z[:, -1] + groups @ (heights * heats)


def test_value_and_gradient(layers, rng):
    x, centre, tilt = rng.normal(size=(70, D)), *rng.normal(size=(2, D))
    basis, other = rng.normal(size=(D, D)), layers._replace(first=layers.first / 2)

    def expected(x):
        moved = (x - centre) @ basis
        return 1.5 * (formula(layers, moved) + formula(other, moved)) + x @ tilt

    values, gradients = Networks((layers, other), centre, basis, 3.0, tilt)(x)
    assert_allclose(values, expected(x), rtol=1e-12)
    slopes = [(expected(x + e) - expected(x - e)) / 2e-6 for e in 1e-6 * np.eye(D)]
    assert_allclose(gradients, np.transpose(slopes), atol=1e-6)


def test_gradient_in_the_weights(layers, rng):
    x = rng.normal(size=(50, D + 1)).astype(np.float32)
    rows, masses = rng.integers(50, size=320), rng.normal(size=320) / 100
    found = Layers(*map(np.zeros_like, single(layers)))
    room = Signals.empty(layers, 4, np.float32)
    add_gradient(single(layers), FLOOR, x, rows, pack(masses, np.float32), room, found)
    for weights, gradient in zip(layers, found, strict=True):
        for index in np.ndindex(weights.shape):
            ends = []
            for step in (1e-6, -2e-6):
                weights[index] += step
                ends.append(masses @ formula(layers, x[rows, :D].astype(float)))
            weights[index] += 1e-6
            assert gradient[index] == pytest.approx(
                (ends[0] - ends[1]) / 2e-6, abs=1e-5
            )


def test_conjugates(layers, rng):
    y, values = rng.normal(size=(6, D)).astype(np.float32), np.empty(6)
    room = Signals.empty(layers, 4, np.float32)
    work = aligned_empty((4, D + 3, room.zero.shape[2]), np.float32)
    start, rows = np.ones((6, D + 1), np.float32), np.arange(6)
    conjugates(single(layers), FLOOR, y, start, rows, 200, 1e-9, room, work, values)
    for point, value in zip(y, values, strict=True):
        best = minimize(
            lambda x, point=point: formula(layers, x[None], FLOOR)[0] - x @ point,
            np.zeros(D),
        )
        assert value == pytest.approx(-best.fun, abs=1e-4)
