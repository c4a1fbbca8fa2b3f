"""The one way kernels are compiled."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from hgr.base.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_REORDER = {"reassoc", "contract", "nsz"}


class _Compiling(event.Listener):  # type: ignore[misc]
    """The compiler makes millions of objects, and collecting them takes a sixth of its time."""

    depth, collecting = 0, False  # numba compiles under one lock

    def on_start(self, _: event.Event) -> None:
        if not self.depth:
            announce("Compiling for this machine; only the first run waits for this.")
            self.collecting = gc.isenabled()
            gc.disable()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if not self.depth and self.collecting:
            gc.enable()


event.register("numba:compile", _Compiling())


def _compile(function: Function, **options: Any) -> Function:
    # Kernels release the GIL and run on a thread pool. numba's own `prange` is no faster,
    # kills forked children and aborts under concurrent calls.
    options |= _COMMON
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install with no writable cache folder
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first call and cache on disk.

    The cache follows only the function's own file, so kernels that call each other share one.
    """
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """A `kernel` whose sums may be reordered, so that they vectorise. NaN keeps its meaning."""
    return _compile(function, fastmath=_REORDER)


def subroutine(function: Function, **options: Any) -> Function:
    """A `vector_kernel` that only other kernels may call, which spares much compile time."""
    options |= _COMMON | {"fastmath": _REORDER, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A `subroutine` so short-lived that counting references to its arrays would show."""
    return subroutine(function, forceinline=True)
