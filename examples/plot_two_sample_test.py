"""
Do two samples differ?
======================

A ring and a cloud have the same mean and covariance, so a test of those sees nothing.
The Sinkhorn divergence compares whole shapes, and shuffling the rows between the
samples shows how large it is by chance.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import permutation_test

from skuot.metrics import sinkhorn_divergence

rng = np.random.default_rng(0)
cloud, ring = rng.normal(size=(2, 100, 2))
ring = 1.4 * ring / np.linalg.norm(ring, axis=1)[:, None] + rng.normal(
    0, 0.15, (100, 2)
)
pooled = np.vstack([cloud, ring])


def divergence(rows, others):
    return sinkhorn_divergence(pooled[rows], pooled[others], epsilon=0.1)


# %%
# SciPy permutes single numbers, so it is given the rows' positions.
test = permutation_test(
    (np.arange(100), np.arange(100, 200)),
    divergence,
    alternative="greater",
    n_resamples=199,
    rng=rng,
)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.scatter(*cloud.T, s=12, label="cloud")
left.scatter(*ring.T, s=12, label="ring")
left.set(title="The samples", aspect="equal")
left.legend()
right.hist(test.null_distribution, 25, color="0.7", label="after shuffling")
right.axvline(test.statistic, color="tab:red", label="observed")
right.set(title=f"p = {test.pvalue:.3f}", xlabel="Sinkhorn divergence")
right.legend()
plt.show()
