"""Time and peak memory of one large fit, and of what follows it.

Usage: {sinkhorn,smoothed} n d [device [tol]]
"""

import sys
from functools import partial

import numpy as np
from problems import mean_cost, mixtures
from timing import best_time, peak_memory

from skuot import SemiDualUOT, SinkhornUOT


def main(kind, n, d, device="cpu", tol=1e-6):
    n, d = int(n), int(d)
    X, Y = mixtures(n + n // 10, d)
    estimator = {
        "sinkhorn": partial(SinkhornUOT, debias=False),
        "smoothed": SemiDualUOT,
    }[kind]
    model = estimator(epsilon=0.05 * mean_cost(X, Y), tol=float(tol), device=device)
    model.fit(X[:1600], Y[:1600]).score(X[:1600], Y[:1600])
    model.transform(X[:16])
    fitting, _ = best_time(partial(model.fit, X[:n], Y[:n]), 2)
    print(
        f"{kind} n={n} d={d} {device}: fit {fitting:.2f}s, {model.n_iter_} passes, "
        f"error {model.residuals_[-1]:.0e}, peak {peak_memory():.0f} MB"
    )
    scoring, _ = best_time(partial(model.score, X[n:], Y[n:]), 2)
    many = np.resize(X, (min(10 * n, 10**6), d))
    moving, _ = best_time(partial(model.transform, many), 1)
    print(
        f"    score of a tenth {scoring:.2f}s, transform of {len(many)} rows "
        f"{moving:.2f}s, peak {peak_memory():.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
