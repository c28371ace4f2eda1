"""
Who marries whom
================

The affinity between the traits of 1,158 Dutch couples: by maximum likelihood, as in
Dupuy and Galichon (2014), and as an ℓ1 penalty thins it out.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import InverseOT, InverseOTCV
from skuot.datasets import fetch_marriage
from skuot.plotting import AffinityDisplay, PathDisplay

data = fetch_marriage()
X, y = ((side - side.mean()) / side.std() for side in (data.husbands, data.wives))
full, sparse = InverseOT(alpha=0).fit(X, y), InverseOT().fit(X, y)
print(sparse.summary(refit=True))

# %%
# Like attracts like, above all in education. Dots mark what is significant at 5%.
figure, axes = plt.subplots(1, 2, figsize=(11, 5.2), sharey=True, layout="constrained")
for axis, model in zip(axes, (full, sparse), strict=True):
    AffinityDisplay.from_estimator(model, ax=axis, limit=0.3, colorbar=model is sparse)
    axis.set(xlabel="wife", title=f"alpha = {model.alpha_:.2g}")
axes[0].set_ylabel("husband")

# %%
# Cross-validation picks a weaker penalty than ``"auto"``: it aims to predict, and not
# to select. The saliency splits the affinity into independent indices of attraction.
figure, (left, middle, right) = plt.subplots(
    1, 3, figsize=(13, 4.4), width_ratios=[3, 2, 2], layout="constrained"
)
PathDisplay.from_estimator(InverseOTCV().fit(X, y), X, y, ax=left, n_named=5)
left.set_title("The path, and the cross-validated alpha")
saliency = full.saliency()
middle.bar(range(1, 11), 100 * saliency.shares)
middle.set(xlabel="index", ylabel="% of the affinity", title="No one index explains it")
for shift, side, loadings in (
    (-0.2, "husband", saliency.source_loadings),
    (0.2, "wife", saliency.target_loadings),
):
    right.barh(np.arange(10) + shift, loadings[0], 0.4, label=side)
right.set(yticks=range(10), yticklabels=X.columns, title="The first is education")
right.invert_yaxis()
right.legend()
print(full.rank_test())
plt.show()
