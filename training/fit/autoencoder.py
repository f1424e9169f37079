"""Fit the autoencoder, and record how held-out galaxies fare under it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tepid_core.catalog.schema import Array
from tepid_core.devices import block_rows
from tepid_core.features.examples import Features
from tepid_core.models.card import Card
from tepid_core.models.manifold import REFERENCE_PERCENTILES, ManifoldModel
from tepid_core.models.recipe import AutoencoderSettings, Recipe
from tepid_core.networks.autoencoder import Autoencoder
from tepid_training.fit.dataset import (
    MOST_EXAMPLES,
    Dataset,
    batches,
    make_dataset,
    standardisation,
)
from tepid_training.fit.fitter import Fitted
from tepid_training.fit.optimise import OnEpoch, optimise
from tepid_training.recipe_files import revise
from tepid_training.suites.splits import Splits
from tepid_training.suites.suite import Suite

VALIDATION_ROWS = 5000, 20_000
REFERENCE_ROWS = 200_000
# The plain loss comes first, since it finds the best fold for the narrowest widths. Later, widths
# with smaller errors (down to the floor) weigh more, which polishes the wide ones.
PLAIN_SHARE = 0.6
ERROR_FLOOR = 1e-3


class AutoencoderFitter:
    def __init__(
        self, card: Card, splits: Splits, device: torch.device, scale_on: Suite | None
    ) -> None:
        def dataset(suite: Suite) -> Dataset:
            return make_dataset(card, suite, most=MOST_EXAMPLES // len(suite) + 1)

        names, self.device = list(card.recipe.model.properties), device
        self.train, self.validation = dataset(splits.train), dataset(splits.validation)
        scaled = dataset(scale_on) if scale_on else self.train
        logs = Features(names, scaled.examples.profile.values[:, : len(names)])
        self.card = card.with_fitted(scaling={"features": standardisation(logs, scaled.weights)})

    def __call__(self, changes: Mapping[str, Any], on_epoch: OnEpoch | None) -> Fitted:
        """`on_epoch` gets the paper's loss: the mean over the widths."""
        recipe = revise(self.card.recipe, changes)
        assert isinstance(recipe.model, AutoencoderSettings)
        torch.manual_seed(recipe.seed)
        network = Autoencoder(recipe.model, self.card.scaling.features).to(self.device)
        loss = _train(network, recipe, self.train, self.validation, on_epoch)

        def finish() -> ManifoldModel:
            reference = self.validation.thinned(REFERENCE_ROWS)
            errors, weights = squared_errors(network, reference), reference.weights
            levels = REFERENCE_PERCENTILES / 100
            rmse = np.quantile(errors**0.5, levels, 0, weights=weights, method="inverted_cdf")
            card = self.card.model_copy(update={"recipe": recipe})
            return ManifoldModel(card, network.requires_grad_(False), weights @ errors, rmse)

        return Fitted(loss, finish)


def _train(
    network: Autoencoder,
    recipe: Recipe,
    train: Dataset,
    validation: Dataset,
    on_epoch: OnEpoch | None,
) -> float:
    settings, names, device = recipe.training, recipe.model.properties, network.mean.device
    x = galaxies(network, train)
    _start_from_pca(network, x, train.weights)
    epoch_size = settings.epoch_size(len(train))
    # A galaxy is judged at every width, which should take less time than the epoch.
    checked = validation.thinned(int(np.clip(epoch_size // 8, *VALIDATION_ROWS)))
    emphasis = torch.ones(len(names) + 1, device=device)
    draws = settings.widths_per_galaxy
    history: list[float] = []

    def loss(rows: Array) -> Tensor:
        batch = x[rows]
        if draws == "all":
            widths = torch.arange(len(names) + 1, device=device)[:, None]
        else:
            widths = torch.randint(len(names) + 1, (draws, len(rows)), device=device)
        errors = (network.decode(network.encode(batch), widths) - batch).square().mean(-1)
        return (emphasis[widths] * errors).mean()

    def validate(judged: Autoencoder) -> float:
        errors = checked.weights @ squared_errors(judged, checked)
        history.append(float(errors.mean()))
        if draws == "all":
            return history[-1]
        if len(history) > PLAIN_SHARE * settings.epochs:
            emphasis.copy_(torch.from_numpy((errors + ERROR_FLOOR) ** -0.7))
        return float(np.sqrt(errors + ERROR_FLOOR).mean())

    generator = np.random.default_rng(recipe.seed)
    size = min(settings.batch_size, epoch_size)
    steps = -(-epoch_size // size)
    return optimise(
        network,
        settings,
        steps,
        lambda: batches(train.weights, steps, size, generator),
        loss,
        validate,
        "Autoencoder",
        on_epoch and (lambda epoch, _: on_epoch(epoch, history[-1])),
    )


def galaxies(network: Autoencoder, data: Dataset) -> Tensor:
    logarithms = data.examples.profile.values[:, : len(network.mean)]
    return network.scale(torch.from_numpy(np.ascontiguousarray(logarithms)).to(network.mean.device))


@torch.no_grad()
def squared_errors(network: Autoencoder, data: Dataset) -> Array:
    """(galaxies, widths from 0)."""
    x = galaxies(network, data)
    blocks = x.split(block_rows(x.device))
    return torch.cat([network.measure(block, 0)[1] for block in blocks]).cpu().numpy()


@torch.no_grad()
def _start_from_pca(network: Autoencoder, x: Tensor, weights: Array) -> None:
    shares = torch.from_numpy(weights).to(x)
    variances, axes = torch.linalg.eigh(
        torch.cov(x.T.double(), aweights=shares).reshape(x.shape[1], -1)
    )
    network.pca_mean, network.pca_axes = shares @ x, axes.flip(1).float()
    if network.linear_path:
        spread = (variances.flip(0) + ERROR_FLOOR).sqrt()
        network.rotate.weight.copy_((network.pca_axes / spread).T)
        network.rotate_back.weight.copy_(network.pca_axes * spread)
        for layer in (network.encoder[-1], network.decoder[-1]):
            for values in layer.parameters():
                nn.init.zeros_(values)
