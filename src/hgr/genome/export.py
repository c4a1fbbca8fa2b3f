"""A genotype model as score files for `plink2 --score`."""

import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from hgr.base.arrays import Floats
from hgr.base.fork import check_polars_threads
from hgr.base.text import listed
from hgr.errors import InputError
from hgr.genome.chromosomes import chromosome_names
from hgr.genome.packed import LEVELS, MISSING
from hgr.genome.panel import Panel
from hgr.io.archive import atomic_write

_HAPLOID = ("X", "Y", "MT")


def score_paths(prefix: str | os.PathLike[str]) -> list[Path]:
    """Every file that `write_scores` may write."""
    return [
        Path(f"{prefix}{part}.{mode}.tsv")
        for part in ("", ".haploid")
        for mode in ("dominant", "recessive")
    ]


def write_scores(
    panel: Panel,
    coefficients: Floats,
    prefix: str | os.PathLike[str],
    classes: Sequence[object] | None = None,
) -> list[Path]:
    """Write PREFIX.dominant.tsv and PREFIX.recessive.tsv, whose two sums add up to the SNPs' score.

    Run each as `--score FILE header-read MODE no-mean-imputation cols=scoresums`. plink2 refuses
    these modes on X, Y and MT, so such SNPs get a second pair, PREFIX.haploid.*.tsv.
    """
    check_polars_threads()
    if panel.renamed:
        raise InputError(
            f"plink2 --score goes by ID and would skip {listed(panel.renamed)}, which have no ID "
            "of their own in the files: split multi-allelic sites, name the variants with "
            "`plink2 --set-all-var-ids`, and fit again."
        )
    width = 1 if coefficients.ndim == 1 else coefficients.shape[1]
    values = coefficients.reshape(len(panel.variants), LEVELS, width)
    none, one, two = (values[:, :MISSING] - values[:, MISSING:]).transpose(1, 0, 2)
    labels = range(width) if classes is None else classes
    names = ["_".join(f"SCORE {label}".split()) for label in labels] if width > 1 else ["SCORE"]
    plain = chromosome_names(panel.variants["chromosome"])
    haploid = pl.Series(
        [plain[c] in _HAPLOID for c in panel.variants["chromosome"]], dtype=pl.Boolean
    )

    def lines(allele: str, weights: Floats, chosen: pl.Series) -> pl.DataFrame:
        columns = dict(zip(names, weights.T, strict=True))
        return panel.variants.select(ID="id", ALLELE=allele, **columns).filter(chosen)

    # Weighing both homozygotes leaves a missing call at 0, the average, with no constant to add.
    frames = [
        frame
        for chosen in (~haploid, haploid)
        for frame in (
            lines("a1", one, chosen),
            pl.concat([lines("a1", two - one, chosen), lines("a2", none, chosen)]).sort(
                "ID", maintain_order=True
            ),
        )
    ]
    written = score_paths(prefix)[: 4 if haploid.any() else 2]
    for path, frame in zip(written, frames, strict=False):
        with atomic_write(path) as file:
            file.write(frame.write_csv(separator="\t", quote_style="never").encode())
    return written
