"""Numbers that are sums, differences, products or ratios of other columns."""

from collections.abc import Iterator, Mapping

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import whitener
from hgr.base.threads import one_blas_thread
from hgr.core.frames import Name
from hgr.findings.finding import Finding, percent

_LEFT = 1e-4  # of a column's variance, as rounding to three digits leaves
_NEEDED = 25  # times what is left, which leaving out a term must cost
_MOST_TERMS = 8
_FEWEST_ROWS = 30


@one_blas_thread()
def find_formulas(numbers: Mapping[Name, Floats]) -> list[Finding]:
    """From some rows of the numeric columns."""
    found: dict[frozenset[Name], Finding] = {}
    positive = {name: np.log(x) for name, x in numbers.items() if not (x <= 0).any()}
    for columns, write in (numbers, _sum), (positive, _product):
        names, values = _complete(columns)
        for rows in _trimmed(values) if len(names) > 2 else ():
            for members, weights, constant in _identities(rows):
                own = [names[j] for j in members]
                errors = np.abs(values[members[0]] - weights @ values[members[1:]] - constant)
                errors /= values[members[0]].std()
                if rows is values:
                    how = "is exactly {}" if errors.max() < 1e-6 else "is almost exactly {}"
                else:
                    how = f"is {{}} in {percent(np.mean(errors < 1e-6))} of the rows"
                # Columns that vary little are as nearly sums as they are products.
                known = any(len({*own} - other) < 2 for other in found)
                known |= rows is not values and {*own} <= {name for f in found for name in f}
                if not known and (rows is values or np.mean(errors < 1e-6) > 0.9):
                    text = f"{own[0]} {how.format(write(own[1:], weights, constant))}."
                    found[frozenset(own)] = Finding(text, "derived", own)
    return list(found.values())


def _trimmed(values: Floats) -> Iterator[Floats]:
    """All the rows, and then ever fewer. The exceptions to a rule have the highest leverage."""
    yield values
    for _ in range(3):
        centred = values - values.mean(axis=1, keepdims=True)
        centred = centred[np.ptp(values, axis=1) > 0]
        centred /= centred.std(axis=1, keepdims=True)
        leverage = ((whitener(centred @ centred.T, 1e-9).T @ centred) ** 2).sum(axis=0)
        values = values[:, leverage <= np.quantile(leverage, 0.95)]
        yield values


def _identities(values: Floats) -> Iterator[tuple[Ints, Floats, float]]:
    """Each linear identity among (columns, rows): its columns, the first of which is the others
    times their weights, plus the constant."""
    # A value that only a few rows depart from can be fitted by chance.
    varied = np.flatnonzero((values != np.median(values, axis=1)[:, None]).sum(axis=1) >= 5)
    if len(values := values[varied]) < 3:
        return
    means, spreads = values.mean(axis=1), values.std(axis=1)
    correlations = np.atleast_2d(np.corrcoef(values))
    # Gaussian elimination: what is left of each column, given those kept before it.
    left, kept = correlations.copy(), list[int]()
    for j in range(len(values)):
        if left[j, j] > _LEFT:
            left -= np.outer(left[j], left[j]) / left[j, j]
            kept.append(j)
            continue
        terms = np.array(kept)
        weights, rest, costs = _regress(correlations, j, terms)
        terms = terms[costs > _NEEDED * max(rest, 1e-13)]
        if not 2 <= len(terms) <= _MOST_TERMS:
            continue
        weights, rest, _ = _regress(correlations, j, terms)
        if rest > _LEFT:
            continue
        members = np.append(terms, j)
        weights = np.append(weights, -1) / spreads[members]
        # The subject is the total, which stands alone on its side.
        alone = np.flatnonzero([np.count_nonzero(weights * own > 0) == 1 for own in weights])
        subject = alone[-1] if len(alone) else len(terms)
        weights /= -weights[subject]
        constant = -float(weights @ means[members])
        constant *= abs(constant) > 0.01 * spreads[members[subject]]
        order = [subject, *sorted({*range(len(members))} - {subject}, key=lambda k: weights[k] < 0)]
        yield varied[members[order]], weights[order[1:]], constant


def _complete(columns: Mapping[Name, Floats]) -> tuple[list[Name], Floats]:
    """As many columns as leave enough complete rows, and those rows (columns, rows)."""
    present = {name: np.isfinite(x) for name, x in columns.items()}
    rows, taken = np.ones(max(map(len, present.values()), default=0), np.bool_), set[Name]()
    for name in sorted(present, key=lambda name: -np.count_nonzero(present[name])):
        both = rows & present[name]
        if np.count_nonzero(both) >= max(_FEWEST_ROWS, 3 * len(taken), len(rows) / 4):
            rows, taken = both, taken | {name}
    names = [name for name in columns if name in taken]
    return names, np.array([columns[name][rows] for name in names])


def _regress(correlations: Floats, j: int, terms: Ints) -> tuple[Floats, float, Floats]:
    """Column j's weights on the terms, the variance left, and what dropping each would add."""
    inverse = np.linalg.inv(correlations[np.ix_(terms, terms)])
    weights = inverse @ correlations[terms, j]
    return weights, 1 - weights @ correlations[terms, j], weights**2 / inverse.diagonal()


def _number(value: float) -> str:
    whole = round(value) and abs(value / round(value) - 1) < 0.01
    return f"{round(value):,}" if whole else f"{value:.3g}"


def _sum(names: list[Name], weights: Floats, constant: float) -> str:
    terms = [f"{_number(abs(w))} × {name}" for w, name in zip(weights, names, strict=True)]
    terms = [term.removeprefix("1 × ") for term in terms] + [_number(abs(constant))] * bool(
        constant
    )
    signs = [" − " if weight < 0 else " + " for weight in (*weights, constant)]
    signed = sorted(
        map(str.__add__, signs, terms), key=lambda term: (weights < 0).all() and term[1] != "+"
    )
    return "".join(signed).removeprefix(" + ").strip()


def _product(names: list[Name], powers: Floats, constant: float) -> str:
    text = _number(np.exp(constant))
    for power, name in zip(powers, names, strict=True):
        text += f" {'/' if power < 0 else '×'} {name}^{_number(abs(power))}".removesuffix("^1")
    return text.removeprefix("1 × ")
