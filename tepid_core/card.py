"""A model's card: the data that says how to walk from a catalog to that model's answer."""

from datetime import datetime

from pydantic import BaseModel, Field

from tepid_core.options import Per, Task
from tepid_core.recipe import Recipe

FORMAT_VERSION = 1


class Score(BaseModel):
    value: float
    error: float = Field(description="Standard error, from a bootstrap over simulations.")


class Scaling(BaseModel):
    """What was learned from the training split before any network was."""

    floors: dict[str, float] = Field({}, description="What stands in for a property's zeros.")
    bin_edges: dict[str, list[float]] = {}
    features: list[str] = []
    mean: list[float] = []
    std: list[float] = []


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    version: int = 0
    sha256: str = Field(
        "", description="Of the weights and of all in the card that affects answers."
    )
    created_at: datetime
    description: str
    task: Task
    per: Per
    physics: str
    trained_on: str
    credit: str
    redshift: float | None
    box_mpc_h: float | None
    prior: dict[str, tuple[float, float]]
    recipe: Recipe
    scaling: Scaling
    fingerprint: str = Field("", description="Of the training data.")
    splits: dict[str, list[str]] = {}
    metrics: dict[str, dict[str, Score]] = Field(
        {},
        description="On the test split, by parameter: `omega_m`, or `omega_m|omega_b` with "
        "Omega_b known. A manifold model has `mse` and `pca_mse`, by width.",
    )
    libraries: dict[str, str] = {}
