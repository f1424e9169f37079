"""The studies' models: each is fitted and scored once, by whichever process comes to it first."""

import fcntl
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from tepid_core.atomic import write_files
from tepid_core.contract.errors import InputError
from tepid_core.contract.settings import Settings
from tepid_core.models.families import load_model
from tepid_core.models.flow import FlowModel
from tepid_core.models.model import Model
from tepid_core.models.recipe import Recipe
from tepid_store import ModelStore
from tepid_training.evaluation.evaluate import Evaluated, Evaluation, Predictions, examine, score
from tepid_training.in_parallel import in_parallel, report_share
from tepid_training.progress import say
from tepid_training.study_names import digest
from tepid_training.suites.splits import Splits, split
from tepid_training.suites.suite import Suite
from tepid_training.train import prepare, training_device
from tepid_training.tune import Search

NOT_APPLICABLE = "unsupported", "too_few_simulations", "no_rows", "missing_properties"
RELATIVE_TIMES = {"gnn": 30, "deepset": 15, "autoencoder": 20, "galaxy": 5}
"""Roughly, against a model of a box's summaries."""
_ARRAYS = [field.name for field in fields(Predictions)][1:]


@dataclass(frozen=True, eq=False)
class Run:
    """A recipe on a suite. Its model and scores are files in the home, named by `key`."""

    label: str
    recipe: Recipe
    suite: Suite
    settings: Settings
    trials: int
    fixed: Collection[str]
    """The settings that its search leaves alone."""

    @cached_property
    def key(self) -> str:
        return digest(self.recipe, self.suite, version("tepid"), self.trials)

    @cached_property
    def splits(self) -> Splits:
        return split(self.suite, self.recipe.data)

    @property
    def store(self) -> ModelStore:
        return ModelStore(self.settings.home / "studies")

    @property
    def scores_file(self) -> Path:
        """It is written last, so the run is done if it exists."""
        return self.settings.home / "studies" / "scores" / f"{self.key}.npz"

    @cached_property
    def model(self) -> Model:
        """On the CPU, since no process that is forked after CUDA has started can use a GPU."""
        return self._load(torch.device("cpu"))

    @cached_property
    def evaluated(self) -> Evaluated:
        """As the paper scores it: a flow that was trained on its plain loss is not calibrated."""
        with np.load(self.scores_file) as stored:
            evaluation = Evaluation.model_validate_json(stored["evaluation"].item())
            predictions = {
                key: Predictions(key.split("|")[0], *(stored[f"{key} {n}"] for n in _ARRAYS))
                for key in evaluation.reports
                if self.recipe.targets
            }
        return Evaluated(evaluation, predictions)

    @cached_property
    def calibrated(self) -> Evaluation:
        with np.load(self.scores_file) as stored:
            return Evaluation.model_validate_json(stored["calibrated"].item())

    def carry_out(self, wait: bool) -> InputError | None:
        """Or leave it to the process that has it. Returns the error if the suite is unsuitable."""
        self.scores_file.parent.mkdir(parents=True, exist_ok=True)
        # The lock ends with its process, however that dies.
        with self.scores_file.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                if not self.scores_file.exists():
                    self._fit_and_score(training_device(self.recipe, self.settings))
            except BlockingIOError:
                pass
            except InputError as error:
                if error.code not in NOT_APPLICABLE:
                    raise
                return error
        return None

    def _fit_and_score(self, device: torch.device) -> None:
        if not self.store.versions(self.key):
            say(f"  fitting {self.label}")
            model = self._fit(device)
            self.store.publish(
                model.card.model_copy(update={"name": self.key}), model.weights(), {}
            )
        model = self._load(device)
        data = examine(model, self.splits.test)
        found = calibrated = score(model, data)
        if isinstance(model, FlowModel) and self.recipe.training.plain_loss:
            found = score(model.uncalibrated(), data)
        arrays = {
            f"{key} {name}": getattr(predictions, name)
            for key, predictions in found.predictions.items()
            for name in _ARRAYS
        }
        arrays["evaluation"] = found.evaluation.model_dump_json()
        arrays["calibrated"] = calibrated.evaluation.model_dump_json()
        np.savez(content := io.BytesIO(), **arrays)
        write_files(self.scores_file.parent, {self.scores_file.name: content.getvalue()})

    def _fit(self, device: torch.device) -> Model:
        if self.trials:
            search = Search(self.recipe, self.splits, self.settings, self.fixed, served=False)
            search.run(self.trials)
            return search.best_model()
        fitter, epochs = (
            prepare(self.recipe, self.splits, device, False),
            self.recipe.training.epochs,
        )
        return fitter({}, lambda epoch, _: report_share(epoch / (epochs + 1))).model

    def _load(self, device: torch.device) -> Model:
        card = self.store.resolve(self.key)
        return load_model(card, self.store.weights(card), device)


def carry_out(runs: Sequence[Run], processes: int) -> dict[str, InputError]:
    """Do these runs, or wait for the machines that do. Returns the errors of any that cannot be."""
    errors: dict[str, InputError] = {}
    for wait, title in ((False, "Fitting"), (True, "Waiting for other machines")):
        left = [run for run in runs if run.key not in errors and not run.scores_file.exists()]
        # The longest first, so that the processes end together.
        left.sort(key=_relative_time, reverse=True)
        work, times = partial(Run.carry_out, wait=wait), [*map(_relative_time, left)]
        outcomes = in_parallel(work, left, title, processes, times)
        errors |= {run.key: error for run, error in zip(left, outcomes, strict=True) if error}
    return errors


def _relative_time(run: Run) -> int:
    return RELATIVE_TIMES.get(run.recipe.model.encoder, 1)
