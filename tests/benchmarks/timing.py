"""What the benchmarks share."""

import resource
import sys
import time


def best_time(function, repeats=3, budget=2.0):
    """The least time of up to ``repeats`` calls within ``budget`` s, and the result."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_memory():
    """The most memory this process has held, in MB."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
