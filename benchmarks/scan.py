"""Scans, principal components and scoring of genotypes, beside plink1.9 and plink2.

Each side starts from the files. The functions are timed in a running process and end with every
p-value in memory; PLINK and the `hgr` command are timed as whole processes that write their table.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import chdtrc, fdtrc

import hgr
from benchmarks.harness import HGR, command_seconds, seconds, show
from benchmarks.simulate import trait, write_genotypes
from hgr.base.threads import thread_count
from hgr.genome.export import write_scores
from hgr.genome.pca import informative_snps

SIZES = {"large": (10_000, 100_000), "small": (2_000, 20_000)}


class Files:
    """A simulated study: a .bed, cases and a quantitative trait, and ten covariates."""

    def __init__(self, folder, n, p, missing=0.0):
        self.folder, self.size = folder, f"{n:,} x {p:,}"
        self.bed = write_genotypes(folder / "study", n, p, missing, seed=7)
        genotypes = hgr.read_genotypes(self.bed)
        ids = genotypes.people.select("FID", "IID")
        values = trait(genotypes.design, 40, seed=7)[0]
        covariates = np.random.default_rng(7).normal(size=(10, n))
        tables = {
            "cases": {"y": 1 + (values > np.quantile(values, 0.7))},
            "height": {"y": values + covariates[0]},
            "covariates": {f"c{i}": column for i, column in enumerate(covariates)},
        }
        for name, columns in tables.items():
            table = ids.hstack(pl.DataFrame(columns))
            table.write_csv(folder / name, separator="\t", float_precision=5)

    def plink(self, program, *arguments, source=None):
        source = source or ("--bfile", self.bed.with_suffix(""))
        settings = ("--threads", thread_count(), "--memory", 4000, "--out", self.folder / "plink")
        return command_seconds(program, *source, *arguments, *settings, budget=1.0)

    def read(self, phenotypes, covariates=None):
        return hgr.read_genotypes(
            self.bed,
            phenotypes=self.folder / phenotypes,
            covariates=covariates and self.folder / covariates,
        )

    def scan(self, *tables):
        def job():
            return hgr.scan(self.read(*tables)).p_values

        job()
        return seconds(job)


def scans(files, logistic=False):
    folder, size = files.folder, files.size
    cases, height = (("--pheno", folder / name) for name in ("cases", "height"))
    covariates = ("--covar", folder / "covariates")
    glm = partial(files.plink, "plink2", "--glm", "genotypic", "hide-covar")

    model = files.plink("plink1.9", "--model", "--allow-no-sex", *cases)
    show(f"`hgr.scan`, cases, {size}", files.scan("cases"), "plink1.9 --model", model)
    plain = glm("allow-no-covars", *height)
    show(f"`hgr.scan`, quantitative, {size}", files.scan("height"), "plink2 --glm", plain)
    linear, ours = glm(*height, *covariates), files.scan("height", "covariates")
    show(f"`hgr.scan`, quantitative, 10 covariates, {size}", ours, "plink2 --glm", linear)
    command = command_seconds(*HGR, "scan", files.bed, *height, *covariates, "-o", folder / "o.csv")
    show(f"`hgr scan -o`, quantitative, 10 covariates, {size}", command, "plink2 --glm", linear)
    if logistic:
        ours, theirs = files.scan("cases", "covariates"), glm(*cases, *covariates)
        show(f"`hgr.scan`, cases, 10 covariates, {size}", ours, "plink2 --glm", theirs)


def gaps(files):
    """With missing calls, plink2 refits the covariates for each SNP."""
    tables = ("--pheno", files.folder / "height", "--covar", files.folder / "covariates")
    theirs = files.plink("plink2", "--glm", "genotypic", "hide-covar", *tables)
    job = f"`hgr.scan`, quantitative, 10 covariates, 2% missing, {files.size}"
    show(job, files.scan("height", "covariates"), "plink2 --glm", theirs)


def components(files):
    """plink2 gets the SNPs that hgr chose, so it has no pruning to do."""
    genotypes = hgr.read_genotypes(files.bed)
    chosen = files.folder / "chosen"
    chosen.write_text("\n".join(genotypes.names.gather(informative_snps(genotypes))))
    ours = seconds(lambda: hgr.read_genotypes(files.bed).principal_components(10))
    approximate = ["approx"] * (len(genotypes) > 5000)  # plink2's own advice
    theirs = files.plink("plink2", "--extract", chosen, "--pca", 10, *approximate)
    show(f"10 principal components, {files.size}", ours, "plink2 --pca", theirs)


def scoring(files):
    selection = hgr.select(files.read("height"), k=100)
    ours = seconds(lambda: selection.predict(hgr.read_genotypes(files.bed)))
    paths = write_scores(selection.panel, selection.coefficients, files.folder / "model")
    theirs = sum(
        files.plink("plink2", "--score", path, "header-read", mode, "no-mean-imputation")
        for path, mode in zip(paths, ("dominant", "recessive"), strict=True)
    )
    show(f"Scoring a cohort on 100 SNPs, {files.size}", ours, "plink2 --score, twice", theirs)
    person = hgr.read_genotypes(files.bed)[:1]
    print(
        f"| Scoring one person of it | {seconds(lambda: selection.predict(person)):.3g} s | | | |"
    )
    scan = hgr.scan(files.read("cases"))
    drawing = seconds(lambda: scan.plot().savefig(files.folder / "scan.png"))
    print(f"| Manhattan and QQ plots to a PNG, {files.size} | {drawing:.3g} s | | | |")


def formats(files):
    files.plink("plink2", "--make-pgen", "--export", "vcf", "bgz")
    for flag, suffix in (("--pfile", ".pgen"), ("--vcf", ".vcf.gz")):
        for made in files.folder.glob("plink.*"):
            made.rename(made.with_name(made.name.replace("plink", "copy")))
        path = files.folder / f"copy{suffix}"
        source = (flag, path if flag == "--vcf" else path.with_suffix(""))
        theirs = files.plink("plink2", "--make-bed", source=source)
        ours = seconds(partial(hgr.read_genotypes, path))
        show(f"Reading `{suffix}`, {files.size}", ours, "plink2 --make-bed", theirs)


def calibration(n=4000, p=10_000, traits=100):
    """How often null p-values fall under a level, over how often they should."""
    rng = np.random.default_rng(11)
    frequencies = np.geomspace(0.002, 0.2, p)
    copies = sum((rng.random((n, p), np.float32) < frequencies).view(np.uint8) for _ in range(2))
    genotypes, age = hgr.Genotypes.from_array(copies), rng.normal(size=n)
    kinds = {
        "Normal": (lambda: rng.normal(size=n), None),
        "Log-normal, with a covariate": (lambda: rng.lognormal(size=n) + age, age),
        "10% cases": (lambda: rng.random(n) < 0.1, None),
        "1% cases": (lambda: rng.random(n) < 0.01, None),
        "1% cases, with a strong covariate": (lambda: rng.logistic(size=n) + 1.5 * age > 5.6, age),
    }
    for name, (draw, covariates) in kinds.items():
        ours, usual = [], []
        for _ in range(traits):
            values = draw()
            scan = hgr.scan(genotypes, values, covariates)
            tested = scan.df > 0
            f, df = scan.statistics[tested], scan.df[tested]
            left = n - 1 - df - (covariates is not None)
            ours.append(scan.p_values[tested])
            usual.append(chdtrc(df, f) if values.dtype == bool else fdtrc(df, left, f))
        rates = [
            f"{np.mean(np.array(found) < level) / level:.2f}"
            for found in (ours, usual)
            for level in (1e-2, 1e-3, 1e-4)
        ]
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


JOBS = {
    "large": ("large", 0.0, [scans, scoring]),
    "small": ("small", 0.0, [partial(scans, logistic=True), scoring, components, formats]),
    "missing": ("large", 0.02, [gaps]),
    "components": ("large", 0.0, [components]),
}


def main(*jobs):
    for job in jobs or [*JOBS, "calibration"]:
        if job == "calibration":
            calibration()
            continue
        size, missing, steps = JOBS[job]
        with tempfile.TemporaryDirectory() as folder:
            files = Files(Path(folder), *SIZES[size], missing)
            for step in steps:
                step(files)


if __name__ == "__main__":
    main(*sys.argv[1:])
