"""Figures 5 and 6 of the manifold paper: is Omega_m still there after the autoencoder?"""

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.models.recipe import Recipe
from tepid_training.recipe_files import revise
from tepid_training.studies.context import (
    Finding,
    StudyContext,
    UnsupportedError,
    varying,
)
from tepid_training.studies.galaxies import encode, holding, lh_run, manifold_of, usual_width
from tepid_training.studies.wdm import prediction_panels, score_table
from tepid_training.suites.suite import Suite

# Latents travel as catalog columns, so they must stay near those columns' physical values.
LATENT_SCALE = 0.05


def residual_noise(residuals: Array, galaxies: int) -> Array:
    """Gaussian, with the covariance of the reconstruction errors."""
    covariance = np.atleast_2d(np.cov(residuals.T))
    return np.random.default_rng(0).multivariate_normal(
        np.zeros(len(covariance)), covariance, galaxies
    )


def one_galaxy(study: StudyContext) -> Finding:
    if "omega_m" not in varying(study.lh):
        raise UnsupportedError("Omega_m does not vary in this suite.")
    autoencoder = lh_run(study)
    model, splits = manifold_of(autoencoder), autoencoder.splits
    names = model.card.recipe.model.properties
    full = encode(model, splits.whole, len(names))
    ends = np.searchsorted(full.simulation, np.arange(1, len(splits.whole)))

    def inference_from(x: Array) -> tuple[Recipe, Suite]:
        """Every input goes the same way, so that only the information in it differs."""
        columns = {}
        for name, scaled in zip(names, x.T, strict=False):
            mean, std = model.card.scaling.features[name]
            logs = mean + std * scaled
            columns[name] = model.featurizer.schema[name].untransformed(logs).astype(np.float32)
        everything = Catalog(columns, np.arange(len(x)), splits.whole[0].header)
        suite = holding(splits.whole, [everything.take(r) for r in np.split(everything.ids, ends)])
        inputs = {
            "properties": [*columns],
            "targets": ["omega_m"],
            "marginalise": False,
            "embedding": None,
        }
        recipe = study.recipe("cosmology-astrid-galaxy", suite, **inputs)
        # The autoencoder's own split, so that neither network has seen the test simulations.
        data = model.card.recipe.data.model_dump()
        return revise(recipe, {"data": data, "selection": {}}), suite

    inputs = {"properties": full.properties}
    for k in (len(names), usual_width(model)):
        noise = residual_noise(encode(model, splits.validation, k).residuals, len(full.simulation))
        inputs[f"{k} latents"] = LATENT_SCALE * full.latents[:, :k]
        inputs[f"properties + errors of width {k}"] = full.properties + noise
    runs = study.runs({label: inference_from(x) for label, x in inputs.items()})
    note = (
        f"Fitted to galaxies of {len(splits.train):,} simulations and scored on those of "
        f"{len(splits.test):,} others, with one of each shown. The noise has the covariance of the "
        "LH autoencoder's residuals on its validation split."
    )
    return Finding(prediction_panels(runs), score_table(runs, {}), note)
