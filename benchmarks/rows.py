"""A `model:size:batch` from the command line, as settings and a blank network."""

from yolojax.config import Config, configure
from yolojax.models.network import Network
from yolojax.training.speed import blank_network

CLASSES = 80


def configured(row: str) -> tuple[Config, Network]:
    flags = dict(zip(("model", "size", "batch"), row.split(":"), strict=True))
    config, _ = configure(None, flags | {"data.source": "-", "pretrained": False})
    return config, blank_network(config, CLASSES)
