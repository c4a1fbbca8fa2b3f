"""Fitting the networks to a table: splitting the rows, training, and ordering the features."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.linalg import top_eigenpairs
from hgr.base.stats import LEVEL
from hgr.base.text import listed
from hgr.core.design import TableDesign
from hgr.core.folds import Fold, draw_folds
from hgr.errors import ConvergenceWarning, InputError
from hgr.multiview.components import Agreement, Components, ViewMoments, agreement, check_components
from hgr.multiview.penalised import over_partners
from hgr.nn.distortion import ImageDistortion
from hgr.nn.losses import CommonInformationLoss
from hgr.nn.model import Augment, Inputs, NeuralViews, ViewNetworks
from hgr.nn.networks import BatchedMLP, SeparateNetworks
from hgr.nn.training import Training, train

MIN_ROWS = 10
MAX_WEIGHTS = 200_000_000  # training holds five copies of each: 4 GB
_FEW_HELD_OUT = 30
_MAX_HELD_OUT = 10_000
_MAX_REPEATS = 5_000_000
_MAX_SUMMARY_VALUES = 20_000_000
# A component this weak, and this much weaker than the first, is what training left of a zero.
_NEGLIGIBLE = 1e-3

Networks = Mapping[Any, torch.nn.Module] | Sequence[torch.nn.Module] | None
Augmentation = Augment | Mapping[Any, Augment] | None
Loss = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Settings:
    """The estimator's numeric parameters, checked."""

    n_components: int
    hidden: Sequence[int]
    noise: float | None
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_steps: int
    validation_fraction: float
    patience: int
    shared_weights: bool
    bfloat16: bool

    def __post_init__(self) -> None:
        def refuse_unless(sound: bool, name: str, wanted: str) -> None:
            if not sound:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")

        def whole(value: Any, least: int) -> bool:
            return isinstance(value, Integral) and int(value) >= least

        def below(value: Any, limit: float) -> bool:
            return isinstance(value, Real) and 0 <= float(value) < limit

        check_components(self.n_components)
        refuse_unless(whole(self.batch_size, 2), "batch_size", "a whole number from 2 up")
        for name in "max_steps", "patience":
            refuse_unless(whole(getattr(self, name), 1), name, "a whole number from 1 up")
        layers = isinstance(self.hidden, Sequence) and all(whole(size, 1) for size in self.hidden)
        refuse_unless(layers, "hidden", "the sizes of the layers, such as (64, 64)")
        refuse_unless(self.noise is None or below(self.noise, np.inf), "noise", "None or from 0 up")
        refuse_unless(below(self.weight_decay, np.inf), "weight_decay", "a number from 0 up")
        positive = below(self.learning_rate, np.inf) and self.learning_rate > 0
        refuse_unless(positive, "learning_rate", "a positive number")
        refuse_unless(below(self.validation_fraction, 0.4), "validation_fraction", "in [0, 0.4)")


def make_networks(inputs: Inputs, own: Networks, settings: Settings, seed: int = 0) -> ViewNetworks:
    """Copies of the user's modules, or else the default networks."""
    widths, k, shared = inputs.widths, settings.n_components, settings.shared_weights
    if own is None:
        sizes = [*settings.hidden, k]
        inner = sum(a * b for a, b in pairwise(sizes))
        if (count := sum(widths.values()) * sizes[0] + len(widths) * inner) > MAX_WEIGHTS:
            raise InputError(
                f"The networks would have {count:,} weights and the limit is {MAX_WEIGHTS:,}: "
                "use smaller hidden layers, or fewer columns or views."
            )
        generator = torch.Generator().manual_seed(seed)
        network = BatchedMLP(
            list(widths.values()), k, settings.hidden, shared=shared, generator=generator
        )
        return ViewNetworks(inputs, network)
    if shared:
        raise InputError("To share the weights of your own networks, give views the same layers.")
    modules: list[Any] = []
    if isinstance(own, Mapping):
        named = {str(view): module for view, module in own.items()}
        modules = [named.get(view) for view in widths] if len(named) == len(widths) else []
    elif isinstance(own, Sequence | torch.nn.ModuleList):
        modules = list(own)
    if len(modules) != len(widths) or not all(isinstance(m, torch.nn.Module) for m in modules):
        raise InputError(f"networks must hold one torch module for each view: {listed(widths)}.")
    return ViewNetworks(inputs, SeparateNetworks(copy.deepcopy(modules), widths, k))


def joint_augment(inputs: Inputs, augment: Augmentation) -> Augment | None:
    """One function of all the views' inputs."""
    if isinstance(augment, ImageDistortion) and inputs.by_rank:
        raise InputError("ImageDistortion needs the very `views` that `patch_views` returned.")
    if augment is None or callable(augment):
        return augment
    named = {str(v): own for v, own in augment.items()} if isinstance(augment, Mapping) else {}
    if not (named and set(named) <= set(inputs.views) and all(map(callable, named.values()))):
        raise InputError(
            f"augment must be a function, or map some of the views {listed(inputs.views)} to one."
        )

    def each(values: Tensor) -> Tensor:
        blocks = zip(inputs.views, values.split(list(inputs.widths.values()), 1), strict=True)
        return torch.cat([named[v](x) if v in named else x for v, x in blocks], 1)

    return each


def split_rows(
    cells: Array,
    weights: Floats | None,
    fraction: float,
    random: np.random.Generator,
    owners: Ints | None = None,
) -> tuple[Ints, Ints, Ints]:
    """Rows for training, for early stopping, and for testing the components.

    The test gets rows of its own, since stopping where the validation rows agree best would
    flatter it. Sorting by content first makes the split independent of the order of the rows.
    """
    weights = np.ones(len(cells)) if weights is None else weights
    order = np.argsort(keys := cells.view(f"V{cells[0].nbytes}")[:, 0])
    order = order[weights[order] > 0]
    # Equal rows move together, as one row with their weight would.
    distinct = np.cumsum(np.append(False, keys[order[1:]] != keys[order[:-1]]))
    order = order[np.argsort(random.permutation(distinct[-1] + 1)[distinct])]
    weights = weights[order]
    units = len(order) if (weights % 1).any() else int(weights.sum())
    if units < MIN_ROWS:
        raise InputError(f"Training needs at least {MIN_ROWS} rows, not n_samples={units}.")
    share = min(max(round(fraction * units), 2), _MAX_HELD_OUT) / units if fraction else 0

    def repeated(fold: Fold, most: int) -> Ints:
        """Whole weights repeat a row exactly; fractions are carried over to the next row."""
        rows, own = fold[0], np.asarray(fold[1])
        ends = np.cumsum(own / own.sum()) * max(min(own.sum(), most), len(rows))
        return random.permutation(order[rows].repeat(np.diff(ends.round(), prepend=0).astype(int)))

    training, *held = draw_folds(
        np.arange(len(order)),
        weights,
        (1 - 2 * share, share, share),
        None if owners is None else owners[order],
    )
    validation, test = (repeated(fold, _MAX_HELD_OUT) for fold in held)
    return repeated(training, _MAX_REPEATS), validation, test


def fit_networks(
    inputs: Inputs,
    networks: ViewNetworks,
    cells: Array,
    present: Bools,
    design: TableDesign,
    loss: Loss,
    augment: Augment | None,
    settings: Settings,
    seed: int,
) -> tuple[NeuralViews, Components, Training]:
    """Train `networks` in place, then put their features in order and test them."""
    random = np.random.default_rng(seed)
    training, validation, test = split_rows(
        cells, design.weights, settings.validation_fraction, random, design.units
    )
    notes = inputs.notes()
    if present.any(axis=0).sum() < 2:
        raise InputError(" ".join(["Fewer than two views vary.", *notes[:1]]))
    complete = present.all()
    chosen = 0 if augment is not None and settings.noise is None else settings.noise
    noise = _noise_by_column(inputs, chosen, len(training))

    def loss_on(rows: Ints, noisy: bool = False) -> Tensor:
        batch = cells[rows]
        if noisy:
            batch += noise * random.standard_normal(batch.shape, np.float32)
        features = networks(batch, augment, settings.bfloat16)
        if not complete:
            # Centred where present, or a constant output would pick up the views' shared gaps.
            has = networks.tensor(present[rows].T[:, :, None]).to(features.dtype)
            means = (features * has).sum(1, keepdim=True) / has.sum(1, keepdim=True).clamp(min=1)
            features = (features - means) * has
        value: Tensor = loss(features)
        return value

    def batch_loss() -> Tensor:
        size = min(settings.batch_size, len(training))
        drawn = random.choice(len(training), size, replace=False, shuffle=False)
        return loss_on(training[drawn], noisy=bool(noise.any()))

    def validation_loss() -> float:
        # The loss is unbiased, so parts of any size may be averaged.
        parts = np.array_split(validation, len(validation) // networks.rows_at_once + 1)
        with torch.no_grad(), torch.random.fork_rng(enabled=augment is not None):
            if augment is not None:  # the same draws at each check, so that they compare
                torch.manual_seed(seed)
            return torch.stack([loss_on(rows) for rows in parts]).mean().item()

    with torch.no_grad():
        networks.eval()(cells[:2])  # lazy modules make their weights here
    record = train(
        networks,
        batch_loss,
        max_steps=settings.max_steps,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        validation_loss=validation_loss if len(validation) else None,
        patience=settings.patience,
    )
    sample = training[: max(_MAX_SUMMARY_VALUES // (len(inputs.views) * settings.n_components), 2)]
    gamma = loss.gamma if isinstance(loss, CommonInformationLoss) else None
    model, moments = _in_order(inputs, networks, cells[sample], present[sample], gamma)
    if len(validation):
        # A component learnt by heart can look the strongest on the training rows: it goes last.
        p_values = agreement(model.scores(cells[validation], present[validation])).p_values
        order = np.argsort(p_values > LEVEL, kind="stable")
        model = replace(model, mixing=model.mixing[:, order])
        moments = ViewMoments(moments.variance[:, order], moments.with_total[:, order])
    if not (converged := record.converged or not len(validation)):
        message = f"The validation loss was still falling at step {record.steps}: raise max_steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    held_out = Agreement.unknown(settings.n_components)
    if len(test):
        held_out = agreement(
            model.scores(cells[test], present[test]),
            None,
            None if design.units is None else design.units[test],
        )
    if 0 < len(test) < _FEW_HELD_OUT:
        notes.append(
            f"Only {len(test)} rows were held out, so their correlations are rough. "
            "With so few rows, additive common features are more reliable than neural ones."
        )
    eigenvalues = moments.variance.sum(axis=0)
    n = len(cells) if design.weights is None else float(design.weights.sum())
    # B has no finite trace over all functions, so the shares are of what the k components hold.
    shares = eigenvalues / eigenvalues.sum()
    summary = Components(tuple(inputs.views), eigenvalues, shares, moments, held_out, n, (*notes,))
    return model, replace(summary, converged=converged), record


def _noise_by_column(inputs: Inputs, chosen: float | None, n_rows: int) -> Array:
    """Noise keeps a network from learning rows by heart, so by default it fades as rows grow."""
    spread: Any = chosen or 0
    if chosen is None and inputs.scale:
        widths = np.repeat(list(inputs.widths.values()), list(map(len, inputs.views.values())))
        spread = np.minimum(2 * np.sqrt(widths / n_rows), 0.5)
    is_number = np.array([not len(shares) for shares in inputs.label_shares])
    return np.asarray(spread * is_number, np.float32)


def _in_order(
    inputs: Inputs, networks: ViewNetworks, cells: Array, present: Bools, gamma: Any
) -> tuple[NeuralViews, ViewMoments]:
    """Centre the features and turn them to their principal axes, which leaves the loss as it is."""
    outputs = torch.cat([part for _, part in networks.in_parts(cells)], 1).cpu().double().numpy()
    has = present.T[:, :, None]
    means = (outputs * has).sum(axis=1) / has.sum(axis=1).clip(1)
    centred = (outputs - means[:, None]) * has
    k = centred.shape[2]
    stacked, total = centred.reshape(-1, k), centred.sum(axis=0)
    strengths, mixing = top_eigenpairs(stacked.T @ stacked / len(cells), k, k)
    alive = strengths > _NEGLIGIBLE * np.clip(strengths[0], 1e-6, 1)
    if gamma is None:
        _refuse_collapse(alive, "ask for fewer, since the views may have too few levels")
        # The best linear map for eq. 45 is known, and takes away the error left in the last layer.
        mixing /= np.sqrt(strengths)
        white = total @ mixing
        eigenvalues, axes = top_eigenpairs(white.T @ white / len(cells), k, k)
        mixing = mixing @ axes * np.sqrt(eigenvalues.clip(0))
    else:
        alive &= _repay_penalty(centred @ mixing, gamma)
        _refuse_collapse(alive, "raise gamma, use gamma=None, or ask for fewer")
    # The longer tail of each shared score is the positive one.
    mixing = mixing * np.where(((total @ mixing) ** 3).sum(axis=0) < 0, -1, 1)
    return NeuralViews(inputs, networks, means, mixing), ViewMoments.of(list(centred @ mixing))


def _repay_penalty(scores: Floats, gamma: float | Floats) -> Bools:
    """Whether eq. 44 is lower with each component than without: `Σ γ_ij E[f_i f_j] > Σ E[f_i²]`."""
    partners = over_partners(gamma, scores)
    return np.asarray(((partners - scores) * scores).sum(axis=(0, 1)) > 0)


def _refuse_collapse(alive: Bools, remedy: str) -> None:
    if not alive.all():
        raise InputError(
            f"Training left {np.count_nonzero(~alive)} of the {len(alive)} components at zero: "
            f"{remedy}."
        )
