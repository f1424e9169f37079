"""Recipes as TOML files, and the ones that ship with Tepid."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tepid_core.contract.errors import InputError, NotFoundError
from tepid_core.models.recipe import Recipe

SHIPPED = Path(__file__).parent / "recipes"
PATHS = ("suite", "parameters", "scale_with")


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_recipe(name: str | Path, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Read a file, or a shipped recipe by its name. `changes` are as in `revise`."""
    path = SHIPPED / f"{name}.toml" if str(name) in shipped_recipes() else Path(name)
    if not path.is_file():
        raise NotFoundError(
            "unknown_recipe",
            f"There is no recipe file {name}. Tepid ships these: {', '.join(shipped_recipes())}.",
        )
    return _validated({"name": path.stem} | _read(path), changes or {})


def _read(path: Path) -> dict[str, Any]:
    """A file's settings, on top of those of the shipped recipe that it names as its `base`."""
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError("invalid_recipe", f"{path.name} is not UTF-8 TOML: {error}.") from None
    if isinstance(data := fields.get("data"), dict):
        given = [key for key in PATHS if data.get(key) and isinstance(data[key], str)]
        data |= {key: str(path.parent / Path(data[key]).expanduser()) for key in given}
        if isinstance(data.get("suite"), list):
            data["suite"] = [str(path.parent / Path(str(s)).expanduser()) for s in data["suite"]]
    if (base := fields.pop("base", None)) is None:
        return fields
    if base not in shipped_recipes():
        message = f"base is {base!r}, and must be one of: {', '.join(shipped_recipes())}."
        raise InputError("invalid_recipe", message)
    return _merged(_read(SHIPPED / f"{base}.toml"), fields)


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _merged(base.get(key), value) for key, value in own.items()}


def folder_names(recipe: Recipe) -> dict[str, str]:
    """Changes for `revise` that leave only the last name of each path, as a card holds them."""
    paths = {f"data.{key}": path for key in PATHS if (path := getattr(recipe.data, key))}
    return {
        key: " + ".join(Path(one).name for one in ([path] if isinstance(path, str) else path))
        for key, path in paths.items()
    }


def revise(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """A copy with some settings replaced, each named by its path: `{"model.hidden": 128}`."""
    return _validated(settings_of(recipe), changes)


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """What a recipe file would say: only the settings that are not at their defaults."""
    return recipe.model_dump(exclude_defaults=True)


def parse_setting(text: str) -> tuple[str, Any]:
    """`model.hidden=128`, whose value is TOML or a bare word."""
    key, _, value = text.partition("=")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value


def _validated(fields: dict[str, Any], changes: Mapping[str, Any]) -> Recipe:
    for path, value in changes.items():
        *sections, key = path.split(".")
        table = fields
        for section in sections:
            if not isinstance(table.get(section), dict):
                table[section] = {}
            table = table[section]
        table[key] = value
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        faults = (
            f"{_key(e['loc'])}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
        )
        raise InputError(
            "invalid_recipe", f"The recipe is not valid. {'; '.join(faults)}."
        ) from None


def _key(location: tuple[int | str, ...]) -> str:
    """The setting that pydantic means. It puts the encoder's name after `model`."""
    parts = location[:1] + location[2:] if location[:1] == ("model",) else location
    return ".".join(map(str, parts)) or "recipe"
