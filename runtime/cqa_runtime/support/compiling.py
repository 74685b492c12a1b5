"""Numba's compiler, with its cache wherever there is a place for one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from cqa_runtime.support.console import log


class _QuickCache(FunctionCache):
    """Numba's own cache readies the whole compiler before it loads anything, and imports SciPy to do so.

    Saved code that works on numbers and arrays needs only Numba's runtime.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `njit(cache=True, ...)`, which fails where neither the package nor the home folder is writable."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled: Any = numba.njit(**options)(function)
        try:
            if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
                compiled._cache = _QuickCache(function)
        except RuntimeError:
            _say_that_nothing_is_cached()
        return compiled

    return compile_lazily


@cache
def _say_that_nothing_is_cached() -> None:
    log.warning(
        "Compiled code cannot be saved here, so each start compiles it. Set NUMBA_CACHE_DIR to a folder for it."
    )
