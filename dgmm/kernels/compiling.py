"""How kernels are compiled and where the machine code is kept."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

# Kernels allocate nothing, so reference counts (_nrt) would only slow their calls.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls, caching it on disk where that is possible."""
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package nor the user's cache folder is writable.
        return numba.njit(**_OPTIONS)(function)
    save = compiled._cache.save_overload

    def save_alone(*arguments: Any) -> None:
        """Workers that start cold together could give two signatures the same file."""
        from filelock import FileLock

        with suppress(OSError), FileLock(f"{compiled.stats.cache_path}/kernels.lock", timeout=10):
            save(*arguments)

    compiled._cache.save_overload = save_alone
    # Stored code needs none of the compiler, which the usual loader spends 0.3 s importing.
    compiled._cache.load_overload = compiled._cache._load_overload
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a loop that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
