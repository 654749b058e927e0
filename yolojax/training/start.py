"""The weights that a run starts from, and what of them was trained already."""

from collections.abc import Collection
from itertools import accumulate

import numpy as np

from yolojax.base.console import say
from yolojax.base.errors import UserError
from yolojax.base.names import within
from yolojax.config import Config, TransferSettings
from yolojax.data.tiles import Tiles
from yolojax.models.network import Network
from yolojax.nn.arrays import Arrays, arrays_of, initialised
from yolojax.weights import timm
from yolojax.weights.stored import Weights
from yolojax.weights.transfer import Transfer, transfer
from yolojax.weights.unfolding import unfolded

MEASURED_IMAGES = 32  # for the batch norms of folded weights


def starting_point(
    config: Config, network: Network, tiles: Tiles, init: Weights | None
) -> tuple[Arrays, TransferSettings]:
    """The arrays, and `config.transfer` with the parts and classes that did not carry over."""
    network = initialised(network, config.seed)
    arrays = arrays_of(network)
    if init is not None:
        arrays, afresh, shared = _transferred(config, network, tiles, init)
    elif config.pretrained and (repository := network.hub_trunk):
        say(f"The trunk starts from ImageNet weights: {repository}.")
        trunk = timm.trunk_arrays(list(arrays), timm.download(repository))
        arrays, afresh, shared = arrays | trunk, [name for name in arrays if name not in trunk], []
    else:
        say("Training from scratch. To start from trained weights, which needs far less data, pass --init FILE.")
        return arrays, config.transfer.model_copy(update={"fresh": (), "new_classes": ()})
    new = tuple(name for name in network.head.spec.classes if name not in shared)
    return arrays, config.transfer.model_copy(update={"fresh": fresh_parts(arrays, afresh), "new_classes": new})


def fresh_parts(names: Collection[str], afresh: Collection[str]) -> tuple[str, ...]:
    """The fewest parts that cover what starts afresh. A new kernel makes its layer's statistics stale too."""

    def parts_of(name: str) -> list[str]:
        return list(accumulate(name.split("."), "{}.{}".format))

    layers = {name.removesuffix(".kernel") for name in afresh}
    stale = [name for name in names if any(within(name, layer) for layer in layers)]
    trained = {part for name in set(names).difference(stale) for part in parts_of(name)}
    return tuple(dict.fromkeys(next(part for part in parts_of(name) if part not in trained) for name in stale))


def _transferred(config: Config, network: Network, tiles: Tiles, init: Weights) -> Transfer:
    classes = network.head.spec.classes
    if init.folded:
        spread = np.linspace(0, len(tiles) - 1, min(MEASURED_IMAGES, len(tiles))).round().astype(int)
        init = unfolded(init, tiles.size, list(map(tiles.pixels, spread.tolist())))
    arrays, afresh, shared_classes = carried = transfer(init, network, classes)
    kernels = [name for name in arrays if name.endswith("kernel")]
    if sum(name not in afresh for name in kernels) < len(kernels) / 3:
        raise UserError(f"{config.init}: its {init.spec.name} weights do not fit {config.model}")
    parts = sorted({name.split(".")[0] for name in afresh})
    say(
        f"Starting from {config.init}: {len(arrays) - len(afresh):,} of {len(arrays):,} arrays carry over"
        + (f"; the rest, in {', '.join(parts)}, start afresh." if afresh else "."),
        f"{len(shared_classes)} of {len(classes)} classes carry over by name; any others are new.",
    )
    return carried
