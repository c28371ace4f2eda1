"""Time every public method of every estimator, at three sizes and three dimensions.

From the repository's root: python -m tests.benchmarks.sweep_speed [entry ...]

Methods get a new sample of the fit's size, and "one row" is the first of them on a
single row. Memory is the peak of the process, over what it held before the fit.
"""

import argparse
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import ot
import pandas as pd
import pyfixest

from tests.benchmarks.isolation import isolated
from tests.benchmarks.timing import best_time, peak_memory
from tests.catalogue import ENTRIES, Data

SEED = 2027


def pot_sinkhorn(model, X, y):
    a, cost = np.full(len(X), 1 / len(X)), ot.dist(X, y)
    options = {"reg": 2 * model.epsilon_, "numItermax": 10**6}
    if model.rho == np.inf:
        return ot.sinkhorn(a, a, cost, stopThr=1e-6 / np.sqrt(len(X)), **options)
    return ot.sinkhorn_unbalanced(a, a, cost, reg_m=2 * model.rho, **options)


def pyfixest_poisson(model, X, y):
    features = [f"x{k}" for k in range(X.shape[1] - 2)]
    table = pd.DataFrame(X, columns=["i", "j", *features]).assign(flow=y)
    return pyfixest.fepois(f"flow ~ {' + '.join(features)} | i + j", table, "hetero")


# Other libraries' solvers of the same problem.
PEERS = {
    "sinkhorn": pot_sinkhorn,
    "sinkhorn-kl": pot_sinkhorn,
    "gravity": pyfixest_poisson,
}


def measure(entry, n, d, peers=PEERS):
    """Yield the name and the time of each call, and the memory used so far."""
    train, test = (entry.draw(n, d, SEED + k) for k in range(2))
    before, model = peak_memory(), entry.new()

    def timed(name, call, repeats=3):
        try:
            seconds = best_time(call, repeats, 0.05)[0]
        except ValueError as error:
            seconds = f"refused: {error}"
        return name, seconds, peak_memory() - before

    yield (fit := timed("fit", partial(model.fit, *train)))
    if isinstance(fit[1], str):
        return
    row = Data(test.X[:1], test.y[:1])
    yield timed("one row", partial(entry.predict, model, row), 20)
    for name, call in entry.family.calls(model, *test).items():
        yield timed(name, call)
    if peer := peers.get(entry.name):
        peer(model, *entry.draw(100, 2, 0))
        yield *timed("peer's fit", partial(peer, model, *train))[:2], 0


def sweep(entry, sizes, dimensions, limit):
    """A column for each problem, which ends at a call that outlasts ``limit``."""
    # Compile here, or every child would. A thousand rows reach the float32 kernels.
    for n in {sizes[0], 1000 if entry.usual >= 1000 else sizes[0]}:
        list(measure(entry, n, 2, {}))  # pyfixest's threads do not survive a fork.
    table = {}
    for d in dimensions:
        for n in sizes:
            column, memory = table.setdefault(f"n={n}, d={d}", {}), 0
            with suppress(TimeoutError):
                for name, seconds, used in isolated(
                    partial(measure, entry, n, d), limit
                ):
                    memory, column[name] = max(memory, used), "refused"
                    if isinstance(seconds, str):
                        print(f"n={n}, d={d}, {name} {seconds[:150]}")
                    else:
                        column[name] = f"{float(f'{1000 * seconds:.2g}'):g}"
                    column["MB"] = f"{memory:.0f}"
            if "fit" not in column:
                break
    return pd.DataFrame(table, dtype=object).fillna("-")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=[e.name for e in ENTRIES])
    parser.add_argument("--limit", type=float, default=10, help="seconds a call")
    parser.add_argument("--dimensions", type=int, nargs="+", default=[2, 10, 100])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="pyfixest|ot")
    warnings.filterwarnings("ignore", "The cost is not identified")
    print(
        f"Milliseconds. '-': this call or an earlier one took over {arguments.limit} s."
    )
    for entry in (entry for entry in ENTRIES if entry.name in arguments.entries):
        print(f"\n{entry.name}: {entry.template!r}")
        sizes = entry.usual // 10, entry.usual, 10 * entry.usual
        print(sweep(entry, sizes, arguments.dimensions, arguments.limit).to_string())
