"""The names of tuning studies and of the studies' cached fits."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from tepid_core.models.recipe import Recipe
from tepid_training.recipe_files import PATHS, settings_of
from tepid_training.suites.cache import FINGERPRINTED
from tepid_training.suites.suite import Suite, load_suite

# A first-release recipe had every key of every kind of model, at these defaults.
_FIRST_MODEL = {
    **dict.fromkeys(("targets", "optional_targets", "box_statistics"), ()),
    **dict.fromkeys(("known", "embedding", "formula")),
    **{"marginalise": True, "summaries": "moments", "count": True, "link_radius": 100},
    **{"latent": 64, "flow_layers": 1, "flow_bins": 8, "ensemble": 8},
}
_LATER_TRAINING = {"optimiser", "max_epoch_size"}


def digest(recipe: Recipe, suite: Suite, *more: object) -> str:
    """The same for the same settings and data, wherever the files are.

    Defaults are left out, so that a setting that a later release adds changes no name.
    """
    settings = settings_of(recipe)
    others = [name for name in recipe.properties if name not in FINGERPRINTED and name in suite[0]]
    values = [zlib.crc32(catalog[name].tobytes()) for name in others for catalog in suite]
    return _digest(settings, recipe, suite, (*more, *values))


def first_release_digests(recipe: Recipe, suite: Suite, *more: object) -> Iterator[str]:
    """What `digest` may have been when it covered every setting, some of which are gone."""
    if recipe.tolerant or _LATER_TRAINING & settings_of(recipe).get("training", {}).keys():
        return
    later: Any = {"augmentation": True, "model": {"own_properties"}, "training": _LATER_TRAINING}
    dump = recipe.model_dump(exclude=later)
    for key in ("particles_per_side", "dm_particle_mass"):
        del dump["data"][key]
    model = dump["model"] = _FIRST_MODEL | dump["model"]
    model["known"] = next(iter(model["known"] or ()), None)
    if model["encoder"] == "population" and "embedding" not in settings_of(recipe)["model"]:
        model["embedding"] = None
    training = dump["training"]
    training["calibrate"] = not training.pop("plain_loss")
    for refits, final in product(range(10), ({}, {"final_fit": True})):
        yield _digest(
            dump | {"training": training | final | {"calibration_refits": refits}},
            recipe,
            suite,
            more,
        )


def _digest(
    settings: dict[str, Any], recipe: Recipe, suite: Suite, more: tuple[object, ...]
) -> str:
    data = {key: value for key, value in settings["data"].items() if key not in PATHS}
    settings = {key: value for key, value in settings.items() if key != "description"}
    suites = [suite]
    if (other := recipe.data.scale_with) and Path(other).exists():
        suites.append(load_suite(Path(other), labelled=False, redshift=recipe.data.redshift))
    decisive = [settings | {"data": data}, [s.fingerprint for s in suites], bool(other), more]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
