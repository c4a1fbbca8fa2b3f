"""Scans, principal components and scoring of genotypes, beside plink1.9 and plink2.

Each side starts from the files. The functions are timed in a running process and end with every
p-value in memory; PLINK and the `hgr` command are timed as whole processes that write their table.
"""

import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import chdtrc, chdtri, fdtrc

import hgr
from benchmarks.harness import DATA, HGR, command_seconds, extra_megabytes, seconds, show
from benchmarks.simulate import populations, sibships, trait, write_copies, write_genotypes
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


def _cohorts(folder):
    """Studies with relatives or structure, and who was reared with whom."""
    mice = DATA / "genotypes" / "mice"
    mice = hgr.read_genotypes(mice / "mice", phenotypes=mice / "mice_phenotypes.csv")
    mice = mice[:, ~mice.on_chromosomes()]
    yield "Mice", mice, mice.people["family"].rank("dense").to_numpy() - 1
    for name, draw in (("Sibships of 4", sibships), ("Three populations", populations)):
        copies, groups = draw(2000, 8800)
        yield name, hgr.read_genotypes(write_copies(folder / name[:3], copies)), groups


def _on_even(scan):
    """The inflation, and the number of hits, on the even chromosomes."""
    even = (scan.variants["chromosome"].cast(int) % 2 == 0).to_numpy() & (scan.df > 0)
    return chdtri(1, np.median(scan.p_values[even])) / chdtri(1, 0.5), sum(
        scan.p_values[even] < 5e-8
    )


def confounding(cohort, only=None, traits=20):
    """Traits with no cause on the even chromosomes: mean inflation there, and hits in all."""
    with tempfile.TemporaryDirectory() as folder:
        name, genotypes, groups = next(islice(_cohorts(Path(folder)), int(cohort), None))
        odd = genotypes[:, (genotypes.variants["chromosome"].cast(int) % 2 == 1).to_numpy()].design

        def reared(seed):
            rng = np.random.default_rng(seed)
            shared = rng.normal(size=groups.max() + 1)[groups]
            return 0.3**0.5 * shared / shared.std() + 0.7**0.5 * rng.normal(size=len(groups))

        kinds = {
            "heritable": lambda seed: trait(odd, 200, additive=True, seed=seed)[0],
            "5% cases": lambda seed: trait(odd, 200, 0.5, True, 0.05, seed)[0],
            "rearing": reared,
            "rearing, 5% cases": lambda seed: reared(seed) > np.quantile(reared(seed), 0.95),
        }
        for kind, draw in kinds.items():
            if only not in (None, kind):
                continue
            cells = []
            for data in (genotypes, genotypes.with_rules(mixed=False)):
                found = np.array([_on_even(hgr.scan(data, draw(s))) for s in range(int(traits))])
                cells += [f"{found[:, 0].mean():.2f}", f"{found[:, 1].sum():.0f}"]
            print(f"| {name}, {kind} | {' | '.join(cells)} |", flush=True)
        if only not in (None, "select"):
            return
        selected = sum(bool(hgr.select(genotypes, reared(s)).columns) for s in range(int(traits)))
        print(f"{name}: SNPs are selected for {selected} of {traits} traits of rearing alone.")


def _related(folder, n, p):
    """Sibships with a trait of 200 causes, written once: the prefix, and the phenotype file."""
    prefix = Path(folder) / f"s{n}_{p}"
    if not (table := prefix.with_suffix(".y")).exists():
        genotypes = hgr.read_genotypes(write_copies(prefix, sibships(int(n), int(p))[0]))
        values = trait(genotypes.design, 200, additive=True)[0]
        genotypes.people.select("FID", "IID", y=values).write_csv(table, separator="\t")
    return prefix, table


def _bolt(prefix, table, threads):
    """One thread of BLAS: with more, BOLT-LMM is five times slower."""
    return [
        "env", "OPENBLAS_NUM_THREADS=1", "bolt", f"--bfile={prefix}", f"--phenoFile={table}",
        "--phenoCol=y", "--lmmInfOnly", "--LDscoresUseChip", f"--numThreads={threads}",
        "--verboseStats", f"--statsFile={prefix}.bolt",
    ]  # fmt: skip


def mixed(n=5000, p=20_000):
    """The mixed model beside BOLT-LMM's: time, memory, and the z-scores."""
    with tempfile.TemporaryDirectory() as folder:
        prefix, table = _related(folder, n, p)
        theirs = command_seconds(*_bolt(prefix, table, thread_count()))
        ours = command_seconds(*HGR, "scan", prefix, "--pheno", table, "-o", f"{prefix}.tsv")
        show(f"`hgr scan -o`, sibships, {n} x {p}", ours, "bolt --lmmInfOnly", theirs)
        read = partial(hgr.read_genotypes, prefix, phenotypes=table)
        print(f"Memory, with the mapped file: {extra_megabytes(lambda: hgr.scan(read())):.0f} MB")
        show("`hgr.scan`", seconds(lambda: hgr.scan(read())), "bolt --lmmInfOnly", theirs)
        bolt = pl.read_csv(f"{prefix}.bolt", separator="\t")
        _compare(
            hgr.scan(read()), "BOLT-LMM", bolt.select(id="SNP", z=pl.col("BETA") / pl.col("SE"))
        )


def _compare(scan, peer, theirs):
    both = scan.to_frame().drop_nulls("beta").join(theirs, "id")
    z = np.array([both["beta"] / both["standard_error"], both["z"]])
    strong = np.abs(z).mean(axis=0) > 3.5
    ratio = np.divide(*(z[:, strong] ** 2).mean(axis=1))
    print(
        f"z correlates {np.corrcoef(z)[0, 1]:.4f} with {peer}'s; strong χ² are {ratio:.3f} of its."
    )


def gemma(name="CD8", chromosome="17"):
    """One chromosome of the mice, where GEMMA is given the kinship of the other autosomes."""
    mice = DATA / "genotypes" / "mice"
    mice = hgr.read_genotypes(mice / "mice", phenotypes=mice / "mice_phenotypes.csv")
    mice = mice[mice.people[name].is_not_null().to_numpy(), ~mice.on_chromosomes()]
    own, copies = mice.on_chromosomes((chromosome,)), mice.to_numpy()
    z = (copies - copies.mean(axis=0))[:, ~own] / copies.std(axis=0)[~own]
    with tempfile.TemporaryDirectory() as folder:
        prefix = write_copies(f"{folder}/own", copies[:, own].astype(np.uint8)).with_suffix("")
        np.savetxt(f"{folder}/k", z @ z.T / z.shape[1], "%.6f")
        prefix.with_suffix(".fam").write_text(
            "".join(f"{i} {i} 0 0 0 {y}\n" for i, y in enumerate(mice.people[name]))
        )
        command_seconds(
            "gemma", "-bfile", prefix, "-k", f"{folder}/k", "-lmm", "-outdir", folder, budget=0
        )
        found = pl.read_csv(f"{folder}/result.assoc.txt", separator="\t")
    ids = mice.names.filter(own).gather(found["rs"].str.slice(2).cast(int))
    _compare(hgr.scan(mice, name), "GEMMA", found.select(id=ids, z=pl.col("beta") / pl.col("se")))


JOBS = {
    "large": ("large", 0.0, [scans, scoring]),
    "small": ("small", 0.0, [partial(scans, logistic=True), scoring, components, formats]),
    "missing": ("large", 0.02, [gaps]),
    "components": ("large", 0.0, [components]),
}
OTHER_JOBS = {job.__name__: job for job in (calibration, confounding, mixed, gemma)}


def main(*jobs):
    for job in jobs or [*JOBS, "calibration", *(f"confounding:{cohort}" for cohort in range(3))]:
        name, *arguments = job.split(":")
        if name in OTHER_JOBS:
            OTHER_JOBS[name](*arguments)
            continue
        size, missing, steps = JOBS[job]
        with tempfile.TemporaryDirectory() as folder:
            files = Files(Path(folder), *SIZES[size], missing)
            for step in steps:
                step(files)


if __name__ == "__main__":
    main(*sys.argv[1:])
