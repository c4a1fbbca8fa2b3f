import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hgr
from hgr.genome.formats import vcf, vcf_text
from hgr.io.paths import is_genotypes

VCF_HEAD = """##fileformat=VCFv4.2
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d e
"""


def write_vcf(path, *records):
    head, columns = VCF_HEAD.split("#CHROM")
    path.write_text(
        head + "\n".join(["#CHROM" + columns.rstrip(), *records, ""]).replace(" ", "\t")
    )
    return path


@pytest.mark.parametrize("n", [1, 6, 131, 600])
def test_calls_are_read_as_written(write_plink, draw, n):
    copies = draw(n, 7, missing=0.1)
    assert_array_equal(hgr.read_genotypes(write_plink(copies)).to_numpy(), copies)


def test_an_array_of_allele_counts(draw):
    copies = draw(9, 4, missing=0.2)
    assert_array_equal(np.asarray(hgr.Genotypes.from_array(copies)), copies)
    with pytest.raises(hgr.InputError, match="not -9"):
        hgr.Genotypes.from_array([[0, 1], [2, -9]])


def test_methods_for_tables_see_genotypes_as_labels(draw):
    copies = draw(600, 3, missing=0.05)
    copies[:, 2] = copies[:, 0] == 1
    values = hgr.dependence(hgr.Genotypes.from_array(copies)).values
    assert values[0, 2] > 0.95
    assert values[0, 1] < 0.15


def test_the_bed_is_mapped_not_copied(write_plink, draw):
    calls = hgr.read_genotypes(write_plink(draw(600, 5))).design.beds[0].calls
    assert isinstance(calls.base, np.memmap)


def test_views_pick_people_and_snps(write_plink, draw):
    copies = draw(20, 6, missing=0.1)
    genotypes = hgr.read_genotypes(write_plink(copies))
    view = genotypes[[7, 2, 11], 1:][1:, ["rs4", "rs2"]]
    assert_array_equal(view.to_numpy(), copies[np.ix_([2, 11], [4, 2])])
    assert view.people["IID"].to_list() == ["p2", "p11"]
    assert view.names.to_list() == ["rs4", "rs2"]
    assert_array_equal(pickle.loads(pickle.dumps(view)).to_numpy(), view.to_numpy())
    with pytest.raises(hgr.InputError, match="no SNP named 'rs9'"):
        genotypes[:, "rs9"]
    with pytest.raises(hgr.InputError, match="20 people"):
        genotypes[[20]]


def test_one_file_a_chromosome_in_natural_order(write_plink, draw, tmp_path):
    copies = draw(30, 6)
    for chromosome, start in ((1, 0), (2, 2), (10, 4)):
        ids = [f"rs{start}", f"rs{start + 1}"]
        write_plink(
            copies[:, start : start + 2], f"chr{chromosome}", chromosome=chromosome, ids=ids
        )
    for source in (tmp_path, tmp_path / "chr*.bed", sorted(tmp_path.iterdir())):
        assert_array_equal(hgr.read_genotypes(source).to_numpy(), copies)
    write_plink(copies[:, :1], "chr3", ids="x", people=[f"q{i}" for i in range(30)])
    with pytest.raises(hgr.InputError, match="same people"):
        hgr.read_genotypes(tmp_path)


def test_prefixes_and_companions_name_the_bed(write_plink, draw, tmp_path):
    bed = write_plink(draw(8, 3), "v1.2")
    for source in (tmp_path / "v1.2", bed.with_suffix(".fam")):
        assert is_genotypes(source)
        assert hgr.read_genotypes(source).files[0] == bed
    assert not is_genotypes(tmp_path / "table.csv")


def test_any_whitespace_splits_the_lists(write_plink, draw):
    bed = write_plink(draw(5, 2), trait=[1, 2, 0, -9, 1], sex=[1, 2, 0, 1, 2])
    before = hgr.read_genotypes(bed)
    for path in (bed.with_suffix(".bim"), bed.with_suffix(".fam")):
        text = path.read_text().replace(" ", " \t ").replace("\n", " \r\n\r\n ")
        path.write_bytes(b"\xef\xbb\xbf" + text.replace("1000", "1e+03").encode())
    after = hgr.read_genotypes(bed)
    assert after.variants.equals(before.variants)
    assert after.people.equals(before.people)
    assert after.people["SEX"].to_list() == [1, 2, None, 1, 2]


def test_variants_without_an_id_of_their_own_are_named_by_site(write_plink, draw):
    bed = write_plink(
        draw(5, 4), ids=[".", "rs1", "rs1", "rs2"], position=[5, 7, 7, 9], a1=list("AATC")
    )
    assert hgr.read_genotypes(bed).names.to_list() == ["1:5:G:A", "1:7:G:A", "1:7:G:T", "rs2"]


def test_duplicate_ids_are_refused(write_plink, draw):
    bed = write_plink(draw(5, 3), ids=["rs1", "rs1", "rs1"], position=[5, 7, 7])
    with pytest.raises(hgr.InputError, match=r"duplicates, such as 'rs1' in .*study\.bim"):
        hgr.read_genotypes(bed)
    assert hgr.read_genotypes(bed, rename_duplicates=True).names.n_unique() == 3
    with pytest.raises(hgr.InputError, match=r"study\.fam has duplicate IDs: 'b b'"):
        hgr.read_genotypes(write_plink(draw(3, 2), people=["a", "b", "b"]))


def test_vcf_rules(tmp_path):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    vcf = write_vcf(
        tmp_path / "a.vcf",
        "1 10 plain A G . . . GT 0/0 0|1 1/1 ./. 0/.",
        "1 20 haploid A G . . . GT 0 1 . 0/1 1/.",
        "1 30 multi A G,T . . . GT 0/1 1/2 2|2 2 ./2",
        "1 40 dosage A G . . . DS 0.05 1.1 0.5 1.95 .",
        "1 50 both A G . . . GT:DS 0/0:0.4 0/1:1 1/1:2 0/0:0 0/0:0",
    )
    genotypes, x = hgr.read_genotypes(vcf), np.nan
    expected = [
        [0, 1, 2, x, x],
        [0, 2, x, 1, x],
        [1, 1, 0, 0, x],
        [0, 1, 2, 2, x],
        [0, 1, 0, 2, x],
        [0, 1, 2, 0, 0],
    ]
    assert_array_equal(genotypes.to_numpy().T, expected)
    assert genotypes.names[2:4].to_list() == ["1:30:A:G", "1:30:A:T"]


def test_pgen_agrees_with_the_vcf_it_was_made_from(tmp_path, plink):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    pytest.importorskip("pgenlib", reason="needs the genetics extra")
    vcf = write_vcf(
        tmp_path / "a.vcf",
        "1 10 plain A G . . . GT 0/0 0|1 1/1 ./. 0/0",
        "1 40 dosage A G . . . DS 0.05 1.08 0.5 1.95 .",
    )
    plink("plink2", "--vcf", vcf, "dosage=DS", "--make-pgen", "vzs")
    assert_array_equal(
        hgr.read_genotypes(tmp_path / "plink").to_numpy(), hgr.read_genotypes(vcf).to_numpy()
    )


def test_public_multi_allelic_files(public_data, plink):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    pytest.importorskip("pgenlib", reason="needs the genetics extra")
    vcf = public_data / "genotypes/formats/hapmap_exome_chr22.vcf.gz"
    folder = plink("plink2", "--vcf", vcf, "--make-pgen")
    direct, converted = hgr.read_genotypes(vcf), hgr.read_genotypes(folder / "plink.pgen")
    assert "40 multi-allelic" in direct.notes[0]
    assert converted.variants.equals(direct.variants)
    assert_array_equal(converted.to_numpy(), direct.to_numpy())


@pytest.mark.parametrize("packing", ["plain", "gzip", "bgzip"])
def test_the_fast_vcf_reader_agrees_with_htslib(tmp_path, monkeypatch, packing):
    pytest.importorskip("cyvcf2", reason="needs the extra `genetics`")
    random, people = np.random.default_rng(0), 20_001  # so that a line is longer than a piece
    kinds = [
        ("T", "GT", ["0/0", "0|1", "1/1", "./.", "1/."]),
        ("T,G", "GT", ["0/2", "2|1", "1/1", "2/2", "./0"]),
        ("T", "GT", ["0", "1", ".", "0/1"]),
        (".", "GT", ["0/0", "./."]),
        (",".join("T" * k for k in range(1, 12)), "GT:DP", ["0/11:3", "10|1:.", "./.", "2:40"]),
    ]
    lines = [VCF_HEAD.partition("##FORMAT=<ID=DS")[0].partition("#CHROM")[0].rstrip()]
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    lines.append("\t".join([*columns, *(f"p{i}" for i in range(people))]))
    for j, (alts, fields, calls) in enumerate(kinds * 2):
        site = ["1", str(j + 1), f"rs{j}" if j else ".", "A", alts, ".", "PASS", "a b", fields]
        lines.append("\t".join([*site, *random.choice(calls, people)]))
    data = "\n".join(lines).encode()
    if packing == "gzip":
        data = gzip.compress(data, 1)
    elif packing == "bgzip":
        parts = [data[at : at + 60_000] for at in range(0, len(data), 60_000)] + [b""]
        head = bytes.fromhex("1f8b08040000000000ff060042430200")
        bodies = [gzip.compress(part, 1)[10:] for part in parts]
        data = b"".join(head + (len(body) + 17).to_bytes(2, "little") + body for body in bodies)
    (path := tmp_path / ("a.vcf" if packing == "plain" else "a.vcf.gz")).write_bytes(data)
    expected = vcf._read_records(path)
    for blocks in 1, 16:
        monkeypatch.setattr(vcf_text, "_BLOCKS", blocks)
        found = vcf_text.read_plain_calls(path)
        assert_array_equal(found.bed.calls, expected.bed.calls)
        assert found.variants.equals(expected.variants)
        assert found.people.equals(expected.people)
        assert found.notes == expected.notes
