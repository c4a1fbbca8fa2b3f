"""The maximal correlation of two sets of columns, or of two columns after others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from hgr.association.conditional import MOST_TESTED, Conditional, Variable
from hgr.association.estimate import why_no_estimate
from hgr.base.arrays import Array, Bools, Floats, Ints, blocks_of
from hgr.base.display import Part, Tabular
from hgr.base.stats import LEVEL
from hgr.base.text import estimate_text, listed
from hgr.base.threads import one_blas_thread
from hgr.core.basis import basis, common_labels, label_functions
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, as_kind, codes_of, encode, read_types, read_weights
from hgr.core.frames import Table, TableLike, as_table
from hgr.core.schema import BLANK, fit_column, tally
from hgr.core.values import Labels, Values, Vector, as_labels
from hgr.errors import InputError
from hgr.prepare.drift import ENOUGH_STEPS, Series, Time
from hgr.prepare.inputs import prepare
from hgr.prepare.levels import as_flag
from hgr.prepare.problem import Problem

Several = Vector | TableLike | Sequence[Vector]
# Finer than a column's own bins, within which a given number would still drive x and y.
_BINS = 1000
_TESTED_SHAPES, _GIVEN_SHAPES = 16, 60
_MOST_COLUMNS = 300  # choosing their products takes the cube of this, and seconds here
_MOST_INDICATORS = 2000  # of the given labels other than the widest column's


@dataclass(frozen=True, eq=False, repr=False)
class JointCorrelation(Tabular):
    """What a sample says of x and y once `given` is known. NaN comes with a `reason`."""

    x: tuple[str, ...]
    y: tuple[str, ...]
    given: tuple[str, ...]
    value: float = np.nan  # 0 when independence is not rejected at the 5% level
    interval: tuple[float, float] = (np.nan, np.nan)  # 95%
    p_value: float = np.nan
    information: float = np.nan  # the conditional mutual information, in nats
    n: float = 0  # the rows that have every value
    reason: str | None = None
    notes: tuple[str, ...] = ()

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pl.DataFrame:
        lower, upper = self.interval
        return pl.DataFrame(
            {
                "x": ", ".join(self.x), "y": ", ".join(self.y), "given": ", ".join(self.given),
                "correlation": self.value, "lower": lower, "upper": upper,
                "p_value": self.p_value, "n": self.n, "information": self.information,
            }
        )  # fmt: skip

    def summary(self) -> str:
        return estimate_text(self.value, self.interval, self.p_value, self.n, self.reason)

    def _parts(self) -> Iterator[Part]:
        after = f" given {listed(self.given)}:" if self.given else ""
        yield from (f"Maximal correlation{after} {self.summary()}", *self.notes)


def columns_of(source: Several, role: str) -> list[tuple[str, Vector]]:
    """The named columns of a vector, a frame, a matrix or a list of vectors."""
    data: Any = source
    items: Sequence[Any] = data if isinstance(data, list | tuple) and len(data) else [None]
    if isinstance(data, str) or (len(items) < 4 and isinstance(items[0], str) and role == "given"):
        raise InputError(f"{role} takes values, such as data[['a', 'b']], and not names.")
    if isinstance(data, list | tuple) and not data and role == "given":
        return []
    if getattr(items[0], "ndim", 0) == 1 or isinstance(items[0], pl.Series):
        return [(_name(own, f"{role}{j}"), own) for j, own in enumerate(items)]
    if (
        isinstance(data, Mapping | Table | pl.LazyFrame)
        or isinstance(items[0], list)
        or len(getattr(data, "shape", ())) == 2
    ):
        table = as_table(data)
        named = isinstance(data, Mapping | Table | pl.LazyFrame) or hasattr(data, "columns")
        return [
            (own if named else f"{role}{j}", table.fetch(j)) for j, own in enumerate(table.names)
        ]
    return [(_name(data, role), data)]


def _name(vector: object, default: str) -> str:
    return str(getattr(vector, "name", None) or default)


@one_blas_thread()
def joint_correlation(
    sides: Sequence[list[tuple[str, Vector]]],
    weights: Vector | None,
    groups: Vector | Literal[False] | None,
    types: Types | None,
) -> JointCorrelation:
    """Of the columns of x, y and given, in that order."""
    if not sides[0] or not sides[1]:
        raise InputError("x and y each need at least one column.")
    if (count := sum(map(len, sides))) > _MOST_COLUMNS:
        raise InputError(
            f"x, y and given may have {_MOST_COLUMNS} columns in all, not {count:,}: `select` "
            "finds those that matter."
        )
    vectors: dict[str, Vector] = {}
    for role, side in zip(("x", "y", "given"), sides, strict=True):
        for name, vector in side:
            while name in vectors:
                name = f"{name} ({role})"
            vectors[name] = vector
    table, (a, b, _) = as_table(vectors), np.cumsum([len(side) for side in sides]).tolist()
    names = table.names[:a], table.names[a:b], table.names[b:]
    roles = dict(zip(("x", "y", "given"), names, strict=True))
    spelt = {
        name: kind
        for key, kind in (types or {}).items()
        for name in ([key] if key in vectors else roles.get(key, [key]))
    }
    if "ignore" in (kinds := read_types(table, spelt)).values():
        raise InputError("To ignore a column, leave it out of x, y or given.")
    table = table.dated({*table.names} - {*kinds})
    problem = prepare(table, weights=weights, groups=groups, types=kinds, min_count=0)
    design = cast(TableDesign, problem.source)
    for name in table.names[:b]:
        if why := problem.left_out.get(name):
            return JointCorrelation(*names, reason=f"in {name!r}, {why}", notes=problem.notes)

    # The design has the rows of some weight, and in it the units' names are hidden.
    if (stated := read_weights(table, weights)) is not None:
        table = table.take(np.flatnonzero(stated))
    columns = [as_kind(table.column(name), kinds.get(name), name) for name in table.names]
    complete = np.ones(design.n_rows, np.bool_)
    for j, counts in enumerate(blocks_of(design.level_counts, design.offsets)):
        if BLANK in as_flag(design.schema[j], counts).levels[:1]:
            columns[j] = Labels(columns[j].present.astype(np.int64), [False, True])
        complete &= columns[j].present
    rows = np.flatnonzero(complete)
    own = np.ones(len(rows)) if design.weights is None else design.weights[rows]
    n = round(own.sum() * problem.sampling.worth, 6)
    if own.sum() < 8:
        reason = "fewer than 8 rows have every value"
        return JointCorrelation(*names, n=n, reason=reason, notes=problem.notes)
    x, y = ([_variable(c.take(rows), own) for c in side] for side in (columns[:a], columns[a:b]))
    given = _given([column.take(rows) for column in columns[b:]], own)
    test = Conditional(x, y, given, own, *_units(problem, a, b, complete))
    if not all(any(v.functions.size for v in side) for side in (x, y)):
        reason = why_no_estimate(own.sum())
        return JointCorrelation(*names, n=n, reason=reason, notes=problem.notes)
    if np.isnan(test.p_value):
        reason = "too few rows are left beside the given columns"
        return JointCorrelation(*names, n=n, reason=reason, notes=problem.notes)
    p_value = max(test.p_value, _only_drift(problem, test, complete))
    value, lower, upper, information = test.estimate(p_value)
    fixed = ["The given columns determine x or y, so nothing is left to relate."]
    notes = (*problem.notes, *fixed * (test.is_determined and bool(given)))
    return JointCorrelation(*names, value, (lower, upper), p_value, information, n, None, notes)


def _variable(values: Values, weights: Floats, most: int | None = None) -> Variable:
    """A column that is tested; or one that is given, with at most so many functions."""
    n = weights.sum()
    if not isinstance(values, Labels):
        counted = tally(values, weights)
        exact = len(counted.values) <= min(n / 10, _BINS)
        column = fit_column("", counted, bins=min(_BINS, len(counted.values)))
        codes: Array = codes_of(column, values)
        shapes = most or _TESTED_SHAPES
        functions = basis(column, np.bincount(codes, weights, column.width).astype(float), shapes)
        line = np.append(column.centres, 0) if np.isfinite(column.centres).all() else None
        return Variable(codes, functions, True, exact, line)
    codes = np.unique(as_labels(values).index, return_inverse=True)[1]
    counts = np.bincount(codes, weights).astype(np.float64)
    size = min(most, len(counts) - 1) if most else min(common_labels(counts), MOST_TESTED)
    return Variable(codes, label_functions(counts, size)[0], False, True)


def _given(columns: list[Values], weights: Floats) -> list[Variable]:
    """The widest labels are taken out as cells, and so need few functions."""
    widths = [len(np.unique(c.index)) if isinstance(c, Labels) else 0 for c in columns]
    if sum(sorted(widths)[:-1]) > _MOST_INDICATORS:
        raise InputError(
            f"The given columns may have {_MOST_INDICATORS:,} labels beside those of the widest, "
            f"and have {sum(sorted(widths)[:-1]):,}."
        )
    shapes = max(_GIVEN_SHAPES // max(widths.count(0) - 1, 1), _TESTED_SHAPES)
    return [
        _variable(column, weights, width if width and j != np.argmax(widths) else shapes)
        for j, (column, width) in enumerate(zip(columns, widths, strict=True))
    ]


def _units(problem: Problem, a: int, b: int, rows: Bools) -> tuple[Ints | None, float]:
    """The units of evidence in these rows and the design effect, by the pair that has least."""
    if (effects := problem.effects) is None:
        return None, 1.0
    left, right = range(a), range(a, b)
    both = np.maximum(
        effects.of_groups(left, right, effects.design.weights), effects.of_time(left, right)
    )
    units = effects.units_for(*list(product(left, right))[both.argmax()])
    units = None if units is None else np.unique(units[rows], return_inverse=True)[1]
    return units, max(float(both.max()), 1)


def _only_drift(problem: Problem, test: Conditional, rows: Bools) -> float:
    """The p-value that what is left only drifts alike, where few stretches hold the evidence."""
    time = problem.sampling.time
    if time is None or test.effect < max(test.n / ENOUGH_STEPS, 1.5) or test.p_value >= LEVEL:
        return 0.0
    order = (rows.cumsum() - 1)[time.order[rows[time.order]]]
    rests = encode(dict(zip("xy", test.leading_rests, strict=True)))
    # A fit to a drifting column leaves alike rests, so the columns themselves must pass too.
    whole = Series(cast(TableDesign, problem.source), time).p_value(0, len(test.x))
    return max(whole, Series(rests, Time(order, None)).p_value(0, 1))
