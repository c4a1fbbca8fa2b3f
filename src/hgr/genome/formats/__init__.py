"""Genotype files. A .bed is mapped; any other is packed like one into a temporary file.

A site with several ALT alleles becomes one variant for each, counting that allele against all the
others. Dosages are kept beside the calls, and a dosage with no call gives the nearest one.
"""

from pathlib import Path

from hgr.genome.formats.bgen import read_bgen
from hgr.genome.formats.plink import read_bed, read_pgen
from hgr.genome.formats.shared import FileSet
from hgr.genome.formats.vcf import read_vcf
from hgr.io.paths import VCF_SUFFIXES


def read_file_set(file: Path) -> FileSet:
    """Any genotype file, by its suffix."""
    if file.name.lower().endswith(VCF_SUFFIXES):
        return read_vcf(file)
    return {".pgen": read_pgen, ".bgen": read_bgen}.get(file.suffix, read_bed)(file)
