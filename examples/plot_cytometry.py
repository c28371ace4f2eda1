"""
Align two laboratories' cells
=============================

Yale and Stanford measured the same T-cell panel, but their samples hold the cell types
in different proportions. A balanced map must match those proportions, which can carry
cells into another type. An unbalanced one need not. These batches are close to begin
with, so the differences in accuracy are small.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from skuot import SemiDualUOT
from skuot.datasets import fetch_cytometry

data = fetch_cytometry()
spread = np.sqrt(data.target.var(axis=0).sum())
yale, stanford = ((s - s.mean(axis=0)) / spread for s in (data.source, data.target))

# %%
# Tune on a subsample. At ``rho=0.1``, a cell that would move more than about half the
# data's spread mostly stays behind.
rng = np.random.default_rng(0)
grid = {"strong_convexity": [0.2, 0.4, 0.6, 0.8], "epsilon": [0.005, 0.01, 0.02, 0.05]}
search = GridSearchCV(SemiDualUOT(rho=0.1), grid, refit=False)
search.fit(rng.permutation(yale)[:2000], rng.permutation(stanford)[:2000])
print("Chosen:", search.best_params_)

# %%
# Fit on all 53,000 cells, and label Yale's with a classifier trained on Stanford's.
unbalanced = clone(search.estimator).set_params(**search.best_params_)
versions = {
    "Unmapped": yale,
    "Balanced map": clone(unbalanced)
    .set_params(rho=np.inf)
    .fit_transform(yale, stanford),
    "Unbalanced map": unbalanced.fit_transform(yale, stanford),
}
classifier = KNeighborsClassifier(15).fit(stanford, data.target_labels)

figure, axes = plt.subplots(
    1, 3, figsize=(13, 4.6), sharex=True, sharey=True, layout="constrained"
)
shown = [data.feature_names.index(marker) for marker in ("CCR7", "CD45RA")]
for axis, (name, cells) in zip(axes, versions.items(), strict=True):
    wrong = classifier.predict(cells) != data.source_labels
    print(f"{name}: accuracy {1 - wrong.mean():.3f}")
    axis.scatter(*stanford[:, shown].T, s=1, color="0.8", label="Stanford")
    axis.scatter(*cells[~wrong][:, shown].T, s=1, alpha=0.3, label="Yale, right label")
    axis.scatter(
        *cells[wrong][:, shown].T, s=1, color="tab:red", label="Yale, wrong label"
    )
    axis.set(title=f"{name}: accuracy {1 - wrong.mean():.3f}", xlabel="CCR7")
axes[0].set_ylabel("CD45RA")
axes[0].legend(markerscale=6, loc="lower left")
plt.show()
