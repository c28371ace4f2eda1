import importlib
import sys

import pytest

from skuot.pairwise.compiler import kernel

CALLER = """
from callee import factor
from skuot.pairwise.compiler import kernel

@kernel
def scale(x):
    return factor() * x
"""
CALLEE = """
from skuot.pairwise.compiler import routine

@routine
def factor():
    return {}
"""


def test_the_cache_is_reused_until_a_callee_changes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)
    results = []
    for factor in 2, 2, 3:
        (tmp_path / "callee.py").write_text(CALLEE.format(factor))
        importlib.invalidate_caches()
        scale = importlib.import_module("caller").scale
        results.append((scale(5), len(scale.stats.cache_hits)))
        del sys.modules["caller"], sys.modules["callee"]
    assert results == [(10, 0), (10, 1), (15, 0)]


def test_a_kernel_with_nowhere_to_be_cached_still_runs():
    assert kernel(eval("lambda x: 2 * x"))(4) == 8


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_truncated_cache_is_rebuilt(suffix, kept, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(2))
    results = []
    for damage in True, False, False:
        scale = importlib.import_module("caller").scale
        results.append((scale(5), len(scale.stats.cache_hits)))
        del sys.modules["caller"], sys.modules["callee"]
        if damage:
            (file,) = tmp_path.rglob(f"*.{suffix}")
            file.write_bytes(file.read_bytes()[:kept])
    assert results == [(10, 0), (10, 0), (10, 1)]
