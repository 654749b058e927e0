"""The models by name: those that ship, and those that a user adds."""

import difflib
import pkgutil
import re
from collections.abc import Callable

from flax import nnx

from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.models import csp, yolov1, yolov7
from yolojax.models.network import Network
from yolojax.nn.arrays import arrays_of

Builder = Callable[[ModelSpec, nnx.Rngs], Network]
SHIPPED: dict[str, Callable[[ModelSpec], Network]] = {
    name: family.build for family in (yolov1, yolov7, csp) for name in family.MODELS
}
IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
_registered: dict[str, Builder] = {}


def list_models() -> list[str]:
    """The names that `create` and `fit` take: the models that ship, and then those that were registered."""
    return [*SHIPPED, *_registered]


def register(name: str, build: Builder) -> None:
    """Add a model of your own, or replace one that you added. Its weights open only once it is registered.

    Args:
        name: What `model=` and its weight files call it.
        build: Takes a `ModelSpec` and an `nnx.Rngs`, and returns a `Network`.
    """
    if name in SHIPPED:
        raise UserError(f"'{name}' is a model that ships with yolojax; register yours under another name")
    if not callable(build):
        raise UserError(f"model '{name}': {build!r:.80} is not a function that builds a network")
    _registered[name] = build


def import_model(name: str | None) -> None:
    """Register a model that is named as `package.module:build`. Pass only the user's own words, never a file's."""
    if name and IMPORT_PATH.fullmatch(name):
        try:
            builder = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"model '{name}' cannot be imported: {error}") from error
        register(name, builder)


def build(spec: ModelSpec, seed: int = 0, any_size: bool = False) -> Network:
    """In evaluation mode. The weights of our own layers are blank, and those of Flax's are drawn from `seed`."""
    if spec.name not in list_models():
        close = difflib.get_close_matches(spec.name, list_models(), n=1)
        hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(list_models())}."
        own = "A model of your own needs yolojax.register, or --model package.module:build."
        raise UserError(f"unknown model '{spec.name}'; {hint} {own}")
    network = SHIPPED[spec.name](spec) if spec.name in SHIPPED else _own(spec, seed)
    if not any_size:
        network.check_size(spec.size)
    return network


def _own(spec: ModelSpec, seed: int) -> Network:
    network = _registered[spec.name](spec, nnx.Rngs(seed))
    if not isinstance(network, Network):
        raise UserError(f"model '{spec.name}': its function returns a {type(network).__name__}, not a yolojax.Network")
    for name, array in arrays_of(network).items():
        if getattr(array, "dtype", None) != "float32":
            raise UserError(f"model '{spec.name}': its variable {name} is not a float32 array, as weight files hold")
    network.eval()
    return network
