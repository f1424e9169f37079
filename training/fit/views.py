"""Views of a suite: samples of a simulation's subhalos, each as some user might send it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.schema import ERROR, MEMBERSHIP
from tepid_core.features.context import SET, Context
from tepid_core.features.featurizers import Featurizer
from tepid_core.features.graphs import group_halos, runs, starts_of
from tepid_core.models.card import Mistake
from tepid_training.fit.augmentation import WRONG_SAMPLES, Departures, draw_departures
from tepid_training.fit.dataset import catalogs, random_cuts
from tepid_training.suites.suite import Suite

SUBSAMPLE_SHARE = 0.35
LARGEST_SUBSAMPLE = 4096
MARGIN = 3
"""Subhalos down to the stellar-mass cut over this are kept, since errors can lift them past it."""


@dataclass(frozen=True)
class Views:
    catalog: Catalog
    """All of them, told apart by its column `SET`."""
    context: Context
    departures: Departures


class Viewer:
    """Holds the selected subhalos of a suite end to end, and makes views of them in batches.

    With `most` it holds a sample of that many from each simulation, which is enough for small sets.
    """

    def __init__(
        self,
        featurizer: Featurizer,
        suite: Suite,
        generator: np.random.Generator,
        most: int | None = None,
    ) -> None:
        self.featurizer, self.recipe, self.generator = featurizer, featurizer.recipe, generator
        lower = self.recipe.selection
        if cut := lower.min_stellar_mass:
            lower = lower.model_copy(update={"min_stellar_mass": cut / MARGIN})
        parts, counts = [], []
        for whole in catalogs(suite, self.recipe):
            part = featurizer.select(whole, lower.passes(whole, 0))
            counts.append(count := len(part))
            if most:
                part = part.take(np.sort(generator.choice(count, min(count, most), replace=False)))
            parts.append(part)
        names = [
            n for n in parts[0].columns if not n.endswith(ERROR) and all(n in p for p in parts)
        ]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
        self.counts, self.sizes = np.array(counts), np.array([len(part) for part in parts])
        """How many subhalos each simulation has, and how many of them are held."""
        self.starts = starts_of(self.sizes)
        self.pool = Catalog(columns, np.arange(self.sizes.sum()), parts[0].header)

    @cached_property
    def _shuffled(self) -> Array:
        """The rows of each simulation in a random order, so that any run of them is a sample."""
        orders = [self.generator.permutation(size) for size in self.sizes]
        return np.concatenate(orders) + np.repeat(self.starts, self.sizes)

    def sets(
        self,
        simulation: Array,
        mistakes: Sequence[Mistake],
        mistake_share: float,
        rows: int | None = None,
    ) -> Views:
        """One set of subhalos for each of `simulation`, of `rows` rows or else of any number."""
        random, views = self.generator.random, len(simulation)
        departures = self._departures(views, mistakes, mistake_share)
        count = self.counts[simulation] * 10**departures.count_offset
        subsample = random(views) < SUBSAMPLE_SHARE * self.recipe.tolerant
        subsample |= self.recipe.per != "catalog"
        # A subsample's size must say nothing about its box, so it may be larger than that box.
        # Most samples of a catalog are large, and jobs of halos or galaxies have any size.
        power = 0.7 if self.recipe.per == "catalog" else 1
        drawn = LARGEST_SUBSAMPLE ** (random(views) ** power)
        wanted = np.where(subsample, drawn, count)
        if rows:
            wanted[:] = rows
        taken = np.round(wanted).clip(1, self.sizes[simulation]).astype(np.int64)
        if not rows:
            taken[~subsample] = self.sizes[simulation[~subsample]]
        index = self._sample(simulation, taken, biased=self.recipe.per != "catalog")
        count[subsample] = np.nan
        return self._view(index, taken, departures, wanted, count)

    def unperturbed(self) -> tuple[Catalog, Context]:
        """What it holds of each simulation, as a set that stands for the whole box."""
        view, none = np.repeat(np.arange(len(self.sizes)), self.sizes), np.zeros(len(self.sizes))
        sets = replace(self.pool, columns={**self.pool.columns, SET: view})
        sets = sets.take(self.recipe.selection.passes(sets, 0))
        count = self.counts * np.bincount(sets[SET], minlength=len(none)) / self.sizes
        return sets, Context(count, count, none, none)

    def examples(self, simulation: Array, mistakes: Sequence[Mistake], each: int) -> Views:
        """A fair sample of about `each` halos or galaxies from each of `simulation`."""
        departures = self._departures(len(simulation), mistakes, 0.15)
        count, slots = self.counts[simulation] * 10**departures.count_offset, None
        if self.recipe.per == "galaxy":
            taken = np.minimum(each, self.sizes[simulation])
            index = self._sample(simulation, taken, biased=False)
        elif self.featurizer.reads_box:
            taken = self.sizes[simulation]
            index = runs(self.starts[simulation], taken)
        else:
            members, sizes, halos = self._halos
            offsets = self.generator.integers(halos[simulation, None], size=(len(simulation), each))
            chosen = starts_of(halos)[simulation, None] + offsets
            index = members[runs(starts_of(sizes)[chosen.ravel()], sizes[chosen.ravel()])]
            taken = sizes[chosen].sum(1)
            slots = np.repeat(np.arange(chosen.size), sizes[chosen.ravel()])
        return self._view(index, taken, departures, taken, count, slots, halos=True)

    @cached_property
    def _halos(self) -> tuple[Array, Array, Array]:
        """The rows of all halos, halo after halo; their sizes; and each simulation's halos."""
        hosts, fewest = self.pool.only(MEMBERSHIP), self.recipe.selection.min_subhalos
        found = [
            group_halos(hosts.take(slice(start, start + size)), fewest)
            for start, size in zip(self.starts, self.sizes, strict=True)
        ]
        rows, sizes = [catalog.ids for catalog, _ in found], [sizes for _, sizes in found]
        return np.concatenate(rows), np.concatenate(sizes), np.array([*map(len, sizes)])

    @property
    def example_counts(self) -> Array:
        """How many halos or galaxies each simulation has."""
        return self._halos[2] if self.recipe.per == "halo" else self.sizes

    def _departures(self, views: int, mistakes: Sequence[Mistake], share: float) -> Departures:
        properties = list(self.featurizer.schema.values())
        settings = self.recipe.augmentation
        return draw_departures(settings, properties, views, mistakes, share, self.generator)

    def _sample(self, simulation: Array, taken: Array, biased: bool) -> Array:
        """Rows of the pool. A `biased` sample mimics people's choice of halos and galaxies."""
        generator, views = self.generator, len(simulation)
        first, size = (np.repeat(a[simulation], taken) for a in (self.starts, self.sizes))
        in_order = first + runs(generator.integers(self.sizes[simulation]), taken) % size
        index = self._shuffled[in_order]
        if not biased:
            return index
        # A fifth are neighbours in the catalog, and a fifth lie high or low in one property.
        how = np.repeat(generator.integers(5, size=views), taken)
        index[how == 0] = in_order[how == 0]
        names = [name for name in (*self.featurizer.schema, "is_central") if name in self.pool]
        by = np.repeat(generator.integers(2 * len(names), size=views), taken)
        for choice in np.unique(by[how == 1]):
            rows = np.flatnonzero((how == 1) & (by == choice))
            rivals = first[rows, None] + generator.integers(size[rows, None], size=(len(rows), 12))
            values = self.pool[names[choice // 2]][rivals]
            winners = values.argmax(1) if choice % 2 else values.argmin(1)
            index[rows] = rivals[np.arange(len(rows)), winners]
        return index

    def _view(
        self,
        index: Array,
        taken: Array,
        departures: Departures,
        rows: Array,
        count: Array,
        slots: Array | None = None,
        halos: bool = False,
    ) -> Views:
        """Perturb these rows of the pool, cut them as a request would be, and blank some.

        Each view has `taken` of them, and stands for `rows` rows of a box of `count`. For `halos`,
        the cuts on whole halos are made too, and `slots` tells apart the copies of one halo.
        """
        generator, selection, views = self.generator, self.recipe.selection, len(taken)
        view = np.repeat(np.arange(views), taken)
        clean = self.pool.take(index)
        columns = {**clean.columns, SET: view}

        def of_rows(values: Array) -> Array:
            return np.repeat(values.astype(np.float32), taken)

        noisy = np.flatnonzero((departures.errors + departures.scatter).sum(1)[view])
        normal = np.zeros(len(view), np.float32)
        normal[noisy] = generator.standard_normal(len(noisy), np.float32)
        spread = np.exp(of_rows(departures.error_spread) * normal)
        perturbed = self.featurizer.schema if self.recipe.tolerant else {}
        for i, (name, p) in enumerate(perturbed.items()):
            errors = of_rows(departures.errors[:, i]) * spread
            errors = columns[name + ERROR] = errors.clip(max=self.recipe.augmentation.max_error)
            normal[noisy] = generator.standard_normal(len(noisy), np.float32)
            noise = normal * np.sqrt(errors**2 + of_rows(departures.scatter[:, i] ** 2))
            columns[name] = p.shifted(clean[name], of_rows(departures.offsets[:, i]) + noise)
        catalog = replace(clean, columns=columns)

        cuts = random_cuts(selection, generator.random(views))
        keep = selection.passes(catalog, cuts[view])
        # Half of the tables were cut before they got their errors.
        keep &= selection.passes(clean, cuts[view]) | (generator.random(views) < 0.5)[view]
        keep &= self._in_wrong_sample(clean, view, departures.wrong_sample)
        if halos and self.recipe.per == "halo":
            halo = np.unique(clean["halo_id"], return_inverse=True)[1]
            columns["halo_id"] = halo + len(halo) * (view if slots is None else slots)
            catalog = selection.apply(catalog, keep, orphans=False, whole_halos=True)
        elif not keep.all():
            catalog = catalog.take(keep)

        view = catalog[SET]
        gappy = departures.blank_share + departures.zeros_blank + ~departures.present
        some = np.flatnonzero(gappy.sum(1)[view])
        for i, name in enumerate(perturbed):
            share = np.where(departures.present[:, i], departures.blank_share[:, i], 1)
            blank = generator.random(len(some), np.float32) < share[view[some]]
            if departures.zeros_blank[:, i].any():
                blank |= departures.zeros_blank[view[some], i] & (catalog[name][some] == 0)
            catalog[name][some[blank]] = np.nan
        kept = np.bincount(view, minlength=views) / taken
        context = Context(np.maximum(rows * kept, 1), count * kept, departures.tolerance, cuts)
        return Views(catalog, context, departures)

    def _in_wrong_sample(self, clean: Catalog, view: Array, wrong_sample: Array) -> Array:
        keep = np.ones(len(view), bool)
        for index, name in enumerate(WRONG_SAMPLES.values()):
            if len(rows := np.flatnonzero(wrong_sample[view] == index)):
                values = clean[name][rows]
                if values.dtype == bool:
                    keep[rows] = values == bool(index)
                    continue
                # Rows are in a random order, so a view's first few give a cut near its median.
                first = np.searchsorted(view[rows], view[rows])
                last = np.searchsorted(view[rows], view[rows], "right") - 1
                thresholds = [values[np.minimum(first + i, last)] for i in range(7)]
                keep[rows] = values >= np.median(thresholds, axis=0)
        return keep
