"""
Growth rates of blood cells
===========================

The population grows fourfold over two steps. An unbalanced plan whose source margin
is soft and whose target is hard makes every later cell descend from some earlier one,
so ``mass`` is the number of a cell's descendants and its logarithm a growth rate.

Both counts are divided by the source's, which fixes the mean of ``mass`` at the ratio
of the counts. What the data leave open is how far to explain a change by growth rather
than by movement: that is ``rho``, and a larger one evens the rates out.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import SinkhornUOT
from skuot.datasets import fetch_haematopoiesis

cells = fetch_haematopoiesis()
figure, axes = plt.subplots(
    1, 2, figsize=(11, 4.6), sharex=True, sharey=True, layout="constrained"
)
for start, axis in enumerate(axes):
    X, y = cells.data[cells.time == start], cells.data[cells.time == start + 1]
    model = SinkhornUOT(0.01, rho=(0.5, np.inf)).fit(
        X,
        y,
        sample_weight=np.full(len(X), 1 / len(X)),
        target_weight=np.full(len(y), 1 / len(X)),
    )
    descendants = model.mass(X)
    print(f"Mean mass {descendants.mean():.2f}; ratio of counts {len(y) / len(X):.2f}")
    axis.scatter(*y.T, s=3, color="0.85")
    dots = axis.scatter(
        *X.T, c=np.log(descendants), s=6, cmap="plasma", vmin=-0.5, vmax=2
    )
    axis.set(
        title=f"From time {start} to {start + 1} (grey)", xlabel="first coordinate"
    )
axes[0].set_ylabel("second coordinate")
figure.colorbar(dots, label="growth rate, log of descendants", extend="both")
plt.show()
