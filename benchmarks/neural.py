"""The neural losses, a training step and the estimator, beside cca-zoo and plain PyTorch.

python -m benchmarks.neural [loss] [step] [estimator] [interfaces] [penalty] [penalty_time]

The job `figure` redraws docs/neural.png.
"""

import itertools
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import torch
from torch import nn

import hgr
from benchmarks.harness import DATA, HGR, command_seconds, run_jobs, seconds, show
from hgr.nn import (
    BatchedMLP,
    CommonInformationLoss,
    DependencePenalty,
    NeuralCommonFeatures,
    h_score,
    patch_views,
)

PEER_MODELS = ("DCCAEY", "DMCCA", "DGCCA", "DCCANOI", "DCCASDL", "BarlowTwins", "VICReg", "LeJEPA")
# Far behind the fastest at 64 views, where they would take most of the run.
SLOW_FOR_MANY_VIEWS = ("DCCAEY", "DMCCA", "LeJEPA")
# Weights that span the same accuracies, for hgr's penalty and maxcorr's two fast indicators.
WEIGHTS = {
    "hgr": (0.1, 0.15, 0.2, 0.3, 0.45, 0.7),
    "kde": (0.15, 0.25, 0.35, 0.5, 0.7, 1),
    "sk": (0.05, 0.1, 0.15, 0.25, 0.4, 0.7),
}
ACCURACIES = (0.85, 0.845, 0.84, 0.83)


def mlp(inputs: int, k: int) -> nn.Module:
    layers = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, k)]
    return nn.Sequential(*layers)


def loss() -> None:
    """Value and gradient, against the fastest of cca-zoo's losses at each size."""
    from cca_zoo import deep

    for d, (n, k) in itertools.product((2, 6, 64), ((128, 4), (256, 16), (1024, 32))):
        views = [torch.randn(n, k, requires_grad=True) for _ in range(d)]

        def timed(function, budget=0.15, views=views):
            return seconds(lambda: torch.autograd.grad(function(views), views), budget)

        peers = {}
        for name in PEER_MODELS:
            if d > 6 and name in SLOW_FOR_MANY_VIEWS:
                continue
            model = getattr(deep, name)(k, [nn.Identity() for _ in range(d)])
            # Past the encoders and their checks, so that only the loss is timed.
            if not hasattr(model, "bns"):
                model.forward = list
            peers[name] = timed(lambda z, model=model: model.loss({"views": z})["objective"])
        fastest = min(peers, key=peers.get)
        ours = {"eq. 45": CommonInformationLoss(), "eq. 44": CommonInformationLoss(10)}
        ours["eq. 44, nested"] = CommonInformationLoss(10, nested=True)
        if d == 2:
            ours["`h_score`"] = lambda z: h_score(*z)
        for name, function in ours.items():
            show(f"{name}, {d} views of {n} x {k}", timed(function), fastest, peers[fastest])


def step() -> None:
    """One AdamW step on eq. 44 with 64 views of 36 inputs, k = 16 and 256 rows."""
    d, width, k, n, gamma = 64, 36, 16, 256, 10
    inputs = torch.randn(n, d * width)
    batched, separate = BatchedMLP([width] * d, k), nn.ModuleList(mlp(width, k) for _ in range(d))
    ours = CommonInformationLoss(gamma)

    def over_pairs() -> torch.Tensor:
        f = [module(x) for module, x in zip(separate, inputs.split(width, 1), strict=True)]
        centred, moments = [x - x.mean(0) for x in f], [x.T @ x / n for x in f]
        scores = (
            (centred[i] * centred[j]).sum() / n - (moments[i] * moments[j]).sum() / 2
            for i, j in itertools.combinations(range(d), 2)
        )
        return sum(moment.trace() for moment in moments) / 2 - gamma * sum(scores)

    def timed(network, function):
        optimiser = torch.optim.AdamW(network.parameters(), fused=True)

        def once():
            optimiser.zero_grad()
            function().backward()
            optimiser.step()

        return seconds(once)

    fast, slow = timed(batched, lambda: ours(batched(inputs))), timed(separate, over_pairs)
    show("Training step, 64 views", fast, "separate modules, loop over pairs", slow)


def rings(n: int, n_views: int, width: int, seed: int = 0) -> np.ndarray:
    """Views that share only the radius of their first two columns."""
    random = np.random.default_rng(seed)
    X, radius = random.normal(size=(n, n_views, width)), random.uniform(0.5, 2, (n, 1, 1))
    X[:, :, :2] *= radius / np.linalg.norm(X[:, :, :2], axis=2, keepdims=True)
    return X.reshape(n, -1).astype(np.float32)


def blocks(n_views: int, width: int) -> list[slice]:
    return [slice(v * width, (v + 1) * width) for v in range(n_views)]


def estimator() -> None:
    """A default fit, against cca-zoo with the same networks, batches and number of steps."""
    import lightning
    from cca_zoo.deep import DCCAEY

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    NeuralCommonFeatures(max_steps=1).fit(rings(50, 2, 2))  # both sides' imports are left out
    for n, d, width in (3000, 2, 5), (100_000, 6, 20):
        X, new = rings(n, d, width), rings(5000, d, width, seed=1)
        started = time.perf_counter()
        model = NeuralCommonFeatures(1, blocks(d, width)).fit(X)
        ours = time.perf_counter() - started
        peer = DCCAEY(1, [mlp(width, 1) for _ in range(d)], learning_rate=model.learning_rate)
        batches = [{"views": rows.split(width, 1)} for rows in torch.from_numpy(X).split(256)]
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_steps=model.n_iter_, enable_model_summary=False, **quiet)
        started = time.perf_counter()
        trainer.fit(peer, torch.utils.data.DataLoader(batches, batch_size=None))
        theirs = time.perf_counter() - started
        with torch.no_grad():
            scores = torch.cat(peer(torch.from_numpy(new).split(width, 1)), 1)
        agreed = (scores.T.corrcoef().sum().item() - d) / (d * (d - 1))
        job = f"Fit, {n:,} rows, {d} views of {width}; r = {model.score(new):.2f}"
        show(job, ours, f"DCCAEY; r = {agreed:.2f}", theirs)


def interfaces() -> None:
    """What has no peer: transforms, files, patches and the command."""

    def row(job: str, taken: float) -> None:
        print(f"| {job} | {taken:.3g} s |", flush=True)

    frame = pl.from_numpy(rings(100_000, 6, 20))
    model = NeuralCommonFeatures(4, blocks(6, 20), max_steps=100, validation_fraction=0).fit(frame)
    for name, table in ("polars", frame), ("pandas", frame.to_pandas()):
        row(f"`transform`, 100,000 x 120, {name}", seconds(lambda t=table: model.transform(t)))
        row(f"`transform`, 1 x 120, {name}", seconds(lambda t=table[:1]: model.transform(t), 0.2))
    row("`transform_views`, 100,000 x 120", seconds(lambda: model.transform_views(frame)))
    images = np.zeros((60_000, 28, 28), np.uint8)
    row("`patch_views`, 60,000 x 28 x 28", seconds(lambda: patch_views(images)))
    with tempfile.TemporaryDirectory() as folder:
        saved, table = Path(folder, "model.hgr"), Path(folder, "penguins.csv")
        row("Save and load", seconds(lambda: (hgr.save(model, saved), hgr.load(saved)), 0.2))
        hgr.example().write_csv(table)
        row("`hgr common --neural`, 344 x 8", command_seconds(*HGR, "common", table, "--neural"))


def adult(attribute: str) -> list[list[torch.Tensor]]:
    """Inputs, income and the attribute, for the published training and test rows."""
    frame = pd.read_csv(DATA / "uci" / "adult.csv.gz")
    inputs = pd.get_dummies(frame.drop(columns=["class", "split", "fnlwgt"])).astype("float32")
    protected = frame[attribute] if attribute == "age" else pd.factorize(frame[attribute])[0]
    parts = (inputs - inputs.mean()) / inputs.std(), frame["class"] == ">50K", protected
    tensors = [torch.tensor(np.array(part, np.float32)) for part in parts]
    train = torch.tensor((frame["split"] == "train").to_numpy())
    return [[tensor[rows] for tensor in tensors] for rows in (train, ~train)]


def measure_of(method: str):
    """hgr's penalty, or one of maxcorr's indicators with its defaults."""
    import maxcorr

    return DependencePenalty() if method == "hgr" else maxcorr.hgr(method, "torch").compute


def learner(data, measure, weight: float):
    """A new network, its optimiser, and a function that takes one step on 512 rows."""
    X, y, protected = data
    network = nn.Sequential(nn.Linear(X.shape[1], 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))
    optimiser = torch.optim.Adam(network.parameters(), 1e-2, fused=True)

    def once() -> None:
        rows = torch.randint(len(X), (512,))
        scores = network(X.index_select(0, rows))
        value = nn.functional.binary_cross_entropy_with_logits(scores, y[rows])
        optimiser.zero_grad()
        (value + weight * measure(scores, protected[rows]) if weight else value).backward()
        optimiser.step()

    return network, optimiser, once


def penalised(data, method: str, weight: float, seed: int, steps: int = 400) -> tuple[float, float]:
    """Test accuracy, and the test scores' maximal correlation with the attribute."""
    training, (X, y, protected) = data
    torch.manual_seed(seed)
    network, optimiser, once = learner(training, measure_of(method), weight)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        once()
        schedule.step()
    scores = network(X).detach()
    left = hgr.correlation(scores.numpy(), protected.numpy()).value
    return float(((scores > 0) == y).float().mean()), left


def penalty(attributes=("age", "sex"), methods=tuple(WEIGHTS), seeds=range(5)) -> None:
    """The dependence left on adult at equal accuracy, read off each method's curve over weights."""
    for attribute, method in itertools.product(attributes, methods):
        data = adult(attribute)
        runs = [[penalised(data, method, w, seed) for seed in seeds] for w in (0, *WEIGHTS[method])]
        curve = np.mean(runs, axis=1)
        print(attribute, method, "; ".join(f"{a:.2%}, {left:.3f}" for a, left in curve))
        at = np.interp(ACCURACIES, *curve[curve[:, 0].argsort()].T, left=np.nan)
        print(
            ", ".join(f"{x:.3f} at {a:.1%}" for a, x in zip(ACCURACIES, at, strict=True)),
            flush=True,
        )


def penalty_time() -> None:
    """Value and gradient alone, and a whole step, for age. `rdc` has no gradient."""
    torch.set_num_threads(1)
    data = adult("age")[0]
    zeros, batches = torch.zeros(512), torch.randint(len(data[0]), (10, 512))

    def jobs(measure, weight=0.25):
        torch.manual_seed(0)
        network, _, once = learner(data, measure, weight)
        once()  # imports, and loading the kernels
        inputs = [(network(data[0][r]).detach().requires_grad_(), data[2][r]) for r in batches]
        # Ten different batches, since two of the indicators start from their last solution.
        return (
            lambda: [measure(*pair).backward() for pair in inputs],
            lambda: [once() for _ in batches],
        )

    def in_turns(work, rounds):
        """Each job's best time a batch. Taking turns evens out the machine's moods."""
        times = [[[seconds(job, 0.02) for job in own] for own in work] for _ in range(rounds)]
        return np.min(times, axis=0) / len(batches)

    floors = [jobs(lambda scores, _: scores @ zeros, weight) for weight in (0, 0.25)]
    fast = [jobs(measure_of(method)) for method in ("hgr", "sk", "kde")]
    bare, dot, ours, *peers = in_turns([*floors, *fast], 30)
    print(
        f"A step with no penalty: {1000 * bare[1]:.3g} ms; with a dot product: {1000 * dot[1]:.3g}"
    )
    peers += [*in_turns([jobs(measure_of(method)) for method in ("nn", "dk")], 1)]
    for method, theirs in zip(("sk", "kde", "nn", "dk"), peers, strict=True):
        for job, a, b in zip(("Penalty alone", "Whole step"), ours, theirs, strict=True):
            show(job, a, f"maxcorr {method}", b)


def figure() -> None:
    from matplotlib.figure import Figure

    X = rings(2000, 2, 2)
    features = NeuralCommonFeatures(1, blocks(2, 2)).fit(X).transform_views(X).values()
    chart = Figure((7, 3), layout="constrained")
    panels = chart.subplots(1, 2)
    for axes, name, points, own in zip(panels, "ab", np.hsplit(X, 2), features, strict=True):
        dots = axes.scatter(*points.T, 6, own[:, 0], vmin=-2, vmax=2)
        axes.set(aspect=1, title=f"View {name}", xlabel=f"{name}_x", ylabel=f"{name}_y")
    chart.colorbar(dots, ax=panels, label="The view's learnt feature")
    chart.savefig(Path(__file__).parents[1] / "docs" / "neural.png", dpi=90)


def main() -> None:
    timed = loss, step, estimator, interfaces, penalty, penalty_time
    run_jobs(*timed, *([figure] if sys.argv[1:] else []))  # the figure is redrawn only when named


if __name__ == "__main__":
    main()
