"""Phenotypes and covariates, in PLINK's conventions or as any table, joined to people by ID."""

import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.core.frames import Table, TableLike, as_table
from hgr.core.values import Numbers, as_labels
from hgr.errors import InputError
from hgr.io.delimited import read_blocks
from hgr.io.options import ReadOptions, pick
from hgr.io.paths import is_parquet
from hgr.io.spellings import form_of
from hgr.io.tables import read_files, type_blocks

Given = TypeVar("Given")
TableOrFile = TableLike | str | os.PathLike[str]

MALE, FEMALE = 1, 2
MISSING_CODE = -9
_MISSING_WORDS = ["NA", "na", "nan", "NaN", "NONE", "."]
SEX_NAMES = ("sex", "gender")
_SEXES = dict.fromkeys(("1", "m", "male"), MALE) | dict.fromkeys(("2", "f", "female"), FEMALE)
_IID_NAMES = ("iid", "id", "eid", "sample", "sampleid", "id2", "individual", "individualid")
_FID_NAMES = ("fid", "id1")


def typed_people(text: pl.DataFrame, file: Path) -> tuple[pl.DataFrame, list[str]]:
    """A .fam or .psam, with SEX as 1, 2 or null and the phenotypes typed; and notes."""
    _refuse_duplicates(text.select("FID", "IID"), str(file))
    traits, notes = [], list[str]()
    for column in text[:, 3:]:
        present = column.replace(_MISSING_WORDS, None)
        numbers = present.cast(pl.Float64, strict=False)
        numeric = numbers.null_count() == present.null_count()
        trait = _without_missing_code(numbers if numeric else present, notes)
        if numeric and trait.max() == 2 and trait.is_in([0.0, 1.0, 2.0]).all():
            trait = trait.set(trait.eq_missing(0), None)  # beside 1 control and 2 case
        traits.append(trait)
    return text.select("FID", "IID", _coded_sex(text["SEX"]), *traits), notes


def read_sex(known: pl.Series, column: pl.Series) -> pl.Series:
    """`known` sexes, with the gaps filled from a column of 1/2, M/F or male/female."""
    text = column.cast(pl.String).str.strip_suffix(".0")
    if "0" in text and "2" not in text:
        # 0/1 does not say who is male. Adjusting needs only the two groups, so 1 is taken to be.
        if known.null_count() < len(known):
            return known
        text = text.replace("0", str(FEMALE))
    sex = known.fill_null(_coded_sex(text))
    words = text.drop_nulls()
    if column.name == "SEX" and not sex.count() and len(words) and words[0] != "0":
        raise InputError(f"SEX must be 1/2, M/F or male/female, not {words[0]!r}.")
    return sex


def _coded_sex(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(_SEXES, default=None, return_dtype=pl.Int8)


def in_order_of(people: pl.DataFrame, values: Given) -> Given:
    """A pandas object that is indexed by ID would be wrong by position."""
    index: Any = getattr(values, "index", None)
    if getattr(index, "inferred_type", None) != "string" or not index.isin(people["IID"]).any():
        return values
    if not index.is_unique:
        raise InputError(f"The index has duplicate IDs, such as {index[index.duplicated()][0]!r}.")
    return cast(Given, cast(Any, values).reindex(people["IID"].to_list()))


def columns_by_id(
    people: pl.DataFrame, source: TableOrFile, role: str, options: ReadOptions | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """The columns of a file or frame with a row for each of `people`, and what was not matched."""
    check_polars_threads()
    if isinstance(source, str | os.PathLike):
        where = str(source)
        ids, values = _read_file(Path(source).expanduser(), people, role, options or ReadOptions())
    else:
        where = f"the frame of {role}"
        ids, values = _read_frame(as_table(source), where)
    if not values.width:
        raise InputError(f"{where} has IDs but no {role}.")
    rows = _match(people, ids, where)
    absent, unused = rows.null_count(), len(ids) - rows.count()
    notes = list[str]()
    if absent:
        notes.append(f"{absent:,} of the {len(people):,} genotyped people are not in {where}.")
    if unused:
        notes.append(f"{unused:,} people in {where} have no genotypes.")
    columns = [_without_missing_code(column, notes).gather(rows) for column in values]
    return pl.DataFrame(columns), notes


def _read_file(
    path: Path, people: pl.DataFrame, role: str, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if is_parquet(path):
        return _read_frame(as_table(read_files([path], options).frame), str(path))
    if options.separator is None and _is_split_on_blanks(path, people):
        options = replace(options, separator="space")
    if options.header_row is None and _lacks_header(path, people, options):
        options = replace(options, header_row=0)
    blocks = list(read_blocks(path, options))
    names = blocks[0].cells.columns
    if options.header_row == 0:
        second = blocks[0].cells[:, min(1, len(names) - 1)].str.strip_chars()
        two_ids = len(names) > 2 and _share_known(second, people) >= min(
            _share_known(blocks[0].cells[:, 0], people), 0.5
        )
        id_names = dict(zip(("FID", "IID") if two_ids else ("IID",), names, strict=False))
        stem = "PHENO" if role == "phenotypes" else "COVAR"
        renamed = {name: f"{stem}{i + 1}" for i, name in enumerate(names[len(id_names) :])}
    else:
        id_names, renamed = id_columns(names) or _ids_by_content(blocks[0].cells, people, path), {}
    ids = pl.concat([pick(block.cells, id_names.values()) for block in blocks])
    ids.columns = list(id_names)
    parents = ("PAT", "MAT") if "PAT" in names and "MAT" in names else ()
    rest = [name for name in names if name not in (*id_names.values(), *parents)]
    if not rest:
        return ids, pl.DataFrame()
    blocks = [
        replace(block, cells=_coded(pick(block.cells, rest)).rename(renamed)) for block in blocks
    ]
    typed = type_blocks(blocks, _for_columns(options, blocks[0].cells.columns)).frame
    return ids.select(pl.all().str.strip_chars()), typed


def _for_columns(options: ReadOptions, names: list[str]) -> ReadOptions:
    """One set of options serves both files, so it may name columns that this one lacks."""
    folded = {name.casefold() for name in names}
    here: dict[str, Any] = {
        key: [name for name in getattr(options, key) if name.casefold() in folded]
        for key in ("numeric", "categorical", "columns", "drop")
    }
    return replace(options, missing=(*options.missing, *_MISSING_WORDS), **here)


def _coded(cells: pl.DataFrame) -> pl.DataFrame:
    """Outside numbers, -9 goes before the typing, or it would spoil a column of dates."""

    def cleared(column: pl.Series) -> pl.Series:
        if str(MISSING_CODE) not in column:
            return column
        others = column.replace(str(MISSING_CODE), None)
        numbers = others.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return column if numbers.count() else others

    return pl.DataFrame([cleared(column) for column in cells])


def _is_split_on_blanks(path: Path, people: pl.DataFrame) -> bool:
    """PLINK takes spaces and tabs alike. A short line would shift its values, so is refused."""
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    first = data.split(b"\n", 1)[0]
    words = first.decode(errors="replace").split()
    ours = bool(re.match(rb"#?[FI]ID\s", first)) or any(word in people["IID"] for word in words[:2])
    tabs = first.count(b"\t")
    if not ours or b'"' in data or (tabs and data.count(b"\t") == tabs * (data.count(b"\n") + 1)):
        return False
    lines = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        if (width := len(line.split())) not in (0, len(words)) and not line.startswith(b"#"):
            if tabs and b"\t" in line:  # an empty cell between tabs shifts nothing
                return False
            raise InputError(
                f"{path} has {width} fields on line {number:,} and {len(words)} on its first: "
                "write NA for a missing value."
            )
    return True


def _lacks_header(path: Path, people: pl.DataFrame, options: ReadOptions) -> bool:
    """PLINK's files need no header: then the first line is a person."""
    with path.open("rb") as file:
        if re.match(rb"#?[FI]ID\s", file.read(5)):  # PLINK's own header spares a second reading
            return False
    with suppress(InputError, StopIteration):  # the reading proper will name the fault
        cells = next(read_blocks(path, replace(options, header_row=0))).cells
        first = [(cell or "").strip() for row in cells.head(1).rows() for cell in row]
        if any(cell in people["IID"] for cell in first[:2]):
            return True
        ends_in_value = len(first) > 1 and form_of(first[-1]).kind in ("number", "gap")
        return ends_in_value and all(first) and not id_columns(first)
    return False


def _read_frame(table: Table, where: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    id_names = id_columns(table.names)
    if not id_names:
        raise InputError(
            f"There is no IID column in {where}, so it cannot be joined to the people."
        )

    def series(name: str, as_text: bool) -> pl.Series:
        values = table.column(name)
        if isinstance(values, Numbers) and not as_text:
            return pl.Series(name, values.values, nan_to_null=True)
        labels = as_labels(values)
        distinct = pl.Series(name, [*map(str, labels.names), None], pl.String)
        return distinct.gather(np.asarray(labels.index, np.int64))

    ids = pl.DataFrame({key: series(name, True) for key, name in id_names.items()})
    rest = [series(name, False) for name in table.names if name not in id_names.values()]
    return ids, pl.DataFrame(rest)


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def id_columns(names: Sequence[str]) -> dict[str, str]:
    """The columns that play FID and IID, by their names."""
    by_plain = {_plain(name): name for name in reversed(names)}
    found = {
        key: next((by_plain[name] for name in known if name in by_plain), "")
        for key, known in (("FID", _FID_NAMES), ("IID", _IID_NAMES))
    }
    return {key: name for key, name in found.items() if name} if found["IID"] else {}


def _ids_by_content(cells: pl.DataFrame, people: pl.DataFrame, path: Path) -> dict[str, str]:
    """Under other names, the IDs must lead, as they do in PLINK's files."""
    leading = cells.columns[:2]
    known = [_share_known(cells[name], people) for name in leading]
    if len(cells.columns) > 2 and known[1] > 0.5:
        return {"FID": leading[0], "IID": leading[1]}
    if not known[0]:
        raise InputError(
            f"{path} has no IID column, and its first column, {leading[0]!r}, has no people in "
            "common with the genotypes."
        )
    return {"IID": leading[0]}


def _share_known(column: pl.Series, people: pl.DataFrame) -> float:
    """How much of a column is different people: ages or 1/2 may look like numbered IDs."""
    found = column.str.strip_chars().unique().is_in(people["IID"].implode()).sum()
    return float(found / max(min(len(column), people["IID"].n_unique()), 1))


def _match(people: pl.DataFrame, ids: pl.DataFrame, where: str) -> pl.Series:
    """Each person's row among `ids`, or null. FID counts where both sides have real families."""
    if "FID" in ids.columns and all(ids[key].equals(people[key]) for key in ids.columns):
        return pl.Series(np.arange(len(people)))  # the .fam's own list, known to have no repeats
    ids = ids.with_row_index().drop_nulls("IID")
    keys = ["FID", "IID"] if _has_families(people) and _has_families(ids) else ["IID"]
    if "FID" in ids.columns and not ids["IID"].is_in(people["IID"].implode()).any():
        joined = ids.with_columns(IID=pl.format("{}_{}", "FID", "IID"))  # as PLINK writes a VCF
        if joined["IID"].is_in(people["IID"].implode()).any():
            ids, keys = joined, ["IID"]
    _refuse_duplicates(ids.select(keys), where)
    if keys == ["IID"] and people["IID"].n_unique() < len(people):
        raise InputError(f"The genotypes use one IID in several families, so {where} needs FIDs.")
    rows = people.select(keys).join(ids, keys, "left", maintain_order="left")["index"]
    if not rows.count():
        theirs, ours = (
            " ".join(map(str, side.select(keys).row(0))) if len(side) else ""
            for side in (ids, people)
        )
        raise InputError(
            f"{where} has no people in common with the genotypes: its IDs look like {theirs!r}, "
            f"and theirs like {ours!r}."
        )
    return rows


def _has_families(ids: pl.DataFrame) -> bool:
    return "FID" in ids.columns and bool(((ids["FID"] != "0") & (ids["FID"] != ids["IID"])).any())


def _refuse_duplicates(ids: pl.DataFrame, where: str) -> None:
    for row in ids.filter(ids.is_duplicated()).head(1).rows():
        name = " ".join(map(str, row))
        raise InputError(f"{where} has duplicate IDs: {name!r} is listed more than once.")


def _without_missing_code(column: pl.Series, notes: list[str]) -> pl.Series:
    """-9 is missing, unless it lies among other values and is about as common as they are."""
    if column.dtype == pl.String:
        return column.set(column.eq_missing(str(MISSING_CODE)), None)
    if not column.dtype.is_numeric() or not (coded := column.eq_missing(MISSING_CODE)).any():
        return column
    values, count = column.to_numpy(), int(coded.sum())
    near = values[(np.abs(values - MISSING_CODE) <= 1) & (values != MISSING_CODE)]
    if len(near):
        usual = np.unique(near, return_counts=True)[1].max()
        if count <= 3 * usual + 2:
            notes.append(
                f"-9 is read as a value of {column.name!r}, which has others like it; if it means "
                "missing, pass --missing=-9."
            )
            return column
        if np.quantile(values[np.isfinite(values)], 0.95) <= MISSING_CODE + 1:
            raise InputError(
                f"-9 is ambiguous in {column.name!r}, as it lies among the values but is far more "
                "common: if it means missing, write NA or pass --missing=-9."
            )
    return column.set(coded, None)
