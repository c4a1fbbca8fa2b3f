"""Progress bars: silent unless a caller asks for them, and shown only once work turns out long."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_PATIENCE_SECONDS = 0.5
_wanted: ContextVar[bool] = ContextVar("progress", default=False)
_announced: set[str] = set()


@contextmanager
def show_progress(wanted: bool = True) -> Iterator[None]:
    """Draw bars on standard error for long work inside this block."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def _watched() -> bool:
    return _wanted.get() and sys.stderr.isatty()


def announce(remark: str) -> None:
    """Tell someone who waits at a terminal, once, inside `show_progress`."""
    if _watched() and remark not in _announced:
        _announced.add(remark)
        print(remark, file=sys.stderr)


def track(items: Iterable[Item], description: str | None, total: int | None) -> Iterable[Item]:
    """The items, counted on a bar named `description` inside `show_progress`."""
    if description is None or not _watched():
        return items
    return _with_bar(iter(items), description, total)


def _with_bar(items: Iterator[Item], description: str, total: int | None) -> Iterator[Item]:
    started = time.monotonic()
    done = 0
    for item in items:
        yield item
        done += 1
        if time.monotonic() - started > _PATIENCE_SECONDS:
            break
    else:
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, completed=done, description=description)
