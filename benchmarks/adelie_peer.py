"""adelie at its best, run by the Python of its own environment (it needs `numpy<2`).

    python adelie_peer.py JOB.npz RESULT.npz

The clock runs from the data that hgr also starts from to the whole path. adelie stops on a change
in its coefficients and hgr on a duality gap, so it runs at ever finer `tol` until it has hgr's gap.
"""

import sys
import tempfile
import time

import adelie as ad
import numpy as np
import scipy.sparse

THREADS = 2
GAP, TOLERANCES = 1e-4, (1e-7, 1e-9, 1e-10, 1e-11, 1e-12)  # the first is its default
FILE_SNPS = 10_000
# Each byte's four calls as copies of A1, with -9 for a missing call.
COPIES = np.array([2, -9, 1, 0], np.int8)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]


def columns(bed, n, coding):
    """Blocks [column, person] of int8: each SNP's count, or its indicators of 1 and 2 copies."""
    calls = np.memmap(bed, np.uint8, "r", 3).reshape(-1, -(-n // 4))
    tables = (
        [COPIES]
        if coding == "additive"
        else [np.where(COPIES < 0, -9, k == COPIES) for k in (1, 2)]
    )
    words = [table.astype(np.int8).view(np.uint32).ravel() for table in tables]
    for start in range(0, len(calls), FILE_SNPS):
        part = calls[start : start + FILE_SNPS]
        block = np.empty((len(part), len(words), part.shape[1]), np.uint32)
        for index, table in enumerate(words):
            block[:, index] = table[part]
        yield block.view(np.int8).reshape(len(part) * len(words), -1)[:, :n]


def snp_files(blocks, folder):
    parts = []
    for index, block in enumerate(blocks):
        handler = ad.io.snp_unphased(f"{folder}/{index}.snpdat")
        handler.write(np.asfortranarray(block.T), n_threads=THREADS)
        parts.append(ad.matrix.snp_unphased(handler, n_threads=THREADS))
    return ad.matrix.concatenate(parts, axis=1, n_threads=THREADS)


def sparse(blocks, n):
    rows, lengths = [], []
    for block in blocks:
        for column in block.view(np.bool_):
            rows.append(np.flatnonzero(column).astype(np.int32))
            lengths.append(len(rows[-1]))
    indices, starts = np.concatenate(rows), np.cumsum([0, *lengths], dtype=np.int32)
    matrix = scipy.sparse.csc_matrix(
        (np.ones(len(indices), np.float32), indices, starts), shape=(n, len(lengths))
    )
    matrix.has_sorted_indices = True
    return ad.matrix.sparse(matrix, n_threads=THREADS)


def largest_gap(state, matrix, y, groups):
    """The relative duality gap at every tenth penalty, as hgr defines it."""
    gaps, n, sums = [], len(y), np.zeros(matrix.cols(), y.dtype)
    for k in range(len(state.lmdas) - 1, 0, -10):
        beta, penalty = state.betas[k], state.lmdas[k] * state.penalty
        fitted = np.zeros((1, n), y.dtype)
        matrix.sp_tmul(beta, fitted)
        rest = y - fitted[0] - np.mean(y - fitted[0])
        matrix.mul(rest, np.full(n, 1 / n, y.dtype), sums)
        norms, sizes = (
            np.sqrt(np.add.reduceat(v.astype(float) ** 2, groups))
            for v in (sums, beta.toarray()[0])
        )
        rest, worst = rest.astype(float), max((norms / penalty).max(), 1)
        dual = y @ rest / n / worst - rest @ rest / n / (2 * worst**2)
        gaps.append(1 - dual / (rest @ rest / n / 2 + penalty @ sizes))
    return max(gaps)


def main(job_path, result_path):
    job = np.load(job_path)
    y, coding, storage = job["y"], str(job["coding"]), str(job["storage"])
    table = np.asfortranarray(job["table"], np.float64) if coding == "table" else None
    options = {"min_ratio": float(job["min_ratio"]), "early_exit": False, "progress_bar": False}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        if coding == "table":
            matrix = ad.matrix.one_hot(table, job["levels"], n_threads=THREADS)
            groups = matrix.groups
        else:
            blocks = columns(str(job["bed"]), len(y), coding)
            if storage == "sparse":
                matrix, y = sparse(blocks, len(y)), y.astype(np.float32)
                options["newton_tol"] = 1e-5
            else:
                matrix = snp_files(blocks, folder)
            groups = np.arange(0, matrix.cols(), 1 if coding == "additive" else 2)
        converted = time.perf_counter()
        runs = []
        for tol in TOLERANCES:
            before = time.perf_counter()
            state = ad.grpnet(
                matrix, ad.glm.gaussian(y), groups=groups, n_threads=THREADS, tol=tol, **options
            )
            runs.append((tol, time.perf_counter() - before, largest_gap(state, matrix, y, groups)))
            if runs[-1][2] <= GAP or not job["matched"]:
                break
    betas = state.betas.tocsr()
    betas.eliminate_zeros()
    np.savez(
        result_path,
        runs=runs,
        converting=converted - started,
        penalties=state.lmdas,
        n_active=[len(np.unique(np.searchsorted(groups, row.indices, "right"))) for row in betas],
        data=betas.data,
        indices=betas.indices,
        indptr=betas.indptr,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
