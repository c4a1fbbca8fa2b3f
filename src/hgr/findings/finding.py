"""One sentence on a table."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Literal, get_args

from hgr.core.frames import Name

# In the order in which a report gives them.
Kind = Literal[
    "leak", "target", "interaction", "links", "missing code", "copy", "derived", "nested",
    "gaps", "event", "outlier", "rows", "left out",
]  # fmt: skip


class Finding(str):
    """A sentence, with its `kind` and the `columns` that it is about."""

    kind: Kind
    columns: tuple[Name, ...]

    def __new__(cls, text: str, kind: Kind, columns: Iterable[Name] = ()) -> "Finding":
        finding = super().__new__(cls, text)
        finding.kind, finding.columns = kind, tuple(columns)
        return finding

    def __reduce__(self) -> tuple[type, tuple[str, Kind, tuple[Name, ...]]]:
        return Finding, (str(self), self.kind, self.columns)

    def to_dict(self) -> dict[str, object]:
        return {"kind": self.kind, "text": str(self), "columns": list(self.columns)}


def among(columns: Collection[Name], findings: list[Finding]) -> bool:
    """Whether one finding is about all these columns."""
    return any({*columns} <= {*finding.columns} for finding in findings)


def in_order(findings: Sequence[Finding]) -> list[Finding]:
    """By their kind, and without the rare event that a leak has already named."""
    leaks = [own for own in findings if own.kind == "leak"]
    kept = [own for own in findings if own.kind != "event" or not among(own.columns, leaks)]
    return sorted(kept, key=lambda finding: get_args(Kind).index(finding.kind))


def leading(findings: Iterable[Finding]) -> tuple[list[Finding], list[Finding]]:
    """The first three of each kind, and the rest."""
    groups = [[*own] for _, own in groupby(findings, lambda finding: finding.kind)]
    return [f for own in groups for f in own[:3]], [f for own in groups for f in own[3:]]


def joined(names: Sequence[object], most: int = 6) -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    words = [*map(str, names)]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """With a decimal near 0 and 1, so that nearly all is never shown as all."""
    if share in (0, 1) or 0.01 <= share <= 0.99:
        return f"{share:.0%}"
    return f"{min(max(share, 0.001), 0.999):.1%}"
