"""Train the embedding of subhalos, on random sets drawn from one simulation at a time.

A suite has a thousand boxes and millions of subhalos. Fitting a network to whole boxes would teach
it those boxes by heart, while random sets are never the same twice. Predicting every parameter of
the suite, not only the targets, makes it separate feedback from cosmology.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tepid_core.catalog.schema import Array
from tepid_core.devices import half_precision
from tepid_core.models.card import Card
from tepid_core.models.mistakes import WITH_H
from tepid_core.models.recipe import Training
from tepid_core.networks.embedding import SubhaloEmbedding
from tepid_core.networks.layers import to_tensors
from tepid_core.networks.linear_path import LinearPath
from tepid_core.posterior.parameters import parameter
from tepid_training.fit.optimise import optimise
from tepid_training.fit.views import Viewer
from tepid_training.suites.suite import Suite

STEPS_PER_CHECK = 500
BATCHES_AT_ONCE = 20
MISTAKE_UNIT = 0.03
"""In dex. The loss on offsets and scatter is linear below it, and logarithmic above."""


class Sets(NamedTuple):
    nodes: Tensor
    sizes: Tensor
    conditions: Tensor
    labels: Tensor
    stated: Tensor
    """The labels that a request could give, with NaN for those that this one does not."""
    mistakes: Tensor
    tolerated: Tensor


def embedding_labels(card: Card, suite: Suite, counts: Array) -> dict[str, Array]:
    """Every parameter that varies, and for a whole box its count, standardised."""
    labels = {
        name: np.log(values) if parameter(name).logarithmic and values.min() > 0 else values
        for name, values in suite.parameters.items()
        if name != "mass" and np.isfinite(values).all() and np.ptp(values) > 0
    }
    if {"omega_m", "omega_b"} <= labels.keys():
        # The baryon fraction is what a single galaxy measures best.
        labels["omega_m/omega_b"] = labels["omega_m"] - labels["omega_b"]
    if card.per == "catalog" and np.ptp(counts):
        labels["count"] = np.log10(counts.clip(1))
    return {name: (v - v.mean()) / max(v.std(), 1e-9) for name, v in labels.items()}


def fit_embedding(
    card: Card,
    embedding: SubhaloEmbedding,
    viewer: Viewer,
    labels: dict[str, Array],
    held_out: Array,
) -> None:
    """`held_out` marks the simulations that it must not learn from."""
    settings = card.recipe.flow and card.recipe.flow.embedding
    assert settings
    generator, table = viewer.generator, np.column_stack(list(labels.values()))
    given = [i for i, name in enumerate(labels) if name in (*card.recipe.known, "count")]
    mistakes = [m for m in card.layout.mistakes if m.kind in ("offset", "scatter") and m != WITH_H]
    count_spread = np.log10(viewer.counts.clip(1)).std()

    def draw(simulations: Array, batches: int) -> Iterator[Sets]:
        # Poor boxes are drawn less, or their few galaxies would be memorised. This does not tilt
        # the prior, which the flow learns afterwards with equal weights.
        odds = np.sqrt(viewer.counts) * simulations
        chosen = generator.choice(len(odds), batches * settings.sets_per_batch, p=odds / odds.sum())
        views = viewer.sets(chosen, mistakes, 0.25, settings.set_size)
        if not len(views.catalog):
            return
        sets = viewer.featurizer.whole_sets(views.catalog, views.context)
        stated = np.where(generator.random(table[chosen].shape) < 0.4, table[chosen], np.nan)
        if "count" in labels:
            stated[:, -1] = table[chosen, -1] + views.departures.count_offset / count_spread
            stated[np.isnan(views.context.count), -1] = np.nan
        sizes = np.zeros((len(chosen), 0))
        if mistakes:
            sizes = views.departures.sizes(mistakes, viewer.featurizer.schema) / MISTAKE_UNIT
        assert sets.graphs
        arrays = table[chosen], stated[:, given], sizes, views.departures.tolerated[:, None]
        nodes, members, *of_sets = to_tensors(
            embedding.scale.mean,
            sets.graphs.nodes,
            sets.graphs.sizes,
            sets.conditions.values,
            *(a[sets.sets].astype(np.float32) for a in arrays),
        )
        parts = [t.tensor_split(min(batches, len(sets))) for t in (members, *of_sets)]
        scaled = embedding.scale(nodes).split([int(part.sum()) for part in parts[0]])
        yield from map(Sets, scaled, *parts)

    checks = list(draw(held_out, 40))
    conditions = checks[0].conditions.shape[1] + len(given)
    # Votes are trained through a readout like the flow's, so that they suit it.
    readout = LinearPath(1, sum(embedding.widths) + len(given), len(labels), max(conditions, 1), 3)
    network = nn.ModuleList([embedding, readout.to(embedding.scale.mean.device)])

    def loss(batch: Sets, network: nn.ModuleList = network) -> Tensor:
        embedding, readout = network
        assert isinstance(embedding, SubhaloEmbedding)
        with half_precision(batch.nodes.device):
            outputs = embedding(batch.nodes)
        estimate, log_width, _, _ = outputs.split(embedding.widths, -1)
        of_rows = torch.cat([batch.labels, batch.tolerated], 1).repeat_interleave(batch.sizes, 0)
        alone = _gaussian_loss(estimate, log_width, of_rows[:, :-1]) * of_rows[:, -1:]

        pooled = embedding.pool([outputs], batch.sizes)
        votes, on_mistakes = pooled.split(embedding.widths, -1)[2].tensor_split([len(labels)], -1)
        x = torch.cat([pooled, batch.stated.nan_to_num()], -1)
        flags = torch.cat([batch.conditions, batch.stated.isfinite().float()], -1)
        correction, spread = readout(
            x, flags if conditions else x.new_ones(len(x), 1), x[None, :, :0]
        )
        unknown = torch.ones_like(votes)
        unknown[:, given] = batch.stated.isnan().float()
        together = _gaussian_loss(votes + correction[0, 0], spread[0, 0], batch.labels)
        misfit = (on_mistakes.asinh() - batch.mistakes.asinh()).square().sum(1) / max(
            len(mistakes), 1
        )
        return alone.mean() / 2 + (together * unknown * batch.tolerated).mean() + 2 * misfit.mean()

    steps = min(settings.steps, STEPS_PER_CHECK)
    epochs, at_once = settings.steps // steps, min(steps, BATCHES_AT_ONCE)
    optimise(
        network,
        Training(
            epochs=epochs,
            patience=epochs,
            optimiser="soap",
            learning_rate=settings.learning_rate,
            weight_decay=settings.weight_decay,
        ),
        steps,
        lambda: (batch for _ in range(steps // at_once) for batch in draw(~held_out, at_once)),
        loss,
        lambda judged: float(np.mean([loss(batch, judged).item() for batch in checks])),
        "Embedding",
    )
    # Rounded for good, so that views in half precision and requests in full agree on average.
    for weights in embedding.requires_grad_(False).parameters():
        weights.copy_(weights.bfloat16())


def _gaussian_loss(mean: Tensor, log_width: Tensor, truth: Tensor) -> Tensor:
    return ((truth - mean) * (-log_width).exp()).square() / 2 + log_width
