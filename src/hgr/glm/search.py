"""From rows to a model: the link, the penalties and the pairs, each checked on held-out rows."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints, blocks_of
from hgr.base.progress import track
from hgr.base.threads import one_blas_thread
from hgr.core.design import TableDesign
from hgr.core.folds import draw_folds, row_order
from hgr.errors import ConvergenceWarning
from hgr.glm.families import Family, identity, logit
from hgr.glm.interactions import MOST_CLASSES, Coarse, PairChoice, Screen, named_pairs
from hgr.glm.penalties import CONSTANT, MOST
from hgr.glm.solver import Fit, Hessian, Task, first_fit, most_factorised, solve
from hgr.glm.terms import Term, main_terms, most_features
from hgr.model.pairs import Pairs, no_pairs

SAMPLE = 40_000  # rows on which the link and the pairs are chosen
_FOLDS, _ENOUGH_HELD_OUT = 5, 5000
_UPDATES = 25  # of the penalties; 3 to 10 are usual
_ROUNDS, _PAIRS_A_ROUND = 3, 8
_FEW_PAIRS = 45  # those of ten columns


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows' scores from fits that did not see them, with their targets and weights."""

    rows: Ints
    scores: Floats
    y: Floats
    weights: Floats
    units: Ints | None
    losses: Floats  # the log-loss of classes, and the squared error of amounts

    @property
    def loss(self) -> float:
        return float(self.weights @ self.losses)

    def beats(self, other: "HeldOut", errors: float = 1) -> bool:
        """Whether the loss is less by so many standard errors."""
        gains = other.losses - self.losses
        centred = gains - np.average(gains, weights=self.weights)
        if self.units is None:
            variance = self.weights @ centred**2
        else:
            variance = (np.bincount(self.units, self.weights * centred) ** 2).sum()
        return bool(self.weights @ gains > errors * variance**0.5 + 1e-9 * other.loss)


@dataclass(frozen=True, eq=False)
class Found:
    """A fit to all the rows. The task's terms are the columns, and then the pairs."""

    task: Task
    fit: Fit
    pairs: Pairs
    design_effects: Floats  # of each term
    held_out: Callable[[], HeldOut]
    held_out_of_all: bool  # and not of a sample


@dataclass(frozen=True, eq=False)
class _Candidate:
    task: Task
    fit: Fit
    inflation: Floats
    folds: Floats  # (folds, rows): each row's weight in each
    # For each fold, the last groups that would not have been chosen without its rows.
    unchosen: Bools | None = None

    @cached_property
    def held_out(self) -> HeldOut:
        task, fit, scores = self.task, self.fit, []
        assert fit.hessian is not None
        for place, held in enumerate(
            track(self.folds, "Checking on held-out rows", len(self.folds))
        ):
            penalties = fit.penalties.copy()
            if self.unchosen is not None:
                penalties[-self.unchosen.shape[1] :][self.unchosen[place]] = MOST
            hessian = fit.hessian.without(task, held / task.weights)
            coefficients = fit.coefficients * (penalties < MOST)[task.groups, None]
            start = replace(fit, coefficients=coefficients, penalties=penalties, hessian=hessian)
            own = solve(task, start, 1, self.inflation, task.weights - held, refresh=False)
            scores.append(task.rows.scores(own.coefficients)[held > 0])
        rows = self.folds.nonzero()[1]
        found, y, units = np.vstack(scores), task.y[rows], task.design.units
        if fit.family is logit:
            losses = logit(found, y)[0]
        else:
            means = found if fit.family is identity else np.exp(found.clip(max=30))
            losses = (y - means)[:, 0] ** 2
        weights = self.folds[self.folds > 0]
        return HeldOut(rows, found, y, weights, None if units is None else units[rows], losses)


@one_blas_thread()
def search(source: TableDesign, y: Floats, families: Sequence[Family], pairs: PairChoice) -> Found:
    """Fit `y` (rows, outputs) to a design whose last column is the target."""
    weights = source.weights
    if source.units is None and weights is not None and (weights % 1).any():
        source = replace(source, units=np.arange(source.n_rows))
    design = source.select(range(len(source.schema) - 1))
    order = row_order(source, None if logit in families else y[:, 0])
    sample, sampled, folds = _sampled(design, y, order)
    columns, counts = design.schema.columns, blocks_of(design.level_counts, design.offsets)
    small = most_features(columns, design.n) <= most_factorised(sample.n, y.shape[1])
    task = Task(sample, sampled, main_terms(columns, counts, iterative=not small), small)
    inflation = task.design_effects(task.y - task.weights @ task.y / task.design.n)
    fits = [solve(task, first_fit(task, family), _UPDATES, inflation) for family in families]
    best = _best([_Candidate(task, fit, inflation, folds) for fit in fits])
    if design.units is not None:
        # Once the columns that vary within units are in, more of what is left is the units' own.
        held, residuals = best.held_out, np.zeros(task.y.shape)
        residuals[held.rows] = best.fit.family(held.scores, held.y)[1]
        inflation = task.design_effects(residuals)
        fit = solve(task, first_fit(task, best.fit.family), _UPDATES, inflation)
        best = _rescaled(_Candidate(task, fit, inflation, folds))
    by_column = task.by_term(inflation)
    chosen = no_pairs()
    if isinstance(pairs, str | bool | np.bool_):
        if pairs and y.shape[1] <= MOST_CLASSES and len(columns) < design.n:
            best, chosen = _with_found_pairs(best, design, by_column)
    elif len(named := named_pairs(design.schema, pairs)):
        coarse = Coarse.of(design)
        chosen, effects = coarse.paired(named), by_column[named].min(axis=1)
        added = [coarse.term(i, j, sample.n) for i, j in named.tolist()]
        best = _extended(best, _paired(sample, chosen), added, effects, effects)
    whole, fit = best.task, best.fit
    if sample is not design:
        whole = Task(_paired(design, chosen), y, best.task.terms, factorises=False)
        fit = _on_all_rows(best, whole)
    if not fit.converged:
        warnings.warn("The fit did not converge.", ConvergenceWarning, stacklevel=4)
    effects = np.append(by_column, by_column[chosen.columns].min(axis=1))
    return Found(whole, fit, chosen, effects, lambda: best.held_out, sample is design)


def _sampled(design: TableDesign, y: Floats, order: Ints) -> tuple[TableDesign, Floats, Floats]:
    """At most about `SAMPLE` rows, their targets, and as many of their folds as hold enough."""
    if design.n > 1.25 * SAMPLE:
        [(rows, weights)] = draw_folds(order, design.weights, [SAMPLE / design.n], design.units)
        # With few, large units, the draw may have too few of them to hold any out.
        if design.units is None or len(np.unique(design.units[rows])) >= 10 * _FOLDS:
            design, place = replace(design.take(rows), weights=weights), np.full(len(order), -1)
            place[rows] = np.arange(len(rows))
            y, order = y[rows], place[order]
            order = order[order >= 0]
    folds = draw_folds(order, design.weights, [1 / _FOLDS] * _FOLDS, design.units)
    if design.units is None:
        folds = folds[: int(np.ceil(_FOLDS * _ENOUGH_HELD_OUT / design.n))]
    held = np.array([np.bincount(*fold, design.n_rows) for fold in folds], np.float64)
    return design, y, held[held.any(axis=1)]


def _best(candidates: Sequence[_Candidate]) -> _Candidate:
    """The first, unless another does better on held-out rows by more than rounding."""
    best = candidates[0]
    for other in candidates[1:]:
        best = other if other.held_out.loss < best.held_out.loss * (1 - 1e-6) else best
    return best


def _rescaled(best: _Candidate) -> _Candidate:
    """With the penalties raised, each by its design effect, until held-out units plainly suffer.

    A column that is constant within units has only as much evidence as there are units, and a
    prior that suits the other columns would leave it an effect by chance.
    """
    last, scale = best, np.where(best.task.kinds == CONSTANT, 1, best.inflation**0.5)
    for _ in range(4):
        start = replace(last.fit, penalties=(last.fit.penalties * scale).clip(max=MOST / 2))
        inflation = last.inflation * scale
        other = replace(last, fit=solve(last.task, start, 2, inflation), inflation=inflation)
        if best.held_out.beats(other.held_out):
            break
        best, last = _best([best, other]), other
    return last


def _paired(design: TableDesign, pairs: Pairs) -> TableDesign:
    return pairs.extend(design, pairs.schema(design.schema))


def _extended(
    last: _Candidate, design: TableDesign, added: Sequence[Term], penalties: Floats, effects: Floats
) -> _Candidate:
    """With the design's last terms too, from these penalties and with these design effects."""
    size = sum(term.basis.shape[1] for term in added)
    small = len(last.task.groups) + size <= most_factorised(design.n, last.task.y.shape[1])
    task = Task(design, last.task.y, [*last.task.terms, *added], small and last.task.factorises)
    used = np.array([term.basis.shape[1] > 0 for term in added])
    fit, inflation = last.fit, np.append(last.inflation, effects[used])
    start = Fit(
        fit.family,
        np.pad(fit.coefficients, ((0, size), (0, 0))),
        np.append(fit.penalties, penalties[used]),
        np.append(fit.factors, np.ones(size)),
        fit.noise,
    )
    return _Candidate(task, solve(task, start, _UPDATES, inflation), inflation, last.folds)


def _with_found_pairs(
    plain: _Candidate, design: TableDesign, by_column: Floats
) -> tuple[_Candidate, Pairs]:
    """Add, in rounds, the pairs that best explain the residual. Keep them if they help."""
    mains, coarse = plain.task, Coarse.of(design)
    features, weights = mains.rows.features, mains.weights[:, None]
    values = features.expand(
        np.vstack([0 * plain.fit.coefficients[:1], plain.fit.coefficients[1:]])
    )
    strengths = np.add.reduceat(design.level_counts * (values**2).sum(axis=1), design.offsets[:-1])
    screen = Screen(mains.design, coarse, strengths)
    if not len(screen.pairs):
        return plain, no_pairs()
    # Lenient, since the held-out rows have the last word: on 40 additive tables they kept no pair.
    least = 1 + np.log(len(screen.pairs)) / 4
    best, taken, unchosen = plain, np.empty(0, np.int64), np.empty((len(plain.folds), 0), bool)

    def with_more(last: _Candidate, new: Ints, priors: Floats) -> _Candidate:
        pairs = screen.pairs[new]
        effects = by_column[pairs].min(axis=1)
        penalties = (effects * last.fit.noise / priors[new]).clip(1e-3, MOST / 2)
        paired = _paired(mains.design, coarse.paired(screen.pairs[np.append(taken, new)]))
        return _extended(last, paired, list(map(term, new.tolist())), penalties, effects)

    def affordable(new: Ints) -> Ints:
        """The first of these, with which the fit stays small enough to factorise if it is."""
        sizes = len(best.task.groups) + np.cumsum([term(k).basis.shape[1] for k in new.tolist()])
        limit = most_factorised(mains.design.n, mains.y.shape[1]) if mains.factorises else np.inf
        return np.asarray(new[sizes <= limit])

    @cache
    def term(pair: int) -> Term:
        i, j = screen.pairs[pair].tolist()
        return coarse.term(i, j, mains.design.n)

    for _ in track(range(_ROUNDS), "Finding pairs", _ROUNDS):
        fit = best.fit
        _, residuals, variances = fit.family(best.task.rows.scores(fit.coefficients), mains.y)
        residuals = residuals / fit.noise
        # The larger of the model's variance and the row's own, so that no outlier makes a pair.
        variances = (
            variances / fit.noise
            if fit.family is logit
            else (variances / fit.noise + residuals**2) / 2
        )
        sums = screen.sums(residuals * weights, variances * weights)
        evidence, priors = screen.evidence(sums, by_column)
        evidence[taken] = -np.inf
        new = np.argsort(-evidence.round(6), kind="stable")[:_PAIRS_A_ROUND]
        new = affordable(new[evidence[new] > least])
        if not len(new):
            break
        without = [
            screen.evidence(sums - screen.sums(residuals * held, variances * held), by_column)[0][
                new
            ]
            for held in plain.folds[:, :, None]
        ]
        unchosen = np.hstack([unchosen, np.array(without) < least])
        best = replace(with_more(best, new, priors), unchosen=unchosen)
        taken = np.append(taken, new)
    if best is plain or not best.held_out.beats(plain.held_out):
        return plain, no_pairs()
    # The score test misses a pair that the other terms nearly span, as among a mixture's parts.
    # Where pairs matter and are few, the penalties can judge them all. Of eight such real tables,
    # three then lose 1 to 4% less and none more, for 2 to 5 times the time.
    rest = np.setdiff1d(np.arange(len(screen.pairs)), taken)
    if mains.factorises and 0 < len(rest) <= _FEW_PAIRS and len(affordable(rest)) == len(rest):
        every = with_more(best, rest, priors)
        # With all the pairs there is no choice for the folds to pay for, so neither side pays.
        if every.held_out.beats(replace(best, unchosen=None).held_out):
            best, taken = every, np.append(taken, rest)
    return best, coarse.paired(screen.pairs[taken])


def _on_all_rows(best: _Candidate, whole: Task) -> Fit:
    """Go on from the fit to a sample, whose Hessian stands in for that of all the rows."""
    fit = best.fit
    assert fit.hessian is not None
    variances = fit.family(whole.rows.scores(fit.coefficients), whole.y)[2]
    hessian = Hessian.of(whole, variances * whole.weights[:, None])
    if fit.hessian.products.ndim == 3:
        products = fit.hessian.products * (whole.design.n / best.task.design.n)
        for own, exact in zip(products, hessian.products, strict=True):
            # The sample may have missed the rows of a rare level.
            own[np.diag_indices(len(own))] += (exact - 2 * own.diagonal()).clip(min=0)
        hessian = replace(hessian, products=products)
    return solve(whole, replace(fit, hessian=hessian), 3, best.inflation, refresh=False)
