"""Numbers that are sums, differences, products or ratios of other columns."""

from collections.abc import Iterator, Mapping

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import whitener
from hgr.base.threads import one_blas_thread
from hgr.core.frames import Name, Table
from hgr.findings.finding import Finding, percent

_LEFT = 1e-4  # of a column's variance, as rounding to three digits leaves
_NEEDED = 25  # times what is left, which leaving out a term must cost
_MOST_TERMS = 8
_FEWEST_ROWS, _MOST_ROWS = 30, 4000


def sample_of(rows: Table) -> Ints:
    """The rows in which formulas are looked for."""
    return np.random.default_rng(0).permutation(rows.n_rows)[:_MOST_ROWS]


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
                held = float(np.mean(errors < 1e-6))
                if rows is values:
                    how = "is exactly {}" if held == 1 else "is almost exactly {}"
                else:
                    how = f"is {{}} in {percent(held)} of the rows"
                # Columns that vary little are as nearly sums as they are products.
                known = any(len({*own} - other) < 1 + (held < 1) for other in found)
                known |= rows is not values and {*own} <= {name for f in found for name in f}
                if not known and (rows is values or held > 0.9):
                    formula = write(own[1:], weights, constant, 5 if held > 0.9 else 3)
                    text = f"{own[0]} {how.format(formula)}."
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
    left, kept, derived = correlations.copy(), list[int](), list[Ints]()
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
        if (rest := _regress(correlations, j, terms)[1]) > _LEFT:
            continue
        for earlier in derived:  # which may stand for several of the terms
            shorter = np.append(np.setdiff1d(terms, earlier), earlier[-1])
            if 2 <= len(shorter) < len(terms) and np.isin(earlier[:-1], terms).all():
                terms = (
                    shorter
                    if _regress(correlations, j, shorter)[1] < 2 * abs(rest) + 1e-12
                    else terms
                )
        weights = _regress(correlations, j, terms)[0]
        derived.append(members := np.append(terms, j))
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


def _number(value: float, digits: int) -> str:
    """To so many digits. A rough fit is a whole number if it is within 1% of one."""
    if digits < 5 and abs(value - round(value)) < 0.01 * min(value, 10):
        value = round(value)
    return (
        f"{float(f'{value:.{digits}g}'):,.12f}".rstrip("0").rstrip(".")
        if value > 1e-9
        else f"{value:.{digits}g}"
    )


def _times(factor: float, text: str, digits: int) -> str:
    """Such as "3 × a", or "a / 12" where that is the shorter number."""
    over, under = _number(factor, digits), _number(1 / factor, digits)
    if len(under.replace(",", "")) < len(over.replace(",", "")):
        return f"{text} / {under}"
    return text if over == "1" else f"{over} × {text}"


def _sum(names: list[Name], weights: Floats, constant: float, digits: int) -> str:
    terms = [_times(abs(w), str(name), digits) for w, name in zip(weights, names, strict=True)]
    terms += [_number(abs(constant), digits)] * bool(constant)
    signs = [" − " if weight < 0 else " + " for weight in (*weights, constant)]
    signed = sorted(
        map(str.__add__, signs, terms), key=lambda term: (weights < 0).all() and term[1] != "+"
    )
    return "".join(signed).removeprefix(" + ").strip()


def _product(names: list[Name], powers: Floats, constant: float, digits: int) -> str:
    text = "1"
    for power, name in zip(powers, names, strict=True):
        exponent = _number(abs(power), digits)
        text += f" {'/' if power < 0 else '×'} {name}" + f"^{exponent}" * (exponent != "1")
    return _times(np.exp(constant), text.removeprefix("1 × "), digits).replace(" × 1 /", " /", 1)
