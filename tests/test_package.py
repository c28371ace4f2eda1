"""What importing the package does, and what the manual lists."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skuot

IMPORT = """
import sys, warnings
import numpy, sklearn
from numba.core import event

before = sklearn.get_config(), numpy.geterr()
with event.install_recorder("numba:compile") as compilations:
    import skuot, skuot.datasets, skuot.model_selection, skuot.plotting
assert not compilations.buffer
assert before == (sklearn.get_config(), numpy.geterr())
assert not {"ot", "torch", "matplotlib", "dask"} & sys.modules.keys()
"""


def test_importing_compiles_nothing_and_loads_nothing_optional():
    subprocess.run([sys.executable, "-c", IMPORT], check=True)


def test_the_manual_lists_every_public_name():
    listed = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8").split()
    names = [module.name for module in pkgutil.iter_modules(skuot.__path__, "skuot.")]
    public = {
        f"~{module}.{name}"
        for module in ["skuot", *names]
        for name in getattr(importlib.import_module(module), "__all__", ())
        if module not in ("skuot.pairwise", "skuot._sklearn")
    }
    assert public <= set(listed)


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"sklearn[\w.]*\._|from sklearn\S* import .*\b_", "_sklearn.py"),
        (r"numba\.core", "_numba.py"),
        (r"joblib\._", "distributed.py"),
    ],
)
def test_a_librarys_private_names_are_in_one_module(pattern, home):
    files = Path(skuot.__file__).parent.rglob("*.py")
    assert [f.name for f in files if re.search(pattern, f.read_text("utf-8"))] == [home]
