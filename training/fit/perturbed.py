"""Perturbed copies of a whole suite, as the examples that a detector and a tolerant flow learn."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tepid_core.catalog.schema import Array
from tepid_core.features.examples import Examples, Features
from tepid_core.features.featurizers import featurizer_for
from tepid_core.models.card import Card
from tepid_core.models.flow import embed
from tepid_core.networks.embedding import SubhaloEmbedding
from tepid_training.fit.dataset import Dataset
from tepid_training.fit.detector import WholeSets
from tepid_training.fit.views import Viewer
from tepid_training.progress import track
from tepid_training.suites.suite import Suite

# Views are limited in number, and in the rows that they read. A model that is not tolerant needs
# only a few, for its detector of wrong samples.
MOST_VIEWS, FEWEST_VIEWS = 80_000, 6
MOST_ROWS = {True: 100_000_000, False: 10_000_000}
POOL_ROWS, ROWS_AT_ONCE = 500_000, 40_000
EXAMPLES_PER_VIEW = {"halo": 4, "galaxy": 20}


class PerturbedSuite:
    """It reads a few simulations at a time. `counts` are their numbers of selected subhalos."""

    def __init__(
        self, card: Card, suite: Suite, counts: Array, embedding: SubhaloEmbedding | None
    ) -> None:
        self.card, self.suite, self.counts, self.embedding = card, suite, counts, embedding
        self.featurizer = featurizer_for(card.recipe, card.scaling)
        self.generator = np.random.default_rng([card.recipe.seed, 1])

    def whole_sets(self) -> WholeSets:
        """Each view as one example, whatever its mistake."""
        tolerant, mistakes = self.card.recipe.tolerant, self.card.layout.mistakes
        whole = self.card.per == "catalog" and tolerant
        featurize = self.featurizer if whole else self.featurizer.whole_sets
        parts, facts = [], []
        rows = np.minimum(self.counts, 500 + self.counts // 3)
        for viewer, chunk, simulation in self._chunks(rows, "Views"):
            views = viewer.sets(chunk, mistakes, 0.3 if tolerant else 0.5)
            if len(views.catalog) and (sets := featurize(views.catalog, views.context)):
                embedded, found = embed(self.embedding, sets, whole=True), views.departures
                parts.append(Dataset(self.suite, embedded, simulation[sets.sets]))
                sizes = found.sizes(mistakes, self.featurizer.schema)
                arrays = sizes, found.sound, found.tolerated, views.context.rows
                facts.append([array[sets.sets] for array in arrays])
        return WholeSets(Dataset.concatenate(parts), *map(np.concatenate, zip(*facts, strict=True)))

    def halos_or_galaxies(self) -> Dataset:
        """Examples from views that have no mistake, or one that the model must tolerate."""
        each, rows = EXAMPLES_PER_VIEW[self.card.per], np.minimum(self.counts, 50)
        mistakes = [m for m in self.card.layout.mistakes if m.kind in ("offset", "scatter")]
        if self.featurizer.reads_box:
            # The whole box has to be perturbed for its statistics, so keep more of its halos.
            each, rows = 16 * each, self.counts
        parts = []
        for viewer, chunk, simulation in self._chunks(rows, "Examples"):
            if not (any_example := viewer.example_counts[chunk] > 0).any():
                continue
            views = viewer.examples(chunk[any_example], mistakes, each)
            if len(views.catalog) and (examples := self.featurizer(views.catalog, views.context)):
                share = each / np.bincount(examples.sets)[examples.sets]
                kept = views.departures.tolerated[examples.sets]
                kept &= self.generator.random(len(share)) < share
                examples = embed(self.embedding, examples.take(np.flatnonzero(kept)), False)
                owners = simulation[any_example][examples.sets]
                parts.append(Dataset(self.suite, _without_profile(examples), owners))
        return Dataset.concatenate(parts)

    def _chunks(self, rows_per_view: Array, title: str) -> Iterator[tuple[Viewer, Array, Array]]:
        """Batches of views: their viewer, and each one's simulation in it and in the suite."""
        recipe, simulations = self.card.recipe, np.flatnonzero(self.counts)
        affordable = min(
            MOST_ROWS[recipe.tolerant] // rows_per_view.sum(),
            MOST_VIEWS // len(simulations),
            # Few simulations cannot teach what many views of them would ask.
            8 + len(simulations) // 6,
        )
        most = recipe.augmentation.views if recipe.tolerant else 2 * FEWEST_VIEWS
        views = int(min(most, max(FEWEST_VIEWS if recipe.tolerant else 2, affordable)))
        pool = self.counts[simulations].cumsum() // POOL_ROWS
        groups = np.split(simulations, np.flatnonzero(np.diff(pool)) + 1)
        for group in track(groups, title, len(groups)):
            viewer = Viewer(self.featurizer, self.suite.subset(group), self.generator)
            every = np.tile(np.arange(len(group)), views)
            chunks = min(len(every), 1 + views * rows_per_view[group].sum() // ROWS_AT_ONCE)
            for chunk in np.array_split(every, chunks):
                yield viewer, chunk, group[chunk]


def _without_profile(examples: Examples) -> Examples:
    empty = Features.of({}, len(examples))
    return replace(examples, profile=empty, profile_noise=empty.values)
