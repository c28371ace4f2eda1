"""The true error at the rho that is chosen, over the least on a grid of rho.

Usage: python -m tests.benchmarks.bench_rho seed,seed,... [name parts]

Both GridSearchCV and rho="auto" choose, for the smoothed SemiDualUOT and for the
default SinkhornUOT. Errors are percentages of the target's variance.
"""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold

from skuot import SemiDualUOT, SinkhornUOT
from tests.benchmarks import known_answers as k

N, GRID = 600, np.array([0.03, 0.1, 0.3, 1, 3, 10, np.inf])
PROBLEMS = {
    "clean, shift, d=2": lambda s: k.affine(k.normal(1, 1), N, N, s, 1.0, 0.3),
    "clean, doubled, d=5": lambda s: k.affine(k.normal(*[1] * 5), N, N, s, 2.0, 1.5),
    "clean, clusters, d=2": lambda s: k.generated("clusters", 2, N, s),
    "clean, separable, d=5": lambda s: k.generated("separable", 5, N, s),
    "clean, log-normal, d=1": lambda s: k.pushed(
        k.normal(1), lambda x: np.exp(x / 2), N, N, s
    ),
    "5% far targets, d=3": lambda s: k.contaminated(
        k.generated("clusters", 3, N, s), 0, 0.05
    ),
    "10% far targets, d=6": lambda s: k.contaminated(
        k.generated("separable", 6, N, s), 0, 0.1
    ),
    "10% far sources, d=4": lambda s: k.contaminated(
        k.generated("linear", 4, N, s), 0.1, 0
    ),
    "5% far on both, d=2": lambda s: k.contaminated(
        k.affine(k.normal(1, 1), N, N, s, 1.0, 0.3), 0.05, 0.05, seed=s + 3
    ),
    "2 unequal classes, d=2": lambda s: k.classes([1, 1], [4, 1], 2, N, s),
    "3 unequal classes, d=5": lambda s: k.classes([1, 1, 1], [6, 3, 1], 5, N, s),
    "a missing class, d=10": lambda s: k.classes([1, 1, 1], [1, 1, 0], 10, N, s),
    "5 unequal classes, d=20": lambda s: k.classes(
        [1] * 5, [8, 4, 2, 1, 1], 20, N, s, 10
    ),
}


def spreads(X, Y):
    return np.sqrt(X.var(axis=0).sum() * Y.var(axis=0).sum())


def errors(model, case):
    """The least on the grid, that of the search's choice, and that of "auto"."""
    grid = spreads(case.X, case.Y) * GRID
    cv = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(model, {"rho": grid}, cv=cv, refit=False, error_score="raise")
    chosen = search.fit(case.X, case.Y).best_index_
    *found, auto = (
        case.error(model.set_params(rho=rho).fit(case.X, case.Y).transform(case.new))
        for rho in [*grid, "auto"]
    )
    return min(found), found[chosen], auto


if __name__ == "__main__":
    table = []
    print(" " * 24, "smoothed: least, search, auto; Sinkhorn: the same")
    for name, make in PROBLEMS.items():
        for seed in map(int, sys.argv[1].split(",")):
            if any(part in name for part in sys.argv[2:] or [""]):
                case = make(seed)
                epsilon = 0.01 * spreads(case.new, case.truth)
                models = (
                    SemiDualUOT(0.4, epsilon=epsilon, tol=1e-3),
                    SinkhornUOT(tol=1e-3),
                )
                table.append([errors(model, case) for model in models])
                print(
                    f"{name:<24}",
                    *(f"{e:7.2f}" for e in np.ravel(table[-1])),
                    flush=True,
                )
    regrets = np.array(table)[..., 1:] / np.array(table)[..., :1]
    for label, own in zip(
        ("smoothed", "Sinkhorn"), regrets.transpose(1, 2, 0), strict=True
    ):
        for way, values in zip(("search", "auto"), own, strict=True):
            print(
                f"{label}, {way}: median {np.median(values):.2f}, worst "
                f"{values.max():.1f}, {(values > 2).sum()} of {len(values)} above 2"
            )
