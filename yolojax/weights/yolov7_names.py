"""Checkpoints of the official YOLOv7, in training, deploy and fused form.

Their tensors are named `model.<number>.…`, where the number counts operations in the order they run.
"""

from collections.abc import Iterator

import numpy as np

from yolojax.assign.slots import ANCHORS_PER_CELL, FIRST_CLASS
from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.models.yolov7 import PRESETS, STRIDES, Down, ElanShape, Preset
from yolojax.nn import ops
from yolojax.nn.layers import Activation
from yolojax.weights.stored import Weights
from yolojax.weights.torch_file import TorchModel
from yolojax.weights.torch_names import Table, class_names, imported, network_for

# One operation of theirs: our path to each `Conv` in it → its name within the operation.
Operation = dict[str, str | tuple[str, str]]
WEIGHTLESS: Operation = {}  # a pool, an upsampling, a concatenation or a sum

ACTIVATIONS: dict[Activation, str] = {ops.silu: "SiLU", ops.leaky: "LeakyReLU"}
SPPCSPC_CONVS = ("entry", "bypass", "before.0", "before.1", "after.0", "after.1", "merge")
DOWNC_CONVS = ("entry", "strided", "after_pool")


def recognises(model: TorchModel) -> bool:
    """YOLOv5 has the same anchors and YOLOv9 the same pools, but only YOLOv7 has both."""
    return head_name(model) is not None and not {"SP", "SPPCSPC"}.isdisjoint(model.module_types.values())


def convert(model: TorchModel) -> Weights:
    """A deploy file gives a model without auxiliary heads, whose implicit layers start out doing nothing."""
    spec = describe(model)
    network = network_for(model, spec)
    # `fuse()` moves the implicit layers into the head's convolutions, but leaves their tensors behind.
    absorbed = head_name(model) in model.redirected
    implicit = f"{head_name(model)}.ia.0.implicit" in model.tensors and not absorbed
    merged = any(".rbr_reparam." in name for name in model.tensors)
    table = name_table(PRESETS[spec.name], spec.options["auxiliary"], implicit, merged)
    return imported(model, network, table, (".anchors", ".anchor_grid", *[".implicit"] * absorbed))


def head_name(model: TorchModel) -> str | None:
    return next((name.removesuffix(".anchors") for name in model.tensors if name.endswith(".anchors")), None)


def describe(model: TorchModel) -> ModelSpec:
    """The head is the last operation, so its number tells the variants apart, up to the activation."""
    head = head_name(model)
    auxiliary = f"{head}.m2.0.weight" in model.tensors
    activations = {kind for name, kind in model.module_types.items() if name.endswith(".act")}
    matching = [
        name
        for name, preset in PRESETS.items()
        if head == f"model.{len(list(operations(preset, auxiliary)))}"
        and activations == {ACTIVATIONS[preset.activation]}
        and model.tensors[f"{head}.anchors"].shape == np.shape(preset.anchors)
    ]
    if not matching or f"{head}.m.0.bias" not in model.tensors:
        found = f"its head is '{head}' and its activation {' and '.join(sorted(activations)) or 'unknown'}"
        raise UserError(f"{model.source} is none of {', '.join(PRESETS)}: {found}")

    in_cells = model.tensors[f"{head}.anchors"]
    anchors = in_cells * np.array(STRIDES[: len(in_cells)])[:, None, None]
    names = class_names(model, model.tensors[f"{head}.m.0.bias"].size // ANCHORS_PER_CELL - FIRST_CLASS)
    side = 640 if len(anchors) == 3 else 1280
    return ModelSpec(matching[0], (side, side), names, {"anchors": anchors.tolist(), "auxiliary": auxiliary})


def name_table(preset: Preset, auxiliary: bool, implicit: bool, merged: bool) -> Table:
    body = list(operations(preset, auxiliary, merged))
    table: Operation = {}
    for number, operation in enumerate([*body, head_operation(len(preset.anchors), auxiliary, implicit)]):
        layer = f"model.{number}"
        for ours, theirs in operation.items():
            table[ours] = layer + theirs if isinstance(theirs, str) else (layer + theirs[0], layer + theirs[1])
    return table


def operations(preset: Preset, auxiliary: bool, merged: bool = False) -> Iterator[Operation]:
    """All that come before the head, in order. If `merged`, each RepConv has become one convolution."""
    levels = len(preset.anchors)
    if preset.space_to_depth:
        yield WEIGHTLESS
    yield from singly("backbone.stem", *map(str, range(len(preset.stem))))
    for stage in range(levels + 1):
        yield from down(f"backbone.stages.{stage}.down", preset.backbone.down if stage else preset.first_down)
        yield from elan(f"backbone.stages.{stage}.elan", preset.backbone.elan)

    if preset.light_pyramid:
        yield from singly("neck.pyramid", "bypass", "entry", None, None, None, None, "after.0", None, "merge")
    else:
        yield numbered("neck.pyramid", SPPCSPC_CONVS)
    for stage in range(levels - 1):
        yield from singly(f"neck.top_down.{stage}", "reduce", None, "lateral", None)
        yield from elan(f"neck.top_down.{stage}.elan", preset.neck.elan)
    for stage in range(levels - 1):
        yield from down(f"neck.bottom_up.{stage}.down", preset.neck.down)
        if preset.neck.down != "narrow":  # whose own concatenation also takes the top-down map
            yield WEIGHTLESS
        yield from elan(f"neck.bottom_up.{stage}.elan", preset.neck.elan)

    for level in range(levels):
        yield rep_conv(f"heads.{level}.conv", merged) if preset.rep_outputs else {f"heads.{level}.conv": ""}
    if auxiliary:
        yield from singly("auxiliary_heads", *(f"{level}.conv" for level in range(levels)))


def singly(path: str, *convs: str | None) -> list[Operation]:
    """Convolutions that are operations of their own, with None for a weightless one between them."""
    return [WEIGHTLESS if conv is None else {f"{path}.{conv}": ""} for conv in convs]


def numbered(path: str, convs: tuple[str, ...]) -> Operation:
    return {f"{path}.{conv}": f".cv{number}" for number, conv in enumerate(convs, start=1)}


def down(path: str, kind: Down) -> list[Operation]:
    by_kind: dict[Down, list[Operation]] = {
        "conv": [{path: ""}],
        "pool": [WEIGHTLESS],
        "narrow": singly(path, None, "after_pool", "entry", "strided", None),
        "wide": [numbered(path, DOWNC_CONVS)],
    }
    return by_kind[kind]


def elan(path: str, shape: ElanShape) -> Iterator[Operation]:
    chain = [f"chain.{link}" for link in range(shape.depth)]
    for copy in range(shape.copies):
        yield from singly(f"{path}.paths.{copy}", "bypass", "entry", *chain, None, "merge")
    if shape.copies > 1:
        yield WEIGHTLESS


def rep_conv(path: str, merged: bool) -> Operation:
    if merged:
        return {f"{path}.wide": (".rbr_reparam", "")}
    return {f"{path}.wide": (".rbr_dense.0", ".rbr_dense.1"), f"{path}.point": (".rbr_1x1.0", ".rbr_1x1.1")}


def head_operation(levels: int, auxiliary: bool, implicit: bool) -> Operation:
    names = {"heads.{}.predict": ".m.{}"}
    if implicit:
        names |= {"heads.{}.implicit.shift": ".ia.{}.implicit", "heads.{}.implicit.scale": ".im.{}.implicit"}
    if auxiliary:
        names |= {"auxiliary_heads.{}.predict": ".m2.{}"}
    return {ours.format(level): theirs.format(level) for ours, theirs in names.items() for level in range(levels)}
