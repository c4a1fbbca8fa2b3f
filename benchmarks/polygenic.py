"""Polygenic prediction and credible sets, beside GBLUP, bigstatsr, LDpred2-auto and susieR.

HGR_RSCRIPT names an Rscript that has bigsnpr and susieR. HGR_SCRATCH names a folder that keeps the
simulated files and the peers' answers from one run to the next.
"""

import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import hgr
from benchmarks.harness import DATA, HGR, command_seconds, run_jobs, show
from benchmarks.simulate import trait, write_calls, write_copies, write_genotypes

RSCRIPT = shlex.split(os.environ.get("HGR_RSCRIPT", "Rscript"))
MICE = DATA / "genotypes" / "mice"
QUARTER = ["recessive", *["additive"] * 3, "over-dominant", *["additive"] * 3]
TRAITS = [(50, None), (500, None), (5000, None), (48, QUARTER), (496, QUARTER)]
BLOOD = """Albumin ALP ALT AST Calcium Chloride Creatinine Glucose HDL LDL Phosphorous Potassium
    Sodium Tot.Cholesterol Tot.Protein Triglycerides Urea"""
MOUSE_TRAITS = ["CD8", "MCH", "Obesity.BMI", "Obesity.BodyLength", "Obesity.EndNormalBW"]
MOUSE_TRAITS += [f"Biochem.{name}" for name in BLOOD.split()]
_TEMPORARY = tempfile.TemporaryDirectory()
FOLDER = Path(os.environ.get("HGR_SCRATCH", _TEMPORARY.name))


def peer_command(method, bed, table, threads=1):
    """The command that runs an R peer on this table, and the file that it writes."""
    text = table.write_csv(float_precision=6, null_value="NA")
    key = hashlib.sha1(f"{bed.name}{text}".encode()).hexdigest()[:12]
    given, answer = (FOLDER / f"{method}-{key}.{part}.csv" for part in ("in", "out"))
    given.write_text(text)
    script = Path(__file__).with_name("polygenic_peers.R")
    return [*RSCRIPT, script, method, bed, given, answer, str(threads)], answer


def peer(method, bed, table):
    command, answer = peer_command(method, bed, table)
    if not answer.exists():
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return pl.read_csv(answer, infer_schema_length=None)


def r2(predicted, y):
    return np.corrcoef(predicted, y)[0, 1] ** 2 if np.ptp(predicted) else 0.0


def scored(genotypes, beta):
    return genotypes.design.scores(np.outer(beta, [0, 1, 2, 0]).reshape(-1, 1))[:, 0]


def kinship_of(genotypes):
    z = genotypes.design.codes().astype(np.float32)
    z -= z.mean(axis=1, keepdims=True)
    z /= z.std(axis=1, keepdims=True).clip(min=1e-6)
    return z.T @ z / len(z)


def gblup(kinship, traits, train, test):
    """Exact, with each trait's heritability by maximum likelihood. Traits are columns."""
    values, vectors = np.linalg.eigh(kinship[np.ix_(train, train)])
    turned = vectors.T @ (traits[train] - traits[train].mean(axis=0))
    spectra = values.clip(min=0) + np.geomspace(0.05, 200, 200)[:, None]
    losses = np.log(1 / spectra @ turned**2) + np.log(spectra).mean(axis=1, keepdims=True)
    return kinship[np.ix_(test, train)] @ (vectors @ (turned / spectra[losses.argmin(axis=0)].T))


@cache
def cohorts(n=4000, p=20_000):
    """All the people, and files of the first `n` and of a reference of the last 1,000."""
    beds = [FOLDER / f"{name}-{n}x{p}.bed" for name in ("all", "study", "reference")]
    if not beds[-1].exists():
        everyone = hgr.read_genotypes(write_genotypes(beds[0].with_suffix(""), n + 5000, p))
        for bed, people in (beds[1], slice(n)), (beds[2], slice(-1000, None)):
            write_copies(bed.with_suffix(""), everyone[people].design.codes().T)
    return hgr.read_genotypes(beds[0]), *beds[1:]


def scanned(bed, y):
    """Summary statistics in the file's order."""
    tests = hgr.scan(hgr.read_genotypes(bed, mixed=False), y).to_ssf()
    return tests.sort(pl.col("rsid").str.slice(2).cast(int))


def simulated_traits(everyone, seeds):
    for seed in seeds:
        for causes, turns in TRAITS:
            name = f"{causes:,} causes" + ", a quarter not additive" * bool(turns)
            yield name, trait(everyone.design, causes, 0.5, not turns, None, seed, turns)[0]


def simulations(seeds=(10, 11), n=4000):
    """r² in 4,000 new people. The heritability is 0.5, and the reference is 1,000 others."""
    everyone, study, reference = cohorts()
    names, traits = zip(*simulated_traits(everyone, seeds), strict=True)
    train, test, rows = np.arange(n), np.arange(n, 2 * n), {}
    ridges = gblup(kinship_of(everyone[: 2 * n]), np.array(traits).T, train, test)
    for name, y, ridge in zip(names, traits, ridges.T, strict=True):
        tests, new = scanned(study, y[train]), everyone[test]
        predictions = [
            hgr.fit(hgr.read_genotypes(study), y[train]).predict(new),
            ridge,
            scored(new, peer("lasso", study, pl.DataFrame({"y": y[train]}))["beta"]),
            hgr.fit(hgr.read_summary(tests, reference)).predict(new),
            scored(new, peer("ldpred", reference, tests["beta", "standard_error", "n"])["beta"]),
        ]
        rows.setdefault(name, []).append([r2(one, y[test]) for one in predictions])
    print("| Trait | hgr | GBLUP | bigstatsr | hgr, summary statistics | LDpred2-auto |")
    for name, row in rows.items():
        print(f"| {name} | " + " | ".join(f"{mean:.3f}" for mean in np.mean(row, axis=0)) + " |")


def mice(folds=3, names=MOUSE_TRAITS):
    """Each trait after sex, in mice held out at random and in whole families held out."""
    everyone = hgr.read_genotypes(MICE / "mice.bed", chromosomes="1-19")
    table = pl.read_csv(MICE / "mice_phenotypes.csv", infer_schema_length=None)
    kinship, male = kinship_of(everyone), (table["GENDER"] == "M").to_numpy()
    family = np.unique(table["family"].fill_null("").to_numpy(), return_inverse=True)[1]
    random = np.random.default_rng(1)
    splits = random.permutation(len(table)), random.permutation(family.max() + 1)[family]
    print("| Trait | hgr | GBLUP | hgr, new families | GBLUP, new families |")
    rows = []
    for name in names:
        y = table[name].cast(float).to_numpy().copy()
        for sex in male, ~male:
            y[sex] -= np.nanmean(y[sex])
        row = np.zeros((2, 2))
        for split, fold in product(range(2), range(folds)):
            out = splits[split] % folds == fold
            train, test = (np.flatnonzero(part & np.isfinite(y)) for part in (~out, out))
            ours = hgr.fit(everyone[train], y[train]).predict(everyone[test])
            ridge = gblup(kinship, y[:, None], train, test)[:, 0]
            row[split] += [r2(one, y[test]) / folds for one in (ours, ridge)]
        rows.append(row.ravel())
        print(f"| {name} | " + " | ".join(f"{one:.3f}" for one in rows[-1]) + " |", flush=True)
    print("| Mean | " + " | ".join(f"{one:.3f}" for one in np.mean(rows, axis=0)) + " |")


def quick():
    """Two traits of the mice, which need no R."""
    mice(names=MOUSE_TRAITS[:2])


def mapped_traits(genotypes, count, seed, background=0.0):
    """One to three additive causes on one chromosome, each with 2 to 6% of the variance. All the
    SNPs of the other chromosomes together make the share `background` of the rest."""
    random, chromosomes = np.random.default_rng(seed), genotypes.variants["chromosome"].to_numpy()
    for index in range(count):
        chromosome = str(index % 19 + 1)
        causes = random.choice(np.flatnonzero(chromosomes == chromosome), index % 3 + 1, False)
        z = genotypes.design.codes(causes).T.astype(float)
        effects = np.sqrt(random.uniform(0.02, 0.06, len(causes)))
        effects *= random.choice([-1, 1], len(causes))
        rest = random.normal(size=len(z))
        if background:
            small = random.normal(size=len(chromosomes)) * (chromosomes != chromosome)
            small = scored(genotypes, small)
            rest = np.sqrt(1 - background) * rest + np.sqrt(background) * small / small.std()
        yield f"{chromosome}_{index}", z / z.std(axis=0) @ effects + rest, causes


def credible_sets(count=114, seed=20, background=0.0):
    """susieR is told the chromosome. The summary statistics' reference is the study itself."""
    genotypes = hgr.read_genotypes(MICE / "mice.bed", chromosomes="1-19")
    names, traits, causes = zip(*mapped_traits(genotypes, count, seed, background), strict=True)
    chromosomes = genotypes.variants["chromosome"]
    found = {"hgr": [], "hgr, summary statistics": []}
    for index, y in enumerate(traits):
        summary = hgr.read_summary(hgr.scan(genotypes, y).to_frame(), genotypes)
        own = chromosomes[int(causes[index][0])]
        for sets, selection in zip(
            found.values(), (hgr.select(genotypes, y), hgr.select(summary)), strict=True
        ):
            for members in selection.credible_sets.values():
                snps = genotypes.places_of([*members])
                if not background or chromosomes[int(snps[0])] == own:  # else it has many causes
                    sets.append((index, snps))
    theirs = peer("susie", MICE / "mice.bed", pl.DataFrame(dict(zip(names, traits, strict=True))))
    found["susieR"] = theirs.group_by("trait", "set").agg("snp").drop("set").rows()
    held = {  # for each cause, the size of the smallest set that holds it
        method: {
            (index, j): len(snps)
            for index, snps in sorted(sets, key=lambda one: -len(one[1]))
            for j in causes[index]
            if j in snps
        }
        for method, sets in found.items()
    }
    print(
        f"| Method | Sets | Hold a cause | Mean size | Median | Of {sum(map(len, causes))} causes "
        "| Mean size, and susieR's, at the causes that both hold |"
    )
    for method, sets in found.items():
        sizes = [len(snps) for _, snps in sets]
        share = np.mean([np.isin(causes[index], snps).any() for index, snps in sets])
        both = held[method].keys() & held["susieR"].keys()
        paired = [np.mean([held[one][key] for key in both]) for one in (method, "susieR")]
        print(
            f"| {method} | {len(sets)} | {share:.1%} | {np.mean(sizes):.2f} | {np.median(sizes):g} "
            f"| {len(held[method])} | {paired[0]:.2f}, {paired[1]:.2f} at {len(both)} |"
        )


def polygenic_sets():
    """The same where the other chromosomes make 40% of the noise, as in a real trait."""
    credible_sets(57, 21, 0.4)


def timed_commands(threads, n=10_000, p=100_000):
    """Whole commands from the files, for a trait of 1,000 causes."""
    _, study, reference = cohorts(n, p)
    genotypes = hgr.read_genotypes(study)
    y = trait(genotypes.design, 1000, 0.5, additive=True)[0]
    tests, files = (
        scanned(study, y),
        [FOLDER / name for name in ("trait.csv", "tests.tsv", "m.hgr")],
    )
    genotypes.people.select("IID", y=y).write_csv(files[0])
    tests.write_csv(files[1], separator="\t")
    fit = [*HGR, "fit", "-o", files[2], "--threads", threads]
    lasso = peer_command("lasso", study, pl.DataFrame({"y": y}), threads)[0]
    ldpred = peer_command("ldpred", reference, tests["beta", "standard_error", "n"], threads)[0]
    return [
        (f"{n:,} x {p:,} genotypes", [*fit, study, "--pheno", files[0]], "bigstatsr", lasso),
        (f"{p:,} statistics", [*fit, files[1], "--reference", reference], "LDpred2-auto", ldpred),
    ]


def speed():
    for job, ours, name, theirs in timed_commands(os.cpu_count()):
        show(job, command_seconds(*ours), name, command_seconds(*theirs))


def million(p=1_000_000):
    """The peak memory of a fit to summary statistics, with a reference of 1,000 people."""
    reference, tests = FOLDER / "million.bed", FOLDER / "million.tsv"
    if not tests.exists():
        everyone = hgr.read_genotypes(write_genotypes(FOLDER / "million-all", 3000, p))
        y = trait(everyone.design, 1000, 0.5, additive=True)[0]
        write_calls(reference.with_suffix(""), everyone.design.beds[0].calls[:, :250], 1000)
        hgr.scan(everyone[1000:], y[1000:], mixed=False).to_ssf().write_csv(tests, separator="\t")
    peak = "import sys; from hgr.cli.main import main; main(sys.argv[1:]); "
    peak += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    words = ["fit", tests, "--reference", reference, "-o", FOLDER / "million.hgr"]
    started = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", peak, *words]).split()[-1])
    print(f"{p:,} SNPs: {time.perf_counter() - started:.0f} s, {kilobytes * 1024e-9:.2f} GB")


if __name__ == "__main__":
    jobs = simulations, mice, credible_sets, polygenic_sets, speed, million
    run_jobs(*jobs, *[quick] * bool(sys.argv[1:]))
