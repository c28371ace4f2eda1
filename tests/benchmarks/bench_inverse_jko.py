"""InverseJKO's accuracy. Run as ``python bench_inverse_jko.py PART``.

The parts are recovery, sizes, sparse, diffusion, held_out and speed.
"""

import sys
import warnings

import numpy as np
from snapshots import REAL, report_held_out
from timing import best_time

from skuot import InverseJKO
from skuot.datasets import make_gradient_flow

TERMS = {
    "quadratic": [[1, 0], [2, 0], [1, 1], [0, 2]],
    "double-well": [[2, 0], [0, 2], [4, 0]],
}


def error(model, n, potential, seed):
    """Of the gradient in relative L2, at the points of all but the first snapshot."""
    X, time, gradient = make_gradient_flow(n, potential=potential, random_state=seed)
    miss = (model.fit(X, time).potential_gradient(X) - gradient)[time > 0]
    return np.linalg.norm(miss) / np.linalg.norm(gradient[time > 0])


def recovery():
    for potential in TERMS:
        errors = [error(InverseJKO(), 2000, potential, seed) for seed in range(10, 20)]
        print(
            potential,
            f"mean {np.mean(errors):.3f}",
            np.sort(errors).round(3),
            flush=True,
        )


def sizes():
    for potential in TERMS:
        for n in 500, 8000:
            errors = [error(InverseJKO(), n, potential, seed) for seed in (10, 11)]
            print(potential, n, np.round(errors, 3), flush=True)


def sparse():
    model = InverseJKO(basis="polynomial", penalty="l1")
    for potential, terms in TERMS.items():
        rows = []
        for seed in range(10, 20):
            miss, found = (
                error(model, 2000, potential, seed),
                model.powers_[model.coef_ != 0].tolist(),
            )
            rows.append(
                (found == terms, all(term in found for term in terms), len(found), miss)
            )
        print(
            potential, "exact, all found, terms, error:", np.mean(rows, axis=0).round(3)
        )


def well(x):
    return np.c_[x[:, :1] ** 3 - x[:, :1], x[:, 1:]]


# ∇V, the basis, the columns, the first spread, the time between snapshots, and D.
DIFFUSIONS = {
    "none": (np.zeros_like, "rbf", 2, 0.5, 0.5, 0.5),
    "linear, d=1": (np.copy, "rbf", 1, 2, 0.5, 0.5),
    "linear, d=2": (np.copy, "rbf", 2, 2, 0.5, 0.5),
    "double well, d=1": (well, "polynomial", 1, 2, 0.5, 0.5),
    "double well, d=2": (well, "polynomial", 2, 1, 0.25, 0.25),
}


def diffusion():
    """Euler's method with 200 steps between snapshots makes the data."""
    for name, (slope, basis, d, spread, tau, truth) in DIFFUSIONS.items():
        errors, h = [], tau / 200
        for seed in range(10, 20):
            rng, time = np.random.default_rng(seed), np.repeat(np.arange(5) * tau, 2000)
            X = spread * rng.normal(size=(10_000, d))
            for step in range(800):
                x = X[2000 * (1 + step // 200) :]
                x += np.sqrt(2 * truth * h) * rng.normal(size=x.shape) - h * slope(x)
            model = InverseJKO(basis=basis, diffusion="auto").fit(X, time)
            miss = np.linalg.norm(model.potential_gradient(X) - slope(X))
            size = np.linalg.norm(slope(X)) or np.sqrt(len(X))
            errors.append((miss / size, abs(model.diffusion_ / truth - 1)))
        print(
            name,
            "median errors of ∇V and D:",
            np.median(errors, axis=0).round(3),
            flush=True,
        )


def held_out():
    for name in REAL:
        report_held_out(InverseJKO(time_varying=True), name)


def speed():
    """On the data of the speed sweep."""
    warnings.filterwarnings("ignore", "No proximal step")
    rng = np.random.default_rng(2027)
    for n, d in (3000, 2), (10_000, 2), (1000, 100):  # The first compiles.
        time, X = np.arange(n) % 3 / 2, rng.logistic(0, 0.55, (n, d))
        X[:, 0] += time * np.tanh(2 * X[:, 0]) / 2
        X *= np.exp(-time[:, None] / 2)
        seconds = best_time(lambda: InverseJKO().fit(X, time))[0]  # noqa: B023
        print(f"n={n}, d={d}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
