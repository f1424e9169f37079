"""From a catalog to a model's examples. Training and serving both come this way."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.halos import offsets, with_relative
from tepid_core.catalog.schema import ERROR, MEMBERSHIP
from tepid_core.contract.limits import Limits
from tepid_core.contract.options import Per
from tepid_core.features.context import SET, Context, sets_of
from tepid_core.features.examples import Examples, Features
from tepid_core.features.graphs import Graphs, group_halos, link, starts_of
from tepid_core.features.summaries import (
    Statistics,
    histograms,
    is_count,
    log_counts,
    moments,
    shares,
    transformed,
)
from tepid_core.models.card import Scaling
from tepid_core.models.recipe import (
    HaloSettings,
    PopulationSettings,
    Recipe,
    SatelliteSettings,
    SummarySettings,
)

USUAL_ERROR, USUAL_TOLERANCE = 0.1, 0.02
"""In dex. Networks read the square roots of errors and tolerances in these units."""


class Featurizer(ABC):
    """Selects a catalog's rows, and turns them into examples. `scaling` is fitted beforehand."""

    def __init__(self, recipe: Recipe, scaling: Scaling, limits: Limits | None = None) -> None:
        self.recipe, self.scaling, self.limits = recipe, scaling, limits or Limits()
        self.schema, self.floors = recipe.property_schema, scaling.floors
        self.properties = [self.schema[name] for name in recipe.model.properties]
        self.flagged = [p for p in self.properties if p.often_zero]
        self.node_names = [*recipe.model.properties, *(f"{p.name}.is_zero" for p in self.flagged)]
        self.reads_box = isinstance(recipe.model, HaloSettings) and bool(
            recipe.model.box_statistics
        )
        self.embedded = bool(recipe.flow and recipe.flow.embedding)

    @abstractmethod
    def __call__(self, catalog: Catalog, context: Context) -> Examples | None:
        """The examples of a selected catalog, or `None` if it has nothing to answer."""

    def select(self, catalog: Catalog, keep: Array, subsample: bool = False) -> Catalog:
        """Of the rows in `keep`, those whose halos pass too, with the properties relative to it."""
        errors = [name + ERROR for name in self.schema]
        catalog = catalog.only([*self.recipe.columns, *errors, *MEMBERSHIP, "Mt", "whole_halo"])
        relative = [
            p
            for p in self.schema.values()
            if p.from_central and all(n in catalog for n in p.inputs)
        ]
        # A user who sends some galaxies may just have left their centrals out.
        orphans = subsample or self.recipe.per == "galaxy"
        whole_halos = self.recipe.per == "halo" or bool(relative)
        selected = self.recipe.selection.apply(catalog, keep, orphans, whole_halos)
        return with_relative(selected, relative)

    def nodes(self, catalog: Catalog, context: Context) -> Array:
        """For each subhalo: `node_names`, and for a tolerant model its errors and tolerance."""
        columns = [transformed(catalog, p, self.floors) for p in self.properties]
        for p in self.flagged:
            values = columns[self.properties.index(p)]
            # Adding 0 * values makes the flag of a missing value missing too.
            columns.append((catalog[p.name] == 0) + 0 * values if p.name in catalog else values)
        if self.recipe.tolerant:
            none = np.zeros(len(catalog), np.float32)
            columns += [catalog.columns.get(p.name + ERROR, none) for p in self.properties]
            columns.append(none + context.tolerance[catalog.columns.get(SET, 0)])
        return np.stack(columns, axis=1, dtype=np.float32)

    def whole_sets(self, catalog: Catalog, context: Context) -> Examples:
        """Each set as one example: what the detector of mistakes reads, whatever the model."""
        sets, sizes = sets_of(catalog)
        statistics = moments(catalog, self.properties, self.floors, sizes)
        return self._whole_sets(catalog, context, sets, sizes, statistics)

    def _whole_sets(
        self, catalog: Catalog, context: Context, sets: Array, sizes: Array, statistics: Statistics
    ) -> Examples:
        rows, count = context.rows[sets], context.count[sets]
        profile = shares(statistics, count) | self._stellar_mass_cut(context, sets)
        # Bounded, so that a larger set than any in training is no extrapolation.
        more = {"few_rows": 4 * rows**-0.3, "subsample": np.isnan(count)}
        conditions = self._conditions(catalog, context, sets, sizes, more)
        graphs = Graphs.unlinked(self.nodes(catalog, context), sizes) if self.embedded else None
        table = Features.of(profile, len(sets))
        noise = self._noise(table, conditions, rows, np.isnan(count))
        return Examples(sets, sets, table, conditions, table, noise, graphs)

    def _stellar_mass_cut(self, context: Context, sets: Array) -> Statistics:
        if not (cuts := self.recipe.selection.stellar_mass_cuts):
            return {}
        return {"stellar_mass_cut": np.log10(np.maximum(context.stellar_mass_cut[sets], cuts[0]))}

    def _conditions(
        self, catalog: Catalog, context: Context, sets: Array, sizes: Array, more: Statistics
    ) -> Features:
        """For each run of `sizes` rows: each property's missing share and error, and the rest."""
        if not self.recipe.tolerant:
            return Features.of({}, len(sizes))
        starts, names = starts_of(sizes), self.recipe.model.properties

        def mean(values: Array) -> Array:
            return np.add.reduceat(values, starts, dtype=np.float64) / sizes

        columns = {f"{n}.missing": mean(np.isnan(catalog[n])) if n in catalog else 1 for n in names}
        for name in names:
            error = mean(catalog[name + ERROR] ** 2) ** 0.5 if name + ERROR in catalog else 0
            columns[f"{name}.error"] = np.sqrt(error / USUAL_ERROR)
        columns["tolerance"] = np.sqrt(context.tolerance[sets] / USUAL_TOLERANCE)
        return Features.of(columns | more, len(sizes))  # type: ignore[arg-type]

    def _noise(
        self, profile: Features, conditions: Features, rows: Array, sampled: Array | None = None
    ) -> Array:
        """Roughly what errors, offsets and sampling add to each statistic of the profile."""
        if not self.recipe.tolerant:
            return np.zeros((len(rows), 0), np.float32)
        owners, _, kinds = zip(
            *(name.removeprefix("box.").rpartition(".") for name in profile.names), strict=True
        )
        rows = rows[:, None]
        offset = 2 * USUAL_TOLERANCE * conditions.select(["tolerance"]) ** 2
        errors = [f"{own or name}.error" for own, name in zip(owners, profile.names, strict=True)]
        error = USUAL_ERROR * conditions.select(errors) ** 2
        # An error moves galaxies across the cuts too, so it never quite averages away.
        alone = [not own or kind == "central" for own, kind in zip(owners, kinds, strict=True)]
        # Cells that are blank for a reason, such as no gas, shift all of a column's statistics.
        blank = conditions.select([f"{own}.missing" for own in owners])
        variance = offset**2 + np.where(alone, 1, 0.1 + 1 / rows) * error**2 + blank**2
        if sampled is not None:
            zeros = profile.select([f"{own}.zeros" for own in owners])
            variance += sampled[:, None] / (rows * np.nan_to_num(np.cos(zeros) ** 2, nan=1) + 0.1)
        return np.sqrt(variance, dtype=np.float32)


class CatalogFeaturizer(Featurizer):
    """One example for a whole box: the moments or histograms of its subhalos."""

    def __call__(self, catalog: Catalog, context: Context) -> Examples:
        sets, sizes = sets_of(catalog)
        statistics = moments(catalog, self.properties, self.floors, sizes)
        examples = self._whole_sets(catalog, context, sets, sizes, statistics)
        cut, settings = self._stellar_mass_cut(context, sets), self.recipe.model
        if isinstance(settings, SummarySettings | PopulationSettings):
            if settings.summaries != "moments":
                statistics = {"count": statistics["count"]}
            if edges := self.scaling.bin_edges:
                statistics |= histograms(catalog, self.properties, edges, self.floors, sizes)
            tolerant = self.recipe.tolerant
            statistics = (
                shares(statistics, context.count[sets]) if tolerant else log_counts(statistics)
            )
            if not settings.count:
                del statistics["count"]
        return replace(examples, features=Features.of(statistics | cut, len(sets)))


class HaloFeaturizer(Featurizer):
    """One example for each halo: its subhalos as a graph, its moments and its central."""

    @property
    def settings(self) -> HaloSettings | SatelliteSettings:
        assert isinstance(self.recipe.model, HaloSettings | SatelliteSettings)
        return self.recipe.model

    def __call__(self, catalog: Catalog, context: Context) -> Examples | None:
        box = self.box_statistics(catalog, context)
        if isinstance(self.settings, SatelliteSettings):  # It takes each halo's central first.
            catalog = catalog.take(np.argsort(~catalog["is_central"], kind="stable"))
        catalog, sizes = group_halos(catalog, self.recipe.selection.min_subhalos)
        if not len(catalog):
            return None
        starts, centrals = starts_of(sizes), catalog.take(catalog["is_central"])
        sets = catalog[SET][starts] if SET in catalog else np.zeros(len(sizes), np.int64)
        statistics = moments(catalog, self.properties, self.floors, sizes)
        for p in (p for p in self.properties if not p.from_central):
            statistics[f"{p.name}.central"] = transformed(centrals, p, self.floors)
        around = log_counts({f"box.{name}": values[sets] for name, values in box.items()})
        around |= self._stellar_mass_cut(context, sets)
        profile = Features.of(shares(statistics, sizes) | around, len(sizes))
        if self.settings.summaries == "none":
            statistics = {"count": statistics["count"]}
        conditions = self._conditions(catalog, context, sets, sizes, {})

        graphs = Graphs.unlinked(self.nodes(catalog, context), sizes)
        if isinstance(self.settings, HaloSettings) and self.settings.linked:
            radius = self.settings.link_radius
            graphs = link(graphs.nodes, sizes, offsets(catalog), radius, self.limits.max_edges)
        details = (
            {"Mt": np.add.reduceat(np.nan_to_num(catalog["Mt"]), starts)} if "Mt" in catalog else {}
        )
        return Examples(
            catalog["halo_id"][starts],
            sets,
            Features.of(log_counts(statistics) | around, len(sizes)),
            conditions,
            profile,
            self._noise(profile, conditions, sizes),
            graphs,
            details | {"subhalos": sizes},
            {name: float(values[0]) for name, values in box.items() if np.isfinite(values[0])},
        )

    def box_statistics(self, catalog: Catalog, context: Context) -> Statistics:
        """The moments of each set's whole box, as given or else from the set itself."""
        if not self.settings.box_statistics:
            return {}
        properties = [self.schema[name] for name in self.settings.box_statistics]
        if (given := context.box_statistics) is not None:
            return {n: np.array([given.get(n, np.nan)]) for n in self.scaling.box_statistics}
        sets, sizes = sets_of(catalog)
        statistics = {}
        for name, values in moments(catalog, properties, self.floors, sizes).items():
            statistics[name] = np.full(len(context.count), np.nan)
            statistics[name][sets] = values * (context.count[sets] / sizes if is_count(name) else 1)
        return statistics


class GalaxyFeaturizer(Featurizer):
    """One example for each galaxy: a graph of one node."""

    def __call__(self, catalog: Catalog, context: Context) -> Examples:
        nodes, sizes = self.nodes(catalog, context), np.ones(len(catalog), np.int64)
        sets = catalog[SET] if SET in catalog else np.zeros(len(catalog), np.int64)
        profile = Features(self.node_names, nodes[:, : len(self.node_names)])
        conditions = self._conditions(catalog, context, sets, sizes, {})
        noise = np.zeros((len(nodes), 0), np.float32)
        if self.recipe.tolerant:
            errors, tolerance = np.split(nodes[:, len(self.node_names) :], [-1], axis=1)
            noise = np.pad(np.hypot(errors, 2 * tolerance), ((0, 0), (0, len(self.flagged))))
        features, graphs = Features.of({}, len(nodes)), Graphs.unlinked(nodes, sizes)
        return Examples(catalog.ids, sets, features, conditions, profile, noise, graphs)


FEATURIZERS: dict[Per, type[Featurizer]] = {
    "catalog": CatalogFeaturizer,
    "halo": HaloFeaturizer,
    "galaxy": GalaxyFeaturizer,
}


def featurizer_for(recipe: Recipe, scaling: Scaling, limits: Limits | None = None) -> Featurizer:
    return FEATURIZERS[recipe.per](recipe, scaling, limits)
