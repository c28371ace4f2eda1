"""Searches and transforms on a real cluster on the loopback interface."""

import os
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import GridSearchCV

from skuot import InverseOTCV, SemiDualUOT, SemiDualUOTCV, SinkhornUOT
from skuot.datasets import make_transport
from skuot.distributed import dask_backend, transform_blocks
from skuot.model_selection import DomainKFold

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

DATA = make_transport(120, 2, n_target=90, random_state=0)
X, DOMAIN = np.r_[DATA.source, DATA.target], np.repeat([1, -1], [120, 90])


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **settings) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def test_a_search_survives_the_death_of_a_worker(client, tmp_path):
    parent, marker = os.getpid(), str(tmp_path / "died")

    class Doomed(SemiDualUOT):
        def _solve(self, *args):
            if (
                os.getpid() != parent
                and self.strong_convexity == 0.5
                and not Path(marker).exists()
            ):
                Path(marker).touch()
                os._exit(1)
            return super()._solve(*args)

    def scores(model, **options):
        grid = {"strong_convexity": [0.2, 0.5], "epsilon": [0.0, 0.1]}
        search = GridSearchCV(
            model, grid, cv=DomainKFold(3), error_score="raise", **options
        )
        with config_context(enable_metadata_routing=True):
            return search.fit(X, sample_domain=DOMAIN).cv_results_["mean_test_score"]

    with joblib.parallel_config(dask_backend(scatter=[X])):
        remote = scores(Doomed(), n_jobs=-1)
    assert Path(marker).exists()
    assert_allclose(remote, scores(SemiDualUOT()), rtol=1e-9)


def test_a_task_that_keeps_killing_its_worker_raises():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(**settings) as cluster,
        cluster.get_client() as own,
        joblib.parallel_config(dask_backend(client=own)),
        pytest.raises(distributed.KilledWorker),
    ):
        joblib.Parallel(2, timeout=60)([joblib.delayed(os._exit)(1)])


def test_a_cv_estimator_gives_the_local_result(client, rng):
    x = rng.normal(size=(150, 2))
    y = x + rng.normal(size=(150, 2))

    def tasks_run():
        return sum(
            client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        )

    client.wait_for_workers(2)
    before = tasks_run()
    with joblib.parallel_config("dask"):
        remote = InverseOTCV(n_jobs=-1).fit(x, y)
    assert tasks_run() > before
    assert_allclose(remote.coef_, InverseOTCV().fit(x, y).coef_, atol=1e-9)

    search = SemiDualUOTCV(models=["max-affine"], cv=2)
    before, expected = tasks_run(), search.fit(x, y).transform(x)
    with joblib.parallel_config("dask"):
        search.set_params(n_jobs=-1).fit(x, y)
    assert tasks_run() > before
    assert_allclose(search.transform(x), expected, atol=1e-6)


def test_an_array_is_moved_lazily_by_blocks(client):
    model = SinkhornUOT().fit(DATA.source, DATA.target)
    huge = transform_blocks(model, da.zeros((10**10, 2), chunks=(10**7, 2)))
    assert huge.shape == (10**10, 2)
    blocks = da.from_array(X, chunks=((100, 0, 110), (1, 1)))
    moved = transform_blocks(model, blocks)
    assert moved.chunks == ((100, 0, 110), (2,))
    assert_allclose(moved.compute(), model.transform(X))
    assert_allclose(
        transform_blocks(model, blocks, method="potential").compute(),
        model.potential(X),
    )
    with pytest.raises(ValueError, match="features"):
        transform_blocks(model, blocks[:, :1])


def test_a_frame_keeps_its_index_and_names(client):
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(210) + 7)
    with config_context(enable_metadata_routing=True):
        model = SemiDualUOT().fit(frame, sample_domain=DOMAIN)
    parts = dd.from_pandas(frame, npartitions=3)
    moved = transform_blocks(model, parts, sample_domain=1).compute()
    expected = model.set_output(transform="pandas").transform(frame, sample_domain=1)
    pd.testing.assert_frame_equal(moved, expected)
    assert transform_blocks(model, parts, method="mass").sum().compute() == 210
    with pytest.raises(ValueError, match="sample_domain"):
        transform_blocks(model, parts)
