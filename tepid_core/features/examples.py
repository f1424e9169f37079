"""What a network reads: one example for each catalog, halo or galaxy that gets an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tepid_core.catalog.schema import Array
from tepid_core.features.graphs import Graphs


@dataclass(frozen=True)
class Features:
    """Named columns of float32, in which NaN is a missing value."""

    names: list[str]
    values: Array

    @classmethod
    def of(cls, columns: Mapping[str, Array], rows: int) -> "Features":
        values = np.empty((rows, len(columns)), np.float32)
        for index, column in enumerate(columns.values()):
            values[:, index] = column
        return cls(list(columns), values)

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        return cls(parts[0].names, np.concatenate([part.values for part in parts]))

    def __getitem__(self, name: str) -> Array:
        return self.values[:, self.names.index(name)]

    def select(self, names: Sequence[str]) -> Array:
        """(rows, names), with zeros for a name that is not here."""
        places = {name: index for index, name in enumerate(self.names)}
        padded = np.hstack([self.values, np.zeros((len(self.values), 1), np.float32)])
        return padded.take([places.get(name, -1) for name in names], axis=1)

    def take(self, rows: Array | slice) -> "Features":
        return Features(self.names, self.values[rows])

    def beside(self, other: "Features") -> "Features":
        return Features(self.names + other.names, np.hstack([self.values, other.values]))


@dataclass(frozen=True)
class Examples:
    ids: Array
    sets: Array
    """The set of the context that each came from."""
    features: Features
    conditions: Features
    """How much of the input is there, and how exact it is. Only a tolerant model has any."""
    profile: Features
    """What the domain check compares with the training data."""
    profile_noise: Array
    """What stated errors and sampling add to the profile's scatter, or no column if nothing."""
    graphs: Graphs | None = None
    details: dict[str, Array] = field(default_factory=dict)
    """Columns that are reported beside the answers."""
    box_statistics: dict[str, float] = field(default_factory=dict)
    """Of the first set, for a halo model that reads them."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array) -> "Examples":
        return Examples(
            self.ids[rows],
            self.sets[rows],
            self.features.take(rows),
            self.conditions.take(rows),
            self.profile.take(rows),
            self.profile_noise[rows],
            self.graphs and self.graphs.take(rows),
        )

    def blocks(self, rows: Array, size: int, cost_per_row: int = 1) -> list[Array]:
        """Split `rows` into runs of about `size`, where each node and edge counts as one."""
        cost = np.full(len(rows), cost_per_row)
        if self.graphs:
            cost += self.graphs.sizes[rows] + self.graphs.edge_counts[rows]
        return np.split(rows, np.flatnonzero(np.diff((cost.cumsum() - cost) // size)) + 1)

    @classmethod
    def concatenate(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(
            np.concatenate([p.ids for p in parts]),
            np.concatenate([p.sets for p in parts]),
            Features.concatenate([p.features for p in parts]),
            Features.concatenate([p.conditions for p in parts]),
            Features.concatenate([p.profile for p in parts]),
            np.concatenate([p.profile_noise for p in parts]),
            parts[0].graphs and Graphs.concatenate([p.graphs for p in parts if p.graphs]),
        )
