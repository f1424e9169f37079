"""A card and its weights, ready to answer. Training's evaluation and serving both use these."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self, TypeVar

import numpy as np
import torch
from torch import nn

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.checks import check_values
from tepid_core.catalog.left_out import halos_left_out, rows_left_out
from tepid_core.catalog.schema import ERROR, PROPERTIES, Property
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.contract.result import Answer, Result
from tepid_core.features.featurizers import featurizer_for
from tepid_core.models.card import Card
from tepid_core.models.request import Request

Weights = Mapping[str, Array]
Network = TypeVar("Network", bound=nn.Module)


class NothingSelectedError(Exception):
    """This model has nothing to answer, though another one may."""


class Model(ABC):
    def __init__(self, card: Card, device: torch.device) -> None:
        self.card, self.device = card, device
        self.featurizer = featurizer_for(card.recipe, card.scaling)

    @classmethod
    @abstractmethod
    def load(cls, card: Card, weights: Weights, device: torch.device) -> Self: ...

    @abstractmethod
    def weights(self) -> Weights:
        """What `load` takes."""

    @abstractmethod
    def answer(self, selected: Catalog, request: Request, result: Result, limits: Limits) -> Answer:
        """Fill in `result` for the rows that `select` gave."""

    def caveats(self) -> list[str]:
        """What every answer of this model must say."""
        mock = "This model was trained on mock boxes: it says nothing about real simulations."
        return [mock] if self.card.physics == "mock" else []

    def select(self, request: Request) -> Catalog:
        """The rows that pass the model's cuts. Values that no subhalo can have are refused."""
        recipe, catalog = self.card.recipe, request.catalog
        cut_on = [PROPERTIES[name] for name in recipe.required_columns if name in PROPERTIES]
        check_values(catalog, cut_on, blanks=True)
        keep = recipe.selection.passes(catalog, request.stellar_mass_cut or 0)
        # In an uncut catalog, a subhalo of no stated mass is most likely below the cut too.
        if recipe.tolerant and "Mstar" in catalog and (blank := np.isnan(catalog["Mstar"])).any():
            keep[blank] &= 2 * keep[~blank].sum() >= (~blank).sum()
        selected = self.featurizer.select(catalog, keep, request.options.subsample)
        if not len(selected) and catalog.header.zoom and self.card.per == "halo":
            counts = self.left_out(request, selected.ids).items()
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in counts)
            raise InputError("no_rows", f"Every halo of this zoom is left out: {reasons}.")
        if not len(selected):
            raise NothingSelectedError
        used = [self.featurizer.schema[name] for name in request.properties(self.card)]
        check_values(selected, used, blanks=recipe.tolerant)
        check_values(selected, [Property(p.name + ERROR) for p in used], blanks=True)
        optional = ("Mstar", *recipe.properties) if recipe.tolerant else ()
        check_values(selected, [p for p in cut_on if p.name not in optional])
        return selected

    def left_out(self, request: Request, used: Array) -> dict[str, int]:
        """Count by reason the halos (per halo) or else the rows whose ids are not in `used`."""
        count = halos_left_out if self.card.per == "halo" else rows_left_out
        selection, cut = self.card.recipe.selection, request.stellar_mass_cut or 0
        return count(selection, request.catalog, cut, used)


def restore(network: Network, weights: Weights, device: torch.device) -> Network:
    """Load the weights that `export` gave into a new network, for inference on `device`."""
    network.load_state_dict({k: torch.tensor(v) for k, v in section("network.", weights).items()})
    return network.requires_grad_(False).to(device)


def export(network: nn.Module) -> dict[str, Array]:
    return prefixed("network.", {k: v.cpu().numpy() for k, v in network.state_dict().items()})


def prefixed(prefix: str, arrays: Weights) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def section(prefix: str, weights: Weights) -> dict[str, Array]:
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
