"""What a tolerant model relies on, over a suite: Figure 4 of the WDM paper, from one fit."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from tepid_core.catalog.catalog import Array
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.contract.options import Options
from tepid_core.contract.result import MassRange
from tepid_core.features.featurizers import USUAL_TOLERANCE
from tepid_core.inference import explain
from tepid_core.models.card import Score
from tepid_core.models.model import NothingSelectedError
from tepid_core.models.posterior import PosteriorModel
from tepid_core.models.request import Request
from tepid_training.evaluation import scores
from tepid_training.fit.dataset import catalogs
from tepid_training.progress import track
from tepid_training.suites.splits import column
from tepid_training.suites.suite import Suite

EXAMPLES_PER_SIMULATION = 10
Scores = dict[str, dict[str, Score]]
"""By target: the mean 68% `half_width`, its `coverage_68`, the RMS `shift`, `rmse` and `r2`."""


class Reliance(BaseModel):
    simulations: int
    all: Scores = Field(description="From every property, with exact values.")
    inexact: Scores = Field(description="The same, with the tolerance that a table gets.")
    alone: dict[str, Scores]
    without: dict[str, Scores]
    stellar_mass_ranges: list[MassRange] = Field(
        description="Mean shares and total galaxies, of simulations that get a single answer."
    )


def reliance(model: PosteriorModel, suite: Suite, stellar_mass_cut: float = 0) -> Reliance:
    """Only the parameters that the model cannot do without are given as known."""
    card, names = model.card, model.card.recipe.properties
    tolerance = min(USUAL_TOLERANCE, card.recipe.augmentation.max_tolerance)
    cases: dict[tuple[str, str], dict] = {
        ("all", ""): {},
        ("inexact", ""): {"tolerance": tolerance},
    }
    for name in names:
        cases["alone", name] = {"properties": name}
        if others := [other for other in names if other != name]:
            cases["without", name] = {"properties": ",".join(others)}

    found: dict[tuple[str, str], list[explain.Intervals]] = defaultdict(list)
    simulation: list[int] = []
    ranges: list[list[MassRange]] = []
    required = [name for inputs in card.layout.estimators[-1:] for name in inputs.required]
    for index, catalog in enumerate(track(catalogs(suite, card.recipe), "Explaining", len(suite))):
        known = ",".join(f"{name}={column(suite, name)[index]}" for name in required)
        options = Options(known=known or None, min_stellar_mass=stellar_mass_cut, tolerance=0)
        blind = replace(catalog, header=replace(catalog.header, omega_m=None, omega_b=None))
        request = Request(card.task, card.per, card.physics, blind, options)
        try:
            asked = model, model.select(request), request, Limits()
            for case, changes in cases.items():
                found[case].append(explain.intervals(*asked, EXAMPLES_PER_SIMULATION, **changes))
        except NothingSelectedError:
            continue
        answers = found["all", ""][-1][card.recipe.targets[0]].shape[1]
        simulation += [index] * answers
        ranges += [explain.by_stellar_mass(*asked)] if answers == 1 else []

    if not simulation:
        raise InputError("empty_suite", f"No subhalo passes the selection ({card.recipe.cuts}).")

    def scored(case: tuple[str, str]) -> Scores:
        return {
            target: _scores(
                np.hstack([one[target] for one in found[case]]),
                np.hstack([one[target] for one in found["all", ""]]),
                column(suite, target)[simulation],
                np.array(simulation),
            )
            for target in card.recipe.targets
        }

    return Reliance(
        simulations=len(set(simulation)),
        all=scored(("all", "")),
        inexact=scored(("inexact", "")),
        alone={name: scored((kind, name)) for kind, name in cases if kind == "alone"},
        without={name: scored((kind, name)) for kind, name in cases if kind == "without"},
        stellar_mass_ranges=_mean_ranges([found for found in ranges if found]),
    )


def _scores(interval: Array, whole: Array, truth: Array, simulation: Array) -> dict[str, Score]:
    squares = np.square(interval[1] - whole[1])
    return scores.accuracy(truth, interval[1], simulation) | {
        "half_width": scores.bootstrap(explain.half_width(interval), simulation),
        "coverage_68": scores.bootstrap(
            (interval[0] <= truth) & (truth <= interval[2]), simulation
        ),
        "shift": scores.bootstrap(squares, simulation, lambda mean: np.sqrt(mean[0])),
    }


def _mean_ranges(answers: list[list[MassRange]]) -> list[MassRange]:
    """A decade in which a simulation has no galaxy has no share there."""
    decades = defaultdict(list)
    for found in (found for answer in answers for found in answer):
        decades[found.low, found.high].append(found)
    return [
        MassRange(
            low=low,
            high=high,
            galaxies=sum(found.galaxies for found in same),
            share={t: sum(found.share[t] for found in same) / len(answers) for t in same[0].share},
        )
        for (low, high), same in sorted(decades.items())
    ]
