"""Work done where the data lies, and summed in a tree."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar, cast

from hgr.cluster.clients import Client, check_workers
from hgr.core.progress import track
from hgr.core.threads import one_thread

Item = TypeVar("Item")
Total = TypeVar("Total")

_FAN_IN = 4
_LONGEST_TASK = 16


def sum_on_cluster(
    client: Client, function: Callable[[Item], Total], items: Sequence[Item], description: str
) -> Total:
    """The sum of `function` over the items, in their order. The first error ends it.

    No task depends on data sent from here, so Dask can redo whatever a lost worker held.
    """
    from distributed import as_completed

    check_workers(client)
    batches = _batches(len(items), sum(client.nthreads().values()))
    leaves = as_completed(loop=client.loop)

    # Depth first: Dask runs earlier tasks first, so results are summed as soon as they exist.
    def submit(chosen: list[slice]) -> Any:
        if len(chosen) == 1:
            # Inside a partial, Dask does not search the items for its own collections.
            leaf = client.submit(partial(_alone, function, items[chosen[0]]), pure=False)
            leaves.add(leaf)
            return leaf
        size = -(-len(chosen) // _FAN_IN)
        branches = [submit(chosen[start : start + size]) for start in range(0, len(chosen), size)]
        return client.submit(_sum, *branches, pure=False)

    root = submit(batches)
    try:
        for leaf in track(leaves, description, len(batches)):
            if leaf.status != "finished":
                leaf.result()
        return cast(Total, root.result())
    finally:
        leaves.clear()
        root.release()


def _batches(count: int, threads: int) -> list[slice]:
    """Long tasks first, so that few sums travel, and short ones last, so that no worker idles."""
    batches, start = [], 0
    while start < count:
        size = min(max((count - start) // (3 * max(threads, 1)), 1), _LONGEST_TASK)
        batches.append(slice(start, start + size))
        start += size
    return batches


def _alone(function: Callable[[Item], Total], items: Sequence[Item]) -> Total:
    with one_thread():  # the worker's other threads have tasks of their own
        return reduce(add, map(function, items))


def _sum(*totals: Any) -> Any:
    return reduce(add, totals)
