"""Run serial, GIL-free kernels over ranges of rows on a shared thread pool.

Numba's own threading layers fail after a fork or when entered from two threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from threadpoolctl import ThreadpoolController

# Work is counted in vectorised multiply-adds.
_WORTH_A_THREAD = 8e6
_BETWEEN_INTERRUPTS = 1e10


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits no running threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="skuot")


_controller = cache(ThreadpoolController)


def thread_limit() -> int:
    """The tighter of the limits that joblib and threadpoolctl set on BLAS and OpenMP.

    Each is the most that any library allows, since some packages bring a serial BLAS.
    """
    limits: dict[str, int] = {}
    for library in _controller().lib_controllers:
        api = library.user_api
        limits[api] = max(limits.get(api, 1), library.num_threads)
    return min(limits.values(), default=os.cpu_count() or 1)


def count_workers(n_rows: int, work_per_row: float) -> int:
    """How many threads a job of this size can keep busy."""
    useful = min(int(n_rows * work_per_row / _WORTH_A_THREAD), n_rows)
    return min(useful, thread_limit()) if useful > 1 else 1


def for_row_ranges(
    task: Callable[[int, int, int], object],
    n_rows: int,
    work_per_row: float,
    n_workers: int | None = None,
) -> None:
    """Call ``task(worker, start, stop)`` on ranges that partition the rows.

    No two calls with the same ``worker`` overlap in time, and each is short enough
    for Ctrl-C to be heard.
    """
    workers = n_workers or count_workers(n_rows, work_per_row)
    rounds = 1 + int(n_rows * work_per_row / (workers * _BETWEEN_INTERRUPTS))
    size = max(-(-n_rows // (workers * rounds)), 1)
    for first in range(0, n_rows, size * workers):
        starts = range(first + size, min(first + size * workers, n_rows), size)
        others, own = [], [(0, first, min(first + size, n_rows))]
        for worker, start in enumerate(starts, 1):
            span = worker, start, min(start + size, n_rows)
            try:
                others.append(_pool(os.getpid()).submit(task, *span))
            except RuntimeError:  # Pools take no work once the main thread has ended.
                own.append(span)
        try:
            for span in own:
                task(*span)
        finally:
            if others:
                wait(others)
        for other in others:
            other.result()
