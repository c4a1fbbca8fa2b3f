"""How every table command opens its input."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from hgr.base.arrays import Floats
from hgr.cluster import Client, connect
from hgr.core.encoding import read_weights
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.counting.sites import load_counts
from hgr.errors import InputError
from hgr.io.options import ReadOptions, pick
from hgr.io.paths import is_saved, table_files
from hgr.io.tables import is_large, read_files

Paths = Path | Sequence[Path]


@Parameter(name="*", group="Reading a table", show_default=False)
@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadOptions):
    """How a command reads a table.

    Attributes
    ----------
    weights
        A column that says how many rows each row stands for.
    stream
        Count pairs in bounded memory and work from the counts. By default, for large input.
    """

    weights: str | None = None
    stream: Annotated[bool | None, Parameter(negative="--no-stream")] = None


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Where a command runs.

    Attributes
    ----------
    scheduler
        The address of a Dask scheduler whose workers can read the files.
    workers
        Start this many local worker processes.
    """

    scheduler: str | None = None
    workers: int | None = None

    def connect(self) -> AbstractContextManager[Client | None]:
        """A Dask client for the length of a `with` block, or None without a cluster."""
        return connect(self.scheduler, self.workers)


@dataclass(frozen=True)
class TableInput:
    """A table's rows, or its marginals, which hold the weights and types already."""

    data: pl.DataFrame | Marginals
    files: list[Path]
    name: str
    weights: Floats | None = None
    types: dict[str, str] = field(default_factory=dict)


def open_table(
    paths: Paths, reading: TableOptions, cluster: ClusterOptions | None = None
) -> TableInput:
    """Rows when the table is small. Marginals when it is large, on a cluster, or saved."""
    files = table_files(paths)
    given = [paths] if isinstance(paths, Path) else paths
    name = Path(given[0]).name + (f" and {len(given) - 1} more" if len(given) > 1 else "")
    if is_saved(files[0]):
        if reading.weights:
            raise InputError(f"{files[0]} is counted already: --weights belongs to `hgr count`.")
        return TableInput(load_counts(files, reading), files, name)
    cluster = cluster or ClusterOptions()
    stream = reading.stream
    if stream is None:
        stream = cluster != ClusterOptions() or is_large(files, reading)
    if stream:
        from hgr.counting.count import count_files

        with cluster.connect() as client:
            counted = count_files(files, reading, None, reading.weights, client=client, stream=True)
        return TableInput(counted, files, name)
    frame, weights = read_files(files, reading.keeping(reading.weights)), None
    if reading.weights is not None:
        table = as_table(frame)
        column = table.find(reading.weights)
        weights = read_weights(table, column)
        frame = pick(frame, [other for other in frame.columns if other != column])
    return TableInput(frame, files, name, weights, reading.types(frame.columns))


def read_parts(
    paths: Paths, reading: ReadOptions, schema: Schema | None = None
) -> Iterator[pl.DataFrame]:
    """The rows in order, a bounded frame at a time. Columns of labels in `schema` stay text."""
    files = table_files(paths)
    if is_saved(files[0]) or not is_large(files, reading, counted=False):
        return iter([read_files(files, reading, schema)])
    from hgr.io.parts import parts_of

    return (frame for part in parts_of(files, reading, schema, None) for frame in part.frames())
