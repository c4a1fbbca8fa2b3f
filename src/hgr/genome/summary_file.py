"""Files of summary statistics: GWAS-SSF, plink2, BOLT-LMM, regenie and `hgr scan`."""

import gzip
import io
import re
import zlib
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri_exp

from hgr.base.text import listed
from hgr.errors import InputError
from hgr.genome.formats.shared import unzstd, with_single_tabs

# Each field's names in lower case, best first. GENPOS is base pairs to regenie, and centimorgans
# to BOLT-LMM, which also has BP.
_TEXTS = {
    "id": ("rsid", "rs_id", "id", "snp", "variant_id"),
    "chromosome": ("chromosome", "chrom", "chr"),
    "a1": ("effect_allele", "a1", "allele1"),
    "a2": ("other_allele", "a2", "allele0", "omitted", "ax"),
    "ref": ("ref",),
    "alt": ("alt",),
    "test": ("test",),
}
_NUMBERS = {
    "position": ("base_pair_location", "position", "pos", "bp", "genpos"),
    "beta": ("beta",),
    "ratio": ("odds_ratio", "or", "hazard_ratio"),
    "standard_error": ("standard_error", "se", "log(or)_se"),
    "z": ("z-score", "z"),
    "frequency": ("effect_allele_frequency", "a1_freq", "a1freq", "frequency"),
    "n": ("n", "obs_ct"),
    "p_value": ("additive_p_value", "p_value", "p"),
    "log10_p": ("neg_log_10_p_value", "log10p", "log10_p", "neg_log10_p"),
}
_NAMES = _TEXTS | _NUMBERS
# What a file needs, and the fields that can give it.
_NEEDED: dict[str, list[tuple[str, ...]]] = {
    "the effect allele": [("a1",)],
    "the other allele": [("a2",), ("ref", "alt")],
    "the effect": [("beta",), ("ratio",), ("z",)],
    "the standard error": [("standard_error",), ("z",)],
    "the SNP's ID, or its chromosome and position": [("id",), ("chromosome", "position")],
}
_NULLS = ["NA", "#NA", ".", "", "nan", "-nan", "NaN"]
# Beside these, ADD is no marginal effect.
_OTHER_TESTS = re.compile(r"DOMDEV|DOM|REC|HOM|HET|ADDx.+")


def read_statistics(source: Path | pl.DataFrame) -> pl.DataFrame:
    """A row for each additive test: the columns of a variant, and then `beta`, `standard_error`
    and `frequency` for a1, and `n`. What is unknown is NaN, or as in a .bim. A file of z-scores
    alone has them as `beta`, and `z_only` set."""
    if isinstance(source, pl.DataFrame):
        where, fields = "The table", _fields(source.columns, "The table")
        table = source.select(pl.col(name).alias(field) for field, name in fields.items())
    else:
        where, table = str(source), _read(source)
    absent = {field: pl.lit(None) for field in _NAMES if field not in table.columns}
    table = table.with_columns(**absent).with_columns(
        pl.col(*_TEXTS).cast(pl.String), pl.col(*_NUMBERS).cast(pl.Float64, strict=False)
    )
    tests = table["test"].unique().drop_nulls().to_list()
    if others := sorted(filter(_OTHER_TESTS.fullmatch, tests)):
        raise InputError(f"{where} holds {others[0]} tests: run the scan with additive ones alone.")
    if "ADD" in tests:
        table = table.filter(pl.col("test") == "ADD")
    if table.is_empty():
        raise InputError(f"{where} lists no SNPs.")
    z_only = all(table[name].is_null().all() for name in ("beta", "ratio"))
    if z_only := z_only and table["z"].count() > 0:
        table = table.with_columns(beta="z", standard_error=1.0)
    log_p = pl.coalesce(pl.col("p_value").log(), -np.log(10) * pl.col("log10_p"))
    table = table.with_columns(pl.coalesce("beta", pl.col("ratio").log()), p_value=log_p)
    beta, errors, log_p = table["beta", "standard_error", "p_value"].to_numpy().T
    # Under a huge odds ratio, a Wald z-score falls as the evidence grows. A p-value may not.
    z = -ndtri_exp(log_p - np.log(2))
    better = np.isfinite(z) & (z > 5) & (z * errors > 1.05 * np.abs(beta))
    errors = np.divide(np.abs(beta), z, errors.copy(), where=better)
    a1, ref, alt = pl.col("a1"), pl.col("ref"), pl.col("alt")
    return table.select(
        pl.col("chromosome").fill_null("0"),
        pl.col("id").fill_null(""),
        pl.col("position").cast(pl.Int64, strict=False).fill_null(0),
        a1.fill_null("?"),
        pl.coalesce("a2", pl.when(a1 == ref).then(alt).otherwise(ref), pl.lit("?")),
        pl.col("beta").fill_null(np.nan),
        pl.Series("standard_error", errors),
        pl.col("frequency", "n").fill_null(np.nan),
        z_only=z_only,
    )


def _fields(header: list[str], where: str) -> dict[str, str]:
    """The column that gives each field."""
    plain = {name.lstrip("#").lower(): name for name in header}
    fields = {
        field: plain[name]
        for field, names in _NAMES.items()
        for name in names[::-1]
        if name in plain
    }
    for what, ways in _NEEDED.items():
        if not any(set(way) <= set(fields) for way in ways):
            names = listed(_NAMES[ways[0][0]] + _NAMES["ratio"] * (ways[0] == ("beta",)))
            raise InputError(f"{where} has no column for {what}, such as {names}.")
    return fields


def _read(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    source: Path | bytes = path
    skipped = 0
    try:
        with _opened(path) as stream:
            while (line := stream.readline(1 << 16)).startswith(b"##"):
                skipped += 1
            text = line.decode("utf-8-sig", errors="replace").strip()
            separator = next((mark for mark in "\t," if mark in text), " ")
            header = [name.strip('"') for name in text.split(separator)]
            if separator == " " and "" in header:  # plink 1.9 lines its columns up
                source, skipped = with_single_tabs(line + stream.read()), 0
                header, separator = text.split(), "\t"
        fields = _fields(header, str(path))
        table = pl.read_csv(
            source, has_header=False, skip_lines=skipped + 1, separator=separator, glob=False,
            columns=sorted(map(header.index, fields.values())), null_values=_NULLS,
            schema={
                str(place): pl.Float64 if name in map(fields.get, _NUMBERS) else pl.String
                for place, name in enumerate(header)
            },
        )  # fmt: skip
    except pl.exceptions.NoDataError as error:
        raise InputError(f"{path} lists no SNPs.") from error
    except (pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        why = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} is damaged, or does not fit its header: {why}.") from error
    return table.rename({str(header.index(name)): field for field, name in fields.items()})


def _opened(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\x28\xb5\x2f\xfd":
        return io.BytesIO(unzstd(path))
    return gzip.open(path) if start.startswith(b"\x1f\x8b") else path.open("rb")
