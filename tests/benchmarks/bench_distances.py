"""wasserstein_distance beside ot.emd2, whose cost matrix is counted.

Usage: n,n,... [part of the names of the samples]. POT is skipped above 5,000 points.
"""

import sys

import numpy as np
import ot
from problems import named_samples
from timing import best_time, peak_memory

from skuot.metrics import wasserstein_distance


def samples(n):
    yield from named_samples(n)
    for d in 2, 10, 50:
        yield f"normal, d={d}", *np.random.default_rng(d).normal(size=(2, n, d))


if __name__ == "__main__":
    wasserstein_distance(*np.random.default_rng(0).normal(size=(2, 900, 2)))
    for n in map(int, sys.argv[1].split(",")):
        for name, X, Y in samples(n):
            if "".join(sys.argv[2:]) not in name:
                continue
            own, distance = best_time(lambda X=X, Y=Y: wasserstein_distance(X, Y), 2)
            line = f"n={n}, {name:<16}{own:7.2f} s"
            if n <= 5000:
                peer, cost = best_time(
                    lambda X=X, Y=Y: ot.emd2([], [], ot.dist(X, Y), numItermax=10**9), 1
                )
                line += f" {peer / own:5.1f}x, off by {abs(distance**2 / cost - 1):.0e}"
            print(line, flush=True)
    print(f"peak {peak_memory():.0f} MB")
