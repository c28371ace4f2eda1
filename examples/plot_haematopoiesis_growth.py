"""
Fates and growth of blood cells
===============================

Mouse blood cells at three times. The last snapshot is cut into its two arms and the
cells that are still near the start. Each early cell then gets the probability that a
descendant lies in an arm, and a growth rate.

The snapshots' sizes are taken for the population's, which fixes the mean rate. What the
data leave open is how far to explain a change by growth rather than by movement. Give
``fit`` prior rates if you have them.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import TimeCourseUOT
from skuot.datasets import fetch_haematopoiesis

cells = fetch_haematopoiesis()
X, time = cells.data, cells.time
region = np.select(
    [X[:, 1] < -0.3, X[:, 0] > -0.2], ["lower arm", "right arm"], "start"
)
model = TimeCourseUOT(use_counts=True).fit(X, time)
print(model.transitions(region, 1, 2).round(2))

figure, axes = plt.subplots(
    2, 2, figsize=(10, 8.5), sharex=True, sharey=True, layout="constrained"
)
for start, (above, below) in enumerate(axes.T):
    early = time == start
    for axis in above, below:
        axis.scatter(*X[time == 2].T, s=3, color="0.85")
    fate = model.pull(region == "lower arm", start, 2)
    fates = above.scatter(*X[early].T, c=fate, s=6, vmin=0, vmax=1)
    rates = below.scatter(
        *X[early].T, c=model.growth_[early], s=6, cmap="plasma", vmin=0, vmax=1.5
    )
    above.set_title(f"Cells at time {start}, over those at time 2")
figure.colorbar(fates, ax=axes[0], label="share of descendants in the lower arm")
figure.colorbar(rates, ax=axes[1], label="growth rate", extend="both")
figure.supxlabel("first coordinate")
figure.supylabel("second coordinate")
plt.show()
