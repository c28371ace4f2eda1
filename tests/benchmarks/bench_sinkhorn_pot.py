"""Whole SinkhornUOT fits beside POT's fastest right method. Usage: n [n ...]

The error is the L1 distance to a plan converged to 1e-9, over its mass. POT runs to
its own threshold, with its cost matrix counted; skuot runs at its default tolerance,
or a tighter one if that is needed to match POT's error. A POT run that outlasts its
time limit counts as right at that time, so a ratio marked ">" is a lower bound.
"""

import itertools
import signal
import sys
import time
import warnings

import numpy as np
import ot
from problems import mean_cost, named_samples
from timing import best_time

from skuot import SinkhornUOT

RIGHT = 1e-3
METHODS = {
    True: ["sinkhorn", "sinkhorn_stabilized", "sinkhorn_log"],
    False: ["sinkhorn", "sinkhorn_translation_invariant", "sinkhorn_stabilized"],
}


def time_out(*_):
    raise TimeoutError


def pot_plan(X, Y, epsilon, rho, method):
    a, cost = np.full(len(X), 1 / len(X)), ot.dist(X, Y)
    options = {"method": method, "numItermax": 10**7}
    if rho == np.inf:
        # Its threshold is on the L2 norm; this is a marginal error of about 1e-6 in L1.
        threshold = 1e-6 / np.sqrt(len(X))
        return ot.sinkhorn(a, a, cost, 2 * epsilon, stopThr=threshold, **options)
    return ot.sinkhorn_unbalanced(a, a, cost, 2 * epsilon, 2 * rho, **options)


def distance(plan, reference):
    return np.abs(plan - reference).sum() / reference.sum()


def fastest_pot(X, Y, epsilon, rho, reference, limit):
    best = (limit, np.inf, "time limit")
    broken = 0
    for rank, method in enumerate(METHODS[rho == np.inf]):
        # The last repeats the first's iterations at a higher price: it is a rescue.
        if rank == 2 and not broken:
            break
        for _ in range(3):
            start = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, best[0])
            try:
                plan = pot_plan(X, Y, epsilon, rho, method)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except TimeoutError:
                break
            seconds, error = time.perf_counter() - start, distance(plan, reference)
            if error < RIGHT:
                best = (seconds, error, method)
            broken += not error < RIGHT
            if not error < RIGHT or seconds > 0.3:
                break
    return best


def compare(X, Y, share, balanced):
    epsilon = share * mean_cost(X, Y)
    rho = np.inf if balanced else mean_cost(X, Y)

    def fit(tol):
        return SinkhornUOT(epsilon, rho=rho, debias=False, tol=tol).fit(X, Y)

    reference = fit(1e-9).plan_.toarray()
    time.sleep(0.2)  # Let BLAS's threads stop spinning.
    ours, model = best_time(lambda: fit(1e-6), repeats=5, budget=0.5)
    limit = max(min(400 * ours, 6.0), 80 * ours)
    theirs, their_error, method = fastest_pot(X, Y, epsilon, rho, reference, limit)
    for tol in (5e-7, 1e-7, 1e-8, None):
        error = distance(model.plan_.toarray(), reference)
        if error <= their_error or tol is None:
            break
        time.sleep(0.2)
        ours, model = best_time(lambda tol=tol: fit(tol), repeats=5, budget=0.5)
    print(
        f"{share:<6} {'balanced' if balanced else 'rho=cost'} "
        f"{ours:8.4f}s {error:.0e} | "
        f"{theirs:7.3f}s {their_error:<6.0e} {method:<31}"
        f"{'>' if their_error == np.inf else ' '}{theirs / ours:6.1f}x",
        flush=True,
    )
    return theirs / ours


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    np.seterr(all="ignore")
    signal.signal(signal.SIGALRM, time_out)
    for n in map(int, sys.argv[1:] or (100, 1000, 5000)):
        ratios = []
        for name, X, Y in named_samples(n):
            print(f"n={n}, {name}")
            cells = itertools.product((0.05, 0.01, 0.002), (True, False))
            ratios += [compare(X, Y, *cell) for cell in cells]
        mean = np.exp(np.log(ratios).mean())
        print(f"n={n}: geometric mean {mean:.1f}x, least {min(ratios):.2f}x\n")
