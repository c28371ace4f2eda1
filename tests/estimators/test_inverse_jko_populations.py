"""Populations that grow, diffuse, or follow no potential."""

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import train_test_split

from skuot import InverseJKO
from skuot.datasets import fetch_embryoid, fetch_emt, fetch_gene_network


def clusters(centres, counts, rng, spread=0.3):
    """One snapshot for each row of counts, about that row's centres."""
    centres, counts = np.asarray(centres, float), np.asarray(counts)
    centres = np.broadcast_to(centres, (*counts.shape, centres.shape[-1]))
    X = np.repeat(np.vstack(centres), counts.ravel(), axis=0)
    time = np.repeat(np.arange(len(counts)), counts.sum(axis=1))
    return X + spread * rng.normal(size=X.shape), time


def distance(x, y, masses=None):
    a = [] if masses is None else masses / masses.sum()
    return ot.emd2(a, [], ot.dist(x, y, "euclidean"), numItermax=10**8)


def split(cells, seed=0):
    return train_test_split(
        cells.data, cells.time, train_size=0.6, stratify=cells.time, random_state=seed
    )


ENDS = [[-2, 0], [2, 0]]


def test_still_clusters_grow_and_do_not_drift(rng):
    X, time = clusters(ENDS, [[300, 200], [250, 250], [200, 300]], rng)
    model = InverseJKO().fit(X, time)
    assert np.abs(model.trajectory(X[:500]) - X[:500]).max() < 0.2
    assert_allclose(model.mass(ENDS), [[1, 1], [5 / 6, 5 / 4], [2 / 3, 3 / 2]])
    assert_allclose(model.growth_rate(ENDS, 1), np.log([4 / 5, 6 / 5]))
    assert_allclose(model.mass(ENDS, [0.5, 1])[1], np.sqrt([5 / 6, 5 / 4]))
    assert model.score(X, time) > -0.1


@pytest.mark.filterwarnings("ignore:.* potential does not fit")
def test_without_growth_the_same_clusters_stay_on_the_data(rng):
    X, time = clusters(ENDS, [[300, 200], [200, 300]], rng)
    model = InverseJKO(growth=None).fit(X, time)
    assert (np.abs(model.transform(X[:500])) < 1.5 * np.abs(X).max(axis=0)).all()
    assert_array_equal(model.mass(ENDS), 1)


def test_counts_give_absolute_growth(rng):
    X, time = clusters(ENDS, [[100, 100], [100, 300]], rng)
    model = InverseJKO(basis="quadratic", use_counts=True).fit(X, time)
    assert_allclose(model.mass(ENDS)[1], [1, 3])
    assert_allclose(
        model.set_params(use_counts=False).fit(X, time).mass(ENDS)[1], [0.5, 1.5]
    )


@settings(max_examples=10)
@given(shift=st.floats(-9, 9), stretch=st.floats(0.8, 3), seed=st.integers(0, 99))
def test_lineages_are_followed_however_far_they_move(shift, stretch, seed):
    before = np.array([[-4.0, 0], [0, 0], [4, 0]])
    after = stretch * before + [shift, 0]
    X, time = clusters(
        [before, after], [[80, 80, 80], [60, 80, 100]], np.random.default_rng(seed)
    )
    model = InverseJKO(basis="quadratic").fit(X, time)
    assert_allclose(model.mass(before)[1], [0.75, 1, 1.25])
    assert_allclose(model.transform(before), after, atol=0.6)


@pytest.mark.parametrize(("ratio", "d"), [(5, 2), (5, 6), (100, 2)])
def test_a_narrow_direction_shrinks_as_it_should(ratio, d, rng):
    time, X = np.repeat([0, 1, 2], 600), rng.normal(size=(1800, d))
    X[:, :-1] *= ratio
    X[:, -1] *= 0.4 ** (time / 2)
    turn = np.linalg.qr(rng.normal(size=(d, d))).Q
    ends = InverseJKO().fit(X @ turn, time).trajectory(X[:600] @ turn)[-1] @ turn.T
    assert_allclose(ends.std(axis=0), X[1200:].std(axis=0), rtol=0.1)


@pytest.mark.parametrize("row", [0, 400, 899])
def test_a_stray_row_changes_nothing(row, rng):
    time = np.repeat([0, 1, 2], 300)
    X = rng.normal(size=(900, 2)) * 0.88 ** time[:, None]
    clean = InverseJKO(n_centres=30).fit(np.delete(X, row, 0), np.delete(time, row))
    X[row] = 999
    model = InverseJKO(n_centres=30).fit(X, time)
    assert (model.n_strays_, clean.n_strays_) == (1, 0)
    assert_allclose(model.trajectory(X[1:300]), clean.trajectory(X[1:300]), atol=1e-8)


def test_a_static_potential_that_cannot_fit_says_so_and_does_no_harm(rng):
    X, time = clusters([[[0, 0]], [[-2, 0]], [[-2, 0]], [[1, 0]]], [[200]] * 4, rng)
    still = np.mean([distance(X[time == t], X[time == t + 1]) for t in range(3)])
    with pytest.warns(UserWarning, match="static potential does not fit"):
        assert -InverseJKO(n_centres=50).fit(X, time).score(X, time) < 1.001 * still
    assert (
        -InverseJKO(n_centres=50, time_varying=True).fit(X, time).score(X, time) < 0.15
    )


def test_an_unpenalised_potential_with_no_step_is_refused(rng):
    """The short step's spreading, kept up for the long one, has no minimum."""
    time = np.repeat([0, 1, 2, 4.5], [2000, 2000, 2000, 10])
    X = rng.normal(size=(len(time), 1)) * 2 ** np.minimum(time, 2)[:, None]
    with pytest.raises(ValueError, match="no minimum"):
        InverseJKO(0, basis="quadratic").fit(X, time)


def gaussians(variances, rng, d=1, n=2000):
    time = np.repeat(np.arange(5) / 2, n)
    return rng.normal(size=(5 * n, d)) * np.sqrt(variances(time))[:, None], time


def relaxing(time):
    """Of dX = -X dt + dW, from a variance of 4."""
    return 0.5 + 3.5 * np.exp(-2 * time)


def test_drift_and_diffusion_are_told_apart(rng):
    X, time = gaussians(relaxing, rng)
    model = InverseJKO(diffusion="auto").fit(X, time)
    assert np.linalg.norm(model.potential_gradient(X) - X) < 0.2 * np.linalg.norm(X)
    assert_allclose(model.diffusion_, 0.5, rtol=0.25)
    assert_array_equal(model.n_lineages_, 1)


def test_pure_diffusion_has_a_flat_potential(rng):
    X, time = gaussians(lambda t: 0.25 + t, rng, d=2, n=1000)
    model = InverseJKO(basis="quadratic", diffusion="auto").fit(X, time)
    assert_allclose(model.diffusion_, 0.5, rtol=0.2)
    # Without diffusion the same spreading takes a drift of about x / 2.
    assert np.abs(model.potential_gradient(X)).mean() < 0.1 * np.abs(X).mean()


@pytest.mark.parametrize("penalty", ["ridge", "l1"])
def test_a_diffusing_double_well(penalty, rng):
    x, time = 0.3 * rng.normal(size=(10_000, 1)), np.repeat(np.arange(5) / 2, 2000)
    for now in np.arange(400) / 200:
        z = x[time > now + 1e-9]
        x[time > now + 1e-9] += (z - z**3) / 200 + 0.7 * rng.normal(
            size=z.shape
        ) / 200**0.5
    model = InverseJKO(basis="polynomial", penalty=penalty, diffusion="auto").fit(
        x, time
    )
    miss = model.potential_gradient(x) - (x**3 - x)
    assert np.linalg.norm(miss) < 0.2 * np.linalg.norm(x**3 - x)
    assert_allclose(model.diffusion_, 0.245, rtol=0.25)


def test_a_diffusing_step_is_seeded_and_has_the_right_law(rng):
    X, time = gaussians(relaxing, rng)
    model = InverseJKO(basis="quadratic", diffusion=0.5).fit(X, time)
    starts = np.full((4000, 1), 2.0)
    chained = model.transform(model.transform(starts))
    for ends in chained, model.trajectory(starts, [0, 1])[1]:
        assert_allclose(ends.mean(), 2 / np.e, rtol=0.1)
        assert_allclose(ends.var(), (1 - np.e**-2) / 2, rtol=0.1)
    first = model.transform(starts[:9])
    assert_array_equal(model.fit(X, time).transform(starts[:9]), first)
    other = model.set_params(random_state=1).fit(X, time).transform(starts[:9])
    assert np.abs(other - first).mean() > 0.1


def test_a_given_diffusion_keeps_growth_and_a_fast_drift(rng):
    time = np.repeat([0, 1, 2], 600)
    right = np.concatenate([np.arange(600) < count for count in (200, 300, 400)])
    X = rng.normal(size=(1800, 2)) * np.sqrt(0.04 + 0.02 * time)[:, None]
    X += np.c_[4 * right, 3 * time]
    model = InverseJKO(basis="quadratic", diffusion=0.01).fit(X, time)
    assert_allclose(model.potential_gradient([[0, 3], [4, 3]]), [[0, -3]] * 2, atol=0.1)
    assert_allclose(model.mass([[0, 0], [4, 0]])[-1], [0.5, 2])


def test_a_static_potential_stays_on_the_emt_cells(data_home):
    X, test, time, test_time = split(fetch_emt(data_home=data_home))
    with pytest.warns(UserWarning, match="static potential does not fit"):
        model = InverseJKO(n_centres=100).fit(X, time)
    assert np.abs(model.trajectory(test[test_time == 0]) - 0.5).max() < 0.9
    still = [distance(test[test_time == t], test[test_time == t + 1]) for t in range(3)]
    assert -model.score(test, test_time) < np.mean(still)


def test_the_gene_network_is_followed_from_its_first_time(data_home):
    X, test, time, test_time = split(fetch_gene_network(data_home=data_home))
    model, start = InverseJKO(time_varying=True).fit(X, time), test[test_time == 0]
    path, masses = model.trajectory(start), model.mass(start)
    found = [distance(path[t], test[test_time == t], masses[t]) for t in range(1, 5)]
    assert np.mean(found) < 0.15


def test_embryoid_cells_move_nearer_than_published(data_home):
    X, test, time, test_time = split(fetch_embryoid(data_home=data_home))
    model = InverseJKO(time_varying=True).fit(X, time)
    assert -model.score(test, test_time) < 0.54
