"""Inputs that the benchmarks share."""

import os

import numpy as np

from skuot.datasets import fetch_cytometry


def mixtures(n, d, seed=7):
    """Two unrelated mixtures of six Gaussians, of uneven weights and widths."""
    rng = np.random.default_rng(seed)

    def draw():
        centres, widths = 1.5 * rng.normal(size=(6, d)), rng.uniform(0.4, 1.2, (6, 1))
        labels = rng.choice(6, n, p=rng.dirichlet(np.full(6, 4.0)))
        return centres[labels] + widths[labels] * rng.normal(size=(n, d))

    return draw(), draw()


def named_samples(n, dimensions=(2, 10, 50)):
    for d in dimensions:
        yield f"mixtures, d={d}", *mixtures(n, d)
    if os.environ.get("SKUOT_DATA"):
        data, rng = fetch_cytometry(), np.random.default_rng(7)
        yield "cytometry", *(rng.permutation(s)[:n] for s in (data.source, data.target))


def mean_cost(X, Y):
    apart = X.mean(axis=0) - Y.mean(axis=0)
    return (X.var(axis=0).sum() + Y.var(axis=0).sum() + apart @ apart) / 2
