"""How functions are compiled, and cached between processes."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from importlib import import_module
from types import FunctionType
from typing import Any

from numba import njit
from numba.extending import register_jitable

from skuot.pairwise._numba import keep_on_disk

_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    # Neither is of use here, and both slow the first fit.
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
# These give kernels their instructions and constants.
_ALWAYS = [f"skuot.pairwise.{name}" for name in ("compiler", "simd", "tiles")]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call. It releases the GIL."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(compiled, partial(_digest, function))
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call, which is quicker to compile."""
    return register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function)


def _digest(function: Callable[..., Any]) -> str:
    """Numba's cache sees only a kernel's file, so an upgrade would run old callees."""
    modules: Any = map(import_module, sorted({*_ALWAYS, *_modules(function, set())}))
    # Loaders read from a zip archive too.
    sources = (module.__loader__.get_data(module.__file__) for module in modules)
    return sha256(b"".join(sources)).hexdigest()


def _modules(function: Any, seen: set[Any]) -> set[str]:
    """That of a function, and those of all that it calls by name."""
    seen.add(function)
    modules = {function.__globals__["__name__"]}
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        callee = getattr(callee, "py_func", callee)
        if isinstance(callee, FunctionType) and callee not in seen:
            modules |= _modules(callee, seen)
    return modules
