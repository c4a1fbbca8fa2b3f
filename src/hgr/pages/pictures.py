"""What the page's script needs to draw any related pair: shades of coarse tables, and no rows."""

import numpy as np

from hgr.association.correlation import Correlation, Function
from hgr.association.estimate import strips
from hgr.association.matrix import Dependence
from hgr.base.arrays import Bools, Floats, Ints, blocks_of, offsets_of
from hgr.base.text import printable
from hgr.base.threads import thread_map
from hgr.core.basis import coarse_groups
from hgr.plots.shades import CHANCE, LEGEND, PALETTE, affordable_bins, group_names, shades

_MOST_CELLS = 2_500_000  # in all, at a byte each
_MOST_LABELS = 36
_FIRST_SHADE = ord("a")


def pictures(
    found: Dependence, wanted: Bools, linked: Bools, featured: list[Correlation]
) -> dict[str, object]:
    """The wanted pairs that are related, by how much they share; and f and g of the featured."""
    source, (left, right, frame) = found.source, found.ranked(wanted)
    side = max(int((_MOST_CELLS / max(len(left), 1)) ** 0.5), 6)
    bins, labels = min(side, affordable_bins(source.n)), min(2 * side, _MOST_LABELS)
    groups, axes = [], []
    for column, counts in zip(
        source.schema, blocks_of(source.level_counts, source.offsets), strict=True
    ):
        numeric, shown = column.kind == "numeric", counts * (column.name not in found.units_named)
        shown[-1] = 0
        groups.append(coarse_groups(column, shown, bins if numeric else labels))
        ticks = group_names(column, groups[-1], counts)
        axes.append({"name": printable(column.name), "numeric": numeric, "ticks": ticks})
    sizes, texts = np.array([own.max() + 1 for own in groups]), [""] * len(left)

    def shade(places: Ints) -> None:
        i, partners = left[places[0]], right[places]
        counts, starts = source.counts([i], partners), offsets_of(sizes[partners])
        across = np.concatenate([groups[j] + at for j, at in zip(partners, starts, strict=False)])
        table = _summed(_summed(counts, groups[i], sizes[i]).T, across, starts[-1])[:, 1:]
        table[starts[:-1]] = 0  # group 0 is what is not shown
        totals = np.add.reduceat(table, starts[:-1])
        shares = totals / totals.sum(axis=1, keepdims=True).clip(min=1e-300)
        expected = table.sum(axis=1, keepdims=True) * shares.repeat(sizes[partners], axis=0)
        letters = (shades(table, expected) + _FIRST_SHADE).astype(np.uint8)
        for place, own in zip(places.tolist(), blocks_of(letters, starts), strict=True):
            texts[place] = own[1:].tobytes().decode()

    thread_map(
        shade, strips(source, left, right), parallel=len(left) > 50, progress="Drawing pairs"
    )
    figures = [frame[key].round(3) for key in ("information", "correlation", "lower", "upper", "n")]
    # A row a pair. Its picture has the left column's groups within each of the right's.
    fields = [own.tolist() for own in (left, right, linked[left, right] * 1)]
    fields += [own.to_list() for own in (*figures, frame["direction"].fill_null(""))]
    pairs = [*zip(*fields, texts, strict=True)]

    def by_group(function: Function) -> tuple[int, list[float]]:
        own = groups[j := source.schema.index(function.column.name)][:-1]
        sums, rows = (
            np.bincount(own, function.counts * x, sizes[j])[1:] for x in (function.scores, 1)
        )
        return j, (sums / rows.clip(min=1e-300)).round(2).tolist()

    return {
        "palette": PALETTE, "legend": LEGEND, "chance": CHANCE, "columns": axes, "pairs": pairs,
        "featured": [dict(map(by_group, (pair.f, pair.g))) for pair in featured],
    }  # fmt: skip


def _summed(table: Floats, groups: Ints, count: int) -> Floats:
    """The rows of a table, added up by group."""
    order, out = np.argsort(groups, kind="stable"), np.zeros((count, table.shape[1]))
    present, starts = np.unique(groups[order], return_index=True)
    out[present] = np.add.reduceat(table[order], starts)
    return out
