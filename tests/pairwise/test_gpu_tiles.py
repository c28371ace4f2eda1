"""The GPU kernel's tiles fit each card. Triton compiles for one without having it."""

import os
import subprocess
import sys

import pytest

# The most shared memory of a block, in bytes: T4; RTX 30 and A10; RTX 40 and L4; H100.
CARDS = {75: 65_536, 86: 101_376, 89: 101_376, 90: 232_448}
COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from skuot.pairwise.cuda import _reduce_rows as kernel, _tiling

# Memory is allotted before the slow assembler runs.
CUDABackend.make_cubin = lambda *_: b"none"
arch, room = map(int, sys.argv[1:])
for split, d, width in [(0, 64, 64), (0, 65, 64), (1, 64, 64), (1, 64, 0), (1, 65, 64)]:
    sizes = _tiling(bool(split), d, width, room)
    options = {name: sizes.pop(name) for name in ("num_warps", "num_stages")}
    half, real = ("*fp16", "*fp32") if split else ("*fp64", "*fp64")
    types = [half] * 4 + [real] * 2 + [half] * 2 + ["*fp64"] * 2 + ["i32"]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(sizes)))
    aligned = {(k,): [["tt.divisibility", 16]] for k in range(10)}
    source = ASTSource(kernel, signature, sizes, aligned)
    print(triton.compile(source, GPUTarget("cuda", arch, 32), options).metadata.shared)
"""


@pytest.mark.parametrize(("arch", "room"), CARDS.items())
def test_the_widest_tiles_fit(arch, room, tmp_path):
    pytest.importorskip("torch", reason="needs the cuda extra")
    pytest.importorskip("triton", reason="needs the cuda extra")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE, str(arch), str(room)]
    sizes = subprocess.check_output(command, env=os.environ | settings).split()
    assert len(sizes) == 5
    assert 0 < max(map(int, sizes)) <= room
