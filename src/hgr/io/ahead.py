"""The threads that reading uses: one of ours that works ahead, and polars' own."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from hgr.core.threads import thread_count
from hgr.errors import InputError

Item = TypeVar("Item")


@cache
def _first_reader() -> int:
    return os.getpid()


def check_polars_threads() -> None:
    """Refuse to read where polars would wait for ever for threads that a fork left behind."""
    if _first_reader() != os.getpid():
        raise InputError(
            "polars cannot read files in a process that was forked after reading one: read before "
            'forking, or start processes with multiprocessing.get_context("spawn").'
        )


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
