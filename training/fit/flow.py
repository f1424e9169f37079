"""Fit a flow model: its embedding, domain check and detector once, and then any estimators."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from tepid_core.catalog.schema import Array
from tepid_core.contract.errors import InputError
from tepid_core.features.context import Context
from tepid_core.features.examples import Examples, Features
from tepid_core.features.featurizers import featurizer_for
from tepid_core.models.card import Card, EstimatorInputs
from tepid_core.models.flow import (
    FlowModel,
    Networks,
    embed,
    new_embedding,
    new_estimator,
    with_suspicions,
)
from tepid_core.models.recipe import Recipe
from tepid_core.networks.detector import Detector
from tepid_training.fit.dataset import (
    MOST_EXAMPLES,
    Dataset,
    make_dataset,
    relinked,
    standardisation,
)
from tepid_training.fit.detector import WholeSets, fit_detector, possible_mistakes
from tepid_training.fit.domain import fit_domain
from tepid_training.fit.embedding import embedding_labels, fit_embedding
from tepid_training.fit.estimator import fit_estimator
from tepid_training.fit.fitter import Fitted
from tepid_training.fit.optimise import OnEpoch
from tepid_training.fit.perturbed import PerturbedSuite
from tepid_training.fit.views import Viewer
from tepid_training.recipe_files import revise
from tepid_training.suites.splits import Splits, folds

SAMPLE_ROWS, EMBEDDING_ROWS = 200_000, 4_000_000
BEYOND_TOLERANCE = 0.3


class FlowFitter:
    """A model that is only scored, and never `served`, gets no detector unless it is tolerant."""

    def __init__(self, card: Card, splits: Splits, device: torch.device, served: bool) -> None:
        self.card, self.device = card, device
        recipe, suite = card.recipe, splits.fitted
        assert recipe.flow
        # An embedding learns from the whole training split, so only validation is new to members.
        self.held_out = folds(splits, recipe.flow.ensemble, bool(recipe.flow.embedding))
        counts = self._fit_to_subhalos(splits, served or recipe.tolerant)

        self.perturbed = PerturbedSuite(self.card, suite, counts, self.embedding, device)
        if recipe.tolerant:
            clean = make_dataset(self.card, suite, None, _no_nodes, SAMPLE_ROWS // len(suite) + 1)
        else:
            prepare = partial(embed, self.embedding, whole=card.per == "catalog")
            clean = make_dataset(self.card, suite, None, prepare, MOST_EXAMPLES // len(suite) + 1)
        self.data, self.domain = clean, fit_domain(clean.thinned(SAMPLE_ROWS))
        self.card = self.card.with_fitted(scaling={"profile": clean.examples.profile.names})
        self.epoch_size = int(counts.sum()) if card.per == "galaxy" else len(clean)

        if recipe.tolerant and card.per == "catalog":
            self.data = _tolerated_sets(self.card, self.sets, self.detector)
        elif recipe.tolerant:
            self.data = self.perturbed.halos_or_galaxies()
        self.card = self.card.with_fitted(
            scaling={"features": standardisation(self.data.examples.features, self.data.weights)},
            layout={"conditions": len(self.data.examples.conditions.names)},
        )

    @cached_property
    def sets(self) -> WholeSets:
        return self.perturbed.whole_sets()

    @cached_property
    def detector(self) -> Detector:
        """Only a tolerant model of catalogs needs it before its flow is trained."""
        torch.manual_seed(self.card.recipe.seed)
        return fit_detector(self.card, self.sets, self.held_out[0], self.device)

    def _fit_to_subhalos(self, splits: Splits, detected: bool) -> Array:
        """Fit the subhalos' scaling and any embedding. Returns each simulation's count of them."""
        card, recipe, suite, held_out = self.card, self.card.recipe, splits.fitted, self.held_out
        embedded = bool(recipe.flow and recipe.flow.embedding)
        most = (EMBEDDING_ROWS if embedded else SAMPLE_ROWS) // len(suite) + 1
        featurizer = featurizer_for(recipe, card.scaling)
        viewer = Viewer(featurizer, suite, np.random.default_rng(recipe.seed), most)
        if not (viewer.counts * held_out[0]).any() or not (viewer.counts * ~held_out[0]).any():
            raise InputError("no_rows", f"Too few subhalos pass the selection ({recipe.cuts}).")
        labels, inputs = embedding_labels(card, suite, viewer.counts), _estimator_inputs(recipe)
        sample = viewer.pool.take(slice(None, None, 1 + len(viewer.pool) // (2 * SAMPLE_ROWS)))
        nodes, names = featurizer.nodes(sample, Context.of(sample)), featurizer.node_names
        self.card = card.with_fitted(
            scaling={"subhalo_features": standardisation(Features(names, nodes[:, : len(names)]))},
            layout={
                "estimators": (inputs,),
                "linear_paths": 1 if (held_out == held_out[0]).all() else len(held_out),
                "embedded_parameters": len(labels) * embedded,
                "mistakes": possible_mistakes(recipe, inputs.names, viewer.pool) * detected,
            },
        )
        self.nodes, self.embedding = torch.from_numpy(nodes), new_embedding(self.card)
        if self.embedding:
            self.embedding.to(self.device).scale.fit_whitening(self.nodes.to(self.device))
            fit_embedding(self.card, self.embedding, viewer, labels, held_out[0])
        return viewer.counts

    def __call__(self, changes: Mapping[str, Any], on_epoch: OnEpoch | None) -> Fitted:
        recipe, (inputs,) = revise(self.card.recipe, changes), self.card.layout.estimators
        card, data = self.card.model_copy(update={"recipe": recipe}), self.data
        if radius := changes.get("model.link_radius"):
            data = relinked(data, radius)
        torch.manual_seed(recipe.seed)
        estimator = new_estimator(card, inputs).to(self.device)
        if estimator.scale_nodes:
            estimator.scale_nodes.fit_whitening(self.nodes.to(self.device))
        # An epoch is the suite once with its known parameters and once without, whatever the views.
        size = recipe.training.epoch_size(self.epoch_size)
        size *= 2 if {*recipe.known} & {*inputs.optional} else 1
        loss, calibrate = fit_estimator(recipe, estimator, data, self.held_out, size, on_epoch)

        def finish() -> FlowModel:
            calibrate()
            detector = self.detector if card.layout.mistakes else None
            networks = Networks(self.embedding, [estimator], detector).requires_grad_(False)
            return FlowModel(card, self.device, networks, self.domain)

        return Fitted(loss, finish)


def _estimator_inputs(recipe: Recipe) -> EstimatorInputs:
    """Where there are several targets, any of them can be given too."""
    targets = recipe.targets if len(recipe.targets) > 1 else ()
    if recipe.flow and recipe.flow.marginalise:
        return EstimatorInputs(optional=(*recipe.known, *targets))
    return EstimatorInputs(required=recipe.known, optional=targets)


def _no_nodes(examples: Examples) -> Examples:
    """A tolerant flow learns from views, so the suite as it is serves only the domain check."""
    return replace(examples, graphs=None)


def _tolerated_sets(card: Card, sets: WholeSets, detector: Detector) -> Dataset:
    """Intervals are calibrated mainly on the views that stay within their tolerance."""
    examples = with_suspicions(card, detector, sets.data.examples)
    data = replace(sets.data, examples=examples, emphasis=np.where(sets.sound, 1, BEYOND_TOLERANCE))
    return data.take(np.flatnonzero(sets.tolerated))
