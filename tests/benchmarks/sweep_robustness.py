"""Fit generated problems, and count the ways in which they end.

From the repository's root: python -m tests.benchmarks.sweep_robustness

A refusal, a ConvergenceWarning, or the error of an exact solver that gives up is an
honest ending. A NaN, a crash, a hang, a stray warning, or an optimality error with no
warning is a failure, and sets the exit code.
With --limits it checks Ctrl-C and oversized problems instead.
"""

import argparse
import os
import resource
import signal
import sys
import threading
import time
import traceback
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from skuot.solvers.qp.program import ProgramError
from tests.benchmarks.extremes import PROBLEMS
from tests.benchmarks.isolation import isolated
from tests.catalogue import ENTRIES

HONEST = {"solved", "refused", "warned", "gave up"}
LARGEST_ERROR = 1e-3
MEMORY_CAP = 2**30


def pose(entry, seed):
    """An estimator, X, y and the keywords of its fit."""
    model = entry.new()
    return model, *PROBLEMS[entry.family][0](model, np.random.default_rng(seed))


def is_refusal(error):
    """Whether the package, or scikit-learn's validation, raised it on purpose."""
    origin = traceback.extract_tb(error.__traceback__)[-1]
    ours = any(
        f"{os.sep}{name}{os.sep}" in origin.filename for name in ("skuot", "sklearn")
    )
    return type(error) is ValueError and ours and origin.line.startswith("raise")


def attempt(entry, seed):
    """Yield how one problem ends, and why."""
    model, X, y, keywords = pose(entry, seed)
    outcome, error = None, 0.0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(X, y, **keywords)
            error = PROBLEMS[entry.family][1](model, X, y, **keywords)
            for name, call in entry.family.calls(model, X, y).items():
                try:
                    if not np.isfinite(call()).all():
                        outcome = "not finite", name
                except ValueError as problem:
                    if not is_refusal(problem):
                        raise
        except ProgramError as problem:
            outcome = "gave up", repr(problem)
        except Exception as problem:
            outcome = "refused" if is_refusal(problem) else "crash", repr(problem)
    said = {warning.category: str(warning.message) for warning in caught}
    if RuntimeWarning in said and not (outcome and outcome[0] not in HONEST):
        outcome = "stray warning", said[RuntimeWarning]
    if not outcome and ConvergenceWarning in said:
        outcome = "warned", said[ConvergenceWarning]
    if not outcome and not error <= LARGEST_ERROR:
        outcome = "silent", f"optimality error {error:.1e}"
    yield outcome or ("solved", "")


def run(entries, seeds, limit, quiet):
    outcomes = []
    for seed in seeds:
        if (entry := ENTRIES[seed % len(ENTRIES)]) not in entries:
            continue
        try:
            [(outcome, reason)] = isolated(partial(attempt, entry, seed), limit)
        except TimeoutError:
            outcome, reason = "hang", f"over {limit} s"
        except ChildProcessError as error:
            outcome, reason = "crash", error
        if outcome not in quiet:
            print(seed, entry.name, outcome, str(reason)[:150], flush=True)
        outcomes.append((entry.name, outcome))
    table = pd.DataFrame(outcomes, columns=["entry", "outcome"])
    print(pd.crosstab(table.entry, table.outcome, margins=True).to_string())
    return set(table.outcome) <= HONEST


def interrupt(entry, delay):
    """Yield how long a fit of thirty times the usual size takes to obey Ctrl-C."""
    data, model = entry.draw(30 * entry.usual, 30, 0), entry.new()
    threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
    due = time.perf_counter() + delay
    try:
        while True:
            model.fit(*data)
    except KeyboardInterrupt:
        yield time.perf_counter() - due


def oversize(entry):
    """Yield the refusal of a million rows, and its time, under a memory cap."""
    data, start = entry.draw(10**6, 2, 0), time.perf_counter()
    with open("/proc/self/statm") as status:
        cap = int(status.read().split()[0]) * resource.getpagesize() + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        entry.new().fit(*data)
    except ValueError as error:
        yield f"refused in {time.perf_counter() - start:.1f} s: {error}"


def check_limits(entries, limit, wait):
    delays = []
    for entry in entries:
        [delay] = isolated(partial(interrupt, entry, wait), wait + limit)
        print(f"{entry.name}: Ctrl-C took {delay:.2f} s", flush=True)
        delays.append(delay)
        if entry.exact:
            [refusal] = isolated(partial(oversize, entry), limit)
            print(f"{entry.name}: {refusal}", flush=True)
    return max(delays) < 5


def compile_kernels(entries):
    """Here, or every child would load them again."""
    for entry in entries:
        data = entry.draw(150, 2, 0)
        entry.results(entry.new().fit(*data), data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=[e.name for e in ENTRIES])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 2000])
    parser.add_argument("--limit", type=float, default=60, help="seconds a problem")
    parser.add_argument("--quiet", nargs="+", default=["solved", "refused"])
    parser.add_argument("--limits", action="store_true")
    parser.add_argument("--wait", type=float, default=2, help="seconds before Ctrl-C")
    arguments = parser.parse_args()
    chosen = [entry for entry in ENTRIES if entry.name in arguments.entries]
    compile_kernels(chosen)
    if arguments.limits:
        sys.exit(not check_limits(chosen, arguments.limit, arguments.wait))
    sys.exit(not run(chosen, range(*arguments.seeds), arguments.limit, arguments.quiet))
