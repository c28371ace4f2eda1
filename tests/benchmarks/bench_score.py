"""The true error of the map that GridSearchCV picks, over the best of its grid.

Usage: seed,seed,... [part of the names of the problems to run]
"""

import sys

import numpy as np
import sklearn
from joblib import Parallel, delayed
from sklearn.model_selection import GridSearchCV, KFold

from skuot import SemiDualUOT
from skuot.datasets import make_cone_transport, make_transport

N = 600
PROBLEMS = {
    "linear, d=8": (make_transport, {"kind": "linear", "n_features": 8}),
    "separable, d=2": (make_transport, {"kind": "separable", "n_features": 2}),
    "separable, d=16": (make_transport, {"kind": "separable", "n_features": 16}),
    "clusters, d=2": (make_transport, {"n_features": 2}),
    "clusters, d=10": (make_transport, {"n_features": 10}),
    "cone, d=6, rho=5": (make_cone_transport, {"rho": 5.0}),
    "clusters, d=3, rho=5, 5% outliers": (
        make_transport,
        {"n_features": 3, "rho": 5.0, "outliers": 0.05},
    ),
    "separable, d=6, rho=5, 10% outliers": (
        make_transport,
        {"kind": "separable", "n_features": 6, "rho": 5.0, "outliers": 0.1},
    ),
}


def regret(make, settings, seed):
    sklearn.set_config(enable_metadata_routing=True)
    data = make(N + 4000, n_target=N, random_state=seed, **settings)
    X, new, Y = data.source[:N], data.source[N:], data.target
    weights = {
        "sample_weight": data.source_weight[:N] * (N + 4000) / N,
        "target_weight": data.target_weight,
    }
    unit = np.sqrt(X.var(axis=0).sum() * data.transport(X).var(axis=0).sum())
    grid = {
        "strong_convexity": [0.1, 0.25, 0.5, 1.0],
        "epsilon": unit * np.array([0, 0.003, 0.01, 0.03, 0.1]),
    }
    model = SemiDualUOT(rho=settings.get("rho", np.inf))
    model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    cv = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(model, grid, cv=cv, refit=False, error_score="raise")
    search.fit(X, Y, **weights)
    truth = data.transport(new)
    errors = [
        (
            (model.set_params(**point).fit(X, Y, **weights).transform(new) - truth) ** 2
        ).mean()
        for point in search.cv_results_["params"]
    ]
    return errors[search.best_index_] / min(errors)


if __name__ == "__main__":
    table, seeds = [], [int(seed) for seed in sys.argv[1].split(",")]
    with Parallel(2) as parallel:
        for name, problem in PROBLEMS.items():
            if "".join(sys.argv[2:]) not in name:
                continue
            table.append(parallel(delayed(regret)(*problem, seed) for seed in seeds))
            print(f"{name:<38}", np.round(table[-1], 3), flush=True)
    print(f"mean {np.mean(table):.3f}, worst {np.max(table):.3f}")
