"""From a recipe to a published model."""

from pathlib import Path

import torch

from tepid_core.contract.errors import InputError
from tepid_core.contract.settings import Settings
from tepid_core.devices import pick_device
from tepid_core.machine import keep_freed_memory
from tepid_core.models.card import Card
from tepid_core.models.families import load_model
from tepid_core.models.formula import evaluate as evaluate_formula
from tepid_core.models.model import Model
from tepid_core.models.recipe import FormulaSettings, Recipe, SatelliteSettings
from tepid_store import ModelStore
from tepid_training.evaluation.evaluate import evaluate
from tepid_training.evaluation.files import evaluation_files
from tepid_training.fit.autoencoder import AutoencoderFitter
from tepid_training.fit.fitter import Fitted, Fitter
from tepid_training.fit.flow import FlowFitter
from tepid_training.fit.initial_card import check_suite, initial_card
from tepid_training.fit.optimise import OnEpoch
from tepid_training.fit.satellites import fit_satellites
from tepid_training.suites.splits import Splits, recipe_suite, split
from tepid_training.suites.suite import load_suite


def fit(
    recipe: Recipe, splits: Splits, device: torch.device, on_epoch: OnEpoch | None = None
) -> Fitted:
    return prepare(recipe, splits, device)({}, on_epoch)


def prepare(recipe: Recipe, splits: Splits, device: torch.device, served: bool = True) -> Fitter:
    """Nothing in here looks at the test split's catalogs, except to check that they are sound."""
    keep_freed_memory()
    torch.manual_seed(recipe.seed)
    scale_on = None
    if recipe.data.scale_with:
        if not Path(recipe.data.scale_with).exists():
            raise InputError(
                "suite_needed",
                "This recipe takes its scaling from another suite. Say where that is with --set "
                "data.scale_with=FOLDER, or leave the value empty to scale by the training suite.",
            )
        other = load_suite(
            Path(recipe.data.scale_with), labelled=False, redshift=recipe.data.redshift
        )
        check_suite(recipe, other)
        # Its own training split, so that a model of that suite gets the very same scaling.
        scale_on = split(other, recipe.data.model_copy(update={"where": {}})).train
    card = initial_card(recipe, splits, scale_on)
    origin = card.trained_on.replace("{count}", f"{len(splits.whole):,}")
    card = card.model_copy(update={"trained_on": origin})
    if recipe.flow:
        return FlowFitter(card, splits, device, served)
    if recipe.task == "manifold":
        return AutoencoderFitter(card, splits, device, scale_on)
    # The others have no network, and so nothing to change.
    model, loss = (
        fit_satellites(card, splits.fitted)
        if isinstance(recipe.model, SatelliteSettings)
        else (load_model(card, {}, device), 0)
    )
    return lambda changes, on_epoch: Fitted(loss, lambda: model)


def training_device(recipe: Recipe, settings: Settings) -> torch.device:
    """Left to choose, it keeps the smallest networks off a GPU."""
    small = recipe.per == "catalog" and not (recipe.flow and recipe.flow.embedding)
    return pick_device("cpu" if small and settings.device == "auto" else settings.device)


def publish(model: Model, splits: Splits, store: ModelStore) -> Card:
    """Score the model on its test split, as it will be loaded, and keep that with the version."""
    weights = model.weights()
    evaluated = evaluate(load_model(model.card, weights, model.device), splits.test)
    card = model.card.model_copy(update={"metrics": evaluated.evaluation.metrics})
    return store.publish(card, weights, evaluation_files(evaluated, card))


def train(recipe: Recipe, store: ModelStore, settings: Settings) -> Card:
    """Fit a recipe on its suite, and publish the model."""
    if isinstance(recipe.model, FormulaSettings) and not recipe.data.suite:
        formula = recipe.model.formula
        if recipe.targets[0] not in recipe.prior:
            raise InputError("invalid_recipe", "Without a suite, a formula needs its [prior].")
        evaluate_formula(formula.expression, dict.fromkeys(formula.inputs, torch.zeros(1).numpy()))
        return store.publish(initial_card(recipe, None), {}, {})
    # Reading a suite forks, which must come before CUDA starts.
    splits = split(recipe_suite(recipe), recipe.data)
    return publish(fit(recipe, splits, training_device(recipe, settings)).model, splits, store)
