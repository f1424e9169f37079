"""What every study stands on: the suites, the papers' recipes, and the runs of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from matplotlib.figure import Figure

from tepid_core.contract.errors import InputError
from tepid_core.contract.settings import Settings
from tepid_core.models.card import Card, Score
from tepid_core.models.recipe import SETTINGS, Recipe
from tepid_core.posterior.parameters import PARAMETERS
from tepid_training.recipe_files import load_recipe, revise, shipped_recipes
from tepid_training.studies.fits import NOT_APPLICABLE, Run, carry_out
from tepid_training.suites.suite import Suite

Row = dict[str, str | float | Score]
Design = Literal["lh", "cv", "1p"]
Recipes = Literal["literal", "fast", "quick"]
Found = TypeVar("Found")

_QUICK_BOX = {"ensemble": 4}, {"epochs": 30, "patience": 10}
_QUICK_HALO = (
    {"ensemble": 1, "summaries": "moments"},
    {"epochs": 12, "batch_size": 128, "learning_rate": 3e-3},
)
# What a quick run has in place of each recipe's network and training, on top of the defaults.
QUICK: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "dreams-moments": _QUICK_BOX,
    "dreams-histograms": _QUICK_BOX,
    "dreams-gnn": (_QUICK_HALO[0] | {"link_radius": 100}, _QUICK_HALO[1]),
    "dreams-deepset": _QUICK_HALO,
    "camels-cv": (
        {"hidden": 128, "layers": 3},
        {"epochs": 30, "batch_size": 256, "learning_rate": 3e-3, "weight_decay": 0.01},
    ),
    "cosmology-astrid-galaxy": (
        {"hidden": 128, "layers": 3, "ensemble": 1},
        {"epochs": 12, "batch_size": 256, "learning_rate": 3e-3},
    ),
}
_INPUTS = {"encoder", "properties", "summaries", "count", "box_statistics", "marginalise"}


class UnsupportedError(InputError):
    """The suites at hand cannot support this study."""

    def __init__(self, reason: str) -> None:
        super().__init__("unsupported", reason)


@dataclass(frozen=True)
class Finding:
    figure: Figure | None
    table: list[Row]
    note: str


class _UnfittedError(Exception):
    """A study needs these runs before it can go on."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = {run.key: run for run in runs}


@dataclass
class StudyContext:
    suites: Mapping[Design, Suite]
    settings: Settings
    changes: Mapping[str, Any] = field(default_factory=dict)
    """The user's, which go into every recipe."""
    recipes: Recipes = "fast"
    trials: int = 0
    fiducial: Card | None = None
    """A published manifold model, to use in place of one fitted to the CV set."""
    lh_folder: str | None = None
    """Where the LH set is, since the CV set is scaled by it."""
    processes: int = 1
    impossible: dict[str, InputError] = field(default_factory=dict)
    """By the key of a run."""

    @property
    def lh(self) -> Suite:
        if "lh" not in self.suites:
            raise UnsupportedError("It needs a suite whose parameters vary together, as --suite.")
        return self.suites["lh"]

    def recipe(self, name: str, suite: Suite, **model: Any) -> Recipe:
        """A shipped recipe, made to fit the suite. The study's own `model` settings come last."""
        fast = self.recipes == "fast" and f"{name}-fast" in shipped_recipes()
        recipe = load_recipe(f"{name}-fast" if fast else name)
        fitting: dict[str, Any] = {"prior": {}, "augmentation": {"enabled": False}}
        if self.recipes == "quick":
            network, fitting["training"] = QUICK[name]
            fitting |= {"model": recipe.model.model_dump(include=_INPUTS) | network}
        present = [p for p in recipe.model.properties if p in suite[0]]
        design = recipe.data.model_dump(include={"split", "shuffle", "first", "redshift"})
        fitting |= {"data": design | {"physics": "study"}, "model.properties": present or ["Mt"]}

        if recipe.task == "manifold":
            if "Mstar" not in suite[0]:
                raise UnsupportedError("The manifold's cut needs Mstar, which the suite lacks.")
        else:
            wdm = "inverse_mass" in varying(suite) and recipe.task == "wdm"
            known = "omega_m" if wdm else "omega_b"
            fitting["task"] = "wdm" if wdm else "cosmology"
            fitting["model.known"] = known if known in varying(suite) else None
        # `revise` writes into the tables that it is given.
        fitting = {key: dict(v) if isinstance(v, dict) else v for key, v in fitting.items()}
        # A change that is for another kind of model is no mistake, since a study fits several.
        others = {key for kind in SETTINGS.values() for key in kind.model_fields}
        others = {f"model.{key}" for key in others - type(recipe.model).model_fields.keys()}
        changes = {
            k: v for k, v in self.changes.items() if ".".join(k.split(".")[:2]) not in others
        }
        return revise(
            recipe,
            {**fitting, **changes, "data.scale_with": None}
            | {f"model.{k}": v for k, v in model.items()},
        )

    def run(self, recipe: Recipe, suite: Suite, label: str) -> Run:
        return self.runs({label: (recipe, suite)})[label]

    def grid(self, recipes: Mapping[str, Recipe]) -> dict[str, Run]:
        return self.runs({label: (recipe, self.lh) for label, recipe in recipes.items()})

    def runs(self, wanted: Mapping[str, tuple[Recipe, Suite]]) -> dict[str, Run]:
        """These runs, done. If some are not, the study stops here and `conduct` starts it again."""
        runs = {
            label: Run(label, recipe, suite, self.settings, self.trials, self.changes)
            for label, (recipe, suite) in wanted.items()
        }
        for run in runs.values():
            if run.key in self.impossible:
                raise self.impossible[run.key]
        if missing := [run for run in runs.values() if not run.scores_file.exists()]:
            raise _UnfittedError(missing)
        return runs

    def conduct(
        self, studies: Mapping[str, Callable[["StudyContext"], Found]]
    ) -> dict[str, Found | InputError]:
        """What each study finds, or why it does not apply. All their runs are done together."""
        outcomes: dict[str, Found | InputError] = {}
        while len(outcomes) < len(studies):
            needed: dict[str, Run] = {}
            for name in [name for name in studies if name not in outcomes]:
                try:
                    outcomes[name] = studies[name](self)
                except _UnfittedError as unfitted:
                    needed = unfitted.runs | needed
                except InputError as error:
                    if error.code not in NOT_APPLICABLE:
                        raise
                    outcomes[name] = error
            self.impossible |= carry_out([*needed.values()], self.processes)
        return {name: outcomes[name] for name in studies}


def varying(suite: Suite) -> list[str]:
    names = [name for name in PARAMETERS if name in suite.parameters and name != "mass"]
    return [name for name in names if np.ptp(suite.parameters[name]) > 0]


def departures(suite: Suite) -> np.ndarray:
    """(simulations, varying parameters): where each differs from the suite's median."""
    values = np.column_stack([suite.parameters[name] for name in varying(suite)])
    return ~np.isclose(values, np.median(values, axis=0))


def design_of(suite: Suite) -> Design:
    if not varying(suite):
        return "cv"
    return "1p" if len(varying(suite)) > 1 and departures(suite).sum(1).max() == 1 else "lh"
