"""
A potential with its growth
===========================

In this simulated gene network one group of cells rests, while the other moves and
multiplies. Empty space separates them, so the change in their shares is read as growth.
The potential is known only where later snapshots lie, so a few first cells, at the
lower right, slide to the wrong group. ``time_varying=True`` follows them better.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import InverseJKO
from skuot.datasets import fetch_gene_network
from skuot.plotting import PotentialDisplay

cells = fetch_gene_network()
X, time = cells.data, cells.time
model = InverseJKO(use_counts=True).fit(X, time)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.6), layout="constrained")
PotentialDisplay.from_estimator(model, X, ax=left)
path = model.trajectory(X[time == 0][::25])
left.plot(
    path[..., 0], path[..., 1], ".-", color="crimson", markersize=4, linewidth=0.7
)
left.set(
    title="The potential, and some cells' paths",
    xlabel="first gene",
    ylabel="second gene",
)
dots = right.scatter(*X.T, c=model.growth_rate(X, time), s=5, cmap="plasma")
right.set(title="Growth", xlabel="first gene", ylabel="second gene")
figure.colorbar(dots, label="growth rate")
print("Cells predicted:", model.mass(X[time == 0]).sum(axis=1).round())
print("Cells observed: ", np.unique(time, return_counts=True)[1])
plt.show()
