"""
A potential from snapshots
==========================

A cloud of points descends a double well. Five independent snapshots, with no point
followed from one to the next, are enough to find the two valleys.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import InverseJKO
from skuot.datasets import make_gradient_flow
from skuot.plotting import PotentialDisplay

X, time, gradient = make_gradient_flow(2000, potential="double-well", random_state=0)
model, later = InverseJKO().fit(X, time), time > 0
miss = model.potential_gradient(X[later]) - gradient[later]
error = np.linalg.norm(miss) / np.linalg.norm(gradient[later])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.6), layout="constrained")
for moment in 0.0, 1.0:
    left.scatter(*X[time == moment].T, s=3, label=f"time {moment:g}")
left.set(title="The first and the last snapshot", xlabel="x0", ylabel="x1")
left.legend(markerscale=3)
PotentialDisplay.from_estimator(model, X[time == 1], ax=right, show_points=False)
starts = np.stack(np.meshgrid([-1.2, -0.3, 0.3, 1.2], [-1.1, 1.1]), -1).reshape(-1, 2)
paths = model.trajectory(starts, np.linspace(0, 4, 17))
right.plot(paths[..., 0], paths[..., 1], "w.-", markersize=3, linewidth=1)
right.set_title(f"The fitted potential; its gradient errs by {error:.0%}")
plt.show()
