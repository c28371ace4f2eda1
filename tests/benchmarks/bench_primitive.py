"""The pairwise primitive beside SciPy's logsumexp, in ns per pair at n = m = 4,000."""

import time
from functools import partial

import numpy as np
from scipy.special import logsumexp
from timing import best_time

from skuot.pairwise import softmax_rows


def with_scipy(X, Y, bias):
    return logsumexp(X @ Y.T + bias, axis=1)


if __name__ == "__main__":
    n, rng = 4000, np.random.default_rng(1)
    for d in (2, 10, 50):
        inputs = *rng.normal(size=(2, n, d)), rng.normal(size=n)
        theirs, expected = best_time(partial(with_scipy, *inputs))
        print(f"d={d}: SciPy {theirs / n**2 * 1e9:.1f}", end="")
        for dtype in (np.float64, np.float32):
            ours = partial(softmax_rows, *inputs, dtype=dtype)
            error = np.abs(ours()[0] - expected).max()
            time.sleep(0.2)  # Let BLAS's threads stop spinning.
            seconds = best_time(ours, 10)[0]
            print(
                f" | {dtype.__name__} {seconds / n**2 * 1e9:.2f}, "
                f"{theirs / seconds:.0f}x, error {error:.0e}",
                end="",
            )
        print()
