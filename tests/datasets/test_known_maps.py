from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skuot import SinkhornUOT
from skuot.datasets import fetch_cytometry, make_cone_transport, make_transport

MAKERS = [partial(make_transport, kind=k) for k in ("linear", "separable", "clusters")]
MAKERS += [partial(make_cone_transport, norm=norm) for norm in ("l1", "l2")]


@pytest.mark.parametrize("make", MAKERS)
def test_transport_is_the_gradient_of_a_convex_potential(make):
    data = make(50, 3, random_state=0)
    x, f = data.source, data.potential
    slopes = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(data.transport(x), np.transpose(slopes), atol=1e-7)
    tangents = f(x) + ((x[:, None] - x) * data.transport(x)).sum(axis=2)
    assert (f(x)[:, None] >= tangents - 1e-12).all()


@pytest.mark.parametrize("make", MAKERS[:4])
def test_the_weights_make_the_map_optimal(make):
    data = make(4000, 1, rho=5.0, random_state=0)
    weights = {"sample_weight": data.source_weight, "target_weight": data.target_weight}
    model = SinkhornUOT(0.01, rho=5.0, tol=1e-4).fit(
        data.source, data.target, **weights
    )
    errors = np.abs(model.transform(data.source) - data.transport(data.source))
    assert np.median(errors) < 0.05
    assert (
        np.median(np.abs(model.mass(data.source) * data.source_weight * 4000 - 1))
        < 0.03
    )


def test_cytometry(data_home):
    data = fetch_cytometry(data_home=data_home)
    assert (data.source.shape, data.target.shape) == ((21_900, 7), (31_342, 7))
    assert data.source_labels.shape == (21_900,)
    assert set(data.target_labels) == set(range(1, 11))
    assert 1000 < data.source.mean() < 4000
