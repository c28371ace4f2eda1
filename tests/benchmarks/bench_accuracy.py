"""The error of SemiDualUOTCV() over that of the entropic map with its best epsilon.

Usage: w2 SIZE [d,d,...] | others | outliers | search

"w2" needs the files d2.npz to d64.npz, in the folder w2_benchmark of SKUOT_DATA.
"""

import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy.linalg import sqrtm
from scipy.spatial import KDTree
from scipy.stats import gmean, ortho_group
from sklearn.model_selection import GridSearchCV, KFold

from skuot import SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot.datasets import make_cone_transport, make_transport
from skuot.metrics import map_error


def spreads(X, Y):
    return np.sqrt(X.var(axis=0).sum() * Y.var(axis=0).sum())


def best_sinkhorn(X, Y, error, rho=np.inf, **weights):
    """Lower epsilon by factors of sqrt(2), until the true error has risen twice."""
    model, errors = SinkhornUOT(rho=rho, debias=False, tol=1e-4, warm_start=True), []
    for epsilon in spreads(X, Y) * 2 ** -np.arange(3, 13, 0.5):
        errors.append(error(model.set_params(epsilon=epsilon).fit(X, Y, **weights)))
        if np.argmin(errors) < len(errors) - 2:
            break
    return min(errors)


def compare(name, X, Y, error, baseline, rho=np.inf, **weights):
    start = perf_counter()
    model = SemiDualUOTCV(rho=rho).fit(X, Y, **weights)
    seconds, own = perf_counter() - start, error(model)
    print(
        f"{name:<28} {own:8.3g} {baseline:8.3g}  ratio {own / baseline:.2f}  "
        f"{model.best_params_['model']:<10} {seconds:5.1f} s",
        flush=True,
    )
    return own / baseline


def w2(size, dimensions="2,4,8,16,32,64"):
    ratios = []
    for d in dimensions.split(","):
        data = np.load(Path(os.environ["SKUOT_DATA"], "w2_benchmark", f"d{d}.npz"))
        X, Y = data["source"][: int(size)], data["target"][: int(size)]

        def error(model, data=data):
            return 100 * np.mean(
                (model.transform(data["test"]) - data["test_image"]) ** 2
            )

        ratios.append(compare(f"d={d}", X, Y, error, best_sinkhorn(X, Y, error)))
    print(f"geometric mean {gmean(ratios):.3f}")


def gaussian_matrix(source, target):
    root = sqrtm(source)
    return np.linalg.solve(root, np.linalg.solve(root, sqrtm(root @ target @ root)).T)


def gaussian(d, condition, n=1000):
    """Both covariances have this condition number. The baseline is the linear map."""
    rng, scales = np.random.default_rng(d), np.geomspace(1, condition**-0.5, d)
    S, T = (ortho_group.rvs(d, random_state=rng) * scales for _ in "ST")
    X, Y, new = (rng.normal(size=(n, d)) @ root.T for root in (S, T, S))
    truth = new @ gaussian_matrix(S @ S.T, T @ T.T)
    linear = (new - X.mean(0)) @ gaussian_matrix(np.cov(X.T), np.cov(Y.T)) + Y.mean(0)
    name, baseline = f"Gaussian, d={d}, {condition:.0e}", map_error(truth, linear)
    compare(name, X, Y, lambda m: map_error(truth, m.transform(new)), baseline)


def known(name, make, n, rho=np.inf, **settings):
    data = make(n + 4000, n_target=n, rho=rho, random_state=11, **settings)
    X, new, Y = data.source[:n], data.source[n:], data.target
    weights = {
        "sample_weight": data.source_weight[:n] * (n + 4000) / n,
        "target_weight": data.target_weight,
    }

    def error(model):
        return map_error(data.transport(new), model.transform(new))

    compare(
        name, X, Y, error, best_sinkhorn(X, Y, error, rho, **weights), rho, **weights
    )


def others():
    for d in (3, 10, 30):
        for condition in (1e2, 1e4, 1e6):
            gaussian(d, condition)
    for d in (3, 10, 30):
        known(f"separable, d={d}", make_transport, 1000, n_features=d, kind="separable")
    for norm in ("l1", "l2"):
        known(f"cone, {norm}, rho=5", make_cone_transport, 400, 5.0, norm=norm)
    known(
        "5% outliers, d=3, rho=5", make_transport, 600, 5.0, n_features=3, outliers=0.05
    )


def outliers():
    """The share of new points that land nearer to ignored outliers than to the rest."""
    models = {"exact": SemiDualUOT(), "network": SemiDualUOT(model="network")}
    for name, model in models.items():
        shares = []
        for seed in range(10):
            data = make_transport(500, 3, rho=5.0, outliers=0.05, random_state=seed)
            weights = {
                "sample_weight": data.source_weight,
                "target_weight": data.target_weight,
            }
            model.set_params(rho=5.0).fit(data.source, data.target, **weights)
            images = model.transform(np.random.default_rng(0).normal(size=(10_000, 3)))
            shares.append(np.mean(KDTree(data.target).query(images)[1] >= 475))
        print(f"{name}: mean {np.mean(shares):.3%}, worst {max(shares):.3%}")


def search():
    """On one grid: the time of GridSearchCV, and the error of its pick, over ours."""
    speeds, errors = [], []
    for kind, d in (("separable", 2), ("clusters", 3), ("linear", 8), ("clusters", 16)):
        data = make_transport(5000, d, kind=kind, n_target=1000, random_state=12)
        X, new, Y = data.source[:1000], data.source[1000:], data.target
        strengths, epsilons = (
            [0.1, 0.25, 0.5],
            spreads(X, Y) * np.geomspace(0.1, 1e-3, 5),
        )
        pieces = {"strong_convexity": strengths, "epsilon": epsilons}
        network = {"strong_convexity": strengths, "model": ["network"]}
        for models, grid in ((["max-affine"], pieces), ("auto", [pieces, network])):
            cv, seconds, misses = KFold(5, shuffle=True, random_state=0), [], []
            for model in (
                SemiDualUOTCV(strengths, epsilons=epsilons, models=models),
                GridSearchCV(SemiDualUOT(), grid, cv=cv),
            ):
                start = perf_counter()
                model.fit(X, Y)
                seconds.append(perf_counter() - start)
                misses.append(map_error(data.transport(new), model.transform(new)))
            speeds.append(seconds[1] / seconds[0])
            errors.append(misses[1] / misses[0])
            print(
                f"{kind}, d={d}, {models}: {seconds[0]:.2f} s, {speeds[-1]:.1f}x; "
                f"errors {misses[0]:.3g} and {misses[1]:.3g}",
                flush=True,
            )
    print(f"geometric means: time {gmean(speeds):.1f}x, error {gmean(errors):.3f}x")


if __name__ == "__main__":
    warm = make_transport(100, random_state=0)
    SemiDualUOTCV().fit(warm.source, warm.target).transform(warm.source)
    {"w2": w2, "others": others, "outliers": outliers, "search": search}[sys.argv[1]](
        *sys.argv[2:]
    )
