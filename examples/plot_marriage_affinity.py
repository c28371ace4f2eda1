"""
Who marries whom
================

The affinity between the traits of 1,158 Dutch couples: by maximum likelihood, as in
Dupuy and Galichon (2014), and as an ℓ1 penalty thins it out.
"""

import matplotlib.pyplot as plt

from skuot import InverseOT, InverseOTCV, inverse_ot_path
from skuot.datasets import fetch_marriage

data = fetch_marriage()
X, y = ((side - side.mean()) / side.std() for side in (data.husbands, data.wives))
full, sparse = InverseOT(alpha=0).fit(X, y), InverseOT().fit(X, y)
print(sparse.summary(refit=True))
print(full.rank_test())

figure, axes = plt.subplots(1, 3, figsize=(14, 4.8), layout="constrained")
for axis, model in zip(axes, (full, sparse), strict=False):
    image = axis.imshow(model.affinity_, cmap="RdBu_r", vmin=-0.4, vmax=0.4)
    axis.set_xticks(range(10), y.columns, rotation=90)
    axis.set_yticks(range(10), X.columns if model is full else [""] * 10)
    axis.set(xlabel="wife", title=f"Affinity at alpha = {model.alpha_:.2g}")
axes[0].set_ylabel("husband")
significant = abs(full.coef_) > 1.96 * full.stderr_
axes[0].plot(*significant.T.nonzero(), "k.", label="significant at 5%")
axes[0].legend(loc="lower left", fontsize=8)
figure.colorbar(image, ax=axes[1], shrink=0.8, extend="max")

alphas, coefs = inverse_ot_path(X, y)
axes[2].semilogx(alphas, -coefs.reshape(len(alphas), -1), linewidth=0.8)
axes[2].axvline(sparse.alpha_, color="k", linestyle="--", label="auto")
axes[2].axvline(InverseOTCV().fit(X, y).alpha_, color="k", linestyle=":", label="CV")
axes[2].set(xlabel="alpha", ylabel="affinity", title="The path")
axes[2].legend()
plt.show()
