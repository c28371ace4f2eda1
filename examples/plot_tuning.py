"""
Tune a map by its score
=======================

Fit a map from a Gaussian to four clusters. A grid search picks the strong convexity λ
and the smoothing ε from held-out points alone. Since the data are generated, the
choice can be checked against the true error.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV

from skuot import SemiDualUOT
from skuot.datasets import make_transport
from skuot.plotting import MapDisplay

data = make_transport(1000, random_state=0)
X, Y = data.source, data.target

grid = {
    "epsilon": [0.01, 0.03, 0.1, 0.3, 1.0],
    "strong_convexity": [0.1, 0.3, 0.5, 1.0],
}
search = GridSearchCV(SemiDualUOT(), grid).fit(X, Y)
best = search.best_estimator_
print(f"Chosen: lambda = {best.strong_convexity}, epsilon = {best.epsilon}")

# %%
# The score never saw the true map, yet it ranks the candidates as the true error does.
new = np.random.default_rng(1).normal(size=(1000, 2))
errors = [
    np.mean((SemiDualUOT(**point).fit(X, Y).transform(new) - data.transport(new)) ** 2)
    for point in search.cv_results_["params"]
]
scores, chosen = search.cv_results_["mean_test_score"], search.best_index_
print(f"Its error is {errors[chosen] / min(errors):.2f} times the best of the grid.")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
MapDisplay.from_estimator(best, new, Y, ax=left)
left.set_title("The chosen map, at new points")
right.scatter(scores, errors, label="a candidate (λ, ε)")
right.scatter(scores[chosen], errors[chosen], marker="*", s=250, label="chosen")
right.set(xlabel="held-out score", ylabel="true squared error", yscale="log")
right.set_title("Higher scores are better maps")
right.legend()
figure.savefig("tuning.png")
print("Saved tuning.png")
