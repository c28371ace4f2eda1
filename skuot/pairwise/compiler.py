"""How functions are compiled, and cached between processes."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    # Neither is of use here, and both slow the first fit.
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
# These give kernels their instructions and constants.
_ALWAYS = [Path(__file__).with_name(f"{n}.py") for n in ("compiler", "simd", "tiles")]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call. It releases the GIL."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    # Numba raises if no folder is writable. Every process then compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call, which is quicker to compile."""
    return register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function)


class _Cache(FunctionCache):
    """Numba's own sees only a kernel's file, so an upgrade would run old callees."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        files = sorted({*_ALWAYS, *_files(self._py_func, set())})
        digest = sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        return *super()._index_key(signature, codegen), digest


def _files(function: Any, seen: set[Any]) -> set[Path]:
    """The source of a function, and of all that it calls by name."""
    seen.add(function)
    files = {Path(function.__code__.co_filename)}
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        callee = getattr(callee, "py_func", callee)
        if isinstance(callee, FunctionType) and callee not in seen:
            files |= _files(callee, seen)
    return files
