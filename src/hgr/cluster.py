"""Starting a local Dask cluster or joining one that runs, and summing work on it in a tree."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import hgr
from hgr.base.progress import track
from hgr.base.threads import one_thread, thread_count
from hgr.errors import InputError, require

Client = Any  # distributed.Client, which is an optional dependency
Item = TypeVar("Item")
Total = TypeVar("Total")

_CONNECT_SECONDS = 3
_WORKER_SECONDS = 30
_FAN_IN = 4
_LONGEST_TASK = 16
_checked: "WeakKeyDictionary[Client, set[str]]" = WeakKeyDictionary()  # the workers that have hgr


@contextmanager
def connect(
    scheduler: str | None = None, workers: int | None = None, threads: int | None = None
) -> Iterator[Client | None]:
    """A client of the scheduler at an address, or of `workers` new local processes, or None.

    Local workers listen on loopback only, and share the cores unless each is given `threads`.
    """
    if scheduler is None and workers is None:
        yield None
        return
    if scheduler is not None and workers is not None:
        raise InputError("Give --scheduler to join a cluster or --workers to start one, not both.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    distributed = require("distributed", "cluster")
    with ExitStack() as stack:
        if workers is not None:
            cluster = _local_cluster(workers, threads or max(1, thread_count() // workers))
            scheduler = stack.enter_context(cluster).scheduler_address
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
        stack.callback(client.close, timeout=30)
        if workers is not None:
            client.run(_leave_interrupts_to_the_parent)
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise InputError(
                f"The cluster at {scheduler} lost its scheduler, or its workers kept dying, "
                "perhaps for lack of memory."
            ) from error


def check_workers(client: Client) -> None:
    """Refuse a cluster with no worker, where tasks would wait for ever, or without this hgr."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The Dask cluster at {client.scheduler.address} has no workers."
        ) from error

    def version() -> str | None:  # a local function travels whole, and needs no hgr to arrive
        try:
            return str(__import__("hgr").__version__)
        except ImportError:
            return None

    if new := [worker for worker in client.nthreads() if worker not in _checked.get(client, ())]:
        found = {"scheduler": client.run_on_scheduler(version)}
        answers = client.run(version, workers=new, on_error="ignore")  # one may just have died
        found |= {f"worker {address}": answer for address, answer in answers.items()}
        for who, theirs in found.items():
            if theirs != hgr.__version__:
                raise InputError(
                    f"The {who} of the Dask cluster at {client.scheduler.address} has "
                    f"{f'hgr {theirs}' if theirs else 'no hgr'}: install hgr {hgr.__version__} on "
                    "the scheduler and on every worker."
                )
        _checked.setdefault(client, set()).update(answers)


def gather(client: Client, futures: Sequence[Any]) -> list[Any]:
    """The futures' results. The first error ends the wait, and so does a cluster left empty."""
    for _ in _finishing(client, set(futures)):
        pass
    return list(client.gather(futures))


def _finishing(client: Client, pending: set[Any]) -> Iterator[None]:
    """A step for each future that ends well. It leaves the set, so Dask can drop its result."""
    from distributed import wait

    while pending:
        try:
            with client.as_current():
                wait(pending, timeout=1, return_when="FIRST_COMPLETED")
        except TimeoutError:
            check_workers(client)
        for future in [future for future in pending if future.done()]:
            pending.remove(future)
            if future.status != "finished":
                future.result()
            yield


def _leave_interrupts_to_the_parent() -> None:
    """Ctrl-C reaches every process of a group, and each worker would print a traceback."""
    if hasattr(os, "setpgrp"):  # ignoring the signal would not do: polars has its own handler
        os.setpgrp()


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


def _local_cluster(workers: int, threads: int) -> Any:
    import dask
    from distributed import LocalCluster

    # Thread pools are sized as libraries load, before a worker gets its own settings, so they
    # are given by inheritance. Dask's trim threshold makes the system clear fresh pages for
    # every array, and its monitors, which only feed a dashboard, interrupt the work.
    pools = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    quick = {
        "distributed.nanny.pre-spawn-environ": {},
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
    }
    with _environment(dict.fromkeys(pools, str(threads))), dask.config.set(quick):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            silence_logs=logging.CRITICAL,
            # Dask's dashboard would listen on every interface, and workers in this process or a
            # wildcard host would probe a public address.
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )


def sum_on_cluster(
    client: Client, function: Callable[[Item], Total], items: Sequence[Item], description: str
) -> Total:
    """The sum of `function` over the items, in their order. The first error ends it.

    No task depends on data sent from here, so Dask can redo whatever a lost worker held.
    """
    check_workers(client)
    batches = _batches(len(items), sum(client.nthreads().values()))
    leaves: set[Any] = set()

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
        for _ in track(_finishing(client, leaves), description, len(batches)):
            pass
        return cast(Total, gather(client, [root])[0])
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
