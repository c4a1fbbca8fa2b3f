"""B's off-diagonal blocks from a sample, with the sampling noise taken out.

Eq. 42 adds up every mode of every pair, and so would add up their noise: about 3 nats for two
independent columns of 50 levels at n = 10,000. The modes that many columns share are taken from the
whole matrix first, since cleaning each block alone would break one mode into many. In what is left
of each block, modes inside the spectrum of the noise are dropped and the rest lose their bias.
"""

import math
from dataclasses import dataclass

import numpy as np

from hgr.association.kernel import despiked
from hgr.base.arrays import Bools, Floats, Ints
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.information.factors import shared_modes
from hgr.multiview.features import Features

_FEW_ROWS = 4.0  # standard errors; a mode under this rests on fewer than 16 rows


@dataclass(frozen=True, eq=False)
class Estimate:
    """`cleaned` is B without its noise, which has `variances` and `rows` for each entry."""

    cleaned: Floats
    variances: Floats
    rows: Floats
    unique: Floats  # the share of each feature's variance that no shared mode explains
    doubt: float  # how much of the value rests on the model of the noise
    excess: float  # the sum of squares that the cleaning left over, past that of noise
    owner: Ints

    def interval(self, value: float, factor: Floats) -> tuple[float, float]:
        """About 95% limits for the optimum `value` of `cleaned`, reached by G = factor factorᵀ."""
        noise = self.variances * np.outer(self.unique, self.unique)
        weakest = math.sqrt(noise.sum(axis=1).max())  # a mode under this is lost in the noise
        if not weakest:
            return 0.0, math.inf
        hidden = (max(self.excess, 0) + 4 * np.linalg.norm(noise)) / weakest / 2
        error = 2 * self._standard_error(factor) + self.doubt / 2
        return max(value - error - weakest / 2, 0.0), float(value + error + hidden)

    def _standard_error(self, factor: Floats) -> float:
        """By the delta method: to first order the value is <Z, B> / 2, where Z fixes G's range."""
        if not factor.size:
            return 0.0
        within = self.owner[:, None] == self.owner
        axes = factor / np.linalg.norm(factor, axis=0)
        for own in np.split(axes, np.flatnonzero(np.diff(self.owner)) + 1):
            u, lengths, vt = np.linalg.svd(own, full_matrices=False)
            own[:] = u * (lengths / np.sqrt((1 - lengths**2).clip(0.5))) @ vt
        slopes = np.where(within, 0, axes @ axes.T)
        # Pairs of columns do not give the fourth moments across pairs, so those are Gaussian.
        whole = self.cleaned + np.eye(len(slopes))
        own_part = np.where(within, slopes @ whole, 0)
        moved = (slopes - (own_part + own_part.T) / 2) @ whole
        weights = slopes**2
        per_row = (weights / self.rows).sum() / (weights.sum() or 1)
        across = max(float((moved * moved.T).sum()), 0) * per_row
        return math.sqrt((across + (weights * self.variances).sum()) / 2)


def sample_blocks(features: Features) -> tuple[Floats, Floats]:
    """The blocks, each from the rows that have both of its columns, and the share of such rows."""
    source, owner = features.source, features.view_of
    columns = range(len(source.schema))
    present = Whitening([np.append(np.ones(c.size), 0)[:, None] for c in source.schema])
    both = present.gram(source, columns)
    return features.whitening.gram(source, columns) * _scale(both, 1)[np.ix_(owner, owner)], both


def _scale(both: Floats, power: int) -> Floats:
    """From a mean over all rows, of two features to this power, to one over the rows with both."""
    alone = both.diagonal() ** (power / 2)
    scale = np.divide(np.outer(alone, alone), both, out=np.zeros_like(both), where=both > 0)
    np.fill_diagonal(scale, 0)
    return scale


def estimate_blocks(features: Features) -> Estimate:
    """The blocks of the population that the sample came from."""
    source, owner = features.source, features.view_of
    between, both = sample_blocks(features)
    entries, within = np.ix_(owner, owner), owner[:, None] == owner
    squares = Whitening([basis**2 for basis in features.whitening.bases])
    fourth = squares.gram(source, range(len(both))) * _scale(both, 2)[entries]
    n_both = both * _independent_rows(features)
    rows = n_both.clip(1)[entries]
    # Rare levels that go together are noisier than Gaussian features of the same correlation.
    variances = np.maximum(fourth / (1 + 2 * between**2), fourth.clip(max=1)) / rows
    peaks = np.concatenate([basis.max(axis=0) for basis in squares.bases])
    # A few rows must not be able to carry an entry past the edge of the noise, 2√(features / n).
    common = peaks < math.sqrt(source.n * len(owner)) / 2
    shared, unique, doubt = np.zeros_like(between), np.ones(len(owner)), 0.0
    excess, unseen = 0.0, ~within
    if len(np.unique(owner[common])) > 2:
        part = np.ix_(common, common)
        loadings, unique[common], trace, excess = shared_modes(
            between[part], variances[part], within[part]
        )
        shared[part], unseen[part], doubt = loadings @ loadings.T, False, trace / 2
        shared[within] = 0
    cleaned = shared + _without_noise(between - shared, features, n_both)
    excess += ((between - cleaned) ** 2 - variances)[unseen].sum()
    return Estimate(cleaned, variances, rows, unique, doubt, excess, owner)


def _independent_rows(features: Features) -> float:
    """Kish's size of the units, as if each one's rows were copies, which errs toward no mode."""
    source = features.source
    if not isinstance(source, TableDesign) or source.units is None:
        return source.n
    masses = np.bincount(source.units, source.weights).astype(np.float64)
    return min(source.n, float(masses.sum() ** 2 / (masses @ masses)))


def _without_noise(between: Floats, features: Features, n_both: Floats) -> Floats:
    starts = features.whitening.offsets
    sizes = np.diff(starts)
    left, right = np.nonzero(np.triu(np.outer(sizes, sizes) * n_both, 1))
    # The Tracy-Widom tail, for about a 1% chance that any mode of any pair passes by luck.
    tail = (1.5 * math.log(10 * max(len(left), 1))) ** (2 / 3)
    cleaned = np.zeros_like(between)
    for a, b in np.unique([sizes[left], sizes[right]], axis=1).T:
        alike = (sizes[left] == a) & (sizes[right] == b)
        i, j = left[alike], right[alike]
        rows = starts[i, None, None] + np.arange(a)[:, None]
        columns = starts[j, None, None] + np.arange(b)
        u, values, vt = np.linalg.svd(between[rows, columns], full_matrices=False)
        n, values = n_both[i, j][:, None], values.clip(max=1)
        roots = np.sqrt([a - 0.5, b - 0.5])
        edge = roots.sum() + tail * (1 / roots).sum() ** (1 / 3) / 2
        real = values * np.sqrt(n) > edge
        needed = np.where(values * np.sqrt(n) > 1.5 * edge, min(edge, _FEW_ROWS), edge)
        _drop_coincidences(real, features, i, j, u, vt, needed)
        strengths = np.zeros_like(values)
        for pair, mode in np.argwhere(real):
            square = values[pair, mode] ** 2
            strengths[pair, mode] = math.sqrt(despiked(square, a, b, n[pair, 0], square))
        cleaned[rows, columns] = u * strengths[:, None] @ vt
    return cleaned + cleaned.T


def _drop_coincidences(
    real: Bools, features: Features, left: Ints, right: Ints, u: Floats, vt: Floats, needed: Floats
) -> None:
    """Keep the modes that are `needed` standard errors strong by the spread of their own rows.

    Rare levels that happen to meet stand out of the spectrum of the noise, but rest on few rows.
    """
    source, bases = features.source, features.whitening.bases
    peaks = np.array([(basis**2).sum(axis=1).max() for basis in bases])  # 1 / the rarest share
    for pair in np.flatnonzero(real.any(axis=1) & (peaks[left] * peaks[right] > source.n / 5)):
        i, j = left[pair], right[pair]
        counts, f, g = source.counts([i], [j]), bases[i] @ u[pair], bases[j] @ vt[pair].T
        total, squares = (f * (counts @ g)).sum(axis=0), (f**2 * (counts @ g**2)).sum(axis=0)
        real[pair] &= total > needed[pair] * np.sqrt(squares)
