"""A request, and what it states as far as one model is concerned."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.schema import ERROR
from tepid_core.contract.options import Options, Per, Task, numbers
from tepid_core.contract.result import Known
from tepid_core.features.featurizers import USUAL_TOLERANCE
from tepid_core.models.card import Card
from tepid_core.posterior.parameters import IN_HEADERS


@dataclass(frozen=True)
class Request:
    task: Task
    per: Per
    physics: str | None
    catalog: Catalog
    options: Options

    @property
    def stellar_mass_cut(self) -> float | None:
        """The input is complete above this. `None` means that nobody has said."""
        stated = self.options.min_stellar_mass
        return 0 if stated is None and self.catalog.header.exact else stated

    @property
    def given(self) -> dict[str, float]:
        """The parameters that the options state."""
        own = {name: getattr(self.options, name) for name in IN_HEADERS}
        return numbers(self.options.known) | {n: v for n, v in own.items() if v is not None}

    @property
    def chosen(self) -> list[str]:
        """The names in the option `properties`."""
        return (self.options.properties or "").replace(",", " ").split()

    @cached_property
    def _blank(self) -> set[str]:
        return {name for name, values in self.catalog.columns.items() if _is_blank(values)}

    def known_values(self, card: Card) -> dict[str, float]:
        """The known parameters that are not marginalised."""
        return {name: k.value for name, k in self.known(card).items() if k.value is not None}

    def known(self, card: Card) -> dict[str, Known]:
        """A header is never the source of a parameter that the model infers."""
        found, given = {}, self.given
        for name in card.knowable:
            header = getattr(self.catalog.header, name) if name in IN_HEADERS else None
            if name in given:
                found[name] = Known(value=given[name], source="request")
            elif name in card.recipe.known:
                found[name] = Known(value=header, source="header" if header else "marginalised")
        return found

    def properties(self, card: Card) -> list[str]:
        """Those of the model's that the input has, and that the options do not leave out."""
        there, chosen = {*self.catalog.columns}, self.chosen
        blank = self._blank if card.recipe.tolerant else ()
        return [
            name
            for name, p in card.recipe.property_schema.items()
            if name in (chosen or [name]) and there.issuperset(p.inputs) and name not in blank
        ]

    def tolerance(self, card: Card) -> float:
        if self.options.tolerance is not None:
            return self.options.tolerance
        if self.catalog.header.exact or not card.recipe.tolerant:
            return 0
        return min(USUAL_TOLERANCE, card.recipe.augmentation.max_tolerance)

    def errors(self, card: Card) -> dict[str, float]:
        """What the option `errors` says of each property that is used."""
        stated = numbers(self.options.errors)
        found = {name: stated.get(name, stated.get("")) for name in self.properties(card)}
        return {name: error for name, error in found.items() if error is not None}

    def as_stated(self, card: Card, selected: Catalog) -> Catalog:
        """Only the properties that are used, each with its column of errors if it has any."""
        recipe, used = card.recipe, self.properties(card)
        if not recipe.tolerant:
            return selected.without(name + ERROR for name in used)
        unused = [name for name in recipe.properties if name not in used]
        columns = dict(selected.without([*unused, *(name + ERROR for name in unused)]).columns)
        for name, error in self.errors(card).items():
            columns[name + ERROR] = np.full(len(selected), error, np.float32)
        largest = recipe.augmentation.max_error
        for name in (name for name in used if name + ERROR in columns):
            errors = columns[name + ERROR]
            errors = np.nan_to_num(errors, nan=0 if _is_blank(errors) else np.nanmedian(errors))
            # A value with a larger error than any in training tells next to nothing.
            columns[name] = np.where(errors > largest, np.float32("nan"), columns[name])
            columns[name + ERROR] = np.minimum(errors, np.float32(largest))
        return replace(selected, columns=columns)


def _is_blank(values: Array) -> bool:
    return bool(np.isnan(values[0]) and np.isnan(values).all())
