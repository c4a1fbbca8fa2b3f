"""Genotypes split by SNP among Dask workers: one more design under the same solver.

Each worker thread maps the .bed files and sweeps its own stretch of SNPs. In a round it gets a
few vectors of bytes and returns only candidates, which the client then reads from the files
itself. Every shard is the result of a task, so Dask rebuilds those that a lost worker held.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.threads import one_thread, spans
from hgr.cluster import Client, check_workers, gather
from hgr.errors import InputError
from hgr.genome.packed import LEVELS, Bed, PackedDesign
from hgr.genome.screen import Found, Query

_DIRECT_BYTES = 1 << 22  # sending this much takes about as long as one more hop


@dataclass(frozen=True)
class _Shard:
    future: Any  # of a PackedDesign
    worker: str
    columns: Ints  # where its SNPs stand among all


class ShardedDesign(PackedDesign):
    """The workers count, sum and screen all SNPs. Work on chosen SNPs is done here."""

    def __init__(self, design: PackedDesign, client: Client, shards: list[_Shard]) -> None:
        view = design.min_count, design.people, design.snps, design._counts
        super().__init__(design.beds, design.n_people, *view)
        self._client, self._shards = client, shards

    @classmethod
    def of(cls, design: PackedDesign, client: Client) -> Self:
        """Share the SNPs evenly among the workers' threads."""
        check_workers(client)
        threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
        size, shards = max(-(-design.n_columns // len(threads)), 1), []
        for worker, span in zip(threads, spans(design.n_columns, size), strict=False):
            columns = np.arange(span.start, span.stop)
            future = _submit(client, worker, _opener(design, columns))
            shards.append(_Shard(future, worker, columns))
        return cls(design, client, shards)

    def take(self, rows: ArrayLike) -> PackedDesign:
        if (view := super().take(rows)) is self:
            return self
        job = partial(PackedDesign.take, rows=np.arange(self.n_rows)[np.asarray(rows)])
        return ShardedDesign(view, self._client, [self._derive(s, job) for s in self._shards])

    def keep(self, columns: ArrayLike) -> PackedDesign:
        if (view := super().keep(columns)) is self:
            return self
        chosen, shards = np.arange(self.n_columns)[np.asarray(columns)], []
        owners, places = np.empty((2, self.n_columns), np.int64)
        for index, shard in enumerate(self._shards):
            owners[shard.columns], places[shard.columns] = index, np.arange(len(shard.columns))
        owners = owners[chosen]
        for index, shard in enumerate(self._shards):
            if len(mine := np.flatnonzero(owners == index)):
                job = partial(_keep, runs=_as_runs(places[chosen[mine]]))
                shards.append(replace(self._derive(shard, job), columns=mine))
        return ShardedDesign(view, self._client, shards)

    def _count_genotypes(self) -> Ints:
        return self._by_snp(self._ask([_genotype_counts] * len(self._shards)), np.int64)

    def sums(self, vectors: Floats, columns: ArrayLike | None = None, digits: int = 6) -> Floats:
        if columns is not None:
            return super().sums(vectors, columns, digits)
        job = partial(PackedDesign.sums, vectors=vectors, digits=digits)
        sums = self._by_snp(self._ask([job] * len(self._shards)), np.float64, vectors.shape[1])
        return sums.reshape(self.n_columns * LEVELS, vectors.shape[1])

    def screen(self, query: Query) -> Found:
        count = len(self._shards)
        if query.digits.nbytes * count <= _DIRECT_BYTES:
            parts = self._ask([partial(PackedDesign.screen, query=query)] * count)
        else:  # one copy leaves the client, and the workers pass it on
            shared = _submit(self._client, self._shards[0].worker, partial(replace, query))
            parts = self._ask([PackedDesign.screen] * count, shared)
        found = [
            replace(part, columns=shard.columns[part.columns])
            for shard, part in zip(self._shards, parts, strict=True)
        ]
        return Found.best_of(found, query.count)

    def _by_snp(self, parts: list[Array], dtype: type, *shape: int) -> Array:
        out: Array = np.empty((self.n_columns, LEVELS, *shape), dtype)
        for shard, part in zip(self._shards, parts, strict=True):
            first, last = shard.columns[[0, -1]]
            whole = last - first + 1 == len(shard.columns)  # a slice is much faster to fill
            where = slice(first, last + 1) if whole else shard.columns
            out[where] = part.reshape(-1, LEVELS, *shape)
        return out

    def _derive(self, shard: _Shard, job: Callable[[PackedDesign], PackedDesign]) -> _Shard:
        return replace(shard, future=_submit(self._client, shard.worker, job, shard.future))

    def _ask(self, jobs: Sequence[Callable[..., Any]], *shared: Any) -> list[Any]:
        """Each shard's answer to its job. The first error ends the round."""
        pairs = zip(self._shards, jobs, strict=True)
        futures = [_submit(self._client, s.worker, job, s.future, *shared) for s, job in pairs]
        return gather(self._client, futures)


def _submit(client: Client, worker: str, job: Callable[..., Any], *futures: Any) -> Any:
    # Inside a partial, Dask does not search the arguments for its own collections.
    task = partial(_alone, job)
    return client.submit(task, *futures, pure=False, workers=[worker], allow_other_workers=True)


def _alone(job: Callable[..., Any], *arguments: Any) -> Any:
    with one_thread():  # the worker's other threads have shards of their own
        return job(*arguments)


def _opener(design: PackedDesign, columns: Ints) -> Callable[[], PackedDesign]:
    """A small recipe for these SNPs, or their calls if they lie in no .bed file."""
    if any(bed.path is None for bed in design.beds):
        beds, snps = [Bed(design.raw_bytes(columns)).__reduce__()], np.arange(len(columns))
    else:
        beds, snps = [bed.__reduce__() for bed in design.beds], design.snps[columns]
    return partial(_open, beds, design.n_people, design.min_count, design.people, _as_runs(snps))


def _open(beds: list[Any], n_people: int, min_count: int, people: Ints, runs: Ints) -> PackedDesign:
    try:
        opened = [make(*arguments) for make, arguments in beds]
    except OSError as error:
        raise InputError(f"A worker cannot read {error.filename}: {error.strerror}.") from error
    return _keep(PackedDesign(opened, n_people, min_count, people), runs)


def _keep(design: PackedDesign, runs: Ints) -> PackedDesign:
    firsts, lengths = runs
    ends = np.cumsum(lengths)
    return design.keep(np.arange(ends[-1]) + np.repeat(firsts - ends + lengths, lengths))


def _as_runs(positions: Ints) -> Ints:
    """The first position and the length of each run of neighbours: there are few."""
    starts = np.append(0, np.flatnonzero(np.diff(positions) != 1) + 1)
    return np.stack([positions[starts], np.diff(starts, append=len(positions))])


def _genotype_counts(design: PackedDesign) -> Array:
    return design.genotype_counts.astype(np.min_scalar_type(design.n_rows))
