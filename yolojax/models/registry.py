"""The table of models. A new family is one line here."""

import difflib

from yolojax.base.errors import UserError
from yolojax.models.family import ModelSpec, Network
from yolojax.models.yolov1 import Classifier, YOLOv1
from yolojax.models.yolov7 import YOLOv7
from yolojax.models.yolov9 import YOLOv9

FAMILIES: tuple[type[Network], ...] = (YOLOv1, Classifier, YOLOv7, YOLOv9)
MODELS = {name: family for family in FAMILIES for name in family.models}


def family_of(model: str) -> type[Network]:
    if model not in MODELS:
        close = difflib.get_close_matches(model, MODELS, n=1)
        hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(MODELS)}"
        raise UserError(f"unknown model '{model}'; {hint}")
    return MODELS[model]


def build(spec: ModelSpec) -> Network:
    """A network with blank weights."""
    network = family_of(spec.name)(spec)
    network.check_size(spec.size)
    return network
