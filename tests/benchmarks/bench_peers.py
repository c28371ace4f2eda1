"""Balanced SinkhornUOT fits beside the streaming and compiled peers.

Usage: {cpu,cuda} n d,d,... share,share,... limit peer [peer ...]

Epsilon is ``share`` of the mean cost. Each solver is timed, once compiled, to the
same marginal error, measured in float64 from its target potential. Peers work in
float32, and get the least number of iterations (to 10%) that reaches it. One that
has not by ``limit`` times skuot's time is marked ">".
"""

import itertools
import sys
import time
import warnings
from functools import partial

import numpy as np
from problems import mean_cost, mixtures
from timing import best_time

from skuot import SinkhornUOT
from skuot.pairwise import Sweeper

ERROR = 1e-3


def ott(X, Y, epsilon, device, iterations, batch=None, lse=True, speedup=None):
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear import acceleration, sinkhorn

    # OTT 0.6 batches through a predicate that recent JAX has dropped.
    vars(jax.interpreters.batching).setdefault("is_vmappable", None)
    options = {
        None: {},
        "momentum": {"momentum": acceleration.Momentum(start=20, inner_iterations=5)},
        "anderson": {"anderson": acceleration.AndersonAcceleration(memory=5)},
    }[speedup]
    inner = min(iterations, 5)
    solver = sinkhorn.Sinkhorn(
        lse, 0.9 * ERROR, inner_iterations=inner, max_iterations=iterations, **options
    )

    def solve(x, y):
        cloud = PointCloud(x, y, epsilon=2 * epsilon, batch_size=batch)
        return solver(LinearProblem(cloud)).g / 2

    jax.config.update("jax_default_matmul_precision", "highest")
    x, y = (jax.numpy.asarray(points, "float32") for points in (X, Y))
    compiled = jax.jit(solve).lower(x, y).compile()
    return lambda: np.asarray(compiled(x, y))


def pot_lazy(X, Y, epsilon, device, iterations):
    import ot

    options = {"reg": 2 * epsilon, "lazy": True, "max_iter": iterations, "tol": ERROR}
    return lambda: epsilon * ot.solve_sample(X, Y, **options).potentials[1]


def tensors(X, Y, device):
    import torch

    x, y = (torch.tensor(p, dtype=torch.float32, device=device) for p in (X, Y))
    return x, y, torch.full_like(x[:, 0], 1 / len(x))


def geomloss(X, Y, epsilon, device, iterations):
    from geomloss import SamplesLoss

    # It has no stopping rule: the annealing's ratio sets the number of iterations.
    x, y, _ = tensors(X, Y, device)
    diameter = 2 * np.sqrt(2 * mean_cost(X, Y))
    loss = SamplesLoss(
        blur=epsilon**0.5,
        diameter=diameter,
        scaling=(epsilon**0.5 / diameter) ** (1 / iterations),
        debias=False,
        potentials=True,
        backend="online",
    )
    loss(x[:100], y[:100])
    return lambda: loss(x, y)[1].cpu().numpy().ravel()


def flash(X, Y, epsilon, device, iterations, tf32=True):
    from flash_sinkhorn.kernels import sinkhorn_flashstyle_alternating

    x, y, a = tensors(X, Y, device)
    options = {"eps": epsilon, "cost_scale": 0.5, "allow_tf32": tf32}
    solve = partial(sinkhorn_flashstyle_alternating, x, y, a, a, **options)
    solve(n_iters=1)[1].cpu()
    return lambda: solve(n_iters=iterations)[1].cpu().numpy()


PEERS = {
    "ott-log": ott,
    "ott-kernel": partial(ott, lse=False),
    "ott-momentum": partial(ott, speedup="momentum"),
    "ott-kernel-momentum": partial(ott, lse=False, speedup="momentum"),
    "ott-anderson": partial(ott, speedup="anderson"),
    "ott-batched": partial(ott, batch=2000),
    "ott-batched-momentum": partial(ott, batch=2000, speedup="momentum"),
    "pot-lazy": pot_lazy,
    "geomloss": geomloss,
    "flash-tf32": flash,
    "flash-float32": partial(flash, tf32=False),
}


def marginal_error(X, Y, epsilon, potential, device):
    if not np.isfinite(potential).all():
        return np.inf
    bias = (potential - (Y**2).sum(axis=1) / 2) / epsilon
    sweeper = Sweeper(X / epsilon, Y, 1e-12, storage="streamed", device=device)
    sweeper.sweep(bias, np.zeros(len(X)))
    sweeper.sharpen(0.0)
    columns = np.exp(sweeper.sweep(bias, np.zeros(len(X))).log_columns)
    return np.abs(columns - 1 / len(Y)).sum()


def time_peer(peer, X, Y, epsilon, device, limit):
    def attempt(iterations):
        seconds, potential = best_time(peer(X, Y, epsilon, device, iterations), 2, 0.5)
        return seconds, marginal_error(X, Y, epsilon, potential, device)

    failed, enough = 0, 1 if peer is pot_lazy else 5
    while (result := attempt(enough))[1] > ERROR:
        if result[0] > limit or result[1] == np.inf or enough > 20_000:
            return *result, enough
        growth = np.clip(1.1 * limit / result[0], 1.5, 4)
        failed, enough = enough, int(np.ceil(enough * growth))
    # OTT stops by itself.
    while getattr(peer, "func", peer) is not ott and enough - failed > 1 + enough / 10:
        middle = (failed + enough) // 2
        if (trial := attempt(middle))[1] <= ERROR:
            enough, result = middle, trial
        else:
            failed = middle
    return *result, enough


def compare(device, n, d, share, limit, names):
    X, Y = mixtures(n, d)
    X, Y = ((points - X.mean(axis=0)) / mean_cost(X, Y) ** 0.5 for points in (X, Y))
    times = {}
    for tol in (1e-6, ERROR):
        model = SinkhornUOT(share, debias=False, tol=tol, device=device)
        model.fit(*((X, Y) if device == "cuda" else (X[:1000], Y[:1000])))
        time.sleep(0.2)
        times[tol], _ = best_time(partial(model.fit, X, Y), 3, 1.0)
    error = np.abs(model.plan_.sum(axis=0) - 1 / n).sum()
    print(
        f"n={n} d={d} share={share}: skuot {times[ERROR]:.4f}s, error {error:.1e}, "
        f"{model.n_iter_} passes ({times[1e-6]:.4f}s at its default tol)"
    )
    for name in names:
        problem = X, Y, share, device, limit * times[ERROR]
        seconds, error, iterations = time_peer(PEERS[name], *problem)
        if error == np.inf:
            print(f"    {name:<21}gave NaN or infinity")
            continue
        print(
            f"    {name:<21}{seconds:8.3f}s, error {error:.1e}, <= {iterations:<5}"
            f"{'>' if error > ERROR else ' '}{seconds / times[ERROR]:6.1f}x"
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="ot")
    device, n, dimensions, shares, limit, *names = sys.argv[1:]
    for d, share in itertools.product(dimensions.split(","), shares.split(",")):
        compare(device, int(n), int(d), float(share), float(limit), names)
