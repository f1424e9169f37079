"""Figures 4 to 11 of "On the sensitivity of different galaxy properties to warm dark matter"."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tepid_core.catalog.halos import WIDEST_HALO
from tepid_core.catalog.schema import MEMBERSHIP, POSITION, PROPERTIES
from tepid_core.contract.errors import InputError
from tepid_core.models.flow import FlowModel
from tepid_core.models.recipe import Recipe
from tepid_core.plots.scores import draw_coverage, draw_predictions
from tepid_core.plots.style import GUIDE, axis_label, panels
from tepid_core.posterior.parameters import parameter
from tepid_training.fit.dataset import make_dataset
from tepid_training.recipe_files import revise
from tepid_training.studies.context import Finding, Row, StudyContext, UnsupportedError
from tepid_training.studies.dreams import PAPER_R2, is_dreams
from tepid_training.studies.fits import Run

Runs = Mapping[str, Run]
METRICS = {
    "r2": "R2",
    "rmse": "RMSE",
    "mean_relative_error": "relative error",
    "coverage_68": "68% covers",
}


def properties(study: StudyContext) -> tuple[str, ...]:
    return study.recipe("dreams-moments", study.lh).model.properties


def histogram_recipes(study: StudyContext, particles: int = 0) -> dict[str, Recipe]:
    cut = {"selection.min_dm_particles": particles} if particles else {}
    return {
        f"{name} histogram{f', over {particles} particles' if particles else ''}": revise(
            study.recipe("dreams-histograms", study.lh, properties=[name], marginalise=False), cut
        )
        for name in properties(study)
    }


def _choices(study: StudyContext) -> dict[str, tuple[str, ...]]:
    names = properties(study)
    return {"all": names} | {name: (name,) for name in ("Mg", "Mt") if name in names}


def moment_recipes(study: StudyContext) -> dict[str, Recipe]:
    return {
        f"{label} moments": study.recipe(
            "dreams-moments", study.lh, properties=names, marginalise=True
        )
        for label, names in _choices(study).items()
    }


def halo_recipes(study: StudyContext) -> dict[str, Recipe]:
    if lacking := [name for name in (*MEMBERSHIP, *POSITION, "Mt") if name not in study.lh[0]]:
        raise UnsupportedError(f"Halo graphs need {', '.join(lacking)}, which the suite lacks.")
    stated = study.lh[0].header.box_mpc_h or "data.box_mpc_h" in study.changes
    if not stated and np.ptp(study.lh[0].stack(POSITION)) > WIDEST_HALO:
        raise UnsupportedError("Halo graphs need the box's side: give --set data.box_mpc_h=SIDE.")
    choices = _choices(study) | {"no": ()}
    return {
        f"{encoder}, {label} box moments": study.recipe(
            f"dreams-{encoder.lower()}", study.lh, box_statistics=names
        )
        for label, names in choices.items()
        for encoder in ("GNN", "DeepSet")
        if encoder == "GNN" or label in ("all", "no")
    }


def cases(runs: Runs) -> Iterator[tuple[str, Run, str]]:
    """Each run's first target, with its known parameter and then without."""
    for label, run in runs.items():
        target = run.recipe.targets[0]
        yield from (
            (label, run, key) for key in run.evaluated.predictions if key.split("|")[0] == target
        )


def score_table(runs: Runs, paper: Mapping[str, float]) -> list[Row]:
    rows = []
    for label, run, key in cases(runs):
        metrics = run.evaluated.evaluation.metrics[key]
        target, _, known = key.partition("|")
        row: Row = {"model": label, "target": target, "known": known}
        row |= {heading: metrics.get(name, "") for name, heading in METRICS.items()}
        if paper:
            row["paper's R2"] = paper.get(label, "") if key == "inverse_mass|omega_m" else ""
        rows.append(row)
    return rows


def _published(study: StudyContext) -> Mapping[str, float]:
    return PAPER_R2 if is_dreams(study.lh) else {}


def draw_importance(axes: Axes, runs: Runs) -> list[Run]:
    """Returns the runs, the most informative first."""
    r2: dict[str, Any] = {
        label: run.evaluated.evaluation.metrics[key].get("r2") for label, run, key in cases(runs)
    }
    if None in r2.values():
        raise UnsupportedError("The test split is too small for an R2.")
    order = sorted(r2, key=lambda label: r2[label].value)
    axes.barh(
        [PROPERTIES[label.split()[0]].label for label in order],
        [r2[label].value for label in order],
        xerr=[r2[label].error for label in order],
        error_kw={"lw": 0.8},
    )
    axes.set(xlabel="$R^2$ from one histogram", xlim=(max(-0.5, min(0, axes.get_xlim()[0])), 1))
    axes.tick_params(axis="y", length=0)
    axes.margins(y=0.02)
    return [runs[label] for label in order[::-1]]


def prediction_panels(runs: Runs) -> Figure:
    """Those with the known parameter come first, so that a column shows one run."""
    shown = sorted(cases(runs), key=lambda case: "|" not in case[2])
    figure, grid = panels(len(shown), min(3, len(runs)))
    for axes, (label, run, key) in zip(grid, shown, strict=True):
        found, metrics = run.evaluated.predictions[key], run.evaluated.evaluation.metrics[key]
        draw_predictions(axes, key, found.truth, found.percentiles, found.simulation, metrics)
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.2 * (high - low))  # Room for the scores, above every point.
        axes.set_title(_title(label, run, key), fontsize=10)
    return figure


def _title(label: str, run: Run, key: str) -> str:
    known = ", ".join(parameter(name).label for name in run.recipe.known)
    state = "known" if "|" in key else "unknown"
    return f"{label}\n{known} {state}" if known else label


def _sizes(runs: Runs) -> str:
    splits = next(iter(runs.values())).splits
    return (
        f"Fitted to {len(splits.train):,} simulations, validated on {len(splits.validation):,} "
        f"and scored on {len(splits.test):,} others."
    )


def importance(study: StudyContext) -> Finding:
    runs = study.grid(histogram_recipes(study))
    figure, (left, right) = panels(2)
    for run in draw_importance(left, runs)[:3]:
        model = run.model
        assert isinstance(model, FlowModel)
        recipe, test = model.card.recipe, run.splits.test
        target = recipe.targets[0]
        data = make_dataset(model.card, test)
        truths = data.labels([target])[:, 0]
        typical = truths.argsort()[len(truths) // 2]
        x = np.linspace(*model.card.prior[target], 402)[1:-1]
        box = data.take(np.full(len(x), typical))
        posteriors = model.condition(box.examples, {n: box.labels([n])[:, 0] for n in recipe.known})
        values = np.column_stack([x, box.labels(recipe.targets[1:])])
        density = np.exp(posteriors.log_prob(values)[:, 0])
        right.plot(x, density, label=PROPERTIES[recipe.model.properties[0]].label)
    right.axvline(truths[typical], color=GUIDE, ls="--", lw=1, label="truth")
    right.set(xlabel=axis_label(target), ylabel="posterior density", ylim=0)
    right.legend(frameon=False, fontsize=8)
    note = f"{_sizes(runs)} The posteriors are of the test simulation with the median {target}."
    return Finding(figure, score_table(runs, _published(study)), note)


def moments(study: StudyContext) -> Finding:
    runs = study.grid(moment_recipes(study))
    return Finding(prediction_panels(runs), score_table(runs, _published(study)), _sizes(runs))


def halos(study: StudyContext) -> Finding:
    box = {"all box moments, no halo": study.recipe("dreams-moments", study.lh, count=True)}
    runs = study.grid(box | halo_recipes(study))
    note = (
        f"{_sizes(runs)} Box moments include the number of subhalos. The figure shows one halo of "
        "each simulation. The scores are over all halos, with each simulation counting equally."
    )
    shown = {label: run for label, run in runs.items() if label not in box}
    return Finding(prediction_panels(shown), score_table(runs, _published(study)), note)


def coverage(study: StudyContext) -> Finding:
    recipes, lacking = moment_recipes(study), ""
    try:
        runs = study.grid(recipes | halo_recipes(study))
    except InputError as error:
        runs, lacking = study.grid(recipes), f" {error.message}"
    note = (
        f"{_sizes(runs)} The band is two standard errors. The KS test, of the ranks and of TARP "
        "at 1%, sees little where that band is wide. The papers' flows are shown "
        f"as they were trained, and Tepid serves them calibrated.{lacking}"
    )
    shown = list(cases(runs))
    figure, grid = panels(len(shown), 4)
    rows: list[Row] = []
    for axes, (label, run, key) in zip(grid, shown, strict=True):
        report = run.evaluated.evaluation.reports[key]
        curves = {"central intervals": report.rank_coverage, "TARP": report.tarp_coverage}
        draw_coverage(axes, key, curves, run.evaluated.evaluation.simulations)
        axes.set_title(_title(label, run, key), fontsize=10)
        rows.append(
            {
                "model": label,
                "known": key.partition("|")[2],
                "68% covers": report.metrics["coverage_68"],
                "95% covers": report.metrics["coverage_95"],
                "68% once calibrated": run.calibrated.metrics[key]["coverage_68"],
                "bits gained": report.metrics["information_bits"],
                "KS test": "passes" if report.calibrated else "fails",
            }
        )
    return Finding(figure, rows, note)
