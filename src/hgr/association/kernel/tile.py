"""The steps in order, for each pair in a tile of columns."""

import numpy as np

from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.association.kernel.choice import choose, conclude
from hgr.association.kernel.resolutions import Side, as_function, block_of, feature_sums, make_side
from hgr.association.kernel.significance import run_tests
from hgr.association.kernel.vectors import sum_of, top_vectors
from hgr.base.arrays import Floats, Ints
from hgr.base.jit import folder_kernel, subroutine
from hgr.base.stats import LEVEL


@folder_kernel
def estimate_pairs(
    counts: Floats, level_counts: Floats, shapes: Floats, offsets: Ints, numeric: Ints,
    n_left: int, diagonal: bool, out: Floats, functions: Floats,
) -> None:  # fmt: skip
    """Estimate each of the first `n_left` columns against each of the others.

    `counts` has the levels of the first as rows and those of the others as columns. With
    `diagonal` the two sets are the same, and only pairs above the diagonal are done. `out` is
    (left, right, fields), and keeps what it held but for the rows where there is no estimate.
    `functions`, unless it is empty, gets f and then g of a single pair.
    """
    sides, totals = [], np.zeros(len(numeric))
    for c in range(len(numeric)):
        first, last = offsets[c], offsets[c + 1] - 1  # without the level for missing
        totals[c] = sum_of(level_counts[first:last])
        sides.append(make_side(level_counts[first:last], shapes[first:last], numeric[c] == 1))
    everything = np.zeros(len(level_counts), np.int64)
    for left in range(n_left):
        for right in range(n_left + (left + 1) * diagonal, len(numeric)):
            x, y = sides[left], sides[right]
            raw = counts[offsets[left] :, offsets[right] - offsets[n_left] :]
            result = out[left, right - n_left]
            rows, columns = _margins(raw, everything[: len(x.group)], everything[: len(y.group)])
            result[ROWS] = n = sum_of(rows)
            stale_x, stale_y = n != totals[left], n != totals[right]
            # Rows that one column lacks or leaves out change the other's margin, and so on.
            while n >= 4:
                x = make_side(rows, shapes[offsets[left] :], x.numeric) if stale_x else x
                y = make_side(columns, shapes[offsets[right] :], y.numeric) if stale_y else y
                if min(sum_of(x.counts), sum_of(y.counts)) > n * (1 - 1e-12):
                    break
                rows, columns = _margins(raw, x.group, y.group)
                n, stale_x, stale_y = sum_of(rows), True, True
            if n < 4 or not len(x.prior) or not len(y.prior):
                continue
            table, matrix = _by_group(raw, x, y, n)
            tests = run_tests(table, matrix, x, y, n)
            result[VALUE], result[LOWER] = 0.0, 0.0
            result[UPPER], result[P_VALUE] = tests.ceiling, tests.p_value
            if tests.p_value >= LEVEL and not len(functions):
                continue
            i, j, found, floor = choose(matrix, x, y, n, tests)
            along_x, along_y = top_vectors(block_of(matrix, x, i, y, j), found.sample_square)
            f, g = as_function(x, i, along_x), as_function(y, j, along_y)
            if len(functions):
                _by_code(f, x, functions)
                _by_code(g, y, functions[len(x.group) :])
            if tests.p_value < LEVEL and found.value > 0:
                value, lower, result[UPPER] = conclude(table, x, i, f, y, j, g, found, tests)
                result[VALUE], result[LOWER] = value, min(max(lower, floor), value)


@subroutine
def _margins(table: Floats, rows: Ints, columns: Ints) -> tuple[Floats, Floats]:
    """The sums of the rows and columns whose group is not negative."""
    by_row, by_column = np.zeros(len(rows)), np.zeros(len(columns))
    for a in range(len(rows)):
        total = 0.0
        for b in range(len(columns) if rows[a] >= 0 else 0):
            count = table[a, b] if columns[b] >= 0 else 0.0
            total += count
            by_column[b] += count
        by_row[a] = total
    return by_row, by_column


@subroutine
def _by_group(raw: Floats, x: Side, y: Side, n: float) -> tuple[Floats, Floats]:
    """The counts of the two sides' groups, and the covariances of their features."""
    table = np.zeros((len(x.counts), len(y.counts)))
    for a in range(len(x.group)):
        for b in range(len(y.group) if x.group[a] >= 0 else 0):
            if y.group[b] >= 0:
                table[x.group[a], y.group[b]] += raw[a, b]
    excess = np.zeros(table.shape)
    for a in range(len(table)):
        for b in range(table.shape[1]):
            excess[a, b] = (table[a, b] - x.counts[a] * y.counts[b] / n) / n
    return table, feature_sums(y, feature_sums(x, excess))


@subroutine
def _by_code(function: Floats, side: Side, out: Floats) -> None:
    for code in range(len(side.group)):
        out[code] = function[side.group[code]] if side.group[code] >= 0 else 0.0
