"""Fit a posterior model: scaling, linear path, ensemble, calibration and domain check."""

from dataclasses import replace
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from tepid_core.card import Card
from tepid_core.catalog import Array
from tepid_core.domain import DomainCheck
from tepid_core.features import Examples, Table
from tepid_core.model import FlowModel
from tepid_core.networks.flow import UNCALIBRATED, Conditional, Shape
from tepid_core.networks.posterior import Embedder, Estimator, PosteriorNetwork
from tepid_core.summaries import subhalo_feature_names
from training.dataset import Dataset, make_dataset, standard_scaling
from training.fit_embedding import fit_embedding
from training.optimise import OnEpoch, optimise
from training.ridge import fit_ridge
from training.splits import Splits, rotations

VALIDATION_ROWS = 30_000
SAMPLE_ROWS = 200_000
BLOCK = 16_384
Calibrations = list[tuple[float, float]]
# Pairs of a widening and a tail power: a few to judge each epoch by, and many to choose from.
COARSE = [(widening, UNCALIBRATED[1]) for widening in np.linspace(0, 1, 5)]
FINE = list(product(np.linspace(-0.8, 1.4, 45), (0.3, 0.6, 0.8, 1, 1.2, 1.4, 1.7)))


def fit_flow(
    card: Card, splits: Splits, device: torch.device, on_epoch: OnEpoch | None = None
) -> tuple[FlowModel, float]:
    """The model, and its validation loss: the mean negative log posterior of the truth."""
    network, domain, losses = _fit_network(card, splits, device, on_epoch)
    best = np.mean([float(loss.min(0).values.sum()) for loss in losses])
    for rotated in islice(rotations(splits), card.recipe.training.calibration_refits):
        *_, more = _fit_network(card.model_copy(deep=True), rotated, device, None)
        losses = [total + loss for total, loss in zip(losses, more, strict=True)]
    for estimator, loss in zip(network.estimators.values(), losses, strict=True):
        assert isinstance(estimator, Estimator)
        options = torch.tensor(_calibrations(card, FINE), dtype=torch.float32, device=device)
        estimator.flow.calibration = options[loss.argmin(0)]
    return FlowModel(card, device, network.requires_grad_(False), domain), float(best)


def _calibrations(card: Card, grid: Calibrations) -> Calibrations:
    return grid if card.recipe.training.calibrate else [UNCALIBRATED]


def _fit_network(
    card: Card, splits: Splits, device: torch.device, on_epoch: OnEpoch | None
) -> tuple[PosteriorNetwork, DomainCheck, list[Tensor]]:
    """Also gives each estimator's validation loss by calibration and target."""
    train = make_dataset(card, splits.train)
    validation = make_dataset(card, splits.validation).thinned(VALIDATION_ROWS)
    domain = _fit_domain(train.thinned(SAMPLE_ROWS), validation)
    card.scaling.profile = train.examples.profile.names
    nodes = None
    if graphs := train.examples.graphs:
        nodes = graphs.nodes[:: 1 + len(graphs.nodes) // SAMPLE_ROWS]
        names = subhalo_feature_names(card.recipe.model.properties)
        card.scaling.subhalo_features = standard_scaling(Table(names, nodes))
    embedder = None
    if card.recipe.embedding:
        embedder = fit_embedding(card, train, validation, device)
        train, validation = (_embedded(data, embedder, card) for data in (train, validation))
    card.scaling.features = standard_scaling(train.examples.features, train.weights)

    network = PosteriorNetwork(card).to(device)
    network.embedder = embedder
    losses: list[Tensor] = []
    for mode, estimator in network.estimators.items():
        assert isinstance(estimator, Estimator)
        if estimator.scale_nodes and nodes is not None:
            estimator.scale_nodes.fit_whitening(estimator.tensor(nodes))
        report = None if losses else on_epoch
        losses.append(_fit_estimator(card, estimator, mode, train, validation, report))
    return network, domain, losses


def _fit_domain(train: Dataset, validation: Dataset) -> DomainCheck:
    parts = (train, validation)
    values = np.concatenate([data.examples.profile.values for data in parts])
    simulation = np.concatenate([train.simulation, validation.simulation + len(train.suite)])
    weights = np.concatenate([data.weights * len(data.suite) for data in parts])
    return DomainCheck.fit(Table(train.examples.profile.names, values), simulation, weights)


def _embedded(data: Dataset, embedder: Embedder, card: Card) -> Dataset:
    blocks = data.examples.blocks(np.arange(len(data)), BLOCK)
    tables = [embedder(data.examples.take(rows)).features for rows in blocks]
    features = Table(tables[0].names, np.concatenate([table.values for table in tables]))
    graphs = data.examples.graphs if card.per == "halo" else None
    return replace(data, examples=replace(data.examples, features=features, graphs=graphs))


def _fit_estimator(
    card: Card,
    estimator: Estimator,
    mode: str,
    train: Dataset,
    validation: Dataset,
    on_epoch: OnEpoch | None,
) -> Tensor:
    recipe, flow = card.recipe, estimator.flow
    known = [recipe.model.known] if mode == "given" and recipe.model.known else []

    def labels(data: Dataset) -> tuple[Array, Tensor]:
        return data.labels(known), estimator.box(estimator.tensor(data.labels(recipe.targets)))

    def shapes(examples: Examples, given: Array, unit: Tensor) -> Tensor:
        context, features = estimator(examples, given)
        return flow.shapes(context, features, unit)

    sample = train.thinned(SAMPLE_ROWS)
    if card.per == "galaxy":
        estimator.scale.fit_whitening(estimator.tensor(sample.examples.features.values))
    if recipe.model.linear_path:
        _fit_linear_path(estimator, sample, *labels(sample))

    given, unit = labels(train)
    held_given, held_unit = labels(validation)
    blocks = validation.examples.blocks(np.arange(len(validation)), BLOCK)
    held_out = [(validation.examples.take(b), held_given[b], held_unit[b]) for b in blocks]
    weights = estimator.tensor(validation.weights)
    truth = estimator.tensor(validation.labels(recipe.targets))
    jacobian = weights @ estimator.box.log_jacobian(truth)

    def loss(rows: Array) -> Tensor:
        raw = shapes(train.examples.take(rows), given[rows], unit[rows])
        return -Shape(raw, flow.bins, flow.calibration).log_prob(unit[rows]).mean()

    @torch.no_grad()
    def validation_losses(grid: Calibrations) -> Tensor:
        raw = torch.cat([shapes(*block).mean(0) for block in held_out])
        options = estimator.tensor(np.array(_calibrations(card, grid)))[:, None, None]
        batches = options.split(1 + BLOCK // held_unit.numel())
        fits = [weights @ Shape(raw, flow.bins, batch).log_prob(held_unit) for batch in batches]
        return -torch.cat(fits) - jacobian

    generator = np.random.default_rng(recipe.seed)
    size = min(recipe.training.batch_size, len(train))
    optimise(
        estimator,
        recipe.training,
        -(-len(train) // size),
        lambda: train.batches(size, generator),
        loss,
        # Judged as if calibrated, so that overconfidence alone does not stop the training.
        lambda: float(validation_losses(COARSE).min(0).values.sum()),
        f"Flow, {known[0]} known" if known else "Flow",
        on_epoch,
    )
    return validation_losses(FINE)


def _fit_linear_path(estimator: Estimator, data: Dataset, given: Array, unit: Tensor) -> None:
    features = estimator.features(data.examples, given).cpu().numpy()
    targets = unit.cpu().numpy()
    for index, conditional in enumerate(estimator.flow.conditionals):
        assert isinstance(conditional, Conditional)
        x = np.column_stack([features, targets[:, :index]])
        ridge = fit_ridge(x, targets[:, index], data.simulation, data.weights)
        conditional.linear.copy_(torch.from_numpy(ridge.slopes))
        conditional.intercept.fill_(ridge.intercept)
        conditional.spread.fill_(max(ridge.error, 1e-3))
