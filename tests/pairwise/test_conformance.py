"""What every device must compute. Without a GPU, Triton's interpreter stands in."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from sklearn import clone

from skuot import InverseJKO, InverseOT, SemiDualUOT, SinkhornUOT
from skuot.pairwise import DEVICES, Sweeper, open_stream, softmax_rows, stream

TOLERANCE = {np.float64: 1e-11, np.float32: 3e-5}


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda":
        pytest.importorskip("torch", reason="needs the cuda extra")
        pytest.importorskip("triton", reason="needs the cuda extra")
    return request.param


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("n", "m", "d", "k"),
    [(1, 1, 1, 1), (37, 601, 3, 0), (130, 67, 17, 5), (19, 70, 150, 70)],
)
def test_rows_and_sweep_match_scipy(device, dtype, n, m, d, k, rng):
    u, v = 4 * rng.normal(size=(n, d)) / d**0.5, rng.normal(size=(m, d))
    bias, log_weights = 3 * rng.normal(size=m), rng.normal(size=n)
    values, carried = rng.normal(size=(m, k)), rng.normal(size=(n, k))
    scores, close = u @ v.T + bias, {"atol": TOLERANCE[dtype], "rtol": 0}
    expected, rows = logsumexp(scores, axis=1), softmax(scores, axis=1)

    pairs = open_stream(u, np.zeros_like(v), dtype, carried, device)
    pairs.set_columns(v)
    lse, means = pairs.rows(bias, values)
    assert_allclose(lse, expected, **close)
    assert_allclose(means, rows @ values, **close)

    lse, sums = pairs.sweep(bias, log_weights, 0.3)
    plan = softmax(log_weights + 0.3 * expected)[:, None] * rows
    assert_allclose(lse, expected, **close)
    assert_allclose(
        sums / sums[:, 0].sum(), plan.T @ np.c_[np.ones(n), carried], **close
    )


def test_huge_scores_and_removed_columns(device, rng):
    u, v, bias = 1e7 * rng.normal(size=(9, 2)), rng.normal(size=(700, 2)), np.zeros(700)
    bias[:600] = -np.inf
    lse, means = softmax_rows(u, v, bias, v, device=device)
    scores = u @ v.T + bias
    assert_allclose(lse, scores.max(axis=1), rtol=1e-13)
    assert_allclose(means, v[scores.argmax(axis=1)], rtol=1e-7)


def test_columns_too_light_for_a_float_keep_their_logarithm(device, rng):
    u, v, bias = rng.normal(size=(40, 2)), rng.normal(size=(30, 2)), np.zeros(30)
    bias[::3], log_weights = -5000, np.linspace(-900, 900, 40)
    scores = u @ v.T + bias
    log_plan = scores + (log_weights - logsumexp(scores, axis=1))[:, None]
    log_plan -= logsumexp(log_plan)
    sweep = Sweeper(u, v, 1e-9, carried=u, device=device).sweep(bias, log_weights)
    assert_allclose(sweep.log_columns, logsumexp(log_plan, axis=0), atol=1e-9)
    assert_allclose(sweep.means, softmax(log_plan, axis=0).T @ u, atol=1e-9)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("estimator", [SinkhornUOT, SemiDualUOT])
def test_gpu_fit_matches_and_works_without_one(device, estimator, rng, monkeypatch):
    X, Y = rng.normal(size=(60, 3)), rng.normal(size=(50, 3)) + 1
    expected = estimator(epsilon=0.5, rho=2.0).fit(X, Y)
    model = estimator(epsilon=0.5, rho=2.0, device=device).fit(X, Y)
    assert_allclose(model.transform(X), expected.transform(X), atol=1e-5)
    assert model.score(X, Y) == pytest.approx(expected.score(X, Y), abs=1e-4)

    stored = pickle.dumps(model)
    assert b"torch" not in stored
    monkeypatch.setattr(stream, "find_spec", lambda name: None)
    assert_allclose(pickle.loads(stored).transform(X), model.transform(X), atol=1e-10)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("model", [InverseOT(0.01), InverseJKO(basis="quadratic")])
def test_gpu_inverse_fit_matches(device, model, rng):
    X = rng.normal(size=(60, 2))
    y = (
        X + rng.normal(size=X.shape)
        if isinstance(model, InverseOT)
        else np.arange(60) % 2
    )
    expected = clone(model).fit(X, y).transform(X)
    moved = clone(model).set_params(device=device).fit(X, y).transform(X)
    assert_allclose(moved, expected, atol=1e-5)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(stream, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"skuot\[cuda\]"):
        SinkhornUOT(device="cuda").fit([[0.0]], [[1.0]])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_missing_gpu_is_named(device, monkeypatch):
    monkeypatch.setattr("skuot.pairwise.cuda.available", lambda: False)
    with pytest.raises(RuntimeError, match="no GPU"):
        SinkhornUOT(device=device).fit([[0.0]], [[1.0]])
