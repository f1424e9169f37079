"""A suite as examples with labels, weighted so that each simulation counts equally."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.schema import ERROR
from tepid_core.catalog.selection import Selection
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.features.context import Context
from tepid_core.features.examples import Examples, Features
from tepid_core.features.featurizers import featurizer_for
from tepid_core.features.graphs import Graphs, link
from tepid_core.models.card import Card, Standardisation
from tepid_core.models.recipe import Recipe
from tepid_training.progress import track
from tepid_training.suites.splits import column
from tepid_training.suites.suite import Suite

# This share of the random cuts is no cut at all, since that is what most users have.
UNCUT_SHARE = 0.25
MOST_EXAMPLES = 2_000_000
"""Of a suite with more halos or galaxies, training holds a sample."""


@dataclass(frozen=True)
class Dataset:
    suite: Suite
    examples: Examples
    simulation: Array
    """Each example's index in the suite."""
    emphasis: Array | None = None
    """How much each example counts in a calibration, if not all alike."""

    def __len__(self) -> int:
        return len(self.simulation)

    @classmethod
    def concatenate(cls, parts: Sequence["Dataset"]) -> "Dataset":
        examples = Examples.concatenate([part.examples for part in parts])
        return cls(parts[0].suite, examples, np.concatenate([part.simulation for part in parts]))

    @cached_property
    def weights(self) -> Array:
        weights = 1 / np.bincount(self.simulation)[self.simulation]
        return weights / weights.sum()

    def labels(self, names: Iterable[str]) -> Array:
        columns = [column(self.suite, name)[self.simulation] for name in names]
        return np.column_stack(columns) if columns else np.zeros((len(self), 0))

    def take(self, rows: Array) -> "Dataset":
        emphasis = None if self.emphasis is None else self.emphasis[rows]
        return Dataset(self.suite, self.examples.take(rows), self.simulation[rows], emphasis)

    def thinned(self, rows: int) -> "Dataset":
        """About `rows` examples at most, taken from the richest simulations' share."""
        if len(self) <= rows:
            return self
        order = np.lexsort((np.random.default_rng(0).random(len(self)), self.simulation))
        place = np.arange(len(self)) - np.searchsorted(
            self.simulation[order], self.simulation[order]
        )
        cap = max(1, int(np.searchsorted(np.bincount(place).cumsum(), rows)))
        return self.take(np.sort(order[place < cap]))


def relinked(data: Dataset, radius: float) -> Dataset:
    """The same halos, with the edges of another linking radius."""
    graphs = data.examples.graphs
    assert graphs
    views = np.split(np.arange(len(data)), np.flatnonzero(np.diff(data.simulation)) + 1)
    parts = (graphs.take(rows) for rows in views)
    linked = [link(g.nodes, g.sizes, g.offsets, radius, Limits().max_edges) for g in parts]
    return replace(data, examples=replace(data.examples, graphs=Graphs.concatenate(linked)))


def batches(weights: Array, steps: int, size: int, generator: np.random.Generator) -> Array:
    """Rows for one epoch. Each is drawn as often as its weight says, to within one draw."""
    points = (np.arange(steps * size) + generator.random()) / (steps * size)
    rows = np.searchsorted(weights.cumsum() / weights.sum(), points).clip(max=len(weights) - 1)
    return generator.permutation(rows).reshape(steps, size)


def catalogs(suite: Suite, recipe: Recipe) -> Iterator[Catalog]:
    """The suite's catalogs, whose values count as exact. Tables get the recipe's box size."""
    for catalog in suite:
        header = replace(
            catalog.header, box_mpc_h=catalog.header.box_mpc_h or recipe.data.box_mpc_h
        )
        yield replace(catalog, header=header).without(name + ERROR for name in recipe.properties)


def random_cuts(selection: Selection, uniforms: Array) -> Array:
    """Stellar-mass cuts, log-uniform, for a selection that takes the cut as an input."""
    if not selection.stellar_mass_cuts:
        return 0 * uniforms
    (low, high), depth = selection.stellar_mass_cuts, (uniforms - UNCUT_SHARE) / (1 - UNCUT_SHARE)
    return np.where(depth < 0, 0, low * (high / low) ** depth)


def make_dataset(
    card: Card,
    suite: Suite,
    stellar_mass_cut: float | None = None,
    prepare: Callable[[Examples], Examples] = lambda examples: examples,
    most: int | None = None,
) -> Dataset:
    """The suite as it is, with at `most` that many examples of each simulation, each prepared.

    A recipe that takes the cut as an input gets random ones, unless one is given here.
    """
    recipe, featurizer = card.recipe, featurizer_for(card.recipe, card.scaling)
    generator, parts = np.random.default_rng(recipe.seed), []
    for index, catalog in enumerate(track(catalogs(suite, recipe), "Features", len(suite))):
        cuts = np.array([stellar_mass_cut or 0.0])
        if recipe.selection.stellar_mass_cuts and stellar_mass_cut is None:
            repeats = recipe.training.cut_repeats
            cuts = random_cuts(
                recipe.selection, (np.arange(repeats) + generator.random(repeats)) / repeats
            )
        for cut in cuts:
            selected = featurizer.select(catalog, recipe.selection.passes(catalog, cut))
            if len(selected) and (found := featurizer(selected, Context.of(selected, 0, cut))):
                if most and len(found) > most:
                    found = found.take(np.sort(generator.permutation(len(found))[:most]))
                parts.append(Dataset(suite, prepare(found), np.full(len(found), index)))
    if not parts:
        raise InputError("no_rows", f"No subhalo passes the selection ({recipe.cuts}).")
    return Dataset.concatenate(parts)


def standardisation(features: Features, weights: Array | None = None) -> Standardisation:
    """The weighted mean and spread of each feature, where it is not missing."""
    scaling = {}
    for name, column_values in zip(features.names, features.values.T, strict=True):
        there = ~np.isnan(column_values)
        values, shares = (
            column_values[there].astype(np.float64),
            None if weights is None else weights[there],
        )
        mean = float(np.average(values, weights=shares)) if there.any() else 0.0
        std = (
            float(np.average(np.square(values - mean), weights=shares)) ** 0.5
            if there.any()
            else 1.0
        )
        scaling[name] = mean, std if std > 1e-6 else 1.0
    return scaling
