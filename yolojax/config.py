"""Every setting of a training run, and filling them in. docs/training.md explains them.

Later sources win: the model's defaults, a recipe, flags, `--set`.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from typing import Annotated, Any, Literal

import yaml
from etils import epath
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from yolojax.augment.recipe import AugmentSettings
from yolojax.base.documents import parse_yaml, read_yaml
from yolojax.base.errors import UserError
from yolojax.base.settings import Decay, Names, Settings, Share, Size, is_one_side
from yolojax.data.sources import Source
from yolojax.heads.interface import ModelSpec
from yolojax.models.network import Network
from yolojax.models.registry import build, import_model
from yolojax.weights.reading import read_weights
from yolojax.weights.stored import Weights


class DataSettings(Settings):
    source: str | None = None
    train: tuple[Source, ...] = ()
    val: tuple[Source, ...] = ()
    classes: Names = ()
    skip_bad: bool = False
    resident: bool | None = None  # None: if it fits
    object_slots: PositiveInt | None = None  # None: sized from the data


class OptimizerSettings(Settings):
    name: Literal["adamw", "muon", "sgd", "nesterov"] = "adamw"
    momentum: Decay = 0.9
    variance_decay: Decay = 0.99
    weight_decay: NonNegativeFloat = 0
    nominal_batch: PositiveInt | None = None
    clip: PositiveFloat | None = None
    rate_factors: dict[str, PositiveFloat] = Field(default_factory=dict)
    ema_decay: Decay = 0.9999
    ema_ramp: PositiveFloat | None = None  # updates
    ema_share: PositiveFloat = 0.1  # with no ramp, the average spans about this share of the run so far


class ScheduleSettings(Settings):
    rate: PositiveFloat = 1e-3
    shape: Literal["linear", "cosine", "steps"] = "linear"
    final: Share = 0.01
    drops: tuple[Share, ...] = ()
    by_epoch: bool = False
    warmup_epochs: NonNegativeFloat = 0
    warmup_steps: NonNegativeInt = 0
    warmup_share: Share = 0
    warmup_rate: NonNegativeFloat = 0
    warmup_bias_rate: NonNegativeFloat | None = None
    warmup_momentum: Decay | None = None


class TransferSettings(Settings):
    """How a run treats what carries over from `init`, and what does not."""

    keep_statistics: bool = False
    cautious: bool = False
    fresh_factor: PositiveFloat = 1
    new_class_factor: PositiveFloat = 1
    fresh: Names = ()  # the parts and the classes that did not carry over; the run fills them in
    new_classes: Names = ()


class LoggingSettings(Settings):
    every_steps: PositiveInt = 100
    validate_epochs: PositiveInt | None = None  # None: ten times a run, if that costs little
    checkpoint_minutes: PositiveFloat = 5
    checkpoint_steps: PositiveInt | None = None
    profile: bool = False


class Config(Settings):
    model: str
    options: dict[str, Any] = Field(default_factory=dict)
    loss: dict[str, Any] = Field(default_factory=dict)
    init: str | None = None
    pretrained: bool = True
    freeze: Names = ()
    out: str | None = None
    size: Size = (640, 640)
    exact_size: bool = False  # it was given as height×width, so validation leaves no padding off
    batch: PositiveInt = 16
    micro_batch: PositiveInt | None = None
    epochs: PositiveInt = 100
    typical_epochs: PositiveFloat | None = None  # for 1,000 images; the run turns it into `epochs`
    patience: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    transfer: TransferSettings = TransferSettings()
    logging: LoggingSettings = LoggingSettings()
    fingerprints: dict[str, str] = Field(default_factory=dict)  # of the data and `init`; the run fills them in


RECIPES = epath.Path(__file__).parent / "configs"
DEFAULTS = RECIPES / "defaults"
RUN_CONFIG = "config.yaml"
Values = dict[str, Any]
TUNED = {"epochs", "typical_epochs", "freeze", "loss", "augment", "optimizer", "schedule", "transfer"}


def configure(
    recipe: str | None, flags: Mapping[str, Any], assignments: Iterable[str] = ()
) -> tuple[Config, Weights | None]:
    return resolve(choose(recipe, flags, map(assignment, assignments)))


def choose(recipe: str | None, flags: Mapping[str, Any], settings: Iterable[tuple[str, Any]] = ()) -> Values:
    """What the user has set. `flags` has dotted keys, and None for those not given."""
    chosen = _recipe(recipe) if recipe else {}
    given = [(key, value) for key, value in flags.items() if value is not None]
    for key, value in [*given, *settings]:
        chosen = merged(chosen, _layer({key: os.fspath(value) if isinstance(value, os.PathLike) else value}, "--set"))
    import_model(str(chosen.get("model")))
    if not chosen.get("model") and not chosen.get("init"):
        source = chosen["data"].get("source") if isinstance(chosen.get("data"), dict) else None
        if recipe or source not in (None, "shapes", "shapes-dense"):
            raise UserError("name a model with --model, or weights to start from with --init")
        chosen = merged({"model": "yolov1-mini", "data": {"source": "shapes"}}, chosen)
    return chosen


def resolve(chosen: Values, stored: Config | None = None) -> tuple[Config, Weights | None]:
    """Fill in the defaults. Also returns the `init` weights, which imply a model and a size.

    A `stored` run that resumes has no use for the weights, and knows what they implied. If it began under other
    defaults, its own settings take their place.
    """
    init, implied = None, {}
    if chosen.get("init") and stored:
        implied = {"model": stored.model, "size": stored.size, "exact_size": stored.exact_size}
    elif chosen.get("init"):
        init = read_weights(str(chosen["init"]), str(chosen["model"]) if chosen.get("model") else None)
        implied = {"model": init.spec.name, "size": init.spec.size, "exact_size": init.spec.exact_size}
    model = str(chosen.get("model") or implied["model"])
    chosen = chosen | {"model": model}
    with_defaults = chosen.pop("defaults", True)
    if "epochs" in chosen:
        chosen["typical_epochs"] = None
    config = Config.parse(chosen)
    if with_defaults:
        network = outline(config)
        base = defaults(model, network, fine_tuning=bool(config.init or (config.pretrained and network.hub_trunk)))
        if stored and stored.model == model and stored.fingerprints.get("defaults") != defaults_fingerprint():
            base |= stored.model_dump(mode="json", include=TUNED)
        config = Config.parse(merged(base | (implied if implied.get("model") == model else {}), chosen))
    if config.data.source is None and not config.data.train:
        raise UserError("name a data set with --data")
    return with_whole_loss(config), init


def outline(config: Config) -> Network:
    """The network before its classes are known, to ask what kind it is."""
    return build(ModelSpec(config.model, config.size, ("",), config.options), any_size=True)


def with_whole_loss(config: Config) -> Config:
    """Check the head's loss settings, and fill in those that are left out."""
    loss = outline(config).head.LossSettings.parse(config.loss, "loss")
    return config.model_copy(update={"loss": loss.model_dump(mode="json")})


def defaults(model: str, network: Network, fine_tuning: bool = False) -> Values:
    """Every entry of `configs/defaults` whose patterns match the model's name or its head's class, in order."""
    names = [model, *(kind.__name__ for kind in type(network.head).__mro__)]
    values: Values = {}
    for file in sorted(DEFAULTS.glob("*.yaml")):
        for patterns, entry in read_yaml(str(file)).items():
            if any(fnmatch(name, pattern) for name in names for pattern in patterns.split()):
                extra = entry.pop("fine_tuning", {})
                values = merged(merged(values, entry), extra if fine_tuning else {})
    return values


def defaults_fingerprint() -> str:
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in sorted(DEFAULTS.glob('*.yaml')))):08x}"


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
            values = _layer(read_yaml(str(path)), str(path))
            if path.name == RUN_CONFIG and "fingerprints" in values:  # its `out` is where it lay before any move
                values["out"] = None if extended_by else str(path.parent)
                values["defaults"] = False  # or those of settings that are newer than the run would apply
            parent = values.pop("extends", None)
            return merged(_recipe(str(parent), (*extended_by, str(path))), values) if parent else values
    shipped = ", ".join(sorted(file.stem for file in RECIPES.glob("*.yaml")))
    raise UserError(f"{name}: no such config file; the recipes that ship are {shipped}")


def assignment(text: str) -> tuple[str, Any]:
    """Values stay text until their setting's type is known, so that a class called `no` or `007` survives."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set {text}: expected KEY=VALUE")
    try:
        parsed = parse_yaml(value, as_text=True) if value.startswith(("[", "{")) else value
    except yaml.YAMLError:
        raise UserError(f"--set {text}: the value is not a well-formed list or map") from None
    return key.strip(), None if value == "null" else parsed


def _layer(values: Mapping[Any, Any], origin: str) -> Values:
    """Nested settings, from keys that may be dotted."""
    layer: Values = {}
    for (*groups, last), value in _leaves(values, Config):
        group: Any = layer
        for name in groups:
            group = group.setdefault(name, {}) if isinstance(group, dict) else None
        if not isinstance(group, dict) or last in group:
            raise UserError(f"{origin}: gives '{'.'.join([*groups, last])}' twice")
        group[last] = value
    return {"exact_size": not is_one_side(layer["size"])} | layer if "size" in layer else layer


def _leaves(values: Mapping[Any, Any], group: type[Settings] | None) -> Iterator[tuple[list[str], Any]]:
    """Each value, with the keys that lead to it. A dot ends a setting's name, but not a part's such as `trunk.stem`."""
    for key, value in values.items():
        name, dot, rest = str(key).partition(".") if group else (str(key), "", "")
        value = {rest: value} if dot else value
        if not (group and isinstance(value, Mapping) and value):
            yield [name], value
            continue
        inner: Any = type(group.model_fields[name].default) if name in group.model_fields else dict
        for keys, leaf in _leaves(value, inner if issubclass(inner, Settings) else None):
            yield [name, *keys], leaf
