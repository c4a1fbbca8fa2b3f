"""The jointly significant SNPs in summary statistics, by steps forward, swaps and steps back."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from hgr.base.arrays import Floats, Ints
from hgr.base.stats import GENOME_WIDE
from hgr.base.threads import one_blas_thread, thread_map
from hgr.genome.credible import LINKED, WINDOW, credible_set
from hgr.genome.linkage import overlap, standardised_levels
from hgr.genome.null_model import log_chi_square_tail
from hgr.genome.packed import LEVELS
from hgr.genome.summary import Summary
from hgr.model.additive import panel_model
from hgr.selection.result import Evidence, Selection

_DISTINCT = 0.1  # of a SNP's variance must be left by the others, or a reference's errors decide
_UNSEEN = 0.1  # the error in a correlation that was set to 0, as a share of that in others
_SIGNIFICANT = float(chdtri(1, GENOME_WIDE))


class _Chromosome:
    """Its `leads`, with their correlations with the SNPs of a window. Those come straight from the
    reference: a strong signal leaks across any block's edge."""

    def __init__(self, summary: Summary, edges: Ints) -> None:
        self.snps = np.arange(edges[0], edges[-1])
        self.design = summary.reference.design.keep(self.snps)
        self.z, self.shares = summary.z[self.snps], summary.shares[self.snps]
        self.n, self.blocks = summary.n, np.searchsorted(edges, self.snps, "right")
        self.levels = standardised_levels(self.design.genotype_counts)
        self.error, self.leads = summary.linkage_error, list[int]()
        self._columns: dict[int, Floats] = {}

    def window(self, lead: int, reach: int = WINDOW) -> Ints:
        return np.arange(max(lead - reach, 0), min(lead + reach + 1, len(self.z)))

    def _linkage(self, lead: int, snps: Ints) -> Floats:
        near = self.window(lead, 2 * WINDOW)
        if lead not in self._columns:
            own = self.levels[lead, self.design.codes([lead])[0], None]
            sums = self.design.sums(own, near, digits=4).reshape(-1, LEVELS)
            factors = overlap(self.shares[[lead]], self.shares[near])[0]
            column = np.sum(sums * self.levels[near], axis=1) * factors
            # Past the next block, a correlation that chance could give would only add noise.
            far = np.abs(self.blocks[near] - self.blocks[lead]) > 1
            self._columns[lead] = np.where(far & (column**2 < 16 / self.design.n_rows), 0, column)
        inside = (snps >= near[0]) & (snps <= near[-1])
        return np.asarray(self._columns[lead].take(snps - near[0], mode="clip") * inside)

    def given(self, centre: int, snps: Ints, without: int = -1) -> tuple[Floats, Floats, Floats]:
        """The z-scores of `snps` less what the leads around `centre` explain, the share of their
        variance that is left, and their noise with the errors in the linkage."""
        others = np.array(
            [j for j in self.leads if j != without and abs(j - centre) <= WINDOW], int
        )
        rows = np.array([self._linkage(j, np.append(others, snps)) for j in others.tolist()])
        rows = rows.reshape(len(others), len(others) + len(snps))
        across, inverse = rows[:, len(others) :], np.linalg.pinv(rows[:, : len(others)])
        effects = inverse @ self.z[others]
        lengths = 1 - np.sum(across * (inverse @ across), axis=0)
        noise = 1 + self.error * effects**2 @ np.where(across == 0, _UNSEEN, 1)
        return self.z[snps] - effects @ across, lengths, noise

    def squares(self, centre: int, snps: Ints, without: int = -1) -> Floats:
        rest, lengths, noise = self.given(centre, snps, without)
        return self._deviances(
            rest**2 / np.where(lengths > _DISTINCT, lengths * noise, np.inf), snps
        )

    def _deviances(self, squares: Floats, snps: Ints) -> Floats:
        """The z-scores count a SNP's own effect as noise. This undoes that, so that a lone SNP has
        the p-value that the scan gave it."""
        people = self.n * self.shares[snps]
        if np.isnan(self.n):
            return squares
        return np.asarray(-people * np.log1p(-(squares / people).clip(max=1 - 1e-9)))

    def own_square(self, lead: int) -> float:
        return float(self.squares(lead, np.array([lead]), lead)[0])

    def search(self, line: float) -> None:
        """Find the leads whose χ², given the others, pass the `line`."""
        squares = self._deviances(self.z**2, np.arange(len(self.z)))
        while squares[best := int(squares.argmax())] >= line:
            # What stood here was worked out around another SNP, which has other neighbours.
            if self.own_square(best) >= line and best not in self.leads:
                self.leads.append(best)
                squares[self.window(best)] = self.squares(best, self.window(best))
            squares[best] = 0
        for place, lead in enumerate(self.leads):
            near = self.window(lead, WINDOW // 4)
            squares = self.squares(lead, near, lead)
            if squares.max() > self.own_square(lead) + 1e-6:
                self.leads[place] = int(near[squares.argmax()])
        for lead in sorted(self.leads, key=self.own_square):
            if self.own_square(lead) < line:
                self.leads.remove(lead)

    def describe(self, lead: int) -> tuple[float, float, float, Ints, Floats]:
        """A lead's joint effect, its χ², its part of what all the leads explain, and the members
        and probabilities of its credible set."""
        near = self.window(lead)
        rest, lengths, noise = self.given(lead, near, lead)
        own, lengths = lead - near[0], lengths.clip(min=_DISTINCT / 2)
        squares = self._deviances(rest**2 / lengths / noise[own], near)
        chances = (self._linkage(lead, near) ** 2 >= LINKED).astype(np.float64)
        members, probabilities = credible_set(
            squares[:, None], lengths[:, None], chances[:, None], squares[own] / lengths[own]
        )
        effect = rest[own] / lengths[own]
        explained = (effect * self.z[lead] - 1) / (self.n * self.shares[lead])
        return effect, squares[own], explained, self.snps[near[members]], probabilities


@one_blas_thread()
def select_jointly(summary: Summary, k: int | None) -> Selection:
    """The SNPs that pass genome-wide significance given each other, or the best `k`."""
    chromosomes = [_Chromosome(summary, blocks.edges) for blocks in summary.linkage]
    line = _SIGNIFICANT
    while True:
        thread_map(lambda one: one.search(line), chromosomes, progress="Selecting SNPs")  # noqa: B023
        leads = [(one, lead) for one in chromosomes for lead in one.leads]
        if len(leads) >= (k or 0) or line < 1:
            break
        line /= 1.5
        for one in chromosomes:
            one.leads.clear()
    leads.sort(key=lambda pair: -pair[0].own_square(pair[1]))
    for one, lead in leads[k or len(leads) :]:
        one.leads.remove(lead)
    leads = leads[:k]
    found = [one.describe(lead) for one, lead in leads]
    effects, squares, explained = np.array([row[:3] for row in found]).reshape(-1, 3).T
    panel, values = summary.panel(np.array([one.snps[j] for one, j in leads], np.int64), effects)
    names = summary.reference.names
    sets = tuple(dict(zip(names.gather(row[3]), row[4].tolist(), strict=True)) for row in found)
    model = panel_model(replace(panel, credible_sets=sets), summary.target, np.zeros(1), values)
    correlations = np.sqrt(explained.cumsum().clip(0, 1))
    return Selection(
        model=model,
        evidence=Evidence((correlations, {})),
        held_out=False,
        lower_bound=float(correlations[-1]) if len(leads) else 0.0,
        n=summary.n,
        notes=summary.notes,
        log10_p=-log_chi_square_tail(squares, np.ones(len(leads), np.int64)) / np.log(10),
    )
