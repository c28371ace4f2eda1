import numpy as np
import pytest
from numpy.testing import assert_allclose

from skuot.datasets import (
    fetch_embryoid,
    fetch_emt,
    fetch_gene_network,
    fetch_haematopoiesis,
    make_branching,
    make_gaussian_matches,
    make_gradient_flow,
)


def test_a_quadratic_flow_has_its_closed_form():
    X, time, _ = make_gradient_flow(
        20_000, potential={(2,): 1, (1,): -2}, times=[0, 0.5, 2], random_state=0
    )
    # Each step divides the distance from 1 by 1 + 2τ.
    assert_allclose(
        [X[time == 2].mean(), X[time == 2].std()], [7 / 8, 1 / 8], atol=0.003
    )


def test_the_double_well_steps_back_to_a_standard_gaussian():
    X, time, gradient = make_gradient_flow(20_000, times=[0, 0.5], random_state=0)
    assert_allclose(gradient, np.c_[X[:, 0] ** 3 - X[:, 0], X[:, 1]], atol=1e-12)
    assert_allclose(np.cov((X + gradient / 2)[time > 0].T), np.eye(2), atol=0.03)


def test_a_potential_without_a_step_is_refused():
    with pytest.raises(ValueError, match="falls too fast"):
        make_gradient_flow(5, potential={(2,): -1}, times=[0, 1])


def test_matches_have_the_rank_asked_for():
    assert np.linalg.matrix_rank(make_gaussian_matches(5, (6, 4), rank=2)[2]) == 2


def test_the_published_snapshots(data_home):
    cells, blood = (
        fetch_embryoid(data_home=data_home),
        fetch_haematopoiesis(data_home=data_home),
    )
    assert cells.data.shape == (16_819, 5)
    assert np.unique(cells.time).tolist() == [0, 1, 2, 3, 4]
    assert np.unique(blood.time, return_counts=True)[1].tolist() == [1429, 3781, 5788]
    assert fetch_emt(data_home=data_home).data.shape == (3133, 10)
    genes = fetch_gene_network(data_home=data_home)
    assert np.bincount(genes.time.astype(int)).tolist() == [400, 442, 530, 690, 969]


def test_branches_multiply_at_their_rates():
    cells = make_branching(20_000, rates=[0.5, -0.1], n_features=3, random_state=0)
    first = cells.cell_type == "branch 0"
    shares = np.array([first[cells.time == t].mean() for t in (1, 2, 3, 4)])
    assert_allclose(np.diff(np.log(shares / (1 - shares))), 0.6, atol=0.07)
    assert_allclose(
        cells.data[first & (cells.time == 2)].mean(axis=0), [2, -0.75, 0], atol=0.01
    )
    assert set(cells.growth[first]) == {0.5}
