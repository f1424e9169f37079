"""Score a model on input as people really have it: incomplete, inexact, or simply wrong."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.schema import LENGTH, MASS, Schema
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.contract.options import Options
from tepid_core.inference.compatibility import mismatches
from tepid_core.models.card import Score
from tepid_core.models.model import NothingSelectedError
from tepid_core.models.posterior import PosteriorModel
from tepid_core.models.request import Request
from tepid_core.posterior.summaries import QUOTED, quantiles_and_samples
from tepid_training.evaluation import scores
from tepid_training.fit.dataset import Dataset, catalogs
from tepid_training.progress import track
from tepid_training.suites.suite import Suite

Change = Callable[[Catalog, np.random.Generator], Catalog]
FORGOTTEN_H = 1 / 0.6711
FACTORS = (1.01, 1.03, 1.06, 1.1, 1.15, 1.2, 1.3, 1.5, 2)
EXAMPLES_PER_SIMULATION = 30


@dataclass(frozen=True)
class Case:
    name: str
    change: Change = lambda catalog, _: catalog
    options: Mapping[str, Any] = field(default_factory=dict)
    known: float | None = None
    """The known parameters are given, as this many times their true values."""


class Outcome(BaseModel):
    """How a model fared on one kind of input. Scores are by target, over what it answered."""

    case: str
    refused: float = Field(description="The share of the simulations.")
    wrong: dict[str, float] = Field(description="The share of all that got a median 3 sigma off.")
    rmse: dict[str, Score]
    coverage_68: dict[str, Score]


def cases(model: PosteriorModel) -> dict[str, list[Case]]:
    """What to try on this model, under three headings."""
    recipe, schema = model.card.recipe, model.featurizer.schema
    usual, masses, radii = (
        recipe.augmentation.usual_properties,
        _in(schema, MASS),
        _in(schema, LENGTH),
    )

    scaled = partial(_scaled, schema)

    def noisy(dex: float) -> Change:
        return _shift(schema, [*schema], lambda c, generator: generator.normal(0, dex, len(c)))

    tolerated = [Case("exact", options={"tolerance": 0}), Case("a table")]
    if recipe.tolerant:
        subset = {"properties": ",".join(usual)} if usual else {}
        tolerated += [
            Case(
                "a table, each column off by 0.02 dex",
                _shift(schema, [*schema], lambda _, g: g.choice([-0.02, 0.02])),
            ),
            *[Case(f"only {', '.join(usual)}", options=subset)] * bool(usual),
            Case(
                "those, with errors of 0.1 dex" if usual else "errors of 0.1 dex",
                noisy(0.1),
                subset | {"errors": 0.1},
            ),
            Case(
                "half of the columns, at random", _half_of_columns(schema, recipe.required_columns)
            ),
            Case("a tenth of the cells blank", _shift(schema, [*schema], _blanks)),
        ]
    if recipe.tolerant and recipe.per == "catalog":
        tolerated += [
            Case(f"{n} random galaxies", _sample(n), {"subsample": True}) for n in (100, 10)
        ]
    tolerated += [
        replace(c, name=f"{c.name}; {', '.join(recipe.known)} known", known=1)
        for c in tolerated
        if recipe.known
    ]

    mistakes = [
        Case("radii in kpc, h forgotten", scaled(radii, FORGOTTEN_H)),
        Case("masses in Msun, h forgotten", scaled(masses, FORGOTTEN_H)),
        Case("both, h forgotten", scaled(masses + radii, FORGOTTEN_H)),
        Case("Mt 5% high", scaled(["Mt"], 1.05)),
        Case("Mt 5% high, at a tolerance of 0", scaled(["Mt"], 1.05), {"tolerance": 0}),
        Case("Mstar 20% high, parameters known", scaled(["Mstar"], 1.2), known=1),
        Case("0.03 dex of scatter", noisy(0.03)),
        Case("0.1 dex of scatter", noisy(0.1)),
        Case(
            "half the volume",
            lambda c, _: c.take(c["pos_x"] < 500 * (c.header.box_mpc_h or np.nan)),
        ),
        Case("the table twice", lambda c, _: c.take(np.tile(np.arange(len(c)), 2))),
        Case("centrals only", lambda c, _: c.take(c["is_central"])),
        Case("satellites only", lambda c, _: c.take(~c["is_central"])),
        Case("the upper half in Mt", lambda c, _: c.take(c["Mt"] > np.median(c["Mt"]))),
        *[Case(f"known parameters times {f:.3g}", known=f) for f in (1.6, 1 / 1.6) if recipe.known],
    ]
    held_out = [
        Case("values rounded to two digits", _shift(schema, [*schema], _rounding)),
        Case("Mt tilted by 0.05 dex per dex", _shift(schema, ["Mt"], _tilt)),
        Case("Mt and Zstar both 10% low", scaled(["Mt", "Zstar"], 1 / 1.1)),
        Case(
            "Vmax for sigma_v", lambda c, _: replace(c, columns={**c.columns, "sigma_v": c["Vmax"]})
        ),
        Case("star-forming galaxies only", lambda c, _: c.take(c["SFR"] > 0)),
    ]
    return {
        "Tolerated": tolerated,
        "Mistakes": mistakes,
        "Mistakes of kinds that training leaves out": held_out,
    }


def sweep(model: PosteriorModel) -> Iterator[Case]:
    """Each column, and each family of columns with one unit, scaled by each factor either way."""
    schema = model.featurizer.schema
    families = {unit: _in(schema, unit) for unit in (p.unit for p in schema.values())}
    for names in [*([name] for name in schema), *(f for f in families.values() if len(f) > 1)]:
        for factor in (*FACTORS, *(1 / factor for factor in FACTORS)):
            yield Case(f"{', '.join(names)} times {factor:.3g}", _scaled(schema, names, factor))


def outcomes(
    model: PosteriorModel, suite: Suite, tried: list[Case], cut: float = 0
) -> Iterator[Outcome]:
    """A case that needs a column which the suite lacks is left out."""
    for case in track(tried, "Perturbing", len(tried)):
        try:
            yield _outcome(model, suite, case, cut)
        except KeyError as error:
            if error.args[0] in suite[0]:
                raise


def _outcome(model: PosteriorModel, suite: Suite, case: Case, cut: float) -> Outcome:
    card, generator, parts = model.card, np.random.default_rng(0), []
    known = {n: case.known * suite.parameters[n] for n in card.recipe.known if case.known}
    required = {n for e in card.layout.estimators[-1:] for n in e.required}
    known = {name: suite.parameters[name] for name in required} | known
    for index, catalog in enumerate(catalogs(suite, card.recipe)):
        header = replace(
            catalog.header, omega_m=None, omega_b=None, exact=False, redshift=card.redshift
        )
        stated = ",".join(f"{name}={values[index]}" for name, values in known.items())
        options = Options(known=stated or None, min_stellar_mass=cut, **case.options)
        changed = replace(case.change(catalog, generator), header=header)
        request = Request(card.task, card.per, card.physics, changed, options)
        try:
            if not len(changed) or any(mismatches(card, request)):
                continue
            _, examples, _, verdict = model.examine(model.select(request), request, Limits())
        except (InputError, NothingSelectedError):
            continue
        if not verdict.reasons:
            rows = generator.permutation(np.flatnonzero(verdict.in_domain))[
                :EXAMPLES_PER_SIMULATION
            ]
            parts.append(Dataset(suite, examples.take(rows), np.full(len(rows), index)))
    found = Outcome(
        case=case.name, refused=1 - len(parts) / len(suite), wrong={}, rmse={}, coverage_68={}
    )
    if not parts:
        return found
    data, targets = Dataset.concatenate(parts), card.recipe.targets
    pieces = []
    for rows in data.examples.blocks(np.arange(len(data)), 4096, 128 if targets[1:] else 1):
        given = {name: values[data.simulation[rows]] for name, values in known.items()}
        posteriors = model.condition(data.examples.take(rows), given)
        no_samples = np.zeros((0, len(rows), len(targets)))
        pieces.append(quantiles_and_samples(posteriors, QUOTED[1:4], no_samples, points=256)[0])
    for name, (lower, median, upper), truth in zip(
        targets, np.concatenate(pieces, 1).transpose(2, 0, 1), data.labels(targets).T, strict=True
    ):
        far = np.abs(median - truth) > 1.5 * (upper - lower)
        found.wrong[name] = float(data.weights @ far) * (1 - found.refused)
        found.rmse[name] = scores.accuracy(truth, median, data.simulation)["rmse"]
        found.coverage_68[name] = scores.bootstrap(
            (lower <= truth) & (truth <= upper), data.simulation
        )
    return found


def _in(schema: Schema, unit: str) -> list[str]:
    return [name for name, p in schema.items() if p.unit == unit and not p.from_central]


def _shift(schema: Schema, names: list[str], dex: Callable[..., Array | float]) -> Change:
    """Shift each of these columns by what `dex` makes of its values and a generator."""

    def change(catalog: Catalog, generator: np.random.Generator) -> Catalog:
        own = [name for name in names if not schema[name].from_central]
        if not own:
            raise KeyError("any such column")
        with np.errstate(all="ignore"):
            shifted = {n: schema[n].shifted(catalog[n], dex(catalog[n], generator)) for n in own}
        return replace(catalog, columns={**catalog.columns, **shifted})

    return change


def _scaled(schema: Schema, names: list[str], factor: float) -> Change:
    return _shift(schema, names, lambda *_: np.log10(factor))


def _blanks(values: Array, generator: np.random.Generator) -> Array:
    return np.where(generator.random(len(values)) < 0.1, np.nan, 0)


def _rounding(values: Array, _: object) -> Array:
    unit = 10 ** np.floor(np.log10(np.abs(values)) - 1)
    return np.nan_to_num(np.log10(np.round(values / unit) * unit / values))


def _tilt(values: Array, _: object) -> Array:
    return 0.05 * np.log10(values / np.median(values))


def _sample(count: int) -> Change:
    def change(catalog: Catalog, generator: np.random.Generator) -> Catalog:
        return catalog.take(generator.permutation(len(catalog))[:count])

    return change


def _half_of_columns(schema: Schema, required: tuple[str, ...]) -> Change:
    def change(catalog: Catalog, generator: np.random.Generator) -> Catalog:
        optional = [name for name in schema if name not in required]
        return catalog.without(generator.permutation(optional)[: len(schema) // 2])

    return change
