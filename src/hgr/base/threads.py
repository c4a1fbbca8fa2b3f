"""Threads for kernels that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from hgr.base.progress import track
from hgr.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_chosen: int | None = None
_inline: ContextVar[bool] = ContextVar("inline", default=False)


def set_threads(count: int | None) -> None:
    """Set how many threads hgr's kernels use. `None` means every core that the process may use."""
    global _chosen
    if count is not None and count < 1:
        raise InputError(f"The number of threads must be at least 1, not {count}.")
    _chosen = count


def thread_count() -> int:
    """The number of threads in force. It is 1 inside a pool, whose threads have the cores."""
    if _inline.get():
        return 1
    if _chosen is not None:
        return _chosen
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def one_thread() -> Iterator[None]:
    """Start no threads from this one inside the block, as a task on a cluster must not."""
    token = _inline.set(True)
    try:
        yield
    finally:
        _inline.reset(token)


def thread_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    parallel: bool = True,
    progress: str | None = None,
) -> list[Result]:
    """`function` of each item, in order. Keep each call short: Ctrl-C acts between them.

    Pass `parallel=False` for work too small to repay starting threads (about 0.2 ms), and
    `progress` to name the work on a progress bar.
    """
    work = list(items)
    workers = min(thread_count(), len(work)) if parallel else 1
    if workers <= 1:
        return [function(item) for item in track(work, progress, len(work))]
    # A pool per call survives forks and concurrent callers.
    pool = ThreadPoolExecutor(workers, initializer=_inline.set, initargs=(True,))
    try:
        return list(track(pool.map(function, work), progress, len(work)))
    finally:
        pool.shutdown(cancel_futures=True)


def spans(length: int, size: int) -> list[slice]:
    """`range(length)` cut into slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


_blas_owner = threading.Lock()
_blas_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After a threaded call, BLAS's workers spin for a tenth of a second on the kernels' cores.

    The setting belongs to the process, and only the thread that changed it can change it back.
    So the first of several callers owns it, and the others leave it alone.
    """
    if not _blas_owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_owner.release()


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, none of which may be None, each fetched one step early on another thread."""
    if thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as reader:
        following = reader.submit(next, items, None)
        while (item := following.result()) is not None:
            following = reader.submit(next, items, None)
            yield item
