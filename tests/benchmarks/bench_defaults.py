"""Each default map beside the trivial ones, on problems with an answer to judge by.

Usage: python -m tests.benchmarks.bench_defaults {development,held-out} [name parts]

The error is a percentage of the target's variance, or, on real data, the energy
distance. Real data need SKUOT_DATA. "!" marks a miss of 1.2 times the best baseline's
error, plus 1%. The exact model is skipped where it would take minutes.
"""

import sys
from functools import partial
from time import perf_counter

import numpy as np
from scipy.stats import gmean

from skuot import SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from tests.benchmarks import known_answers as k

DEVELOPMENT = {
    "identity, d=1": lambda: k.affine(k.normal(1), 500, 500, 0),
    "identity, d=50": lambda: k.affine(k.normal(*[1] * 50), 1000, 1000, 0),
    "12 sources, d=10": lambda: k.affine(k.normal(*[1] * 10), 12, 500, 0),
    "15 targets, d=10": lambda: k.affine(k.normal(*[1] * 10), 500, 15, 0, shift=1.0),
    "one-hot, 15 sources": lambda: k.affine(k.one_hot(20), 15, 500, 0),
    "spreads 10:1": lambda: k.affine(k.normal(10, 1), 1000, 1000, 0, shift=2.0),
    "linear, d=30": lambda: k.generated("linear", 30, 200, 0),
    "ill-conditioned, d=10": lambda: k.affine(
        k.normal(*np.geomspace(1, 1e-2, 10)), 500, 500, 0, k.stretch(10, 10, 0)
    ),
    "wide, 295 x 157 x 800": lambda: k.affine(
        k.factors(800, 10), 295, 157, 0, 1.3, 0.2
    ),
    "a target at 9999, d=1": lambda: k.spoilt(
        k.affine(k.normal(1), 500, 500, 1), target=[9999]
    ),
    "1e5 on both sides, d=2": lambda: k.spoilt(
        k.generated("clusters", 2, 500, 1), [1e5], [1e5]
    ),
    "3% at 999, d=5": lambda: k.spoilt(
        k.generated("separable", 5, 500, 1), target=[999] * 15
    ),
    "log-normal, d=1": lambda: k.pushed(
        k.normal(1), lambda x: np.exp(x / 2), 500, 500, 0
    ),
    "clusters, d=2": lambda: k.generated("clusters", 2, 1000, 0),
    "clusters, d=10": lambda: k.generated("clusters", 10, 1000, 0),
    "clusters, d=200": lambda: k.generated("clusters", 200, 1000, 0),
    "separable, d=10": lambda: k.generated("separable", 10, 1000, 0),
    "separable, d=30": lambda: k.generated("separable", 30, 1000, 0),
    "cone, d=6": lambda: k.generated("cone", 6, 400, 0),
    "W2 benchmark, d=16": lambda: k.wasserstein_benchmark(16, 1000, 5000),
    "blood, 50 components": partial(k.blood_cells, 1000, 0, 50),
    "blood, 2,000 genes": partial(k.blood_cells, 2000, 0),
    "cytometry": partial(k.cytometry, 1000, 0),
}
# No setting was chosen with these in view.
HELD_OUT = {
    "identity, t(3), d=4": lambda: k.affine(
        lambda rng, n: rng.standard_t(3, (n, 4)), 300, 800, 21
    ),
    "30 a side, d=25": lambda: k.affine(k.normal(*[1] * 25), 30, 30, 22, 0.5, 1.0),
    "counts, d=12": lambda: k.affine(
        lambda rng, n: 1.0 * rng.poisson(np.arange(1, 13), (n, 12)), 400, 250, 23, 2.0
    ),
    "wide, 150 x 400 x 1,500": lambda: k.affine(
        k.factors(1500, 20), 150, 400, 24, 0.8, 0.3
    ),
    "sources at -9999, d=3": lambda: k.spoilt(
        k.generated("clusters", 3, 700, 25), [-9999] * 4
    ),
    "uniform, cubed, d=3": lambda: k.pushed(
        lambda rng, n: rng.uniform(-1, 1, (n, 3)), lambda x: x**3 + x / 5, 800, 600, 26
    ),
    "skewed, arcsinh, d=8": lambda: k.pushed(
        lambda rng, n: rng.lognormal(size=(n, 8)), np.arcsinh, 1000, 1000, 27
    ),
    "clusters, d=20": lambda: k.generated("clusters", 20, 2000, 28),
    "separable, d=4": lambda: k.generated("separable", 4, 300, 29),
    "cone, d=2": lambda: k.generated("cone", 2, 1500, 30),
    "Amazon to Caltech, d=800": partial(k.office, "amazon", "caltech", 600, 31),
    "embryoid, times 0 to 1": lambda: k.embryoid(0, 1, 1000, 32),
}


def best_sinkhorn(case):
    """Lower epsilon by factors of 2, until the error has risen twice."""
    model, errors = SinkhornUOT(debias=False, tol=1e-3, warm_start=True), []
    unit = SinkhornUOT(debias=False, tol=1).fit(case.X, case.Y)._frame.unit
    for epsilon in unit * 2.0 ** -np.arange(2, 12):
        model.set_params(epsilon=epsilon).fit(case.X, case.Y)
        errors.append(case.error(model.transform(case.new)))
        if np.argmin(errors) < len(errors) - 2:
            break
    return min(errors)


def report(name, case):
    """Print a row, and return the error of SemiDualUOTCV() over the best baseline's."""
    X, Y, new = case.X, case.Y, case.new
    moved = new, new - X.mean(axis=0) + Y.mean(axis=0), k.linear_map(X, Y, new)
    baselines = [*map(case.error, moved), best_sinkhorn(case)]
    errors = [case.error(SinkhornUOT().fit(X, Y).transform(new)), np.nan]
    if X.shape[1] <= 50:
        errors[1] = case.error(SemiDualUOT().fit(X, Y).transform(new))
    start = perf_counter()
    search = SemiDualUOTCV().fit(X, Y)
    seconds, own = perf_counter() - start, case.error(search.transform(new))
    # On real data, 1% of the variance is about a shift by a tenth of the spread.
    slack = 1.0
    if case.truth is None:
        slack = 0.01 * np.sqrt(Y.var(axis=0).sum() / 2)
    print(
        f"{name:<26}",
        *(f"{error:9.3g}" for error in (*baselines, *errors, own)),
        "!" if own > 1.2 * min(baselines) + slack else " ",
        f"{search.best_params_['model']:<11}{seconds:5.1f} s",
        flush=True,
    )
    return own / max(min(baselines), 1e-12)


if __name__ == "__main__":
    problems = {"development": DEVELOPMENT, "held-out": HELD_OUT}[sys.argv[1]]
    columns = "still", "shift", "linear", "best eps", "Sinkhorn", "exact", "CV"
    print(" " * 26, *(f"{column:>9}" for column in columns))
    ratios = []
    for name, make in problems.items():
        if any(part in name for part in sys.argv[2:] or [""]):
            ratio = report(name, case := make())
            ratios += [ratio] * (case.truth is not None and not case.linear)
    if ratios:
        print(
            f"Where the true map is not linear, the mean ratio is {gmean(ratios):.2f}."
        )
