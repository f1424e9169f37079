"""Which simulations a recipe uses, and for what."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tepid_core.catalog import Array
from tepid_core.errors import InputError
from tepid_core.parameters import PARAMETERS
from tepid_core.recipe import Data, Recipe
from training.suites import Suite, load_suite


@dataclass(frozen=True)
class Splits:
    whole: Suite
    train: Suite
    validation: Suite
    test: Suite


def recipe_suite(recipe: Recipe) -> Suite:
    data = recipe.data
    if data.suite is None:
        raise InputError("suite_needed", "Say where the simulations are, with --suite FOLDER.")
    return load_suite(
        Path(data.suite),
        Path(data.parameters) if data.parameters else None,
        parameter_columns=data.parameter_columns,
        labelled=bool(recipe.targets or data.where),
    )


def split(suite: Suite, data: Data) -> Splits:
    """Split by simulation. The shuffle has its own seed, so that recipes share a test set."""
    kept = np.arange(len(suite)) < (data.first or len(suite))
    for name, (low, high) in data.where.items():
        top, _, bottom = name.partition("/")
        values = column(suite, top.strip()) / (column(suite, bottom.strip()) if bottom else 1)
        kept &= (values >= low) & (values <= high)
    rows = np.flatnonzero(kept)
    order = np.random.default_rng(data.split_seed).permutation(rows) if data.shuffle else rows
    ends = np.round(np.cumsum(data.split) / sum(data.split) * len(rows)).astype(int)
    train, validation, test = (suite.subset(np.sort(part)) for part in np.split(order, ends[:2]))
    if len(train) < 2 or not len(validation) or not len(test):
        raise InputError(
            "too_few_simulations",
            f"{len(rows)} simulations cannot fill a training, a validation and a test split.",
        )
    return Splits(suite.subset(rows), train, validation, test)


def column(suite: Suite, name: str) -> Array:
    if name not in suite.parameters:
        raise InputError(
            "missing_parameter",
            f"The parameter table has no {name}. It has: {', '.join(suite.parameters)}.",
        )
    return suite.parameters[name]


def marks(suite: Suite) -> list[str]:
    """Recognise a simulation under any name, by its size and its parameters."""
    names = sorted(PARAMETERS.keys() & suite.parameters.keys())
    identities = (
        f"{len(catalog)} " + " ".join(f"{suite.parameters[name][i]:.4g}" for name in names)
        for i, catalog in enumerate(suite)
    )
    return [hashlib.sha256(identity.encode()).hexdigest()[:10] for identity in identities]
