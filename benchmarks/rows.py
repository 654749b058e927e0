"""A `model:size:batch` from the command line, as settings and a blank network."""

from yolojax.config import Config, configure, defaults, merged
from yolojax.models.network import Network
from yolojax.training.speed import blank_network

CLASSES = 80


def configured(row: str, fine_tuning: bool = False) -> tuple[Config, Network]:
    flags = dict(zip(("model", "size", "batch"), row.split(":"), strict=True))
    config, _ = configure(None, flags | {"data.source": "-", "pretrained": False})
    network = blank_network(config, CLASSES)
    if fine_tuning:
        config = Config.parse(merged(config.model_dump(), defaults(config.model, network, fine_tuning) | flags))
    return config, network
