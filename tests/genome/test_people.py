import numpy as np
import polars as pl
import pytest

import hgr

IDS = ["007", "7", "1e5", "NA", "b", "B"]
BMI = [21.5, None, 30.25, 25.0, None, 19.0]
PLINK = (
    "FID IID bmi\nB B 19.0\nzz zz 1.5\n007 007 21.5\n7 7 -9\n1e5 1e5 30.25\nNA NA 25.0\nb b NA\n"
)
COMMAS = "".join(",".join(line.split()[1:]) + "\n" for line in PLINK.splitlines())


@pytest.fixture
def bed(write_plink, draw):
    return write_plink(draw(6, 2), people=IDS)


@pytest.mark.parametrize(
    "text",
    [
        PLINK,
        "#" + PLINK.replace(" ", "\t"),
        PLINK.replace(" ", "   ").replace("\n", "\r\n"),
        PLINK.split("\n", 1)[1],
        PLINK.replace("FID IID", "family mouse"),
        PLINK.replace("-9", "-9.0"),
        COMMAS,
        "\ufeff#" + COMMAS,
        COMMAS.replace("IID", "Sample ID"),
        COMMAS.split("\n", 1)[1],
        COMMAS.replace(",", ";").replace(".", ","),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in COMMAS.splitlines()),
    ],
)
def test_phenotypes_join_by_id_however_they_are_saved(bed, tmp_path, text):
    (tmp_path / "traits.txt").write_text(text, newline="")
    genotypes = hgr.read_genotypes(bed, phenotypes=tmp_path / "traits.txt")
    (name,) = genotypes.trait_names
    assert genotypes.people[name].to_list() == BMI
    assert any(note.startswith("1 people in") for note in genotypes.notes)


def test_frames_join_by_id_and_numbers_serve_as_ids(write_plink, draw):
    bed = write_plink(draw(3, 2), people=["10", "11", "12"])
    frame = pl.DataFrame({"IID": [12, 10], "age": [50, -9], "site": ["x", None]})
    people = hgr.read_genotypes(bed, covariates=frame).people
    assert people.select("age", "site").rows() == [(None, None), (None, None), (50, "x")]


def test_family_ids_tell_people_apart(bed, tmp_path):
    fam = "".join(f"f{i // 2} {i % 2 + 1} 0 0 0 -9\n" for i in range(6))
    bed.with_suffix(".fam").write_text(fam)
    file = tmp_path / "y.txt"
    for header in ("FID IID y\n", ""):
        file.write_text(header + "f2 1 5.5\nf0 2 1.5\nf1 1 3.5\n")
        people = hgr.read_genotypes(bed, phenotypes=file).people
        assert people[:, -1].to_list() == [None, 1.5, 3.5, None, 5.5, None]
    file.write_text("IID y\n1 5.5\n2 1.5\n")
    with pytest.raises(hgr.InputError, match="needs FIDs"):
        hgr.read_genotypes(bed, phenotypes=file)


def test_a_headerless_value_is_not_taken_for_a_numbered_id(write_plink, draw, tmp_path):
    bed = write_plink(draw(40, 2), people=np.arange(1, 41))
    (tmp_path / "c.txt").write_text("".join(f"{i} {1 + i % 2} {i / 8}\n" for i in range(1, 41)))
    people = hgr.read_genotypes(bed, covariates=tmp_path / "c.txt").people
    assert people["COVAR2"].to_list() == [i / 8 for i in range(1, 41)]


@pytest.mark.parametrize("codes", ["M F", "male Female", "1 2"])
def test_a_sex_column_fills_what_the_fam_lacks(write_plink, draw, codes):
    male, female = codes.split()
    bed = write_plink(draw(3, 2), sex=[0, 0, 1])
    frame = {"IID": ["p0", "p1", "p2"], "Sex": [female, male, None]}
    assert hgr.read_genotypes(bed, covariates=frame).people["SEX"].to_list() == [2, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("IID y\nx 1.5\ny 2.5\n", "no people in common.*'x'.*'007'"),
        ("x x 1.5\ny y 2.5\n", "no people in common"),
        ("IID y\nb 1.5\nb 2.5\n", "duplicate IDs: 'b'"),
        ("age y\n31 1.5\n32 2.5\n", "no IID column"),
        ("FID IID\nb b\n", "IDs but no phenotypes"),
        ("", "empty"),
    ],
)
def test_bad_phenotype_files_name_the_cause(bed, tmp_path, text, cause):
    (tmp_path / "y.txt").write_text(text)
    with pytest.raises(hgr.InputError, match=cause):
        hgr.read_genotypes(bed, phenotypes=tmp_path / "y.txt")
