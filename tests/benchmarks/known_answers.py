"""Problems on which a map can be judged, and the trivial maps to judge it beside."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.stats import ortho_group

from skuot.datasets import (
    fetch_blood_cells,
    fetch_cytometry,
    fetch_embryoid,
    fetch_office_caltech,
    make_cone_transport,
    make_transport,
)

NEW = 2000


class Case(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    new: np.ndarray
    error: Callable
    """Of the images of ``new``; given a truth, as a percentage of its variance."""
    linear: bool = False
    truth: np.ndarray | None = None


def known(X, Y, new, truth, linear=False, average=np.mean):
    variance = truth.var(axis=0).sum()

    def error(moved):
        return 100 * average(((moved - truth) ** 2).sum(axis=1)) / variance

    return Case(X, Y, new, error, linear, truth)


def energy_distance(A, B):
    def mean(P, Q):
        return cdist(P, Q).sum() / (len(P) * (len(Q) - (P is Q)))

    return 2 * mean(A, B) - mean(A, A) - mean(B, B)


def real(source, target, n, seed):
    """With no true map, the error is the energy distance to held-out targets."""
    rng = np.random.default_rng(seed)
    source, target = (rng.permutation(side)[: n + NEW] for side in (source, target))
    held_out = target[n:]
    return Case(
        source[:n],
        target[:n],
        source[n:],
        lambda moved: energy_distance(moved, held_out),
    )


def pushed(draw, transport, n, m, seed, linear=False):
    """``transport`` must be the gradient of a convex function."""
    rng = np.random.default_rng(seed)
    X, preimages, new = (draw(rng, size) for size in (n, m, NEW))
    return known(X, transport(preimages), new, transport(new), linear)


def normal(*scales):
    return lambda rng, n: rng.normal(size=(n, len(scales))) * scales


def one_hot(d):
    return lambda rng, n: np.eye(d)[rng.integers(d, size=n)]


def factors(d, k):
    """Many noisy columns that k factors drive, as genes are."""
    loadings = (
        np.random.default_rng(d).normal(size=(k, d)) / np.arange(1, k + 1)[:, None]
    )
    return lambda rng, n: rng.normal(size=(n, k)) @ loadings + rng.normal(size=(n, d))


def affine(draw, n, m, seed, matrix=1.0, shift=0.0):
    return pushed(draw, lambda x: np.dot(x, matrix) + shift, n, m, seed, linear=True)


def stretch(d, most, seed):
    axes = ortho_group.rvs(d, random_state=seed)
    return (axes * np.geomspace(most, 1 / most, d)) @ axes.T


def generated(kind, d, n, seed):
    if kind == "cone":
        data = make_cone_transport(
            n + NEW, d, n_target=n, rho=np.inf, random_state=seed
        )
    else:
        data = make_transport(n + NEW, d, kind=kind, n_target=n, random_state=seed)
    new = data.source[n:]
    return known(
        data.source[:n], data.target, new, data.transport(new), kind == "linear"
    )


def spoilt(case, source=(), target=()):
    """Put these values in the first column of the first rows; judge by the median."""
    X, Y = case.X.copy(), case.Y.copy()
    X[: len(source), 0], Y[: len(target), 0] = source, target
    return known(X, Y, case.new, case.truth, case.linear, np.median)


def wasserstein_benchmark(d, n, first=0):
    data = np.load(Path(os.environ["SKUOT_DATA"], "w2_benchmark", f"d{d}.npz"))
    X, Y = (data[side][first : first + n] for side in ("source", "target"))
    return known(X, Y, data["test"], data["test_image"])


@cache
def _blood_cells():
    cells = fetch_blood_cells()
    counts = cells.counts.toarray()
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    return [logs[cells.batch == name] for name in ("stimulated", "control")]


def blood_cells(genes, seed, components=None):
    """From stimulated to control cells of Kang et al. (2018), 700 of each to fit."""
    cells = np.vstack(_blood_cells())
    cells = cells[:, np.argsort(-cells.var(axis=0))[:genes]]
    if components:
        cells = cells - cells.mean(axis=0)
        cells = cells @ np.linalg.svd(cells, full_matrices=False).Vh[:components].T
    return real(*np.split(cells, 2), 700, seed)


def cytometry(n, seed):
    data = fetch_cytometry()
    return real(data.source / 1000, data.target / 1000, n, seed)


def embryoid(start, end, n, seed):
    data = fetch_embryoid()
    return real(*(data.data[data.time == time] for time in (start, end)), n, seed)


def office(source, target, n, seed):
    """SURF histograms of 800 bins (Gong et al. 2012), as shares."""
    pictures = fetch_office_caltech()
    shares = 100 * pictures.data / pictures.data.sum(axis=1, keepdims=True)
    sides = (shares[pictures.domain == name] for name in (source, target))
    return real(*sides, n, seed)


def linear_map(X, Y, new):
    """The textbook Gaussian map, with the small ridge that keeps it finite."""

    def power(matrix, exponent):
        values, axes = np.linalg.eigh(matrix)
        return (axes * np.maximum(values, 1e-300) ** exponent) @ axes.T

    S, T = (np.atleast_2d(np.cov(side.T)) for side in (X, Y))
    S, T = (C + 1e-8 * np.trace(C) / len(C) * np.eye(len(C)) for C in (S, T))
    root, inverse = power(S, 0.5), power(S, -0.5)
    matrix = inverse @ power(root @ T @ root, 0.5) @ inverse
    return (new - X.mean(axis=0)) @ matrix + Y.mean(axis=0)


def classes(source, target, d, n, seed, apart=8.0, scale=1.0, shift=0.5):
    """Classes in these shares. Each is moved alike, and judged if the target has it."""
    rng, k = np.random.default_rng(seed), len(source)
    centres = rng.normal(size=(k, d))
    centres *= apart / pdist(centres).min()
    move = shift * rng.normal(size=d) / np.sqrt(d)

    def draw(shares, size):
        labels = rng.choice(k, size, p=np.divide(shares, sum(shares)))
        return centres[labels] + rng.normal(size=(size, d))

    new = draw(np.multiply(source, np.sign(target)), NEW)
    X, Y = draw(source, n), scale * draw(target, n) + move
    return known(X, Y, new, scale * new + move)


def contaminated(case, source=0.0, target=0.0, distance=6.0, seed=0):
    """Move these shares of the rows to clusters this many spreads away."""
    rng, sides = np.random.default_rng(seed), [case.X.copy(), case.Y.copy()]
    for side, share in zip(sides, (source, target), strict=True):
        count, d = round(share * len(side)), side.shape[1]
        direction = rng.normal(size=d)
        away = distance * np.sqrt(side.var(axis=0).sum()) / np.linalg.norm(direction)
        side[:count] = side[:count] / 2 + away * direction
    return case._replace(X=sides[0], Y=sides[1])
