"""The one polygenic solver: Gibbs sampling of effects under a prior that it learns as it goes.

An effect is zero or normal, with a variance from a fixed grid. The weights of that mixture are
fitted to the data, so the same model is a ridge where causes are many and a selection where they
are few. A block of SNPs is swept from its Gram matrix and its gradient alone, which genotypes and
summary statistics both provide. Effects are in standard errors, so the posterior of one, given the
others, depends only on its z-score and is looked up in a table.
"""

import numpy as np
from scipy.special import ndtri

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import vector_kernel
from hgr.genome.linkage import UNIT, Blocks

# An effect with less variance than this is so far under the noise that a few larger ones do as
# well, and a zero costs nothing to apply.
_SMALLEST = 0.25
RARE = 0.05  # the frequency under which additive effects have a prior of their own
_BINS, _BEND = 256, 8.0  # bins of z are 0.03 wide at 0, 0.08 at 5 and 0.7 at 30
_STEPS, _STRIDE = 32, 0.05  # of EM after each pass; see `_refit`
_SPARE = 0.005  # SNPs added to each variance, so that none dies out
_TOP_BIN = np.float32(_BINS - 0.01)
# Knuth's generator. One of NumPy's takes longer to pass to a kernel than a block takes to sweep.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_NORMALS = ndtri((np.arange(4096) + 0.5) / 4096)


class Chains:
    """Several independent chains over the effects [SNP, pattern].

    A pattern is a direction [SNP, pattern, feature] of unit length among its SNP's features, or
    zeros. Its class has a `kind`, whose effects share their weights, and a factor on the variances.
    """

    def __init__(
        self, count: int, directions: Array, classes: Array, kinds: Ints, factors: Floats,
        totals: Floats, largest: float, seed: int,
    ) -> None:  # fmt: skip
        """`totals` guess each kind's sum of squared effects, and `largest` bounds any one's."""
        self.directions, self.classes = directions, classes
        self.random = np.random.default_rng(seed)
        self.effects, self._sums = np.zeros((2, count, *classes.shape), np.float32)
        self._kinds, self._kept = kinds, 0
        grid = _SMALLEST * 4.0 ** np.arange(np.log(max(largest, 64) / _SMALLEST) // np.log(4) + 1)
        variances = factors[:, None] * np.append(0, grid)
        self._shrinkage = variances / (1 + variances)  # [class, variance]
        middles = (np.arange(_BINS) + 0.5) / _BINS
        squares = (_BEND * middles / (1 - middles))[:, None] ** 2
        logs = -(squares / (1 + variances[:, None]) + np.log1p(variances[:, None])) / 2
        self._likelihoods = np.exp(logs - logs.max(axis=2, keepdims=True))  # [class, bin, variance]
        sizes = np.bincount(kinds[classes[directions.any(axis=2)]], minlength=len(totals))
        shares = grid**-0.5 / np.sum(grid**-0.5)
        weights = totals[:, None] * shares / grid / sizes.clip(min=1)[:, None]
        weights = np.column_stack([(1 - weights.sum(axis=1)).clip(min=0.1), weights])
        self._weights = np.tile(weights / weights.sum(axis=1, keepdims=True), (count, 1, 1))
        self._states = self.random.integers(1, 1 << 63, count).astype(np.uint64)
        self._seen = np.zeros((count, len(kinds), _BINS), np.int64)
        self._table = np.empty((*self._seen.shape, len(grid) + 2), np.float32)
        self._tabulate()

    def _tabulate(self) -> None:
        _fill_table(self._weights, self._likelihoods, self._kinds, self._shrinkage, self._table)
        self._seen.fill(0)

    def sweep(self, blocks: Blocks, gradients: Array, first: int, noise: Floats) -> None:
        """Draw the effects in these blocks anew, and bring the `gradients` up to date.

        Those are [chain, feature] from the feature `first` on, with a standard deviation of `noise`
        in each chain.
        """
        _sweep(
            blocks.edges, blocks.values, gradients, first, noise, self.directions,
            self.classes, self._table, self._shrinkage, self._states, self.effects, self._sums,
            self._seen,
        )  # fmt: skip

    def learn(self, keep: bool) -> None:
        """End a pass over the SNPs: refit the prior, and count the pass toward `means` or not."""
        self._kept = self._kept + 1 if keep else 0
        if not keep:
            self._sums.fill(0)
        for weights, seen in zip(self._weights, self._seen, strict=True):
            _refit(weights, seen, self._likelihoods, self._kinds, self._shrinkage)
        self._tabulate()

    def means(self) -> Floats:
        """Each chain's posterior means [chain, SNP, feature]."""
        means = np.einsum("cjp,jpf->cjf", self._sums, self.directions)
        return np.asarray(means / np.float64(self._kept))


@vector_kernel
def _sweep(
    edges: Ints, grams: Array, gradients: Array, first: int, noise: Floats,
    directions: Array, classes: Array, table: Array, shrinkage: Floats, states: Array,
    effects: Array, sums: Array, seen: Ints,
) -> None:  # fmt: skip
    """`sums` gain each effect's conditional mean, which is far steadier than its draw."""
    width, last, at = directions.shape[2], table.shape[3] - 1, 0
    for block in range(len(edges) - 1):
        start, size = edges[block], edges[block + 1] - edges[block]
        for chain in range(len(gradients)):
            gradient, state = gradients[chain, start - first :], states[chain]
            bend = np.float32(_BEND * noise[chain])
            for j in range(start // width, (start + size) // width):
                f = j * width - start
                g = f + width - 1
                for pattern in range(directions.shape[1]):
                    u = directions[j, pattern, 0]
                    v = directions[j, pattern, 1] if width > 1 else np.float32(0)
                    if u == 0 and v == 0:
                        continue
                    old, own = effects[chain, j, pattern], classes[j, pattern]
                    estimate = old + u * gradient[f] + v * gradient[g]
                    place = np.uint32(_TOP_BIN * abs(estimate) / (abs(estimate) + bend)) % _BINS
                    seen[chain, own, place] += 1
                    sums[chain, j, pattern] += table[chain, own, place, last] * estimate
                    state = state * _MULTIPLIER + _INCREMENT
                    chance = np.float32(np.int32(state >> np.uint64(40))) * np.float32(2.0**-24)
                    new = np.float32(0)
                    if chance >= table[chain, own, place, 0]:
                        k = 1
                        while chance >= table[chain, own, place, k]:
                            k += 1
                        state = state * _MULTIPLIER + _INCREMENT
                        share, normal = shrinkage[own, k], _NORMALS[state >> np.uint64(52)]
                        new = np.float32(share * estimate + np.sqrt(share) * noise[chain] * normal)
                    elif old == 0:
                        continue
                    effects[chain, j, pattern] = new
                    step = np.float32((new - old) / UNIT)
                    one, other = grams[at + f * size :], grams[at + g * size :]
                    for i in range(size):
                        gradient[i] -= step * (u * np.float32(one[i]) + v * np.float32(other[i]))
            states[chain] = state
        at += size * size


@vector_kernel
def _refit(
    weights: Floats, seen: Ints, likelihoods: Floats, kinds: Ints, shrinkage: Floats
) -> None:
    """Steps of EM on one pass's z-scores. A single step a pass would take thousands of passes.

    Linked SNPs count the same evidence several times, so that many steps overshoot. They end once
    they have moved the prior's effective number of parameters by `_STRIDE`.
    """
    counts, start = np.empty(weights.shape), 0.0
    for step in range(_STEPS):
        counts[:], size = _SPARE, 0.0
        for own, kind in enumerate(kinds):
            for place in range(_BINS):
                if seen[own, place]:
                    total = 0.0
                    for k in range(weights.shape[1]):
                        total += weights[kind, k] * likelihoods[own, place, k]
                        size += seen[own, place] * weights[kind, k] * shrinkage[own, k]
                    share = seen[own, place] / total
                    for k in range(weights.shape[1]):
                        counts[kind, k] += share * weights[kind, k] * likelihoods[own, place, k]
        start = start or size
        if step and abs(size - start) > _STRIDE * start:
            return
        for kind in range(len(weights)):
            total = counts[kind].sum()
            for k in range(weights.shape[1]):
                weights[kind, k] = counts[kind, k] / total


@vector_kernel
def _fill_table(
    weights: Floats, likelihoods: Floats, kinds: Ints, shrinkage: Floats, table: Array
) -> None:
    """For each [chain, class, bin]: the variances' cumulative chances, then the mean shrinkage."""
    count = weights.shape[2]
    for chain in range(len(weights)):
        for own, kind in enumerate(kinds):
            for place in range(_BINS):
                row, total, mean = table[chain, own, place], 0.0, 0.0
                for k in range(count):
                    total += weights[chain, kind, k] * likelihoods[own, place, k]
                running = 0.0
                for k in range(count):
                    chance = weights[chain, kind, k] * likelihoods[own, place, k] / total
                    running, mean = running + chance, mean + chance * shrinkage[own, k]
                    row[k] = running
                row[count - 1], row[count] = 2, mean
