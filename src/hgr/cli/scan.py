"""`hgr scan`: each column or SNP against a target, one at a time."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import polars as pl
from cyclopts import Parameter

import hgr
from hgr.association.scan import Scan
from hgr.base.text import split_names, text_table
from hgr.cli.options import (
    ClusterOptions,
    Output,
    Raw,
    TargetOptions,
    open_source,
)
from hgr.cli.output import (
    check_output,
    check_picture,
    note,
    show,
    write_csv,
    write_page,
    write_picture,
)
from hgr.core.frames import as_table
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.people import SEX_NAMES
from hgr.io.paths import is_genotypes

if TYPE_CHECKING:
    from hgr.genome.scan import GenomeScan

_SHOWN, _LOCI = 20, 10
_SSF = ".ssf.tsv"


def scan(
    *paths: Path,
    options: TargetOptions = TargetOptions(),
    k: Annotated[int | None, Parameter(name="-k")] = None,
    output: Output = None,
    plot: Path | None = None,
    raw: Raw = False,
    all_traits: bool = False,
) -> None:
    """Test each column or SNP against a target, one at a time.

    With -o, every result is written as CSV (tab-separated for .tsv). For genotypes, a name ending
    in .html gets a page with the plots, and one in .ssf.tsv gets GWAS-SSF. Several traits, as in
    -t height,weight, get a file each, with the trait in its name.

    Args:
        paths: A table, its saved counts, or genotype files.
        k: How many of the strongest to print. By default 20 columns or 10 loci, or all with --json.
        plot: A .png, .svg or .pdf to draw in: for genotypes, the Manhattan and QQ plots.
        all_traits: Scan the genotypes for every phenotype.
    """
    if k is not None and k < 1:
        raise InputError(f"-k must be at least 1, not {k}.")
    check_picture(plot, output)
    if options.cluster != ClusterOptions() and is_genotypes(paths):
        raise InputError("A scan of genotypes is one pass on this machine, and takes no cluster.")
    with open_source(paths, (output, plot), options) as source:
        data, target = source.data, options.target
        if isinstance(data, Genotypes):
            traits = _traits(data, target, all_traits)
            return _scan_traits(data, traits, options, k, output, plot, raw)
        if target is None or all_traits:
            raise InputError("Name the column to test against with --target.")
        if output is not None and output.name.lower().endswith((".html", _SSF)):
            raise InputError(
                "For a page on a table, run `hgr report` with --target."
                if output.suffix.lower() == ".html"
                else "GWAS-SSF is for genotypes."
            )
        result = hgr.scan(data, target, options.adjusted_for, **source.options)
    assert isinstance(result, Scan)
    note(*result.notes)
    if output is not None:
        write_csv([result.to_frame()], output, raw)
    _finish(result, output, plot)
    rows = result.to_frame()[:k]
    facts = {"target": result.target, "notes": result.notes, "results": rows}
    return show(f"{result.summary()}\n{text_table(rows, k or _SHOWN)}", facts, options.json)


def _traits(genotypes: Genotypes, target: str | None, every: bool) -> Sequence[str | None]:
    if every:
        if target is not None:
            raise InputError("Give --target or --all-traits, not both.")
        skipped = {*SEX_NAMES, *map(str.casefold, genotypes.covariate_names)}
        return [name for name in genotypes.trait_names if name.casefold() not in skipped] or [None]
    if target is None or "," not in target or target in genotypes.people.columns:
        return [target]
    return list(dict.fromkeys(map(as_table(genotypes.people).find, split_names([target]))))


def _scan_traits(
    genotypes: Genotypes, traits: Sequence[str | None], options: TargetOptions, k: int | None,
    output: Path | None, plot: Path | None, raw: bool,
) -> None:  # fmt: skip
    several, covariates = len(traits) > 1, options.adjusted_for
    if several:
        traits = [name for name in traits if name not in (covariates or ())]
    files = {
        name: [_named(path, name) if several else path for path in (output, plot)]
        for name in traits
    }
    named = [path for paths in files.values() for path in paths if path]
    if len({str(path).casefold() for path in named}) < len(named):
        raise InputError("Two of these traits would be written to one file: rename one.")
    for path in named:
        check_output(path, genotypes.files)
    texts, facts = {}, {}

    def people(name: str | None) -> bytes:
        return genotypes.people[name].is_null().to_numpy().tobytes() if several and name else b""

    # Traits of the same people follow each other, and so share counts, components and kinship.
    for name in sorted(traits, key=people):
        try:
            result = cast("GenomeScan", hgr.scan(genotypes, name, covariates))
            note(*(f"{name}: " * several + remark for remark in result.notes))
            if (table := files[name][0]) is not None:
                _write(genotypes, result, table, raw)
        except InputError as error:
            if not several:
                raise
            note(f"{name} is left out: {error}")
            continue
        _finish(result, *files[name])
        if not options.json:
            rows = result.leaders(k or _LOCI)
            texts[name] = f"{result.summary()}\n{text_table(rows, len(rows))}"
            continue
        facts[name] = {
            "target": result.target, "notes": result.notes, "n": result.n,
            "inflation": result.inflation,
            "heritability": result.heritability and result.heritability._asdict(),
            "loci": result.loci(), "results": result.to_frame(k),
        }  # fmt: skip
    if not texts and not facts:
        raise InputError("None of the traits could be scanned.")
    ordered = [facts[name] for name in traits if name in facts]
    text = "\n\n".join(texts[name] for name in traits if name in texts)
    show(text, {"traits": ordered} if several else ordered and ordered[0], options.json)


def _named(path: Path | None, trait: str | None) -> Path | None:
    """scan.tsv for height is scan.height.tsv."""
    if path is None:
        return None
    suffix = path.name[-len(_SSF) :] if path.name.lower().endswith(_SSF) else path.suffix
    word = re.sub(r"[^\w.+-]", "_", str(trait))
    return path.with_name(f"{path.name.removesuffix(suffix)}.{word}{suffix}")


def _write(genotypes: Genotypes, result: "GenomeScan", output: Path, raw: bool) -> None:
    if output.suffix.lower() == ".html":
        from hgr.pages.reports import genome_page

        return write_page(genome_page(genotypes, result), output)
    is_ssf = output.name.lower().endswith(_SSF)
    frame = result.to_ssf() if is_ssf else result.to_frame()
    if output.suffix.lower() == ".tsv":  # genetics programs split on blanks, and lose empty cells
        gaps = [column.cast(pl.String) for column in frame if column.has_nulls()]
        frame = frame.with_columns(column.fill_null("#NA" if is_ssf else "NA") for column in gaps)
    return write_csv(frame.iter_slices(100_000), output, raw)


def _finish(result: "Scan | GenomeScan", output: Path | None, plot: Path | None) -> None:
    if plot is not None:
        write_picture(result.plot(), plot)
    note(*(f"Wrote {path}." for path in (output, plot) if path))
