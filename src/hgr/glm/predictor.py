"""What a classifier and a regressor share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hgr.base.display import Listing, Part, Tabular
from hgr.core.frames import Name, take_rows
from hgr.model.additive import AdditiveModel, Fitted

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Fitted, Tabular):
    """A `model` on every usable column, fitted to rows of total weight `n`."""

    model: AdditiveModel
    n: float
    left_out: dict[Name, str]
    notes: tuple[str, ...] = ()
    converged: bool = True

    @property
    def pairs(self) -> list[tuple[Name, Name]]:
        """The pairs of columns that have an effect of their own."""
        names = self.model.schema.keys
        return [(names[i], names[j]) for i, j in self.model.pairs.columns.tolist()]

    def effects(self) -> pl.DataFrame:
        """What each level adds to the score, with the strongest term first."""
        return self.model.effects(ranked=True)

    def to_frame(self) -> pl.DataFrame:
        """The standard deviation of each term's effect on the score, strongest first."""
        strengths = self.model.strengths()
        names = pl.Series("column", self.model.term_names, pl.String)
        frame = pl.DataFrame([names, pl.Series("strength", strengths)])
        return take_rows(frame, np.argsort(-strengths, kind="stable"))

    def plot(self, columns: Sequence[Name] | None = None) -> "Figure":
        """The effects of these columns or pairs, or of the strongest."""
        return self.model.plot(columns, ranked=True)

    def _described(self, about: str) -> Iterator[Part]:
        state = "" if self.converged else ", not converged"
        yield f"{type(self).__name__} of {self.target} ({about}) from {self.n:,.0f} rows{state}"
        yield Listing(self.to_frame(), 10)
