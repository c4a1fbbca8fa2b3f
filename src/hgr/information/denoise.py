"""B's off-diagonal blocks from a sample, with the sampling noise taken out.

Eq. 42 adds up every mode of every pair, and so would add up their noise: about 3 nats for two
independent columns of 50 levels at n = 10,000. In each block that noise is a random matrix of
known size, so modes inside its spectrum are dropped and the rest lose their upward bias.
"""

import math

import numpy as np

from hgr.association.kernel import despiked
from hgr.base.arrays import Bools, Floats, Ints
from hgr.core.basis import Whitening
from hgr.multiview.features import Features

_FEW_ROWS = 4.0  # standard errors; a mode under this rests on fewer than 16 rows


def sample_blocks(features: Features, *, denoise: bool) -> Floats:
    """The blocks, each from the rows that have both of its columns."""
    source, owner = features.source, features.view_of
    columns = range(len(source.schema))
    present = Whitening([np.append(np.ones(c.size), 0)[:, None] for c in source.schema])
    both = present.gram(source, columns)
    alone = np.sqrt(both.diagonal())
    scale = np.divide(np.outer(alone, alone), both, out=np.zeros_like(both), where=both > 0)
    np.fill_diagonal(scale, 0)
    between = features.whitening.gram(source, columns) * scale[np.ix_(owner, owner)]
    return _without_noise(between, features, both * source.n) if denoise else between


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
