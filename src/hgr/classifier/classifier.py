"""The Rényi classifier: regress the classes on the levels, and turn h into a probability."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats
from hgr.base.text import text_table
from hgr.classifier.training import train
from hgr.core.encoding import Types, encode, warn_unseen
from hgr.core.frames import Label
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.model.additive import effects_table, label_array, read_floats, spreads
from hgr.model.link import Link, clipped
from hgr.model.pairs import Pairs
from hgr.prepare.counted import counted_if_files
from hgr.prepare.labelled import with_target_last

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rule = Literal["deterministic", "randomized"]
Penalty = float | Literal["auto"]
PairChoice = bool | Sequence[tuple[str, str]]


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A fitted classifier. h is `intercept` plus one row of `values` for each column and pair.

    `values` is (levels, outputs), and `counts` holds each level's weight in the fit. The first
    outputs are the classes' h, and only the link reads any others.
    """

    schema: Schema
    pairs: Pairs
    target: str
    classes: tuple[Label, ...]
    intercept: Floats
    values: Floats
    counts: Floats
    link: Link | None
    left_out: dict[str, str] = field(default_factory=dict)

    @cached_property
    def terms(self) -> Schema:
        """The columns, followed by the pairs."""
        return self.pairs.schema(self.schema)

    def h(self, data: Any) -> Floats:
        """The separable function (rows, classes), before it is cut to [0, 1]."""
        return self._outputs(data)[:, : len(self.classes)]

    def _outputs(self, data: Any) -> Floats:
        design = encode(data, self.schema)
        warn_unseen(design, self.counts)
        return self.intercept + self.pairs.extend(design, self.terms).scores(self.values)

    def predict_proba(self, data: Any) -> Floats:
        """The probability of each class (rows, classes)."""
        return self.link(self._outputs(data)) if self.link else clipped(self.h(data))

    def predict(self, data: Any, rule: Rule = "deterministic", seed: Any = None) -> Array:
        """The likeliest class, or one drawn by the randomised rule."""
        chosen = (
            self.predict_proba(data).argmax(axis=1)
            if is_deterministic(rule)
            else draw(self.h(data), seed)
        )
        return label_array(self.classes)[chosen]

    def effects(self) -> pl.DataFrame:
        """What each level adds to h of each class, with the strongest column first."""
        shown = slice(len(self.classes) == 2, len(self.classes))
        order = np.argsort(-self._spreads(), kind="stable")
        return effects_table(
            self.terms, self.values[:, shown], self.counts, self.classes[shown], order
        )

    def to_frame(self) -> pl.DataFrame:
        """The standard deviation of each column's effect on h, strongest first."""
        frame = pl.DataFrame({"column": self.terms.names, "strength": self._spreads()})
        return frame.sort("strength", descending=True, maintain_order=True)

    def plot(self, columns: Sequence[str] | None = None) -> "Figure":
        """The effects of these columns, or of the strongest."""
        from hgr.plots.effects import plot_effects

        return plot_effects(self.effects(), columns)

    def _spreads(self) -> Floats:
        shown = slice(len(self.classes) == 2, len(self.classes))
        return spreads(self.terms.offsets, self.values[:, shown], self.counts)

    def __repr__(self) -> str:
        n = self.counts[: self.schema.offsets[1]].sum()
        return (
            f"Classifier of {self.target} ({len(self.classes)} classes) from {n:,.0f} rows\n"
            + text_table(self.to_frame(), 10)
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "schema": self.schema.to_state(),
            "pairs": self.pairs.to_state(),
            "target": self.target,
            "classes": list(self.classes),
            "intercept": self.intercept,
            "values": self.values,
            "counts": self.counts,
            "link": self.link and self.link.to_state(),
            "left_out": self.left_out,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Classifier":
        schema, classes = Schema.from_state(state["schema"]), tuple(state["classes"])
        if not len(schema) or len(classes) < 2 or not all(isinstance(c, Label) for c in classes):
            raise ValueError("the columns or classes are malformed")
        pairs = Pairs.from_state(state["pairs"], schema)
        levels, width = pairs.schema(schema).offsets[-1], max(len(state["intercept"]), len(classes))
        return cls(
            schema,
            pairs,
            str(state["target"]),
            classes,
            read_floats(state["intercept"], width),
            read_floats(state["values"], levels, width),
            read_floats(state["counts"], levels),
            None if state["link"] is None else Link.from_state(state["link"], len(classes), width),
            {str(name): str(reason) for name, reason in state["left_out"].items()},
        )


def fit_classifier(
    data: Any,
    target: Any,
    *,
    ridge: Penalty = "auto",
    smoothing: Penalty = "auto",
    pairs: PairChoice = False,
    clip: bool | Literal["auto"] = "auto",
    calibrate: bool = True,
    weights: Any = None,
    types: Types | None = None,
    client: Any = None,
) -> Classifier:
    """Fit the classifier to a table, its marginals, or files that are counted in bounded memory.

    `ridge` penalises the columns' effects and `smoothing` the bends of numeric ones; "auto"
    chooses both for each column. `pairs=True` adds pairs of columns, or name the pairs. `clip`
    fits the least dependent h within [0, 1], which needs rows; "auto" lets a small table keep
    plain least squares if that makes no more held-out errors. `calibrate=False` takes h itself,
    cut to [0, 1], as the probability.
    """
    for name, penalty in (("ridge", ridge), ("smoothing", smoothing)):
        if penalty != "auto" and not (
            isinstance(penalty, int | float | np.number) and penalty >= 0
        ):
            raise InputError(f"{name} must be 'auto' or a number of at least 0, not {penalty!r}.")
    if clip not in (True, False, "auto"):
        raise InputError(f"clip must be True, False or 'auto', not {clip!r}.")
    data, weights, types = counted_if_files(data, weights, types, client)
    source, left_out = with_target_last(data, target, weights, types, classes=True)
    fit = train(source, ridge, smoothing, pairs, clip)
    column = source.schema[-1]
    return Classifier(
        source.schema.select(range(len(source.schema) - 1)),
        fit.pairs,
        column.name,
        tuple(column.labels[code] for code in fit.classes),
        fit.intercept,
        fit.values,
        fit.counts,
        fit.link if calibrate else None,
        left_out,
    )


def is_deterministic(rule: str) -> bool:
    if rule not in ("deterministic", "randomized", "randomised"):
        raise InputError(f"The rule must be 'deterministic' or 'randomized', not {rule!r}.")
    return rule == "deterministic"


def randomized_rule(h: Floats) -> Floats:
    """The chance that the randomised rule names each class: in proportion to h²."""
    return clipped(h.clip(0, 1) ** 2)


def draw(h: Floats, seed: Any) -> Array:
    """Each row's class under the randomised rule, as a position among the classes."""
    ends = randomized_rule(h).cumsum(axis=1)[:, :-1]
    random = seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)
    return np.asarray((random.random((len(h), 1)) >= ends).sum(axis=1))
