"""What the fitters of all networks have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from tepid_core.models.model import Model
from tepid_training.fit.optimise import OnEpoch


@dataclass(frozen=True)
class Fitted:
    validation_loss: float
    finish: Callable[[], Model]

    @cached_property
    def model(self) -> Model:
        """Calibrated when it is first asked for, which a search does only for its best trial."""
        return self.finish()


class Fitter(Protocol):
    """Holds a recipe's features, and trains any number of networks on them."""

    def __call__(self, changes: Mapping[str, Any], on_epoch: OnEpoch | None) -> Fitted:
        """`changes` to the recipe are those of a search: to the network, or to its training."""
