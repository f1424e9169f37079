"""Perturbed copies of a whole suite, as the examples that a detector and a tolerant flow learn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.devices import half_precision
from tepid_core.features.context import Context
from tepid_core.features.examples import Examples, Features
from tepid_core.features.featurizers import featurizer_for
from tepid_core.models.card import Card
from tepid_core.models.flow import embed, with_apparent_mistakes
from tepid_core.networks.embedding import SubhaloEmbedding
from tepid_training.fit.dataset import Dataset
from tepid_training.fit.detector import WholeSets
from tepid_training.fit.views import Viewer
from tepid_training.in_parallel import in_parallel
from tepid_training.suites.suite import Suite

# Views are limited in number, and in the rows that they read. A model that is not tolerant needs
# only a few, for its detector of wrong samples.
MOST_VIEWS, FEWEST_VIEWS = 80_000, 6
MOST_ROWS = {True: 100_000_000, False: 10_000_000}
HELD_ROWS = 1400
"""The most subhalos that a view of a box perturbs."""
GROUP_ROWS, ROWS_AT_ONCE = 200_000, 40_000
EXAMPLES_PER_VIEW = {"halo": 4, "galaxy": 20}
Part = tuple[Examples, Array, list[Array]]
"""Examples, each one's simulation in its group, and any more that is known of each."""


@dataclass(frozen=True)
class Group:
    """A few simulations that are read together."""

    suite: Suite
    generator: np.random.Generator
    chunks: list[Array]
    """Batches of views, each view as its simulation's place in the group."""


class PerturbedSuite:
    """`counts` are the simulations' numbers of selected subhalos."""

    def __init__(
        self,
        card: Card,
        suite: Suite,
        counts: Array,
        embedding: SubhaloEmbedding | None,
        device: torch.device,
    ) -> None:
        self.card, self.suite, self.counts = card, suite, counts
        self.embedding, self.device = embedding, device
        self.featurizer = featurizer_for(card.recipe, card.scaling)

    def whole_sets(self) -> WholeSets:
        """Each view as one example, whatever its mistake."""
        # A sample can stand for a box only under the same cut.
        sampled = self.card.per == "catalog" and not self.card.recipe.selection.stellar_mass_cuts
        work = self._sampled_sets if sampled else self._sets
        examples, simulation, facts = self._spread(work, self.counts.clip(max=HELD_ROWS), "Views")
        return WholeSets(Dataset(self.suite, examples, simulation), *facts)

    def halos_or_galaxies(self) -> Dataset:
        """Examples from views that have no mistake, or one that the model must tolerate."""
        rows = self.counts if self.featurizer.reads_box else self.counts.clip(max=50)
        examples, simulation, _ = self._spread(self._examples, rows, "Examples")
        return Dataset(self.suite, examples, simulation)

    def _sets(self, group: Group, viewer: Viewer | None = None) -> Iterator[Part]:
        viewer = viewer or Viewer(self.featurizer, group.suite, group.generator)
        mistakes, share = self.card.layout.mistakes, 0.3 if self.card.recipe.tolerant else 0.5
        for chunk in group.chunks:
            views = viewer.sets(chunk, mistakes, share)
            if len(views.catalog):
                sets, found = self._describe(views.catalog, views.context), views.departures
                sizes = found.sizes(mistakes, self.featurizer.schema)
                facts = sizes, found.sound, found.tolerated, views.context.rows
                yield sets, chunk[sets.sets], [array[sets.sets] for array in facts]

    def _sampled_sets(self, group: Group) -> Iterator[Part]:
        """Views of a sample of each box, less that sample's error: a control variate.

        A set's statistics are means over its rows, and a sample errs almost alike with and without
        a perturbation. What is left is independent noise, which can only widen a posterior.
        """
        whole = Viewer(self.featurizer, group.suite, group.generator)
        if whole.sizes.max() <= HELD_ROWS:
            yield from self._sets(group, whole)
            return
        held = Viewer(self.featurizer, group.suite, group.generator, HELD_ROWS)
        of_whole, of_held = (self._describe(*v.unperturbed()) for v in (whole, held))
        of_whole = of_whole.take(np.searchsorted(of_whole.sets, of_held.sets))
        errors = np.zeros((len(group.suite), len(of_held.features.names + of_held.profile.names)))
        errors[of_held.sets] = np.nan_to_num(_statistics(of_held) - _statistics(of_whole))
        passing = held.unperturbed()[1].count / held.counts
        for sets, own, facts in self._sets(group, held):
            # A subsample keeps as much of the error as a sample of its own size would have.
            size, count = held.sizes[own], held.counts[own]
            stated = np.where(np.isnan(sets.profile["count"]), facts[-1] / passing[own], count)
            left = (count / stated.clip(size, count) - 1) / np.maximum(count / size - 1, 1e-9)
            values = _statistics(sets) - (1 - np.sqrt(left))[:, None] * errors[own]
            features, profile = np.hsplit(values.astype(np.float32), [len(sets.features.names)])
            mended = replace(
                sets,
                features=with_apparent_mistakes(
                    self.embedding, Features(sets.features.names, features)
                ),
                profile=Features(sets.profile.names, profile),
            )
            yield mended, own, facts

    def _examples(self, group: Group) -> Iterator[Part]:
        viewer = Viewer(self.featurizer, group.suite, group.generator)
        mistakes = [m for m in self.card.layout.mistakes if m.kind in ("offset", "scatter")]
        # A whole box has to be perturbed for its statistics, so keep more of its halos.
        each = EXAMPLES_PER_VIEW[self.card.per] * (16 if self.featurizer.reads_box else 1)
        for chunk in filter(len, (c[viewer.example_counts[c] > 0] for c in group.chunks)):
            views = viewer.examples(chunk, mistakes, each)
            if len(views.catalog) and (examples := self.featurizer(views.catalog, views.context)):
                share = each / np.bincount(examples.sets)[examples.sets]
                kept = views.departures.tolerated[examples.sets]
                kept &= group.generator.random(len(share)) < share
                with half_precision(self.device):
                    examples = embed(self.embedding, examples.take(np.flatnonzero(kept)), False)
                empty = Features.of({}, len(examples))
                yield (
                    replace(examples, profile=empty, profile_noise=empty.values),
                    chunk[examples.sets],
                    [],
                )

    def _describe(self, catalog: Catalog, context: Context) -> Examples:
        learned = self.card.per == "catalog" and self.card.recipe.tolerant
        sets = (self.featurizer if learned else self.featurizer.whole_sets)(catalog, context)
        assert sets
        with half_precision(self.device):
            return embed(self.embedding, sets, whole=True)

    def _spread(
        self, work: Callable[[Group], Iterator[Part]], rows_per_view: Array, title: str
    ) -> Part:
        """Do the work on each group of simulations, and join the parts."""
        recipe, simulations = self.card.recipe, np.flatnonzero(self.counts)
        affordable = min(
            MOST_ROWS[recipe.tolerant] // rows_per_view.sum(),
            MOST_VIEWS // len(simulations),
            # Few simulations cannot teach what many views of them would ask.
            8 + len(simulations) // 6,
        )
        most = recipe.augmentation.views if recipe.tolerant else 2 * FEWEST_VIEWS
        views = int(min(most, max(FEWEST_VIEWS if recipe.tolerant else 2, affordable)))

        def of_group(own: Array) -> list[Part]:
            every = np.tile(np.arange(len(own)), views)
            chunks = min(len(every), 1 + views * rows_per_view[own].sum() // ROWS_AT_ONCE)
            generator = np.random.default_rng([recipe.seed, own[0], *title.encode()])
            group = Group(self.suite.subset(own), generator, np.array_split(every, chunks))
            return [(examples, own[place], more) for examples, place, more in work(group)]

        ends = np.flatnonzero(np.diff(self.counts[simulations].cumsum() // GROUP_ROWS)) + 1
        processes = torch.get_num_threads() if self.device.type == "cpu" else 1
        done = in_parallel(of_group, np.split(simulations, ends), title, processes)
        examples, owners, more = zip(*(part for parts in done for part in parts), strict=True)
        facts = [np.concatenate(arrays) for arrays in zip(*more, strict=True)]
        return Examples.concatenate(examples), np.concatenate(owners), facts


def _statistics(sets: Examples) -> Array:
    return np.hstack([sets.features.values, sets.profile.values])
