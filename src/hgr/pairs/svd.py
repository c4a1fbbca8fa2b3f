"""The singular triplets of a table's canonical dependence matrix, dense or sparse."""

from typing import Any

import numpy as np

from hgr.core.arrays import Array, Floats
from hgr.core.blas import one_blas_thread
from hgr.core.jit import vector_kernel
from hgr.core.threads import spans, thread_map
from hgr.pairs.crosstab import dense


def whiten(counts: Any) -> Any:
    """P(x, y) / sqrt(P(x) P(y)), of a table with no empty row or column."""
    by_row, by_column = counts.sum(axis=1) ** -0.5, counts.sum(axis=0) ** -0.5
    if isinstance(counts, np.ndarray):
        return counts * by_row[:, None] * by_column
    cells = by_column[counts.indices]
    cells *= counts.data
    cells *= by_row.repeat(np.diff(counts.indptr))
    return _with_cells(counts, cells)


def squared(table: Any) -> Any:
    """Each cell's square."""
    return table**2 if isinstance(table, np.ndarray) else _with_cells(table, table.data**2)


def _with_cells(table: Any, cells: Floats) -> Any:
    return type(table)((cells, table.indices, table.indptr), table.shape)  # shares the indices


def leading_modes(
    whitened: Any, rows: Floats, columns: Floats, k: int
) -> tuple[Floats, Floats, Floats]:
    """σ (k), f (rows, k) and g (columns, k), given the two margins' probabilities."""
    if len(rows) < len(columns):
        values, g, f = leading_modes(whitened.T, columns, rows, k)
        return values, f, g
    left, right = np.sqrt(rows)[:, None], np.sqrt(columns)[:, None]
    in_full = len(columns) <= 100 or 8 * k > len(columns)
    # The constant functions are a mode of strength 1. Raised to 2 it parts cleanly from the
    # others, where removing it would mix it with those of strength 0.
    if in_full and isinstance(whitened, np.ndarray):
        u, values, vt = np.linalg.svd(whitened + left * right.T, full_matrices=False)
        return values[1 : k + 1].clip(max=1), u[:, 1 : k + 1] / left, vt[1 : k + 1].T / right
    if in_full:
        v = np.linalg.eigh(dense(whitened.T @ whitened) + right * right.T)[1][:, -2::-1][:, :k]
    else:
        v = _lanczos(whitened if isinstance(whitened, np.ndarray) else whitened.tocsr(), right, k)
    # Rotating within that span restores the digits that squaring lost.
    image = whitened @ v
    q = np.linalg.qr(np.hstack([left, image]))[0][:, 1:]
    u, values, turn = np.linalg.svd(q.T @ image)
    return values.clip(max=1), q @ u / left, v @ turn.T / right


def _lanczos(whitened: Any, constant: Floats, k: int) -> Floats:
    from scipy.sparse.linalg import LinearOperator, eigsh

    size, blocks = len(constant), _block_modes(whitened, constant, k)
    if (wanted := k + 1 - blocks.shape[1]) == 0:
        return blocks[:, 1:]
    is_dense = isinstance(whitened, np.ndarray)
    gram = whitened.T @ whitened if is_dense and size <= 2000 else None  # one read a step, not two

    def apply(vector: Floats) -> Floats:
        if is_dense:
            product = whitened.T @ (whitened @ vector) if gram is None else gram @ vector
        else:
            product = _sparse_product(whitened, np.array(vector))
        # Shifted, so that no mode of strength 0 ties with the known ones, which are sent below it.
        shifted: Floats = product + 0.01 * vector - 1.02 * blocks @ (blocks.T @ vector)
        return shifted

    start = np.random.default_rng(0).normal(size=size)
    operator = LinearOperator((size, size), apply, dtype=np.float64)
    with one_blas_thread():
        found = eigsh(
            operator, wanted, which="LA", v0=start, ncv=min(size, 2 * wanted + 40), tol=1e-10
        )
    return np.hstack([blocks[:, 1:], found[1]])


def _sparse_product(table: Any, vector: Floats) -> Floats:
    def part(rows: slice) -> Floats:
        out, starts = np.zeros(len(vector)), table.indptr[rows.start : rows.stop + 1]
        _add_gram_product(starts, table.indices, table.data, vector, out)
        return out

    # The parts do not depend on the number of threads, so neither does the rounding.
    parts = min(8, 1 + table.nnz // 500_000)
    total: Floats = np.sum(thread_map(part, spans(table.shape[0], -(-table.shape[0] // parts))), 0)
    return total


@vector_kernel
def _add_gram_product(
    starts: Array, indices: Array, cells: Floats, vector: Floats, out: Floats
) -> None:
    """Add AᵀA vector for some rows of a CSR matrix A, reading each row once."""
    for row in range(len(starts) - 1):
        first, last, along = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0.0
        for cell in range(first, last):
            along += cells[cell] * vector[np.uint32(indices[cell])]
        for cell in range(first, last):
            out[np.uint32(indices[cell])] += cells[cell] * along


def _block_modes(whitened: Any, constant: Floats, k: int) -> Floats:
    """The constant, then up to k modes of strength 1 that tell a table's separate blocks apart.

    Lanczos iteration can miss copies of a repeated value, so these are found by the graph.
    """
    rows, columns = whitened.shape
    if isinstance(whitened, np.ndarray) and (np.count_nonzero(whitened, 1) > columns / 2).all():
        return constant  # any two rows share a column
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    links = csr_array(whitened)
    starts = np.pad(links.indptr, (columns, 0))  # the nodes are the columns, then the rows
    graph = csr_array((links.data, links.indices, starts), (rows + columns, rows + columns))
    count, block = connected_components(graph, directed=False)
    heaviest = np.argsort(-np.bincount(block[:columns], constant[:, 0] ** 2), kind="stable")
    indicators = constant * (block[:columns, None] == heaviest[: min(k, count - 1)])
    return np.linalg.qr(np.hstack([constant, indicators]))[0]
