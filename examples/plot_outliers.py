"""
Outliers and class imbalance
============================

A balanced map must fill every part of the target in proportion. If the classes have
other shares there, or there are outliers, it sends points to the wrong class. A finite
``rho`` lets the masses change instead, and ``mass`` says by how much.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from skuot import SemiDualUOT
from skuot.plotting import MapDisplay

rng = np.random.default_rng(0)
centres = np.array([[0.0, 0.0], [0.0, 4.0], [7.0, 2.0]])  # The last is of outliers.
shift = np.array([1.5, 0.0])
classes = np.repeat([0, 1], [420, 180])
X = centres[classes] + rng.normal(size=(600, 2)) * 0.35
y = (
    np.repeat(centres + shift, [200, 350, 50], axis=0)
    + rng.normal(size=(600, 2)) * 0.35
)

figure, axes = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
for axis, rho in zip(axes, (np.inf, 1.0), strict=True):
    model = SemiDualUOT(0.5, epsilon=0.05, rho=rho).fit(X, y)
    arrived = pairwise_distances_argmin(model.transform(X), centres + shift)
    right, masses = np.mean(arrived == classes), model.mass(X)
    MapDisplay.from_estimator(model, X, y, ax=axis, legend=False)
    axis.set_title(f"rho = {rho:g}: {right:.0%} stay in their class")
    axis.label_outer()
    print(
        f"rho={rho:g}: mass by class",
        [masses[classes == k].mean().round(2).item() for k in (0, 1)],
    )
axes[1].legend(loc="upper right")
plt.show()
