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
from torch.nn.functional import grid_sample

from benchmarks.linear_svm import LinearSVM
from hgr.base.progress import show_progress
from hgr.errors import InputError
from hgr.io.archive import atomic_write
from hgr.nn import BatchedMLP, CommonInformationLoss, patch_views
from hgr.nn.training import train

SIDE, PATCH, STRIDE, VIEWS = 28, 6, 3, 64
HIDDEN, BATCH, LEARNING_RATE = (128, 128), 128, 0.005
PENALTIES = (3e-2, 1e-2, 2e-3, 3e-4)
# The largest distortions: in radians, pixels a pixel, a share, pixels, log-odds of ink, and grey.
ROTATION, SHEAR, STRETCH, SHIFT, THICKNESS, NOISE = 0.3, 0.6, 0.25, 2.7, 1.5, 0.17

GAMMAS = {"eq. 45": None, "eq. 44, γ = 10": 10, "eq. 44, γ = 500": 500, "eq. 44, γ = 1000": 1000}
UNDISTORTED, UNTRAINED, PCA = "eq. 45, no distortion", "Untrained networks", "PCA of each patch"
SIZES = (4, 8, 12, 16, 20, 24)
PAPER = {
    "eq. 45": (3.46, 1.73, 1.43, 1.17, 1.15, 1.11),
    "eq. 44, γ = 10": (3.52, 1.69, 1.38, 1.21, 1.10, 1.03),
    "eq. 44, γ = 500": (3.33, 1.71, 1.48, 1.27, 1.30, 1.14),
    "eq. 44, γ = 1000": (3.47, 1.80, 1.34, 1.17, 1.27, 1.17),
}

# From rows x (64 x 36) patch pixels to 64 x rows x k features.
Extractor = Callable[[Tensor], Tensor]


def read_digits(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """The images, from 0 to 1, and labels of "train" or "t10k", from idx files, zipped or not."""

    def read(name: str, header: int) -> Tensor:
        plain, zipped = folder / name, folder / f"{name}.gz"
        if not (plain.is_file() or zipped.is_file()):
            raise InputError(f"{folder} holds neither {name} nor {name}.gz.")
        content = plain.read_bytes() if plain.is_file() else gzip.decompress(zipped.read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    pixels, labels = read(f"{part}-images-idx3-ubyte", 16), read(f"{part}-labels-idx1-ubyte", 8)
    if len(pixels) != len(labels) * SIDE**2:
        raise InputError(f"The {part} files do not hold one {SIDE} x {SIDE} image for each label.")
    return pixels.view(-1, SIDE, SIDE) / 255, labels.long()


def patches(images: Tensor) -> Tensor:
    return torch.from_numpy(patch_views(images, PATCH, STRIDE)[0])


def pixel_places() -> Tensor:
    """(x, y, 1) of each pixel of each patch, with the image's edges at -1 and 1."""
    steps = (torch.arange(SIDE) + 0.5) * 2 / SIDE - 1
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    return patches(torch.stack([x, y, torch.ones_like(x)])).T.reshape(VIEWS, -1, 3).contiguous()


def distorted_patches(images: Tensor, places: Tensor) -> Tensor:
    """Each patch cut from its own distorted copy of the image.

    What patches of one copy have most in common is the pixels they share and the writer's slant
    and pen. Distorting them independently takes those away, and leaves the shape of the digit.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.empty(len(images), VIEWS, *shape).uniform_(-1, 1)

    turn = uniform() * ROTATION
    x = [1 + uniform() * STRETCH, turn + uniform() * SHEAR, uniform() * SHIFT * 2 / SIDE]
    y = [-turn, 1 + uniform() * STRETCH, uniform() * SHIFT * 2 / SIDE]
    maps = torch.stack([torch.stack(x, -1), torch.stack(y, -1)], -1)
    ink = grid_sample(images[:, None], places @ maps, align_corners=False)[:, 0]
    odds = (uniform(1) * THICKNESS).exp()
    return (ink * odds / (1 + ink * (odds - 1)) + NOISE * uniform(PATCH**2)).flatten(1)


def networks(method: str, k: int, images: Tensor, steps: int, bfloat16: bool) -> Extractor:
    """One network a patch, trained as `method` says."""
    torch.manual_seed(0)
    network = BatchedMLP([PATCH**2] * VIEWS, k, HIDDEN, shared=True)
    loss, places = CommonInformationLoss(GAMMAS.get(method)), pixel_places()
    mean, spread = images.mean(), images.std()

    def features(pixels: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=bfloat16):
            return network((pixels - mean) / spread).float()

    def batch_loss() -> Tensor:
        batch = images[torch.randint(len(images), (BATCH,))]
        pixels = patches(batch) if method == UNDISTORTED else distorted_patches(batch, places)
        return loss(features(pixels))

    if method != UNTRAINED:
        train(network, batch_loss, max_steps=steps, learning_rate=LEARNING_RATE)
    return features


def principal_components(k: int, images: Tensor) -> Extractor:
    def by_view(pixels: Tensor) -> Tensor:
        return pixels.unflatten(1, (VIEWS, -1)).transpose(0, 1)

    covariances = torch.stack([view.T.cov() for view in by_view(patches(images))])
    axes = torch.linalg.eigh(covariances).eigenvectors[:, :, -k:]
    return lambda pixels: by_view(pixels) @ axes


@torch.no_grad()
def joined_features(extract: Extractor, images: Tensor) -> Tensor:
    parts = [extract(patches(some)).transpose(0, 1).flatten(1) for some in images.split(BATCH)]
    return torch.cat(parts)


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


def table(cells: dict[str, dict[str, float]], methods: list[str], sizes: tuple[int, ...]) -> str:
    """Markdown: our error in percent, and the paper's in brackets."""
    lines = ["| k | " + " | ".join(map(str, sizes)) + " |", "|---" * (len(sizes) + 1) + "|"]
    for method in methods:
        theirs = dict(zip(SIZES, PAPER.get(method, ()), strict=False))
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
    quick: bool = False,
    validate: bool = False,
    results: Path = Path("mnist-results.json"),
    steps: int | None = None,
    bfloat16: bool = False,
) -> None:
    """Rerun the paper's MNIST table.

    Parameters
    ----------
    folder
        Holds MNIST's four idx files.
    quick
        Only k = 4 and 8, with a fifth of the training images and 300 steps.
    validate
        Report the error on the last sixth of the training images, and leave the test set unread.
    results
        Where finished cells are kept.
    steps
        Training steps for each cell; 5,000 unless quick.
    bfloat16
        Run the networks in bfloat16, which is faster on a processor that has it.
    """
    steps = steps or (300 if quick else 5000)
    images, labels = read_digits(folder, "train")
    if validate:
        cut = len(labels) * 5 // 6
        (images, new_images), (labels, new_labels) = images.split(cut), labels.split(cut)
    else:
        new_images, new_labels = read_digits(folder, "t10k")
    if quick:
        images, labels = images[: len(images) // 5], labels[: len(labels) // 5]
    part, number = "validation" if validate else "test", "bfloat16" if bfloat16 else "float32"
    setting = f"{part} error (%), {len(images):,} training images, {steps:,} steps in {number}"
    kept = json.loads(results.read_text()) if results.exists() else {}
    cells = kept.setdefault(setting, {})
    methods, sizes = [*GAMMAS, PCA, UNTRAINED, UNDISTORTED], SIZES[:2] if quick else SIZES
    for method in methods:
        for k in sizes:
            if (name := f"{method}, k = {k}") in cells:
                continue
            started = time.process_time()
            with show_progress():
                extract = (
                    principal_components(k, images)
                    if method == PCA
                    else networks(method, k, images, steps, bfloat16)
                )
            trained = time.process_time()
            svm = best_svm(joined_features(extract, images), labels)
            cells[name] = {
                "error": 100 * svm.error(joined_features(extract, new_images), new_labels),
                "training_seconds": trained - started,
                "classifier_seconds": time.process_time() - trained,
            }
            with atomic_write(results) as file:
                file.write(json.dumps(kept, indent=1).encode())
            print(f"{name}: {cells[name]['error']:.2f}%", file=sys.stderr, flush=True)
    minutes = sum(c["training_seconds"] + c["classifier_seconds"] for c in cells.values()) / 60
    print(f"MNIST {setting}; the paper's in brackets. {minutes:.1f} CPU minutes.\n")
    print(table(cells, methods, sizes))


if __name__ == "__main__":
    try:
        cyclopts.run(main)
    except InputError as error:
        sys.exit(str(error))
