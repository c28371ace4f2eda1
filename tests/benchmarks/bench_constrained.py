"""SSNB, the smooth semi-dual and the variable-metric scheme: speed and accuracy.

Usage: {pot,iterate,rates}, or scale MODEL d n,n,...
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import ot
from bench_semi_dual import all_pairs_iterate, fit_cone
from problems import mixtures
from sklearn.exceptions import ConvergenceWarning
from timing import best_time, peak_memory

from skuot import SSNB, SemiDualUOT
from skuot.datasets import make_cone_transport, make_transport

MODELS = {
    "ssnb": SSNB(0.3),
    "ssnb-smooth": SSNB(0.3, smoothness=2),
    "smooth": SemiDualUOT(0.3, smoothness=2),
    "lipschitz": SemiDualUOT(0.3, lipschitz=2),
}


def pot():
    X, Y = mixtures(40, 2)
    model = SSNB(0.6, smoothness=1.4).fit(X, Y)
    ours, _ = best_time(partial(model.fit, X, Y), 10)
    theirs, (values, images) = best_time(
        partial(ot.mapping.nearest_brenier_potential_fit, X, Y, its=model.n_iter_), 1
    )
    print(
        f"{model.n_iter_} alternations: {ours:.4f}s against {theirs:.1f}s, "
        f"{theirs / ours:.0f}x; objective {model.history_[-1]:.9f} against "
        f"{ot.emd2([], [], ot.dist(images, Y)) / 2:.9f}"
    )
    new = mixtures(1000, 2)[0]
    predict = ot.mapping.nearest_brenier_potential_predict_bounds
    theirs = best_time(partial(predict, X, values, images, new[:10]), 1)[0] / 10
    for rows in (new, new[:1]):
        ours = best_time(partial(model.transform, rows), 200)[0] / len(rows)
        print(
            f"transform of {len(rows)}, a point: {1e6 * ours:.1f}us against "
            f"{theirs:.3f}s, {theirs / ours:.0f}x"
        )


def iterate():
    warnings.simplefilter("ignore", ConvergenceWarning)
    data = make_cone_transport(200, random_state=1)
    theirs, status = best_time(partial(all_pairs_iterate, data, 0.5), 1)
    print(f"one all-pairs iterate {theirs:.2f}s ({status})")
    for qp_solver in ("auto", "osqp", "clarabel"):
        fit = partial(fit_cone, data, solver="variable-metric", qp_solver=qp_solver)
        first = best_time(partial(fit, max_iter=1), 5)[0]
        whole, model = best_time(fit)
        print(
            f"{qp_solver}: a fit of one iterate {first:.3f}s, {theirs / first:.1f}x; "
            f"of {model.n_iter_}, {whole:.3f}s, {theirs * model.n_iter_ / whole:.1f}x"
        )


def scale(name, d, sizes):
    model, d = MODELS[name], int(d)
    model.fit(*mixtures(60, d))
    for n in map(int, sizes.split(",")):
        X, Y = mixtures(n, d)
        start = time.perf_counter()
        model.fit(X, Y)
        seconds = time.perf_counter() - start
        row = best_time(partial(model.transform, X[:1] + 0.1), 50)[0]
        print(
            f"{name} d={d} n={n}: {seconds:.2f}s, {model.n_iter_} iterations, "
            f"peak {peak_memory():.0f} MB, one row {1e3 * row:.2f} ms"
        )


def rates():
    """The slopes in n of the two terms of the paper's distance to the truth."""
    sizes, seeds = 50 * 2 ** np.arange(5), range(10)
    for d, rho in ((d, rho) for d in (1, 2, 6) for rho in (np.inf, 5.0)):
        errors = [[_errors(n, d, rho, seed) for n in sizes] for seed in seeds]
        means = np.mean(errors, axis=0)
        slopes = np.polyfit(np.log(sizes), np.log(means), 1)[0]
        draws = np.random.default_rng(0).choice(errors, (200, len(errors))).mean(axis=1)
        spread = np.std([np.polyfit(np.log(sizes), np.log(e), 1)[0] for e in draws], 0)
        print(
            f"d={d} rho={rho}: slopes {slopes.round(2)} +- {spread.round(2)}, "
            f"errors from {means[0].round(4)} to {means[-1].round(4)}"
        )


def _errors(n, d, rho, seed):
    """Squared errors of the inverse map, and of the potential less any free shift."""
    draw = partial(make_transport, n_features=d, kind="separable", rho=rho)
    data, x = (
        draw(n, random_state=seed),
        np.random.default_rng(0).normal(size=(2000, d)),
    )
    weights = {"sample_weight": data.source_weight, "target_weight": data.target_weight}
    model = SemiDualUOT(0.5, rho=rho).fit(data.source, data.target, **weights)
    back = ((model.inverse_transform(data.transport(x)) - x) ** 2).sum(axis=1).mean()
    excess = model.potential(x) - data.potential(x)
    return back, excess.var() if rho == np.inf else np.mean(excess**2)


if __name__ == "__main__":
    commands = {"pot": pot, "iterate": iterate, "scale": scale, "rates": rates}
    commands[sys.argv[1]](*sys.argv[2:])
