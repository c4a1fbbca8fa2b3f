"""The cells of a pair's picture, for figures and for the page, which loads no matplotlib."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.text import shorten
from hgr.core.schema import OTHER, Column, min_rows

# White is for no rows. The other shades go in thirds of a doubling, from a quarter of what chance
# gives to eight times that.
PALETTE = [
    "#ffffff", "#fdc38d", "#fdcd9c", "#fdd5ab", "#fedcb9", "#fee2c7", "#fee8d2", "#dfe3e8",
    "#bfd8ed", "#a3cce3", "#7fb9da", "#5ca4d0", "#3f8fc5", "#2777b8", "#135fa7", "#08488e",
    "#08306b",
]  # fmt: skip
CHANCE, _DARKEST = 7, len(PALETTE) - 1
LEGEND = {0: "no rows", 1: "¼ ×", CHANCE: "chance", CHANCE + 3: "2 ×", _DARKEST: "8 ×"}
_MOST_BINS = 28


def shades(seen: Floats, expected: Floats) -> Ints:
    """Each cell's place in `PALETTE`. Two rows more on each side keep luck pale."""
    steps = np.rint(3 * np.log2((seen + 2) / (expected + 2))).astype(np.int64)
    return np.where(seen > 0, (CHANCE + steps).clip(1, _DARKEST), 0)


def affordable_bins(n: float) -> int:
    """So many stretches of each of two numbers leave a few rows in a cell."""
    return int(np.clip(np.sqrt(n / 6), 3, _MOST_BINS))


def group_names(column: Column, groups: Ints, counts: Floats) -> list[str]:
    """A name for each group from 1 on: a stretch's middle value, or the label."""
    names = []
    for group in range(1, groups.max() + 1):
        codes = np.flatnonzero(groups == group)
        text = str(column.labels[codes[len(codes) // 2]])
        if column.kind == "numeric":
            names.append(text[:10] if column.unit == "date" else text)
        elif len(codes) > 1 or text == OTHER:
            names.append(OTHER)
        else:  # a label of a few rows may name a person
            names.append(
                shorten(text, 20) if counts[codes[0]] >= min_rows(counts.sum()) else "(rare)"
            )
    return names
