"""The private names of Numba that skuot uses. No other module imports any."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any


def item_pointer(*arguments: Any) -> Any:
    """The address of an array's entry, for generated code."""
    from numba.core.cgutils import get_item_pointer

    return get_item_pointer(*arguments)


def keep_on_disk(compiled: Any, digest: Callable[[], str]) -> None:
    """Cache a kernel between processes, for as long as its ``digest`` is the same.

    If no folder is writable, or Numba has changed, each process compiles for itself.
    """
    with suppress(RuntimeError, ImportError, AttributeError):
        store = _cache_class()(compiled.py_func)
        store.digest, compiled._cache = digest, store


@cache
def _cache_class() -> Any:
    from numba.core.caching import FunctionCache

    own_key, own_load = FunctionCache._index_key, FunctionCache.load_overload

    class Cache(FunctionCache):
        def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
            return *own_key(self, *arguments), self.digest()

        def load_overload(self, *arguments: Any) -> Any:
            try:
                return own_load(self, *arguments)
            except Exception:  # Unpickling a damaged file can raise anything.
                self.flush()
                return None

    return Cache
