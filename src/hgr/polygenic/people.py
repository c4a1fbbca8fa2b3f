"""The sampler on genotypes. Gradients come from residuals, which are kept up block by block.

A chain that holds people out draws their traits from its own model, as missing data. So every
chain has the same Gram matrices, and four share each pass over the calls. Cases are a probit
model in the same way: each person's liability is drawn, on their side of its threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.jit import vector_kernel
from hgr.base.progress import track
from hgr.base.threads import spans, thread_map
from hgr.genome import kernels
from hgr.genome.features import SnpFeatures
from hgr.genome.kernels import CHUNK, PASS
from hgr.genome.linkage import Blocks, in_units
from hgr.genome.packed import LEVELS, PackedDesign, allele_frequencies, is_rare
from hgr.genome.patterns import pattern_directions
from hgr.polygenic.sampler import RARE, Chains

_BLOCK = 128  # SNPs
_TILE = 2560  # bytes of calls, whose sums stay in the first-level cache
# The first guess at the share of the trait's variance in common additive effects, in each other
# pattern, and in rare additive effects.
_START = np.array([0.3, 0.001, 0.001, 0.001, 0.3])
_LEAST_NOISE = 1e-3  # of the trait's variance
_PLAIN_PASSES = 5
# The share of people who may be outliers. With no limit, the long tail of a skewed trait is all
# taken for them, and its causes with it: r² 0.02 against GBLUP's 0.30 on a plant's metabolite.
_MOST_OUTLIERS = 0.02
_SHIFTS = np.array([0.0, 3, 15, 100])  # the variances of an outlier's shift, over the noise's


@dataclass(frozen=True)
class _Block:
    snps: slice
    calls: Array
    rows: Ints
    missing: Bools
    gram: Blocks


@dataclass(frozen=True)
class People:
    """A study's SNPs as two features each, of unit length before the covariates are fitted."""

    design: PackedDesign
    basis: Floats  # [direction, person], orthonormal: a constant and the covariates
    contrasts: Array  # [SNP, feature, level]
    loadings: Array  # [SNP * feature, direction]
    blocks: list[_Block]
    directions: Array  # [SNP, pattern, feature], of unit length after the covariates

    @classmethod
    def of(cls, design: PackedDesign, covariates: Floats) -> Self:
        n, p, features = design.n_rows, design.n_columns, SnpFeatures(design)
        fixed = np.column_stack([np.ones(n), covariates - covariates.mean(axis=0)])
        basis = np.linalg.qr(fixed)[0].T
        # Turned to the minor allele, so that the draws do not depend on which one a file counts.
        turned = allele_frequencies(design.genotype_counts) > 0.5
        signs = np.column_stack([1 - 2.0 * turned, np.ones(p)])
        contrasts = design.contrasts * (signs / np.sqrt(n))[:, :, None]
        used, missing = np.arange(2) < design.sizes[:, None], design.has_missing
        loadings = np.zeros((p, 2, len(basis) - 1), np.float32)
        average = features.averager(basis[1:].T * np.sqrt(n))
        own = np.empty((p, 2, 2))

        def block(calls: Array, rows: Ints, snps: slice) -> _Block:
            columns, kept = np.arange(snps.start, snps.stop), used[snps].ravel()
            gram, shared = np.zeros((len(kept),) * 2), loadings[snps].reshape(len(kept), -1)
            gram[np.ix_(kept, kept)] = features.gram(columns)
            if len(basis) > 1:
                shared[kept] = average(columns) * signs[snps].ravel()[kept, None]
            gram = gram * np.outer(signs[snps], signs[snps]) - shared @ shared.T
            own[snps] = np.einsum("jajb->jab", gram.reshape(len(columns), 2, -1, 2))
            return _Block(
                snps, calls, rows, missing[snps], Blocks.of([in_units(gram)], 2 * snps.start)
            )

        parts = [
            (calls, rows[span], slice((run.start or 0) + span.start, (run.start or 0) + span.stop))
            for calls, rows, run in design.runs(design.snps)
            for span in spans(len(rows), _BLOCK)
        ]
        blocks = thread_map(lambda part: block(*part), parts, progress="Measuring linkage")
        directions = pattern_directions(design) * signs[:, None]
        left = np.sum(directions @ own * directions, axis=2)
        directions /= np.sqrt(np.where(left > 0.01, left, np.inf))[:, :, None]
        return cls(
            design, basis, contrasts.astype(np.float32), loadings.reshape(2 * p, -1), blocks,
            directions.astype(np.float32),
        )  # fmt: skip

    def posterior_means(self, trait: Floats, cases: bool, held_out: Bools, passes: int) -> Floats:
        """The values [SNP * level, chain] that each chain finds without its `held_out` people."""
        groups = [
            _Group(self, trait, cases, held_out[span], span.start)
            for span in spans(len(held_out), PASS)
        ]
        for done in track(range(passes), "Sampling the effects", passes):
            thread_map(lambda group: group.sweep(done, passes), groups)  # noqa: B023
        means = np.concatenate([group.chains.means() * group.scale for group in groups])
        return np.reshape(self.contrasts.mT @ means.transpose(1, 2, 0), (-1, len(means)))


class _Group:
    """The chains that share a pass. Their residuals lie as [chain, bit pair, byte]."""

    def __init__(
        self, people: People, trait: Floats, cases: bool, held_out: Bools, seed: int
    ) -> None:
        design, n = people.design, len(trait)
        self.people, self.held_out = people, held_out
        kinds = np.arange(len(_START))
        classes = np.tile(kinds[:-1].astype(np.uint8), (design.n_columns, 1))
        rare = is_rare(design.genotype_counts, RARE)
        classes[rare, 0] = kinds[-1]
        totals = n * _START * [1 - rare.mean(), 1, 1, 1, rare.mean()]
        self.chains = Chains(
            len(held_out), people.directions, classes, kinds, np.ones(len(kinds)), totals, 30.0 * n,
            seed,
        )  # fmt: skip
        self.places = (design.people & 3) * design.row_bytes + (design.people >> 2)
        self.present = np.zeros((4, design.row_bytes), np.float32)
        self.present.flat[self.places] = 1
        self.residuals: Array = np.zeros((len(held_out), 4, design.row_bytes), np.float32)
        self.layout = design.as_digits(np.zeros((PASS, n), np.int8)).layout
        self.signs = 2 * trait - 1 if cases else None
        rest, self.scale = np.zeros(held_out.shape), 1.0
        for own, out in zip(rest, held_out, strict=True):
            basis = people.basis[:, ~out]
            own[~out] = trait[~out] - np.linalg.lstsq(basis.T, trait[~out])[0] @ basis
        if cases:  # liabilities start at their means, and are drawn before they are used
            risks = (trait - rest).clip(trait.mean() / 5, 1 - (1 - trait.mean()) / 5)
            self.liabilities = np.where(held_out, ndtri(trait.mean()), ndtri(risks))
            rest = (
                _liabilities(self.liabilities, 2 * trait - 1, self.chains.random) - self.liabilities
            )
            rest[held_out] = 0
            self.liabilities += rest
        else:
            self.scale = np.sqrt(np.mean(rest[~held_out] ** 2)) or 1.0
        self.residuals.reshape(len(rest), -1)[:, self.places] = rest / self.scale
        self.shifts = np.zeros_like(rest)
        # The rarer values of a coarse scale are no outliers.
        self.is_robust = np.unique(trait, return_counts=True)[1].max() < n / 2
        self.outliers = np.tile([0.9, 0.07, 0.02, 0.01], (len(rest), 1))

    def sweep(self, done: int, passes: int) -> None:
        people, chains, count = self.people, self.chains, len(self.held_out)
        # SNPs get the first claim, or the carriers of a rare, large effect would pass for outliers.
        noise = self._draw_noise(self.is_robust and done >= _PLAIN_PASSES)
        along = np.zeros((count, people.loadings.shape[1]), np.float32)
        owners, totals = np.arange(count), np.empty(count, np.int64)
        steps = (np.abs(self.residuals).max(axis=(1, 2)) + noise) / 127
        before, weights = chains.effects.copy(), (people.contrasts, people.loadings, along)
        for block in people.blocks:
            first = block.snps.start
            _round(self.residuals, self.present, steps, self.layout, totals)
            sums = np.zeros((len(block.rows), LEVELS, count))
            kernels.add_level_sums(
                block.calls, block.rows, block.missing, self.layout, totals, owners, steps, sums
            )
            chains.sweep(block.gram, _gradients(first, sums, *weights), 2 * first, noise)
            values = _values(
                first, block.snps.stop, before, chains.effects, people.directions, *weights
            )
            _add(block.calls, block.rows, block.missing, values, self.residuals)
        chains.learn(done >= passes // 4)

    def _draw_noise(self, with_outliers: bool) -> Floats:
        """Draw the covariates' effects and the held-out traits. Gives the residuals' spread."""
        basis, random, seen = self.people.basis, self.chains.random, ~self.held_out
        flat = self.residuals.reshape(len(seen), -1)
        rest = flat.take(self.places, axis=1).astype(np.float64)
        rest -= rest @ basis.T @ basis
        squares = np.sum(rest**2 * seen, axis=1) / (seen.mean(axis=1) * (len(rest.T) - len(basis)))
        noise: Floats = np.sqrt(squares.clip(min=_LEAST_NOISE)) ** (self.signs is None)
        rest += noise[:, None] * random.standard_normal((len(rest), len(basis))) @ basis
        if with_outliers:
            normals = random.standard_normal(rest.shape)
            chances = random.random(rest.shape)
            rest += self.shifts
            sizes = np.abs(rest) * seen
            far = sizes > np.quantile(sizes, 1 - _MOST_OUTLIERS, axis=1, keepdims=True)
            _draw_shifts(rest, seen, far, noise, chances, normals, self.shifts, self.outliers)
        drawn = noise[:, None] * random.standard_normal(rest.shape)
        if self.signs is None:
            rest = np.where(seen, rest, drawn)
        else:
            means = self.liabilities - rest
            self.liabilities = np.where(
                seen, _liabilities(means, self.signs, random), means + drawn
            )
            rest = self.liabilities - means
        flat[:, self.places] = rest - rest @ basis.T @ basis
        return noise


def _liabilities(means: Floats, signs: Floats, random: np.random.Generator) -> Floats:
    """Normal draws about the means, above 0 where the sign is 1 and below it elsewhere."""
    tails = log_ndtr(signs * means) - random.standard_exponential(means.shape)
    return np.asarray(means - signs * ndtri_exp(tails))


@vector_kernel
def _draw_shifts(
    residuals: Floats, seen: Bools, far: Bools, noise: Floats, chances: Floats, normals: Floats,
    shifts: Floats, weights: Floats,
) -> None:  # fmt: skip
    """Noise with heavy tails, as normal noise plus a shift in some of the `far` people, which is
    taken from their `residuals`. Weights on the people would change the Gram matrices."""
    odds, shares = np.empty(len(_SHIFTS)), _SHIFTS / (1 + _SHIFTS)
    for chain in range(len(residuals)):
        counts, sigma = np.full(len(_SHIFTS), 0.1), noise[chain]
        for i in range(residuals.shape[1]):
            if seen[chain, i]:
                whole, total = residuals[chain, i], 0.0
                for k in range(len(odds) if far[chain, i] else 1):
                    exponent = (whole / sigma) ** 2 * (shares[k] - shares[-1]) / 2
                    total += weights[chain, k] * np.sqrt(1 - shares[k]) * np.exp(exponent)
                    odds[k] = total
                k = 0
                while odds[k] < chances[chain, i] * total:
                    k += 1
                counts[k] += 1
                shifts[chain, i] = (
                    shares[k] * whole + np.sqrt(shares[k]) * sigma * normals[chain, i]
                )
                residuals[chain, i] = whole - shifts[chain, i]
        total = counts.sum()
        for k in range(len(counts)):
            weights[chain, k] = counts[k] / total


@vector_kernel
def _round(residuals: Array, present: Array, steps: Floats, layout: Array, totals: Ints) -> None:
    """Lay the residuals out as `kernels.digit_slots` says, in one byte each. That adds a
    ten-thousandth to the noise."""
    width, row = residuals.shape[2], np.empty(residuals.shape[2], np.int8)
    low, high = np.float32(-127), np.float32(127)
    for chain in range(len(residuals)):
        inverse, total = np.float32(1 / steps[chain]), np.int32(0)
        for pair in range(4):
            values, mask = residuals[chain, pair], present[pair]
            for b in range(width):
                digit = np.int32(np.rint(min(max(values[b] * mask[b] * inverse, low), high)))
                row[b], total = digit, np.int32(total + digit)
            for start in range(0, width, CHUNK):
                size = min(CHUNK, width - start)
                at = ((start // CHUNK * 4 + pair) * PASS + chain + 1) * CHUNK - size
                source, target = row[start:], layout[0, at:]
                for b in range(size):
                    target[b] = source[b]
        totals[chain] = total


@vector_kernel
def _gradients(first: int, sums: Floats, contrasts: Array, loadings: Array, along: Array) -> Array:
    """[chain, feature] from sums by level, less the residuals' part `along` the covariates."""
    out = np.empty((sums.shape[2], 2 * len(sums)), np.float32)
    for chain in range(len(out)):
        for f in range(out.shape[1]):
            total = 0.0
            for level in range(LEVELS):
                total += contrasts[first + f // 2, f % 2, level] * sums[f // 2, level, chain]
            for k in range(along.shape[1]):
                total -= loadings[2 * first + f, k] * along[chain, k]
            out[chain, f] = total
    return out


@vector_kernel
def _values(
    start: int, stop: int, before: Array, after: Array, directions: Array, contrasts: Array,
    loadings: Array, along: Array,
) -> Array:  # fmt: skip
    """What the change of effects adds to the residuals [SNP, level, chain], and to `along`."""
    out = np.zeros((stop - start, LEVELS, len(after)), np.float32)
    for chain in range(len(after)):
        for j in range(start, stop):
            for pattern in range(after.shape[2]):
                step = before[chain, j, pattern] - after[chain, j, pattern]
                for f in range(2 * (step != 0)):
                    change = step * directions[j, pattern, f]
                    for level in range(LEVELS):
                        out[j - start, level, chain] += change * contrasts[j, f, level]
                    for k in range(along.shape[1]):
                        along[chain, k] += change * loadings[2 * j + f, k]
    return out


@vector_kernel
def _add(calls: Array, rows: Ints, missing: Bools, values: Array, residuals: Array) -> None:
    """As `kernels.add_scores`, but summed in two bytes, which is over twice as fast. Each change
    of an effect is then applied to within about a thousandth."""
    sums, short = np.empty((4, _TILE), np.int16), np.int16
    s0, s1, s2, s3 = sums[0], sums[1], sums[2], sums[3]
    for chain in range(len(residuals)):
        reach, base = 0.0, np.float32(0)
        for j in range(len(rows)):
            two = values[j, 2, chain]
            none, one, gap = values[j, 0, chain], values[j, 1, chain], values[j, 3, chain]
            reach, base = reach + max(abs(none - two), abs(one - two), abs(gap - two)), base + two
        unit = np.float32(reach / 32000)
        for start in range(0, calls.shape[1] * (reach > 1e-30), _TILE):
            sums.fill(0)
            for j in range(len(rows)):
                two = values[j, 2, chain]
                high = short(np.rint((values[j, 1, chain] - two) / unit))
                low = short(np.rint((values[j, 0, chain] - two) / unit) - high)
                row, mask = calls[rows[j], start : start + _TILE], short(0)
                # Each bit of a call adds its step. A second round mends the missing calls, 01.
                for _ in range((1 + missing[j]) * (high != 0 or low != 0)):
                    for b in range(len(row)):
                        x = short(row[b] & ~(row[b] >> 1 & mask))
                        s0[b] += short(short(x & 1) * low + short(x >> 1 & 1) * high)
                        s1[b] += short(short(x >> 2 & 1) * low + short(x >> 3 & 1) * high)
                        s2[b] += short(short(x >> 4 & 1) * low + short(x >> 5 & 1) * high)
                        s3[b] += short(short(x >> 6 & 1) * low + short(x >> 7 & 1) * high)
                    low = short(np.rint((values[j, 3, chain] - two) / unit) - low)
                    high, mask = short(0), short(0x55)
            for pair in range(4):
                own, added = residuals[chain, pair, start : start + _TILE], sums[pair]
                for b in range(len(own)):
                    own[b] += base + unit * np.float32(added[b])
