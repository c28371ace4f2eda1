"""What must hold in processes that are started, stopped or installed unusually."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skuot

THREADED_SEARCH = """
import os, signal, time
import joblib, numpy as np
from sklearn.model_selection import GridSearchCV
from skuot import SemiDualUOT

X, y = np.random.default_rng(0).normal(size=(2, 150, 6))
grid = {"strong_convexity": [0.2, 0.3, 0.4, 0.5]}
with joblib.parallel_config("threading"):
    GridSearchCV(SemiDualUOT(qp_solver="osqp"), grid, n_jobs=4).fit(X, y)
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
except KeyboardInterrupt:
    print("heard")
"""
LATE_THREAD = """
import threading
import numpy as np
from skuot import SinkhornUOT

def fit():
    threading.main_thread().join()
    X = np.random.default_rng(0).normal(size=(1500, 2))
    print(SinkhornUOT().fit(X, X + 3).transform([[0, 0]]).round().sum())

threading.Thread(target=fit).start()
"""
KERNEL = """
import numpy as np, skuot
from skuot.pairwise.products import inner
print(inner(np.ones((1, 3)), np.ones((1, 3))).item(), ".zip" in skuot.__file__)
"""


def run(script, folder=None, **environment):
    command, settings = [sys.executable, "-c", script], os.environ | environment
    return subprocess.check_output(command, env=settings, cwd=folder, text=True).split()


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_is_heard_after_osqp_ran_in_threads():
    assert run(THREADED_SEARCH) == ["heard"]


def test_a_thread_may_fit_after_the_main_one_has_ended():
    assert run(LATE_THREAD, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2") == ["6.0"]


def test_kernels_compile_from_a_zip_archive(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(skuot.__file__).parent, tmp_path / "tree/skuot", ignore=ignored
    )
    archive = shutil.make_archive(tmp_path / "code", "zip", tmp_path / "tree")
    found = run(KERNEL, tmp_path, PYTHONPATH=archive, XDG_CACHE_HOME=str(tmp_path))
    assert found == ["3.0", "True"]


def test_a_change_to_numbas_cache_classes_only_loses_the_cache():
    rename = "import numba.core.caching as c; del c.Cache._index_key"
    assert run(rename + KERNEL)[0] == "3.0"
