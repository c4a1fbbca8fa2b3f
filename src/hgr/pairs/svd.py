"""The singular triplets of a table's canonical dependence matrix, dense or sparse."""

from typing import Any

import numpy as np

from hgr.core.arrays import Floats
from hgr.pairs.crosstab import dense


def leading_modes(counts: Any, k: int) -> tuple[Floats, Floats, Floats]:
    """σ (k), f (rows, k) and g (columns, k) of a table with no empty row or column."""
    if counts.shape[0] < counts.shape[1]:
        values, g, f = leading_modes(counts.T, k)
        return values, f, g
    rows, columns = counts.sum(axis=1), counts.sum(axis=0)
    left, right = np.sqrt(rows / rows.sum())[:, None], np.sqrt(columns / rows.sum())[:, None]
    whitened = counts * (1 / np.sqrt(rows))[:, None] * (1 / np.sqrt(columns))
    if isinstance(counts, np.ndarray) and (len(columns) <= 100 or 8 * k > len(columns)):
        # The constant functions are a mode of strength 1. Raised to 2 it parts cleanly from
        # the others, where removing it would mix it with those of strength 0.
        u, values, vt = np.linalg.svd(whitened + left * right.T, full_matrices=False)
        u, values, v = u[:, 1 : k + 1], values[1 : k + 1], vt[1 : k + 1].T
    else:
        whitened = whitened if isinstance(counts, np.ndarray) else whitened.tocsr()
        v = _right_vectors(whitened, right, k)
        # Rotating within that span restores the digits that squaring lost.
        q = np.linalg.qr(np.hstack([left, whitened @ v]))[0][:, 1:]
        u, values, turn = np.linalg.svd(q.T @ (whitened @ v))
        u, v = q @ u, v @ turn.T
    return values.clip(max=1), u / left, v / right


def _right_vectors(whitened: Any, constant: Floats, k: int) -> Floats:
    size = len(constant)
    if size <= 100 or 8 * k > size:
        gram = dense(whitened.T @ whitened) + constant * constant.T
        return np.linalg.eigh(gram)[1][:, ::-1][:, 1 : k + 1]
    from scipy.sparse.linalg import LinearOperator, eigsh

    blocks = _block_modes(whitened, constant, k)
    if (wanted := k + 1 - blocks.shape[1]) == 0:
        return blocks[:, 1:]

    def apply(vector: Floats) -> Floats:
        # Shifted by 1, so that no mode of strength 0 ties with the known ones, which are sent to 0.
        product: Floats = (
            whitened.T @ (whitened @ vector) + vector - 2 * blocks @ (blocks.T @ vector)
        )
        return product

    start = np.random.default_rng(0).normal(size=size)
    operator = LinearOperator((size, size), apply, dtype=np.float64)
    found = eigsh(operator, wanted, which="LA", v0=start, ncv=min(size, 2 * wanted + 30), tol=1e-13)
    return np.hstack([blocks[:, 1:], found[1]])


def _block_modes(whitened: Any, constant: Floats, k: int) -> Floats:
    """The constant, then up to k modes of strength 1 that tell a table's separate blocks apart.

    Lanczos iteration can miss copies of a repeated value, so these are found by the graph.
    """
    from scipy.sparse import block_array, csr_array
    from scipy.sparse.csgraph import connected_components

    present = whitened > 0
    if isinstance(present, np.ndarray) and (present.sum(axis=1) > len(constant) / 2).all():
        return constant  # any two rows share a column
    links = csr_array(present)
    rows, columns = links.shape
    graph = block_array([[csr_array((columns, columns)), None], [links, csr_array((rows, rows))]])
    count, block = connected_components(graph, directed=False)
    heaviest = np.argsort(-np.bincount(block[:columns], constant[:, 0] ** 2), kind="stable")
    indicators = constant * (block[:columns, None] == heaviest[: min(k, count - 1)])
    return np.linalg.qr(np.hstack([constant, indicators]))[0]
