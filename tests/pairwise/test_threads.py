import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from skuot.pairwise import softmax_rows
from skuot.pairwise.threads import count_workers, for_row_ranges


def large_job(seed):
    u = np.random.default_rng(seed).normal(size=(1500, 2))
    return softmax_rows(u, u, np.zeros(len(u)))[0]


@pytest.mark.parametrize("limit", [1, 2])
def test_threadpoolctl_sets_the_limit(limit):
    with threadpool_limits(limit):
        assert count_workers(1000, 1e9) == limit


def test_a_serial_library_is_no_limit(monkeypatch):
    found = [("blas", 1), ("blas", 4), ("openmp", 8)]
    libraries = [SimpleNamespace(user_api=api, num_threads=n) for api, n in found]
    controller = SimpleNamespace(lib_controllers=libraries)
    monkeypatch.setattr("skuot.pairwise.threads._controller", lambda: controller)
    assert count_workers(1000, 1e9) == 4


def test_joblib_sets_the_limit():
    with parallel_config("loky", inner_max_num_threads=1):
        counts = Parallel(2)(delayed(count_workers)(1000, 1e9) for _ in range(2))
    assert counts == [1, 1]


@pytest.mark.parametrize(("n", "workers"), [(0, 1), (1, 3), (10, 3), (1000, 7)])
@pytest.mark.parametrize("work", [1, 3e9])
def test_ranges_partition_the_rows(n, workers, work):
    seen = []
    for_row_ranges(
        lambda _, start, stop: seen.extend(range(start, stop)), n, work, workers
    )
    assert sorted(seen) == list(range(n))


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        for_row_ranges(lambda worker, *_: 1 / (worker - 1), 10, 1, 2)


def test_concurrent_callers():
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(
            list(pool.map(large_job, range(8))), list(map(large_job, range(8)))
        )


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="fork"
)
def test_a_forked_child_gets_its_own_threads():
    expected, context = large_job(0), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: assert_allclose(large_job(0), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_memory_is_linear():
    large_job(0)
    u = np.zeros((10_000, 2))
    tracemalloc.start()
    softmax_rows(u, u, u[:, 0], u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * len(u) ** 2
