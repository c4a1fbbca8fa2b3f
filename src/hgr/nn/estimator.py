"""Common features from one network a view, as a scikit-learn transformer."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any, Self, cast

import numpy as np
import torch
from sklearn.utils import check_random_state

from hgr.base.arrays import Bools, Floats
from hgr.base.progress import show_progress
from hgr.base.state import check, from_state, to_state
from hgr.base.threads import thread_count
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, encode, read_weights
from hgr.core.frames import Table
from hgr.core.schema import MIN_ROWS, Schema
from hgr.errors import InputError
from hgr.estimators.common_features import MultiViewTransformer
from hgr.multiview.components import Components
from hgr.multiview.views import Views, pair_penalties
from hgr.nn.fit import (
    Augmentation,
    Loss,
    Networks,
    Settings,
    fit_networks,
    joint_augment,
    make_networks,
)
from hgr.nn.losses import CommonInformationLoss
from hgr.nn.model import Inputs, NeuralViews, pick_device
from hgr.nn.networks import SeparateNetworks
from hgr.nn.patches import Patches
from hgr.prepare.inputs import Data, Groups, as_counts, is_given, prepare

# Networks this small gain little from threads, and on a busy machine each of their short
# operations would wait for the slowest one.
_FEW_WEIGHTS = 100_000


class NeuralCommonFeatures(MultiViewTransformer):
    """`n_components` features of each view, from networks trained to agree across the views.

    Unlike those of `CommonFeatures`, a view's features can be any function of its columns.

    Args:
        n_components, views, types: As for `CommonFeatures`.
        gamma: `None` trains on eq. 45. A number, or a matrix with an entry for each pair of views,
            is the penalty of eq. 44.
        networks: Your own torch module for each view, by name or in order. Each gets rows x inputs
            (one for a number, one for each label of a column of labels) and gives rows x
            `n_components`. Copies are trained.
        hidden: The sizes of the default networks' hidden layers.
        shared_weights: The default networks have the same hidden weights, and their own biases and
            last layers. It suits views of one kind, such as patches.
        augment: A random change made to each batch in training, such as an `ImageDistortion`. It
            maps the networks' scaled inputs, rows x all views' side by side, to that shape again.
            A mapping gives some views a function each. The features learn to ignore the change.
        loss: Your own, in place of `gamma`'s: from views x rows x `n_components` to one number.
        scale: Replace numbers by their normal scores, or give the pixels of `patch_views` one mean
            and standard deviation. `False` passes them on as they are.
        noise: The standard deviation of Gaussian noise added to the numbers in training, after
            scaling. By default `2 sqrt(the view's inputs / rows)`, at most 0.5; and none with
            `augment` or without `scale`.
        learning_rate, weight_decay, batch_size, max_steps: For AdamW. The step size falls to zero
            at `max_steps`.
        validation_fraction: This share of the rows decides when to stop, and as many again test the
            components; at most 10,000 each. With 0, all rows are trained on for `max_steps`.
        patience: How many checks, 25 steps apart, may gain nothing before the step size is cut;
            three times as many for the first cut. The third stall ends the training.
        device: A torch device. By default a GPU if there is one.
        bfloat16: Train in bfloat16, which is faster for large networks where the device has it.
        random_state: Seeds the split, the batches, the default networks' weights, and torch's
            draws in `augment` and in your own networks.
        verbose: Show a progress bar on a terminal.

    Attributes:
        eigenvalues_: The variance of each component on the training rows, summed over the views.
            They fall, except that components which fail on the validation rows come last.
        explained_ratio_: Each eigenvalue's share of the sum of those fitted.
        summary_: Shares by component and view, held-out correlations, p-values and notes.
        network_: The trained torch module.
        n_iter_, validation_losses_: The steps taken, and the loss at each check.
    """

    _model: NeuralViews | None
    _saved: dict[str, Any] | None = None  # a loaded state that waits for `restore`

    def __init__(
        self,
        n_components: int = 2,
        views: Views = None,
        gamma: Any = None,
        *,
        networks: Networks = None,
        hidden: Sequence[int] = (64, 64),
        shared_weights: bool = False,
        augment: Augmentation = None,
        loss: Loss | None = None,
        scale: bool = True,
        noise: float | None = None,
        learning_rate: float = 0.005,
        weight_decay: float = 0.5,
        batch_size: int = 256,
        max_steps: int = 5000,
        validation_fraction: float = 0.1,
        patience: int = 8,
        types: Types | None = None,
        device: Any = None,
        bfloat16: bool = False,
        random_state: Any = 0,
        verbose: bool = True,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.gamma = gamma
        self.networks = networks
        self.hidden = hidden
        self.shared_weights = shared_weights
        self.augment = augment
        self.loss = loss
        self.scale = scale
        self.noise = noise
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.types = types
        self.device = device
        self.bfloat16 = bfloat16
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Data, y: object = None, sample_weight: Weights = None, *, groups: Groups = None
    ) -> Self:
        """Train on a table. A weight of 2 is the row written twice."""
        settings, device = self._read_settings(), pick_device(self.device)
        self._model = self._saved = None
        if not isinstance(table := self._start_fit(X, sample_weight, groups), Table):
            raise InputError("Networks train on rows, not on counts: use CommonFeatures.")
        gamma = None if self.gamma is None else pair_penalties(self.gamma, len(self.views_))
        if self.loss is not None and not (callable(self.loss) and gamma is None):
            raise InputError("loss must be a function, and takes the place of gamma.")
        pixels = isinstance(self.views, Patches)
        weights = read_weights(table, sample_weight)
        names = [name for own in self.views_.values() for name in own]
        types = dict.fromkeys(names, "numeric") if pixels else self.types
        rows = table if weights is None else table.take(np.flatnonzero(weights))
        notes: tuple[str, ...] = ()
        if pixels and len(names) == len(table.names) and not is_given(groups):
            # Pixels hold no codes or units, and the search for those takes a minute on MNIST.
            counts = None if weights is None else as_counts(weights[weights > 0])
            design = encode(rows, None, counts, types)
        else:
            # A network would learn a rare label's few rows by heart.
            problem = prepare(
                table,
                weights=weights,
                groups=groups,
                types=types,
                columns=names,
                min_count=MIN_ROWS,
            )
            design, notes = cast(TableDesign, problem.source), problem.notes
        inputs = Inputs(self.views_, design.schema, design.level_counts, self.scale, pixels)
        augment = joint_augment(inputs, self.augment)
        seed = int(check_random_state(self.random_state).randint(2**31))
        networks = make_networks(inputs, self.networks, settings, seed).to(device)
        cells, present = inputs.read(rows, list(self.views_))
        loss = CommonInformationLoss(gamma).to(device) if self.loss is None else self.loss
        with ExitStack() as stack:
            stack.enter_context(show_progress(self.verbose))
            stack.enter_context(torch.enable_grad())
            threads = thread_count()
            default = self.networks is None  # lazy modules of the user have no size yet
            if default and sum(map(torch.numel, networks.parameters())) < _FEW_WEIGHTS:
                threads = 1
            if threads < torch.get_num_threads():
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            if not default or augment or self.loss:  # they may draw on torch's global generator
                stack.enter_context(torch.random.fork_rng())
                torch.manual_seed(seed)
            self._model, self.summary_, record = fit_networks(
                inputs, networks, cells, present, design, loss, augment, settings, seed
            )
        self.summary_ = replace(self.summary_, notes=(*notes, *self.summary_.notes))
        self._settings = settings
        self.n_iter_, self.validation_losses_ = record.steps, np.array(record.validation_losses)
        return self

    @property
    def network_(self) -> torch.nn.Module:
        return self._trained().networks.network

    def restore(self, networks: Networks) -> Self:
        """Give a loaded model modules like those it was trained with, to take its saved weights.

        A saved file holds no code, so it can rebuild the default networks only.
        """
        state = self._saved
        if state is None:
            raise InputError(
                "Only a loaded model that was trained with `networks` needs restoring."
            )
        inputs, k = from_state(Inputs, state["inputs"]), self._settings.n_components
        rebuilt = make_networks(inputs, networks, self._settings)
        rebuilt.to(pick_device(self.device)).eval()
        try:
            weights = {name: torch.tensor(value) for name, value in state["weights"].items()}
            rebuilt.network.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError("These networks do not match the saved weights.") from error
        means = np.asarray(state["means"], np.float64).reshape(len(inputs.views), k)
        mixing = np.asarray(state["mixing"], np.float64).reshape(k, k)
        self._model = NeuralViews(inputs, rebuilt, means, mixing)
        self.networks, self._saved = networks, None
        return self

    def to_state(self) -> dict[str, Any]:
        state, model = super().to_state(), self._trained()
        weights = model.networks.network.state_dict()
        seed = self.random_state if isinstance(self.random_state, int) else None
        portable = dict.fromkeys(["networks", "augment", "loss", "device"]) | {"random_state": seed}
        state["parameters"] |= vars(self._settings) | portable
        return state | {
            "summary": to_state(self.summary_),
            "steps": self.n_iter_,
            "validation_losses": self.validation_losses_,
            "own_networks": isinstance(model.networks.network, SeparateNetworks),
            "inputs": to_state(model.inputs),
            "weights": {name: value.cpu().numpy() for name, value in weights.items()},
            "means": model.means,
            "mixing": model.mixing,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.hidden = tuple(self.hidden)
        self._settings = self._read_settings()
        self.views_ = from_state(Inputs, state["inputs"]).views
        self.summary_ = summary = from_state(Components, state["summary"])
        fits = summary.views == tuple(self.views_) and len(summary.names) == self.n_components
        check(fits, "the summary does not fit the views")
        self.n_iter_ = int(state["steps"])
        self.validation_losses_ = np.asarray(state["validation_losses"], np.float64)
        self._model, self._saved = None, state
        if not state["own_networks"]:
            self.restore(None)

    def _read_settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _trained(self) -> NeuralViews:
        self._check_fitted()
        if self._model is not None:
            return self._model
        if self._saved is not None:
            raise InputError(
                "This model has networks of your own: call `.restore(networks)` first."
            )
        raise InputError("The last `fit` did not finish, so there is no model.")

    def _reads(self) -> Schema:
        return self._trained().inputs.schema

    def _summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        model = self._trained()
        cells, present = model.inputs.read(table, views)
        total = model.scores(cells, present, summed=True)[0]
        return total, present[:, model.inputs.positions(views)]

    def _view_scores(self, table: Table, views: list[str]) -> Iterable[Floats]:
        model = self._trained()
        scores = model.scores(*model.inputs.read(table, views))
        return [scores[position] for position in model.inputs.positions(views)]
