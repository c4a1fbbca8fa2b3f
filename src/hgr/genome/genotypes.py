"""Genotypes as PLINK packs them, with their people, their variants and the rules of the study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, DTypeLike

from hgr.base.arrays import Bools, Floats, Ints
from hgr.core.frames import Table, take_rows
from hgr.core.values import Labels
from hgr.errors import InputError
from hgr.genome.chromosomes import chromosome_names
from hgr.genome.kinship import Background
from hgr.genome.packed import COPIES, MISSING, Bed, PackedDesign, as_index, pack
from hgr.genome.pca import Components, principal_components

# Positions, a slice or a mask; for SNPs also IDs.
Key = ArrayLike | slice | EllipsisType
VARIANT_SCHEMA = pl.Schema(
    {"chromosome": str, "id": str, "position": pl.Int64, "a1": str, "a2": str}
)
MAX_PCS = 100
MAX_UNPACKED_CALLS = 500_000_000


@dataclass(frozen=True)
class Rules:
    """Which people and SNPs an analysis keeps, and what it adjusts for. See `read_genotypes`."""

    pcs: int = 0
    min_maf: float = 0.0
    min_call_rate: float = 0.9
    min_person_call_rate: float = 0.0
    min_count: int = 10
    adjust_sex: bool = True
    mixed: bool | None = None
    min_hardy_weinberg: float = 0.0

    def __post_init__(self) -> None:
        for what, value, low, high in (
            ("number of principal components", self.pcs, 0, MAX_PCS),
            ("lowest minor allele frequency", self.min_maf, 0, 0.5),
            ("lowest call rate of a SNP", self.min_call_rate, 0, 1),
            ("lowest call rate of a person", self.min_person_call_rate, 0, 1),
            ("lowest Hardy-Weinberg p-value", self.min_hardy_weinberg, 0, 1),
        ):
            if not low <= value <= high:
                raise InputError(f"The {what} must be from {low} to {high}, not {value}.")
        if self.min_count < 1:
            raise InputError(f"The lowest genotype count must be 1 or more, not {self.min_count}.")


@dataclass(frozen=True, eq=False, repr=False)
class Genotypes:
    """People by SNPs. `genotypes[people]` and `genotypes[people, snps]` copy no calls.

    `people` has FID, IID, SEX (1 male, 2 female) and the phenotypes and covariates. `variants` has
    chromosome, id, position and the alleles a1 and a2, of which a1 is the one counted.
    """

    design: PackedDesign
    people: pl.DataFrame
    stored_variants: pl.DataFrame  # all that the files hold
    files: tuple[Path, ...] = ()
    trait_names: tuple[str, ...] = ()
    covariate_names: tuple[str, ...] = ()
    rules: Rules = field(default_factory=Rules)
    notes: tuple[str, ...] = ()
    numbered: Mapping[str, str] | None = None  # which numbers are X, Y and MT; else as in humans
    renamed: Bools | None = None  # the stored SNPs whose IDs are not those in the files

    @classmethod
    def from_array(cls, copies: ArrayLike) -> "Genotypes":
        """Pack allele counts [person, SNP]: 0, 1, 2 or NaN. The SNPs are named snp0, snp1, ..."""
        values = np.asarray(copies)
        if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
            raise InputError("Expected a 2-D array of allele counts, people by SNPs.")
        called = (values == 0) | (values == 1) | (values == 2)
        levels = np.where(called, values, MISSING).astype(np.uint8)
        if not np.isnan(odd := values[~called]).all():
            raise InputError(f"Allele counts are 0, 1, 2 or NaN, not {odd[~np.isnan(odd)][0]}.")
        n, p = values.shape
        no_sex = pl.Series([None] * n, dtype=pl.Int8)
        people = pl.DataFrame({"FID": ["0"] * n, "IID": [*map(str, range(n))], "SEX": no_sex})
        unknown = pl.DataFrame([("0", "", 0, "B", "A")], VARIANT_SCHEMA, orient="row")
        variants = take_rows(unknown, np.zeros(p, np.uint32))
        ids = pl.Series(["snp"]) + pl.Series(np.arange(p)).cast(pl.String)
        variants.replace_column(1, ids.alias("id"))
        return cls(PackedDesign([Bed(pack(levels.T))], n), people, variants)

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.n_rows, self.design.n_columns

    @cached_property
    def variants(self) -> pl.DataFrame:
        snps = self.design.snps
        whole = np.array_equal(snps, np.arange(len(self.stored_variants)))
        return self.stored_variants if whole else take_rows(self.stored_variants, snps)

    @property
    def names(self) -> pl.Series:
        """The variants' IDs, all different."""
        return self.variants["id"]

    def __len__(self) -> int:
        return self.design.n_rows

    def __repr__(self) -> str:
        traits = ", ".join(self.trait_names[:5]) + (", ..." if len(self.trait_names) > 5 else "")
        size = "{:,} people x {:,} SNPs".format(*self.shape)
        return f"Genotypes({size}; phenotypes: {traits or 'none'})"

    def __getitem__(self, key: Key | tuple[Key, Key]) -> "Genotypes":
        people, snps = key if isinstance(key, tuple) else (key, ...)
        chosen = self.take(people)
        if _is_everything(snps):
            return chosen
        if not isinstance(snps, slice) and (snps := np.asarray(snps)).dtype.kind in "UO":
            snps = self.places_of(snps.ravel().tolist())
        index = _positions(snps, self.shape[1], "SNPs")
        return replace(chosen, design=chosen.design.keep(index))

    def take(self, people: Key, axis: int = 0) -> "Genotypes":
        """Some of the people, by position, slice or mask; with `axis=1`, some of the SNPs."""
        if axis == 1:
            return self[:, people]
        if _is_everything(people):
            return self
        index = _positions(people, len(self), "people")
        return replace(self, people=take_rows(self.people, index), design=self.design.take(index))

    def places_of(self, ids: Sequence[object]) -> Ints:
        """Where the SNPs with these IDs stand among `variants`."""
        wanted = pl.Series(ids, dtype=pl.String, strict=False)
        # By hash, since a join needs polars' threads, and a dict of every ID is slow.
        hashes, keys = self.names.hash().to_numpy(), wanted.hash().to_numpy()
        order = np.argsort(hashes)
        ranks = np.searchsorted(hashes[order], keys)
        known = ranks < len(order)
        known[known] = hashes[order[ranks[known]]] == keys[known]
        if not known.all():
            raise InputError(f"There is no SNP named {ids[int(known.argmin())]!r}.")
        return order[ranks]

    def with_rules(self, **changes: float | None) -> "Genotypes":
        """The same genotypes under other rules, such as `with_rules(pcs=10, min_maf=0.01)`."""
        rules = replace(self.rules, **changes)  # type: ignore[arg-type]
        return replace(self, rules=rules, design=self.design.with_min_count(rules.min_count))

    def on_chromosomes(self, kinds: tuple[str, ...] = ("X", "Y", "Z", "W")) -> Bools:
        """Which SNPs lie on these chromosomes, by default the sex chromosomes."""
        names = self.stored_chromosomes[0]
        return np.array([name in kinds for name in names], np.bool_)[self.chromosome_index]

    @cached_property
    def stored_chromosomes(self) -> tuple[list[str], Ints]:
        """The plain names in the files' order, and the index among them of each stored SNP."""
        runs = self.stored_variants["chromosome"].rle().struct.unnest()
        plain = chromosome_names(runs["value"], self.numbered)
        places: dict[str, int] = {}
        index = [places.setdefault(plain[given], len(places)) for given in runs["value"]]
        return list(places), np.repeat(index, runs["len"].to_numpy())

    @property
    def chromosome_index(self) -> Ints:
        """A number for each SNP, which those of one chromosome share."""
        return self.stored_chromosomes[1][self.design.snps]

    def to_numpy(self) -> Floats:
        """Copies of allele a1, people by SNPs, with NaN for a missing call."""
        if len(self) * self.shape[1] > MAX_UNPACKED_CALLS:
            raise InputError(
                f"{self!r} is past the limit of {MAX_UNPACKED_CALLS:,} calls for one array: "
                "take some SNPs first, as in genotypes[:, :1000]."
            )
        return COPIES[self.design.codes().T]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.to_numpy(), dtype)

    def __hgr_table__(self) -> Table:
        """A column of labels such as A/G for each SNP, for the methods that take any table."""

        def labels(snp: int) -> Labels:
            a1, a2 = self.variants["a1"][snp], self.variants["a2"][snp]
            pairs = [(a2, a2), sorted((a1, a2)), (a1, a1)]
            levels = np.array([0, 1, 2, -1])[self.design.codes([snp])[0]]
            return Labels(levels, ["/".join(pair) for pair in pairs])

        return Table(tuple(self.names), len(self), labels)

    def principal_components(self, k: int = 10) -> pl.DataFrame:
        """FID, IID and the `k` leading components of ancestry, each of variance 1."""
        scores = principal_components(self, replace(self.rules, pcs=k).pcs).scores
        named = {f"PC{i + 1}": column for i, column in enumerate(scores.T)}
        return pl.DataFrame({"FID": self.people["FID"], "IID": self.people["IID"], **named})

    @cached_property
    def last_analysis(self) -> dict[bytes, "Genotypes"]:
        """The people that the last analysis kept, under their positions. Another of the same
        people then shares their counts, components and kinship."""
        return {}

    @cached_property
    def components(self) -> Components:
        """The principal components that the rules ask for."""
        return principal_components(self, self.rules.pcs)

    @cached_property
    def background(self) -> Background:
        """These people at SNPs from all over the files, whichever SNPs are tested."""
        return Background(self)


def _is_everything(key: object) -> bool:
    return key is ... or (isinstance(key, slice) and key == slice(None))


def _positions(key: Key, length: int, what: str) -> Ints:
    index = key if isinstance(key, slice | EllipsisType) else as_index(key)
    try:
        return np.ravel(np.arange(length, dtype=np.int64)[index])
    except IndexError as error:
        raise InputError(f"Cannot take these from {length:,} {what}: {error}.") from error
