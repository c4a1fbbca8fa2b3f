"""A fast reader for the usual VCF: text, with haploid or diploid calls and no dosages.

Pieces of the file are inflated and parsed on several threads. At anything else, or at any damage,
it gives up, and htslib reads the file or names the fault.
"""

import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Ints
from hgr.base.jit import vector_kernel
from hgr.base.progress import track
from hgr.base.threads import thread_count, thread_map
from hgr.genome.formats.shared import FileSet, autosomes_in, contents, split_note
from hgr.genome.genotypes import VARIANT_SCHEMA
from hgr.genome.packed import MISSING, Bed, pack

DOSED = re.compile(rb"##FORMAT=<ID=(DS|GP),")
_SITE = re.compile(
    rb"([^\s#]+)\t(\d{1,18})\t(\S+)\t(\S+)\t(\S+)\t(?:[^\t\n]*\t){3}GT(?::[^\t\n]*)?\t"
)
_BGZIP_FIELD = b"\x06\x00BC\x02\x00"
_BLOCKS = 16  # of 64 kB in a piece, which then stays in the cache
_TAB, _COLON, _DOT, _SLASH, _BAR, _ZERO = b"\t:./|0"

Piece = bytes | list[bytes]  # text, or blocks of bgzip


class _Unusual(Exception):
    pass


class _Records(NamedTuple):
    variants: list[tuple[str, str, int, str, str]]
    calls: Array
    n_split: int


def read_plain_calls(path: Path) -> FileSet | None:
    try:
        with path.open("rb") as file:
            start = file.read(16)
        header, samples = _header(path, start)
        variants, n_split = [], 0
        with tempfile.TemporaryFile() as calls:
            for records in _records(path, start, len(samples)):
                variants += records.variants
                n_split += records.n_split
                calls.write(records.calls.data)
            if not variants:
                return None
            bed = Bed(contents(calls, np.uint8, (len(samples) + 3) // 4))
    except (_Unusual, zlib.error, gzip.BadGzipFile, EOFError, UnicodeDecodeError):
        return None
    people = pl.DataFrame({"FID": "0", "IID": samples, "SEX": "0"})
    listed = pl.DataFrame(variants, VARIANT_SCHEMA, orient="row")
    return FileSet(bed, people, listed, (path,), split_note(n_split), autosomes_in(header))


def _header(path: Path, start: bytes) -> tuple[bytes, list[str]]:
    with gzip.open(path) if start.startswith(b"\x1f\x8b") else path.open("rb") as file:
        lines = [file.readline(100)]
        if not lines[0].startswith(b"##fileformat=VCF"):
            raise _Unusual
        while lines[-1].startswith(b"##"):
            lines.append(file.readline())
    header, names = b"".join(lines), lines[-1].decode().rstrip("\n").split("\t")
    samples = names[9:]
    if DOSED.search(header) or names[0] != "#CHROM" or not 0 < len(set(samples)) == len(samples):
        raise _Unusual
    return header, samples


def _pieces(path: Path, start: bytes) -> Iterator[Piece]:
    if start[10:] != _BGZIP_FIELD:
        with gzip.open(path) if start.startswith(b"\x1f\x8b") else path.open("rb") as stream:
            yield from iter(lambda: stream.read(_BLOCKS << 16), b"")
        return
    with path.open("rb") as file:

        def block() -> bytes:
            head = file.read(18)
            if head and head[10:16] != _BGZIP_FIELD:
                raise _Unusual
            return head + file.read(max(int.from_bytes(head[16:], "little") - 17, 0))

        yield from iter(lambda: list(islice(iter(block, b""), _BLOCKS)), [])


def _records(path: Path, start: bytes, n_people: int) -> Iterator[_Records]:
    """Each piece's whole lines are parsed where it is inflated, and the cut ones once joined."""

    def split(piece: Piece) -> tuple[bytes, _Records | None, bytes]:
        if isinstance(piece, list):
            piece = b"".join([zlib.decompress(block, 31, 1 << 16) for block in piece])
        first, last = piece.find(b"\n") + 1, piece.rfind(b"\n") + 1
        return piece[:first], _parse(piece, first, last, n_people) if first else None, piece[last:]

    pieces, cut = _pieces(path, start), list[bytes]()
    batches = iter(lambda: list(islice(pieces, 16 * thread_count())), [])
    for batch in track(batches, f"Reading {path.name}", None):
        for head, records, tail in thread_map(split, batch):
            if records is not None:
                line = b"".join([*cut, head])
                yield _parse(line, 0, len(line), n_people)
                yield records
                cut.clear()
            cut.append(tail)
    if line := b"".join(cut):
        yield _parse(line + b"\n", 0, len(line) + 1, n_people)


def _parse(text: bytes, at: int, stop: int, n_people: int) -> _Records:
    variants, rows, n_split = [], [], 0
    while at < stop:
        end = text.index(b"\n", at)
        if site := _SITE.match(text, at, end):
            chromosome, position, name, ref, alts = map(bytes.decode, site.groups())
            count = alts.count(",") + 1
            n_split += count > 1
            if end - site.end() < 2 * n_people - 1:
                raise _Unusual
            for allele, alt in enumerate(alts.split(","), 1):
                variants.append((chromosome, name, int(position), alt, ref))
                rows.append((site.end(), end, allele, count))
        elif not text.startswith((b"##", b"#CHROM"), at):
            raise _Unusual
        at = end + 1
    levels = np.empty((len(rows), n_people), np.uint8)
    places = np.array(rows, np.int64).reshape(-1, 4)
    if not _fill_levels(np.frombuffer(text, np.uint8), places, levels):
        raise _Unusual
    return _Records(variants, pack(levels), n_split)


@vector_kernel
def _fill_levels(text: Array, rows: Ints, levels: Array) -> bool:
    """Count an allele in each row's calls. A row is their start and end, that allele's number and
    the last one's. Says whether all were well formed."""
    for row in range(len(rows)):
        calls, out = text[rows[row, 0] : rows[row, 1] + 1], levels[row]
        allele, most = rows[row, 2], rows[row, 3]
        if len(calls) == 4 * len(out) and most < 10:  # all but the last at once, if like 0/1
            own, top, faults = np.uint8(allele), np.uint8(most), np.uint8(0)
            for i in range(len(out) - 1):
                a, b = np.uint8(calls[4 * i] - _ZERO), np.uint8(calls[4 * i + 2] - _ZERO)
                no_a, no_b = a == np.uint8(_DOT - _ZERO + 256), b == np.uint8(_DOT - _ZERO + 256)
                mark = calls[4 * i + 1]
                sound = (no_a | (a <= top)) & (no_b | (b <= top)) & (calls[4 * i + 3] == _TAB)
                faults = np.uint8(faults | (not (sound & ((mark == _SLASH) | (mark == _BAR)))))
                out[i] = np.uint8(MISSING) if no_a | no_b else np.uint8((a == own) + (b == own))
            if not faults:
                calls, out = calls[-4:], out[-1:]
        at, last = 0, len(calls) - 1  # which is the line's end
        for i in range(len(out)):
            ploidy, copies, known = 0, 0, True
            while at < last and (not ploidy or calls[at] == _SLASH or calls[at] == _BAR):
                at += ploidy > 0
                number, start = 0, at
                while _ZERO <= calls[at] < _ZERO + 10 and number <= most:
                    number, at = 10 * number + int(calls[at]) - _ZERO, at + 1
                if at == start and calls[at] == _DOT:
                    known, at = False, at + 1
                if at == start or number > most:
                    return False
                ploidy, copies = ploidy + 1, copies + (number == allele)
            if at < last and calls[at] == _COLON:
                while at < last and calls[at] != _TAB:
                    at += 1
            ended = at == last if i == len(out) - 1 else at < last and calls[at] == _TAB
            if not (ended and 0 < ploidy <= 2):
                return False
            out[i], at = copies * (3 - ploidy) if known else MISSING, at + 1
    return True
