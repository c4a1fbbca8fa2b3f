"""The MNIST table of Huang, Xu, Zheng and Wornell (ISIT 2020), with baselines.

    python -m benchmarks.mnist FOLDER [--quick] [--validate] [--results FILE]

Each image is cut into 64 patches, one network a patch is trained without labels, and a linear
SVM reads the 64 k joined features. Finished cells are kept in the results file, so a second run
carries on where the first stopped.
"""

import gzip
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cyclopts
import numpy as np
import torch
from torch import Tensor

from benchmarks.linear_svm import LinearSVM
from hgr import InputError
from hgr.nn import ImageDistortion, NeuralCommonFeatures, patch_views

SIDE, ROWS_AT_ONCE = 28, 10_000
TRAINING = {"shared_weights": True, "batch_size": 128, "learning_rate": 0.01, "weight_decay": 0.01}
PENALTIES = (1e-1, 3e-2, 1e-2, 2e-3, 3e-4)

NEAR, PEER, PCA = "eq. 44, γ = 10 x nearness", "cca-zoo's DCCAEY loss", "PCA of each patch"
PLAIN = ", no distortion"
GAMMAS = {"eq. 45": None, **{f"eq. 44, γ = {gamma}": gamma for gamma in (10, 500, 1000)}}
METHODS = (NEAR, "eq. 45", PEER, "eq. 44, γ = 10" + PLAIN)
PAPER_SIZES = (4, 8, 12, 16, 20, 24)
PAPER = {
    "eq. 45": (3.46, 1.73, 1.43, 1.17, 1.15, 1.11),
    "eq. 44, γ = 10": (3.52, 1.69, 1.38, 1.21, 1.10, 1.03),
    "eq. 44, γ = 500": (3.33, 1.71, 1.48, 1.27, 1.30, 1.14),
    "eq. 44, γ = 1000": (3.47, 1.80, 1.34, 1.17, 1.27, 1.17),
}

# From rows of `patch_views` to the rows x k features of each patch.
Extractor = Callable[[np.ndarray], list[np.ndarray]]


def read_images(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """The images and labels of "train" or "t10k", from idx files, zipped or not."""

    def read(name: str, header: int) -> Tensor:
        plain, zipped = folder / name, folder / f"{name}.gz"
        if not (plain.is_file() or zipped.is_file()):
            raise InputError(f"{folder} holds neither {name} nor {name}.gz.")
        content = plain.read_bytes() if plain.is_file() else gzip.decompress(zipped.read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    pixels, labels = read(f"{part}-images-idx3-ubyte", 16), read(f"{part}-labels-idx1-ubyte", 8)
    if len(pixels) != len(labels) * SIDE**2:
        raise InputError(f"The {part} files do not hold one {SIDE} x {SIDE} image for each label.")
    return pixels.view(-1, SIDE, SIDE), labels.long()


def peer_loss(k: int, n_views: int) -> Callable[[Tensor], Tensor]:
    """cca-zoo's Eckart-Young loss. Its own loop over the 4,096 pairs serves only to check this."""
    from cca_zoo.deep import DCCAEY

    def loss(features: Tensor) -> Tensor:
        centred = features - features.mean(1, keepdim=True)
        stacked, count = centred.flatten(0, 1), n_views * (features.shape[1] - 1)
        return (stacked.T @ stacked / count).square().sum() - 2 * centred.sum(
            0
        ).square().sum() / count

    peer, features = DCCAEY(k, [torch.nn.Identity()] * n_views), torch.randn(n_views, 128, k)
    theirs = peer.loss({"views": list(features)})["objective"]
    torch.testing.assert_close(loss(features), theirs, rtol=1e-4, atol=0)
    return loss


def networks(method: str, k: int, images: Tensor, **options) -> Extractor:
    """One network a patch, trained as `method` says."""
    X, views = patch_views(images)
    objective = method.removesuffix(PLAIN)
    if objective == PEER:
        options["loss"] = peer_loss(k, len(views))
    else:
        options["gamma"] = 10 * views.nearness() if objective == NEAR else GAMMAS[objective]
    options |= {"augment": ImageDistortion(views)} if objective == method else {"noise": 0}
    model = NeuralCommonFeatures(k, views, validation_fraction=0, **TRAINING, **options).fit(X)
    return lambda rows: list(model.transform_views(rows).values())


def principal_components(k: int, images: Tensor) -> Extractor:
    X, views = patch_views(images)
    axes = {view: np.linalg.eigh(np.cov(X[:, own].T))[1][:, -k:] for view, own in views.items()}
    return lambda rows: [rows[:, own] @ axes[view] for view, own in views.items()]


def joined_features(extract: Extractor, images: Tensor) -> Tensor:
    parts = (extract(patch_views(some)[0]) for some in images.split(ROWS_AT_ONCE))
    return torch.cat([torch.from_numpy(np.hstack(part, dtype=np.float32)) for part in parts])


def best_svm(features: Tensor, labels: Tensor) -> LinearSVM:
    """Fitted to all rows, at the penalty that best predicts their last sixth from the rest."""
    cut = len(labels) * 5 // 6
    svm, fits = LinearSVM.unfitted(features[:cut], 10), []
    for penalty in PENALTIES:
        svm = svm.fit(features[:cut], labels[:cut], penalty)
        fits.append((svm.error(features[cut:], labels[cut:]), -penalty, svm))
        if fits[-1][0] > min(fits)[0]:  # weaker penalties only overfit more
            break
    _, negated, svm = min(fits)
    return svm.fit(features, labels, -negated)


def table(
    cells: dict[str, dict[str, float]], methods: tuple[str, ...], sizes: tuple[int, ...]
) -> str:
    """Markdown: our error in percent, and the paper's in brackets."""
    lines = ["| k | " + " | ".join(map(str, sizes)) + " |", "|---" * (len(sizes) + 1) + "|"]
    for method in methods:
        theirs = dict(zip(PAPER_SIZES, PAPER.get(method, ()), strict=False))
        errors = [
            f"{cells[f'{method}, k = {k}']['error']:.2f}"
            + (f" ({theirs[k]:.2f})" if theirs else "")
            for k in sizes
        ]
        lines.append(f"| {method} | " + " | ".join(errors) + " |")
    return "\n".join(lines)


def main(
    folder: Path,
    *,
    methods: tuple[str, ...] = METHODS,
    sizes: tuple[int, ...] = (4, 24),
    quick: bool = False,
    validate: bool = False,
    results: Path = Path("mnist-results.json"),
    steps: int | None = None,
    hidden: tuple[int, ...] = (128, 128, 128),
    bfloat16: bool = False,
) -> None:
    """Rerun the paper's MNIST table.

    Parameters
    ----------
    folder
        Holds the four idx files of MNIST, or of a set in its format.
    methods
        Rows of the table. There are also "PCA of each patch", and eq. 44 with γ = 10, 500 or 1000.
        Those that train may end in ", no distortion".
    sizes
        The values of k.
    quick
        A fifth of the training images, and 300 steps.
    validate
        Report the error on the last sixth of the training images, and leave the test set unread.
    results
        Where finished cells are kept.
    steps
        Training steps for each cell; 5,000 unless quick.
    hidden
        The sizes of the networks' hidden layers.
    bfloat16
        Run the networks in bfloat16, which is faster on a processor that has it.
    """
    if unknown := {m.removesuffix(PLAIN) for m in methods} - {NEAR, PEER, PCA, *GAMMAS}:
        raise InputError(f"There is no method {unknown.pop()!r}.")
    steps = steps or (300 if quick else 5000)
    options = {"max_steps": steps, "hidden": hidden, "bfloat16": bfloat16}
    images, labels = read_images(folder, "train")
    if validate:
        cut = len(labels) * 5 // 6
        (images, new_images), (labels, new_labels) = images.split(cut), labels.split(cut)
    else:
        new_images, new_labels = read_images(folder, "t10k")
    if quick:
        images, labels = images[: len(images) // 5], labels[: len(labels) // 5]
    part, number = "validation" if validate else "test", "bfloat16" if bfloat16 else "float32"
    setting = (
        f"{folder.resolve().name}: {part} error (%), {len(images):,} training images, "
        f"layers {hidden}, {steps:,} steps in {number}"
    )
    kept = json.loads(results.read_text()) if results.exists() else {}
    cells = kept.setdefault(setting, {})
    for method in methods:
        for k in sizes:
            if (name := f"{method}, k = {k}") in cells:
                continue
            started = time.process_time()
            extract = (
                principal_components(k, images)
                if method == PCA
                else networks(method, k, images, **options)
            )
            trained = time.process_time()
            svm = best_svm(joined_features(extract, images), labels)
            cells[name] = {
                "error": 100 * svm.error(joined_features(extract, new_images), new_labels),
                "training_seconds": trained - started,
                "classifier_seconds": time.process_time() - trained,
            }
            results.write_text(json.dumps(kept, indent=1))
            print(f"{name}: {cells[name]['error']:.2f}%", file=sys.stderr, flush=True)
    minutes = sum(c["training_seconds"] + c["classifier_seconds"] for c in cells.values()) / 60
    print(f"{setting}; the paper's in brackets. {minutes:.1f} CPU minutes.\n")
    print(table(cells, methods, sizes))


if __name__ == "__main__":
    try:
        cyclopts.run(main)
    except InputError as error:
        sys.exit(str(error))
