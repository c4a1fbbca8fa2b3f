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
from hgr.cluster import Client, check_workers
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
    """Work on all SNPs is done by the workers, and work on chosen SNPs here."""

    _client: Client
    _shards: list[_Shard]

    @classmethod
    def of(cls, design: PackedDesign, client: Client) -> Self:
        """Share the SNPs evenly among the workers' threads."""
        check_workers(client)
        threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
        self = cls.__new__(cls)
        vars(self).update(vars(design), _client=client)
        self._shards = []
        size = max(-(-design.n_columns // len(threads)), 1)
        for worker, span in zip(threads, spans(design.n_columns, size), strict=False):
            columns = np.arange(span.start, span.stop)
            self._shards.append(
                _Shard(self._submit(worker, _opener(design, columns)), worker, columns)
            )
        return self

    def take(self, rows: ArrayLike) -> Self:
        view = super().take(rows)
        if view is not self:
            people = np.arange(self.n_rows)[np.asarray(rows)]
            view._shards = [
                self._derive(s, partial(PackedDesign.take, rows=people)) for s in self._shards
            ]
        return view

    def keep(self, columns: ArrayLike) -> Self:
        view = super().keep(columns)
        if view is not self:
            chosen = np.arange(self.n_columns)[np.asarray(columns)]
            view._shards = []
            owners, places = np.empty((2, self.n_columns), np.int64)
            for index, shard in enumerate(self._shards):
                owners[shard.columns], places[shard.columns] = index, np.arange(len(shard.columns))
            owners = owners[chosen]
            for index, shard in enumerate(self._shards):
                if len(mine := np.flatnonzero(owners == index)):
                    derived = self._derive(
                        shard, partial(_keep, runs=_as_runs(places[chosen[mine]]))
                    )
                    view._shards.append(replace(derived, columns=mine))
        return view

    def with_min_count(self, min_count: int) -> Self:
        view = super().with_min_count(min_count)
        change = partial(PackedDesign.with_min_count, min_count=min_count)
        view._shards = [self._derive(shard, change) for shard in self._shards]
        return view

    def _count_levels(self) -> Ints:
        return self._by_snp(self._ask([_level_counts] * len(self._shards)), np.int64)

    def sums(self, vectors: Floats, columns: ArrayLike | None = None, digits: int = 6) -> Floats:
        if columns is not None:
            return super().sums(vectors, columns, digits)
        job = partial(PackedDesign.sums, vectors=vectors, digits=digits)
        sums = self._by_snp(self._ask([job] * len(self._shards)), np.float64, vectors.shape[1])
        return sums.reshape(self.n_columns * LEVELS, vectors.shape[1])

    def scores(self, coefficients: Floats, columns: ArrayLike | None = None) -> Floats:
        if columns is not None:
            return super().scores(coefficients, columns)
        k = coefficients.shape[1]
        by_snp = coefficients.reshape(self.n_columns, LEVELS, k)
        shares = (by_snp[shard.columns].reshape(-1, k) for shard in self._shards)
        parts = self._ask([partial(PackedDesign.scores, coefficients=share) for share in shares])
        return sum(parts, np.zeros((self.n_rows, k)))

    def screen(self, query: Query) -> Found:
        count = len(self._shards)
        if query.digits.nbytes * count <= _DIRECT_BYTES:
            parts = self._ask([partial(PackedDesign.screen, query=query)] * count)
        else:  # one copy leaves the client, and the workers pass it on
            shared = self._submit(self._shards[0].worker, partial(replace, query))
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
            out[slice(first, last + 1) if whole else shard.columns] = part.reshape(
                -1, LEVELS, *shape
            )
        return out

    def _submit(self, worker: str, job: Callable[..., Any], *futures: Any) -> Any:
        # Inside a partial, Dask does not search the arguments for its own collections.
        return self._client.submit(
            partial(_alone, job), *futures, pure=False, workers=[worker], allow_other_workers=True
        )

    def _derive(self, shard: _Shard, job: Callable[[PackedDesign], PackedDesign]) -> _Shard:
        return replace(shard, future=self._submit(shard.worker, job, shard.future))

    def _ask(self, jobs: Sequence[Callable[..., Any]], *shared: Any) -> list[Any]:
        """Each shard's answer to its job. The first error ends the round."""
        pairs = zip(self._shards, jobs, strict=True)
        return list(
            self._client.gather(
                [self._submit(s.worker, job, s.future, *shared) for s, job in pairs]
            )
        )


def _alone(job: Callable[..., Any], *arguments: Any) -> Any:
    with one_thread():  # the worker's other threads have shards of their own
        return job(*arguments)


def _opener(design: PackedDesign, columns: Ints) -> Callable[[], PackedDesign]:
    """A small recipe for these SNPs, or their calls if they lie in no .bed file."""
    if any(bed.path is None for bed in design.beds):
        calls = Bed(design.gather(columns))
        beds, snps = [calls.__reduce__()], np.arange(len(columns))
    else:
        beds, snps = [bed.__reduce__() for bed in design.beds], design.snps[columns]
    return partial(_open, beds, design.n_people, design.min_count, design.people, _as_runs(snps))


def _open(beds: list[Any], n_people: int, min_count: int, people: Ints, runs: Ints) -> PackedDesign:
    try:
        opened = [make(*arguments) for make, arguments in beds]
    except OSError as error:
        raise InputError(f"A worker cannot read {error.filename}: {error.strerror}.") from error
    return _keep(PackedDesign(opened, n_people, None, min_count).take(people), runs)


def _keep(design: PackedDesign, runs: Ints) -> PackedDesign:
    firsts, lengths = runs
    ends = np.cumsum(lengths)
    return design.keep(np.arange(ends[-1]) + np.repeat(firsts - ends + lengths, lengths))


def _as_runs(positions: Ints) -> Ints:
    """The first position and the length of each run of neighbours: there are few."""
    starts = np.append(0, np.flatnonzero(np.diff(positions) != 1) + 1)
    return np.stack([positions[starts], np.diff(starts, append=len(positions))])


def _level_counts(design: PackedDesign) -> Array:
    return design.level_counts.astype(np.min_scalar_type(design.n_rows))
