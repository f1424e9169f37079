"""Autoencoders for the manifold studies, and suites made of the galaxies that pass through them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.devices import block_rows
from tepid_core.models.families import load_model
from tepid_core.models.manifold import ManifoldModel
from tepid_store import ModelStore
from tepid_training.fit.autoencoder import galaxies
from tepid_training.fit.dataset import make_dataset
from tepid_training.fit.initial_card import check_suite
from tepid_training.recipe_files import revise
from tepid_training.studies.context import StudyContext, UnsupportedError, departures
from tepid_training.studies.fits import Run
from tepid_training.suites.cache import Cached, checksum
from tepid_training.suites.splits import unseen
from tepid_training.suites.suite import Suite

QUICK_GALAXIES = 100
"""A quick run takes no more than this many from each simulation of a Latin hypercube."""


@dataclass(frozen=True)
class _InMemory(Cached):
    held: Catalog

    def catalog(self) -> Catalog:
        return self.held


def holding(suite: Suite, catalogs: Sequence[Catalog]) -> Suite:
    """The same simulations, with other galaxies in them."""
    entries = []
    for entry, catalog in zip(suite.cached, catalogs, strict=True):
        columns = dict.fromkeys(catalog.columns, ("", 0))
        entries.append(
            _InMemory(entry.shard, len(catalog), columns, entry.header, checksum(catalog), catalog)
        )
    return replace(suite, cached=entries)


def lh_run(study: StudyContext) -> Run:
    recipe = study.recipe("camels-cv", suite := study.lh)
    if study.recipes == "quick":
        # Galaxies that the recipe would cut must not use up the places.
        passing = [c.take(c["Mstar"] > (recipe.selection.min_stellar_mass or 0)) for c in suite]
        suite = holding(
            suite, [c.take(slice(None, None, 1 + len(c) // QUICK_GALAXIES)) for c in passing]
        )
    return study.run(recipe, suite, "the LH autoencoder")


def manifold_of(run: Run) -> ManifoldModel:
    assert isinstance(run.model, ManifoldModel)
    return run.model


@dataclass(frozen=True)
class Fiducial:
    """A model of the fiducial cosmology."""

    model: ManifoldModel
    origin: str
    held_out: Suite | None

    def new_in(self, suite: Suite) -> Suite:
        check_suite(self.model.card.recipe, suite)
        if not len(new := unseen(self.model.card, suite)):
            raise UnsupportedError("The model was trained on all of these simulations.")
        return new


def fiducial(study: StudyContext) -> Fiducial:
    """The published one if it is named, else fitted to the CV set, else to the 1P set's centre."""
    cv = study.suites.get("cv")
    if card := study.fiducial:
        model = load_model(card, ModelStore(study.settings.home).weights(card), torch.device("cpu"))
        assert isinstance(model, ManifoldModel)
        found = Fiducial(model, f"The model is {card.reference}, of {card.trained_on}.", None)
        return replace(found, held_out=cv and found.new_in(cv))
    if cv:
        other = study.changes.get("data.scale_with", study.lh_folder)
        recipe = revise(study.recipe("camels-cv", cv), {"data.scale_with": other})
        run = study.run(recipe, cv, "the CV autoencoder")
        scaling = "the LH set" if recipe.data.scale_with else "that set itself"
        origin = f"The model is fitted to {len(run.splits.train)} CV boxes, scaled by {scaling}."
    elif (one_p := study.suites.get("1p")) and not departures(one_p).any(1).all():
        centre = int(departures(one_p).any(1).argmin())
        order = np.random.default_rng(0).permutation(len(one_p[centre]))
        fifths = [one_p[centre].take(np.sort(rows)) for rows in np.array_split(order, 5)]
        parts = holding(one_p.subset([centre] * 5), fifths)
        recipe = revise(
            study.recipe("camels-cv", parts), {"data.split": (3, 1, 1), "data.first": 5}
        )
        run = study.run(recipe, parts, "the fiducial run's autoencoder")
        origin = f"The model is fitted to 60% of the galaxies of {one_p.names[centre]}."
    else:
        raise UnsupportedError("It needs a model of one cosmology: give --cv or --model.")
    return Fiducial(manifold_of(run), origin, run.splits.test)


def usual_width(model: ManifoldModel) -> int:
    """The paper's five, or half of the properties where there are few."""
    return max(1, min(5, len(model.card.recipe.model.properties) // 2))


@dataclass(frozen=True)
class Encoded:
    """One row for each galaxy. Properties are in standard deviations of their logarithms."""

    simulation: Array
    properties: Array
    latents: Array
    residuals: Array

    @property
    def rmse(self) -> Array:
        return np.sqrt(np.square(self.residuals).mean(1))


@torch.inference_mode()
def encode(model: ManifoldModel, suite: Suite, k: int) -> Encoded:
    data, network = make_dataset(model.card, suite), model.network
    x = galaxies(network, data)
    latents = [network.encode(block) for block in x.split(block_rows(model.device))]
    residuals = x - torch.cat([network.decode(block, k) for block in latents])
    tensors = x, torch.cat(latents)[:, :k], residuals
    return Encoded(data.simulation, *(tensor.cpu().numpy() for tensor in tensors))
