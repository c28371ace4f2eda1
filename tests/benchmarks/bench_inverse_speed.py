"""Time InverseOT. Name the parts to run: sista, path, large."""

import sys
import time
from functools import partial

import numpy as np
from timing import best_time, peak_memory

from skuot import InverseOT, inverse_ot_path
from skuot.datasets import fetch_marriage, make_gaussian_matches

TOL = 1e-7


def marriage():
    data = fetch_marriage()
    sides = data.husbands.to_numpy(), data.wives.to_numpy()
    return [(side - side.mean(axis=0)) / side.std(axis=0) for side in sides]


def shrink(theta, threshold):
    return np.sign(theta) * np.maximum(np.abs(theta) - threshold, 0)


@np.errstate(all="ignore")
def plain_sista(X, y, alpha, step, most=400):
    """Section 4 of the notes, to InverseOT's residual; infinite count if it fails."""
    n, observed = len(X), X.T @ y / len(X)
    theta, v = np.zeros_like(observed), np.ones(n)
    for count in range(1, most):
        kernel = np.exp(X @ -theta @ y.T)
        u = 1 / (n * (kernel @ v))
        sums = u @ kernel
        imbalance, v = np.abs(v * sums - 1 / n).sum(), 1 / (n * sums)
        gradient = observed - (u[:, None] * X).T @ kernel @ (v[:, None] * y)
        if max(imbalance, np.abs(theta - shrink(theta - gradient, alpha)).max()) <= TOL:
            return theta, count
        theta = shrink(theta - step * gradient, step * alpha)
    return theta, np.inf


def sista():
    X, y = marriage()
    for alpha in 0, 0.05:
        steps, most = np.arange(0.4, 1.21, 0.05).round(2), 400
        for step in steps:
            count = plain_sista(X, y, alpha, step, most)[1]
            if count < most:
                most, best = count, step
        slow, (theta, count) = best_time(partial(plain_sista, X, y, alpha, best), 5)
        time.sleep(0.3)  # BLAS's threads spin for a while.
        fast, model = best_time(partial(InverseOT(alpha).fit, X, y), 10)
        print(
            f"alpha={alpha}: NumPy {slow * 1e3:.0f} ms ({count} steps of {best}), "
            f"InverseOT {fast * 1e3:.1f} ms ({model.n_iter_}), {slow / fast:.1f}x, "
            f"difference {np.abs(theta - model.coef_).max():.0e}"
        )


def path():
    problems = {
        "marriage": marriage(),
        "5,000 pairs, 5 traits": make_gaussian_matches(5000, 5, random_state=0)[:2],
        "5,000 pairs, 20 traits": make_gaussian_matches(5000, 20, random_state=0)[:2],
    }
    for name, (X, y) in problems.items():
        whole, (alphas, _) = best_time(partial(inverse_ot_path, X, y), 5)
        singles = [
            best_time(partial(InverseOT(a).fit, X, y), 2, 0.05)[0] for a in alphas
        ]
        print(
            f"{name}: path {whole:.3f} s, {whole / np.mean(singles):.1f} times the "
            f"mean single fit and {whole / singles[-1]:.1f} times the last"
        )


def large():
    X, y, _ = make_gaussian_matches(20_000, 30, random_state=0)
    seconds, model = best_time(lambda: InverseOT().fit(X, y), 1)
    print(f"{seconds:.1f} s, {model.n_iter_} iterations, peak {peak_memory():.0f} MB")


if __name__ == "__main__":
    InverseOT().fit(*make_gaussian_matches(400)[:2])
    for name in sys.argv[1:] or ["large", "sista", "path"]:
        globals()[name]()
