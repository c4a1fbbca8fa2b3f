"""Progress bars: only where someone waits, and only once work turns out long."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_PATIENCE_SECONDS = 1.0
_wanted: ContextVar[bool] = ContextVar("progress", default=True)
_announced: set[str] = set()


@contextmanager
def show_progress(wanted: bool) -> Iterator[None]:
    """Allow bars inside this block, or not."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def _watched() -> bool:
    """Whether standard error is a terminal or a notebook's, and this is no worker process."""
    stream = sys.stderr  # None in a program with no console
    shown = stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)
    return shown and _wanted.get() and multiprocessing.parent_process() is None


def announce(remark: str) -> None:
    """Tell someone who waits, once."""
    if remark not in _announced and _watched():
        _announced.add(remark)
        print(remark, file=sys.stderr)


def track(items: Iterable[Item], description: str | None, total: int | None) -> Iterable[Item]:
    """The items, counted on a bar named `description`."""
    in_pool = threading.current_thread() is not threading.main_thread()
    if description is None or in_pool or not _watched():
        return items
    return _with_bar(iter(items), description, total)


def _with_bar(items: Iterator[Item], description: str, total: int | None) -> Iterator[Item]:
    started = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - started > _PATIENCE_SECONDS and done != total:
            break
    else:
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        # tqdm's own watcher and lock would outlive the call, and be inherited by a fork.
        monitor_interval = 0
        _lock = threading.RLock()

    layout = "{desc} |{bar:30}| {percentage:.0f}%, {remaining} left" if total else "{desc}: {n}"
    # Nested bars take turns on one line, since a notebook cannot move its cursor up.
    yield from Bar(
        items,
        description,
        total,
        leave=False,
        miniters=1,
        initial=done,
        position=0,
        bar_format=layout,
    )
