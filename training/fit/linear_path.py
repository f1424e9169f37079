"""Fit linear paths: a ridge regression first, and then the slopes that the conditions mix."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tepid_core.catalog.schema import Array
from tepid_core.models.recipe import Training
from tepid_core.networks.layers import whitening
from tepid_core.networks.linear_path import LinearPath
from tepid_training.fit.dataset import batches
from tepid_training.fit.optimise import optimise
from tepid_training.fit.ridge import fit_ridge

Network = TypeVar("Network", bound=nn.Module)
BATCH, PASSES, FEWEST_STEPS, MOST_STEPS = 512, 30, 300, 3000
SETTINGS = Training(epochs=10, patience=4, optimiser="soap", learning_rate=2e-2)


def start_from_ridge(
    path: LinearPath, x: Tensor, y: Tensor, simulation: Array, weights: Array
) -> None:
    """`weights` is (paths, rows), and `y` (rows, outputs)."""
    inputs, outputs = x.cpu().numpy(), y.cpu().numpy()
    for index, own in enumerate(weights):
        rows = np.flatnonzero(own)
        ridge = fit_ridge(inputs[rows], outputs[rows], simulation[rows], own[rows])
        path.slopes[index] = torch.from_numpy(ridge.slopes).to(x)
        path.intercept[index] = torch.from_numpy(ridge.intercept).to(x)
        path.spread[index] = torch.from_numpy(ridge.error).to(x).clamp(min=1e-3)
    if path.gated:
        path.whitening = whitening(x.double().T @ x.double() / len(x)).float()


def fit_gates(
    network: Network,
    weights: Array,
    loss: Callable[[Tensor], Tensor],
    validate: Callable[[Network], float],
    generator: np.random.Generator,
    description: str,
) -> None:
    """Train the rest of the linear paths in `network`. `loss` takes rows, drawn by `weights`."""
    device = next(network.parameters()).device
    total = np.clip(PASSES * np.count_nonzero(weights) // BATCH, FEWEST_STEPS, MOST_STEPS)
    steps = int(total) // SETTINGS.epochs

    def epoch() -> Tensor:
        return torch.from_numpy(batches(weights, steps, BATCH, generator)).to(device)

    optimise(network, SETTINGS, steps, epoch, loss, validate, description)
    network.requires_grad_(False)
