"""
Align batches that hold different cell types
============================================

One batch holds only Jurkat cells, one only 293T cells, and the third half of each.
:class:`~skuot.BatchAligner` lays each pure batch on its own type in the mixed one. A
balanced transport gives all three the same distribution, and so invents Jurkat cells in
the 293T batch.
"""

import matplotlib.pyplot as plt

from skuot import BatchAligner, SinkhornUOT
from skuot.datasets import fetch_cell_lines

cells = fetch_cell_lines()
X, batch = cells.data, cells.batch
results = {
    "As measured": X,
    "BatchAligner()": BatchAligner().fit_transform(X, batch),
    "With a balanced transport": BatchAligner(SinkhornUOT()).fit_transform(X, batch),
}

figure, axes = plt.subplots(
    2, 3, figsize=(11, 6), sharex=True, sharey=True, layout="constrained"
)
groupings = {"Batch": batch, "Cell type": cells.cell_type}
colours = {"jurkat": "C0", "t293": "C1", "half": "C2"}
for row, (grouping, labels) in zip(axes, groupings.items(), strict=True):
    for axis, points in zip(row, results.values(), strict=True):
        axis.scatter(*points[:, :2].T, 3, [colours[label] for label in labels])
        axis.set(xticks=[], yticks=[])
    keys = [plt.Line2D([], [], c=colours[k], label=k) for k in sorted(set(labels))]
    row[0].legend(handles=keys, title=grouping)
for axis, title in zip(axes[0], results, strict=True):
    axis.set_title(title)
figure.supxlabel("First principal component")
figure.supylabel("Second principal component")
plt.show()
