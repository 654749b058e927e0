"""Importing the PyTorch checkpoints of official YOLOv9 and GELAN, and of Ultralytics' YOLOv8 and YOLOv9."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.heads.point import Tower
from yolojax.models.csp import PRESETS, AConv, ADown, Bottleneck, CspUnit, Elan, PoolPyramid, Preset
from yolojax.models.network import Network
from yolojax.nn.arrays import named_blocks
from yolojax.nn.layers import Block, Conv, RepConv
from yolojax.weights.stored import Weights
from yolojax.weights.torch_file import TorchModel
from yolojax.weights.torch_names import class_names, imported, network_for, unknown_architecture

BIN_VALUES = (".dfl.conv.weight", ".dfl2.conv.weight")  # the constants 0 to 15, which we do not store

# Our blocks, in the order of their layers.
BACKBONE = ("downs.0", "downs.1", "stages.0", "downs.2", "stages.1", "downs.3", "stages.2", "downs.4", "stages.3")
TOP_DOWN = ("pyramid", "stage4", "stage3")
BOTTOM_UP = ("down4", "stage4", "down5", "stage5")


class Layout(NamedTuple):
    """Where things are in their numbered list of layers."""

    layers: dict[str, int]  # by our path
    head: int


def layout_of(preset: Preset) -> Layout:
    layers: dict[str, int] = {}

    def place(part: str, blocks: Sequence[str], indices: Sequence[int]) -> None:
        layers.update({f"{part}.{block}": index for block, index in zip(blocks, indices, strict=True)})

    def place_top_down(part: str, start: int) -> int:
        place(part, TOP_DOWN, (start, start + 3, start + 6))
        return start + 7

    start = int(preset.two_backbones or preset.auxiliary == "backbone")  # a layer 0 hands the image to both backbones
    place("backbone", BACKBONE, range(start, start + 9))
    index = start + 9
    if preset.two_backbones:
        place("linked.links", "01234", range(10, 15))
        place("linked.backbone", BACKBONE, (15, 17, 19, 20, 22, 23, 25, 26, 28))
        index = place_top_down("aux.body", 29) if preset.auxiliary else 29
    index = place_top_down("top_down", index)
    place("bottom_up", BOTTOM_UP, (index, index + 2, index + 3, index + 5))
    index += 6
    if preset.auxiliary == "backbone":
        place("aux.body.links", "012", range(23, 26))
        place("aux.body.backbone", BACKBONE, (26, 27, 28, 29, 31, 32, 34, 35, 37))
        index = 38
    elif preset.auxiliary and not preset.two_backbones:
        index = place_top_down("aux.body", index)
    return Layout(layers, index)


def towers_of(preset: Preset) -> dict[str, str]:
    """Their name for each of our lists of towers. In a dual head, the auxiliary ones come first."""
    ours = [f"{head}.{kind}_towers" for head in ("aux.head", "head") for kind in ("box", "class")]
    head = layout_of(preset).head
    return {path: f"model.{head}.cv{n}" for n, path in enumerate(ours if preset.auxiliary else ours[2:], start=2)}


def children_of(block: Block, preset: Preset) -> dict[str, str]:
    """Their name for each child of one of our blocks."""
    match block:
        case RepConv():
            return {"wide": "conv1", "point": "conv2"}
        case Bottleneck():
            return {"first": "cv1", "second": "cv2"}
        case CspUnit():
            bottlenecks = {f"bottlenecks.{i}": f"0.m.{i}" for i in range(len(block.bottlenecks))}
            return {"enter": "0.cv1", "bypass": "0.cv2", **bottlenecks, "merge": "0.cv3", "leave": "1"}
        case Elan() if preset.style == "v8":
            return {"enter": "cv1", **{f"units.{i}": f"m.{i}" for i in range(len(block.units))}, "merge": "cv2"}
        case Elan():
            return {"enter": "cv1", "units.0": "cv2", "units.1": "cv3", "merge": "cv4"}
        case PoolPyramid():
            return {"enter": "cv1", "merge": "cv2" if preset.style == "v8" else "cv5"}
        case AConv():
            return {"strided": "cv1"}
        case ADown():
            return {"strided": "cv1", "pooled": "cv2"}
        case Tower():
            return {"first": "0", "second": "1", "logits": "2"}
    raise TypeError(f"no names for a {type(block).__name__}")


def conv_table(network: Network, preset: Preset, model: TorchModel) -> dict[str, str]:
    """Their name for each of our convolutions."""
    parts = named_blocks(network)

    def convs(ours: str, theirs: str) -> Iterator[tuple[str, str]]:
        block = parts[ours]
        if isinstance(block, Conv):
            yield ours, f"{theirs}.conv" if ".links." in ours else theirs
        elif isinstance(block, RepConv) and f"{theirs}.conv.weight" in model.tensors:  # its branches were merged
            yield f"{ours}.wide", theirs
        else:
            for our_child, their_child in children_of(block, preset).items():
                yield from convs(f"{ours}.{our_child}", f"{theirs}.{their_child}")

    roots = {ours: f"model.{index}" for ours, index in layout_of(preset).layers.items()}
    roots |= {
        f"{ours}.{level}": f"{theirs}.{level}" for ours, theirs in towers_of(preset).items() for level in range(3)
    }
    return dict(pair for ours, theirs in roots.items() for pair in convs(ours, theirs))


def recognises(model: TorchModel) -> bool:
    """Whether the model has this family's kind of head."""
    return any(re.fullmatch(r"model\.\d+\.dfl\.conv\.weight", name) for name in model.tensors)


def model_name(model: TorchModel) -> str:
    """The place of the lead head and the width of its finest map tell the models apart, but for GELAN and YOLOv8."""
    style = "v8" if "model.2.m.0.cv1.conv.weight" in model.tensors else "v9"
    for name, preset in PRESETS.items():
        kernel = model.tensors.get(f"{towers_of(preset)['head.box_towers']}.0.0.conv.weight")
        if preset.style == style and kernel is not None and kernel.shape[1:2] == (preset.neck[0].width,):
            return name
    raise unknown_architecture(model, "it is no YOLOv8, YOLOv9 or GELAN detector")


def read_spec(model: TorchModel) -> ModelSpec:
    """The widths are always stated, as the model's own rule would change them along with the number of classes."""
    name = model_name(model)
    towers = towers_of(PRESETS[name])

    def shape(tower: str, tensor: str) -> tuple[int, ...]:
        theirs = f"{towers[tower]}.0.{tensor}"
        if theirs not in model.tensors or model.tensors[theirs].ndim != 4 or not model.tensors[theirs].size:
            raise unknown_architecture(model, f"it lacks the kernel '{theirs}'")
        return model.tensors[theirs].shape

    options = {}
    for tower in towers:  # "aux.head.box_towers" has the option "aux_box_width"
        option = tower.replace("head.", "").replace(".", "_").replace("towers", "width")
        options[option] = shape(tower, "0.conv.weight")[0]
    options["box_groups"] = options["box_width"] // shape("head.box_towers", "1.conv.weight")[1]
    return ModelSpec(name, (640, 640), class_names(model, shape("head.class_towers", "2.weight")[0]), options)


def convert(model: TorchModel) -> Weights:
    spec = read_spec(model)
    network = network_for(model, spec)
    table = conv_table(network, PRESETS[spec.name], model)
    for ours, theirs in table.items():  # tensors do not show an activation that was changed
        found = model.module_types.get(f"{theirs}.act", "SiLU")
        if found != "SiLU" and not ours.endswith((".wide", ".point")):
            raise UserError(f"{model.source} has the activation {found} in '{theirs}', where {spec.name} has SiLU")
    return imported(model, network, table, BIN_VALUES)
