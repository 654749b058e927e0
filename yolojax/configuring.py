"""From a recipe, flags and `--set` to a `Config`. Later ones win: the model's defaults, CONFIG, flags, `--set`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from typing import Any

import yaml
from etils import epath

from yolojax.config import Config
from yolojax.errors import UserError
from yolojax.models.family import ModelSpec
from yolojax.models.table import family_of
from yolojax.weights.reading import read_weights
from yolojax.weights.stored import Weights

RECIPES = epath.Path(__file__).parent / "configs"
DEFAULTS = RECIPES / "defaults"
Values = dict[str, Any]


def configure(
    recipe: str | None, flags: Mapping[str, Any], assignments: Iterable[str] = ()
) -> tuple[Config, Weights | None]:
    """`flags` has dotted keys, and None for those not given. Also returns the `init` weights, which imply a model."""
    chosen = _recipe(recipe) if recipe else {}
    for key, value in [
        *((key, value) for key, value in flags.items() if value is not None),
        *map(_assignment, assignments),
    ]:
        chosen = merged(chosen, _nested(key, value))
    if not chosen.get("model") and not chosen.get("init"):
        source = chosen["data"].get("source") if isinstance(chosen.get("data"), dict) else None
        if recipe or source not in (None, "shapes", "shapes-dense"):
            raise UserError("name a model with --model, or weights to start from with --init")
        chosen = merged({"model": "yolov1-mini", "data": {"source": "shapes"}}, chosen)

    init = read_weights(str(chosen["init"]), chosen.get("model")) if chosen.get("init") else None
    model = str(chosen.get("model") or (init and init.spec.name))
    chosen["model"], with_defaults = model, chosen.pop("defaults", True)
    config = Config.parse(chosen)
    if with_defaults:
        from_hub = config.pretrained and family_of(model)(ModelSpec(model, config.size, ("",))).hub_trunk
        base = defaults(model, fine_tuning=bool(init or from_hub))
        config = Config.parse(
            merged(base | ({"size": init.spec.size} if init and init.spec.name == model else {}), chosen)
        )
    if config.data.source is None and not config.data.train:
        raise UserError("name a data set with --data")
    return with_whole_loss(config), init


def with_whole_loss(config: Config) -> Config:
    """Check the family's loss settings, and fill in those that are left out."""
    loss = family_of(config.model).LossSettings.parse(config.loss, "loss")
    return config.model_copy(update={"loss": loss.model_dump(mode="json")})


def defaults(model: str, fine_tuning: bool = False) -> Values:
    """Every entry of `configs/defaults` whose patterns match the model, in order."""
    values: Values = {}
    for file in sorted(DEFAULTS.glob("*.yaml")):
        for patterns, entry in read_yaml(file).items():
            if any(fnmatch(model, pattern) for pattern in patterns.split()):
                extra = entry.pop("fine_tuning", {})
                values = merged(merged(values, entry), extra if fine_tuning else {})
    return values


def read_yaml(path: epath.Path) -> Values:
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected settings as 'key: value' lines")
    return values


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Values:
    values = dict(base)
    for key, value in over.items():
        both_nested = isinstance(value, Mapping) and isinstance(values.get(key), Mapping)
        values[key] = merged(values[key], value) if both_nested else value
    return values


def _recipe(name: str, extended_by: tuple[str, ...] = ()) -> Values:
    """A file, or a recipe that ships; either may name another under `extends`."""
    for path in (epath.Path(name), RECIPES / name, RECIPES / f"{name}.yaml"):
        if path.exists() and not path.is_dir() and str(path) not in extended_by:
            values = read_yaml(path)
            parent = values.pop("extends", None)
            return merged(_recipe(str(parent), (*extended_by, str(path))), values) if parent else values
    shipped = ", ".join(sorted(file.stem for file in RECIPES.glob("*.yaml")))
    raise UserError(f"{name}: no such config file; the recipes that ship are {shipped}")


def _assignment(text: str) -> tuple[str, Any]:
    """Values stay text until their setting's type is known, so that a class called `no` or `007` survives."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set {text}: expected KEY=VALUE")
    try:
        parsed = yaml.load(value, yaml.BaseLoader) if value.startswith(("[", "{")) else value
    except yaml.YAMLError:
        raise UserError(f"--set {text}: the value is not a well-formed list or map") from None
    return key.strip(), None if value == "null" else parsed


def _nested(key: str, value: Any) -> Values:
    head, dot, rest = key.partition(".")
    return {head: _nested(rest, value) if dot else value}
