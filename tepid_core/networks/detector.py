"""Estimates the size of each mistake that an input may have, from the set of its subhalos."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tepid_core.catalog.schema import Array
from tepid_core.features.examples import Examples
from tepid_core.models.card import Mistake, Standardisation
from tepid_core.networks.layers import Scaler, to_tensors
from tepid_core.networks.linear_path import LinearPath
from tepid_core.networks.widening import no_widening, widening, widening_inputs

EXPERTS = 4
NULL_POINTS = 65
TWO_SIDED = ("offset", "count", "known")


class Detector(nn.Module):
    """A regression of each mistake's size, and that estimate's spread on input with no mistake.

    An example's features end in the known parameters that it is given, as `Estimator` scales them.
    """

    widening: Tensor
    null: Tensor
    """Largest scores of held-out input with no mistake, and their log p-values."""

    def __init__(
        self, mistakes: Sequence[Mistake], scaling: Standardisation, conditions: int
    ) -> None:
        super().__init__()
        self.mistakes = mistakes
        self.scale = Scaler(scaling, stored=True)
        self.path = LinearPath(1, len(scaling), len(mistakes), conditions, EXPERTS)
        self.register_buffer("widening", no_widening(len(mistakes), conditions, 0))
        self.register_buffer("null", torch.zeros(2, NULL_POINTS, dtype=torch.float64))

    def inputs(self, examples: Examples) -> tuple[Tensor, Tensor]:
        x, conditions = to_tensors(self.null, examples.features.values, examples.conditions.values)
        return self.scale(x), conditions

    def forward(self, x: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """The sizes and their log spreads, before calibration: (rows, mistakes)."""
        sizes, log_spread = self.path(x, conditions, x[None, :, :0])
        return sizes[0, 0], log_spread.expand_as(sizes)[0, 0]

    def widening_inputs(self, conditions: Tensor, log_spread: Tensor) -> Tensor:
        # No location: the spread must not grow with the mistake.
        return widening_inputs(conditions, torch.zeros_like(log_spread), log_spread)

    def applicable(self, examples: Examples) -> Array:
        """(rows, mistakes): a column, a count or a parameter that is not there cannot be wrong."""
        features = examples.features
        subjects = [mistake.subject or mistake.kind for mistake in self.mistakes]
        names = [name if name in features.names else f"{name}.mean" for name in subjects]
        return ~np.isnan(features.select(names))

    @torch.inference_mode()
    def scores(self, examples: Examples) -> tuple[Array, Array]:
        """Each mistake's size, and that size in spreads: (rows, mistakes)."""
        x, conditions = self.inputs(examples)
        sizes, log_spread = self(x, conditions)
        log_spread = log_spread + widening(
            self.widening_inputs(conditions, log_spread), self.widening
        )
        scores = (sizes * (-log_spread).exp()).cpu().numpy()
        two_sided = [mistake.kind in TWO_SIDED for mistake in self.mistakes]
        scores = np.where(two_sided, np.abs(scores), scores)
        return sizes.cpu().numpy(), np.where(self.applicable(examples), scores, -1e3)
