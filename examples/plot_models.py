"""
Which model, and how much it matters
====================================

From the same 1,000 points a side, the network's error grows far more slowly with the
dimension than that of the entropic map, even when the latter's ε is chosen with the
truth. ``SemiDualUOTCV`` finds this out from held-out points alone.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot.datasets import make_transport
from skuot.metrics import map_error

dimensions, errors = [2, 4, 8, 16, 32], {}
for d in dimensions:
    data = make_transport(3000, d, n_target=1000, random_state=0)
    X, new = data.source[:1000], data.source[1000:]
    epsilons = d * np.geomspace(0.005, 0.2, 7)
    candidates = {
        "Sinkhorn, best ε": [
            SinkhornUOT(epsilon, debias=False) for epsilon in epsilons
        ],
        "max-affine, best ε": [SemiDualUOT(epsilon=epsilon) for epsilon in epsilons],
        "radial": [SemiDualUOT(model="radial")],
        "SemiDualUOTCV()": [SemiDualUOTCV()],
    }
    for name, models in candidates.items():
        images = (model.fit(X, data.target).transform(new) for model in models)
        best = min(map_error(data.transport(new), moved) for moved in images)
        errors.setdefault(name, []).append(best)
    print(f"d={d}: chose {candidates['SemiDualUOTCV()'][0].best_params_['model']}")

_, ax = plt.subplots(layout="constrained")
for name, curve in errors.items():
    ax.loglog(dimensions, curve, "o-", label=name)
ax.set_xticks(dimensions, dimensions)
ax.set_xticks([], minor=True)
ax.set(xlabel="dimension", ylabel="unexplained variance of the true map (%)")
ax.legend()
plt.show()
