"""YOLOv1 (arXiv 1506.02640): a trunk that can be pretrained, and the layers that detection adds."""

import math
from typing import NamedTuple

import numpy as np
from flax import nnx

from yolojax.heads.classifier import ClassifierHead
from yolojax.heads.grid import GridHead
from yolojax.heads.interface import ModelSpec
from yolojax.models.network import Network
from yolojax.models.resnet import NORM, ResNet
from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation
from yolojax.nn.dense import he_kernel
from yolojax.nn.layers import Block, Conv
from yolojax.nn.ops import Map, max_pool


class Layer(NamedTuple):
    size: int
    width: int
    stride: int = 1
    pooled: bool = False  # followed by a 2×2 max pool


PAPER = (
    Layer(7, 64, stride=2, pooled=True),
    Layer(3, 192, pooled=True),
    *(Layer(1, 128), Layer(3, 256), Layer(1, 256), Layer(3, 512, pooled=True)),
    *(Layer(1, 256), Layer(3, 512)) * 4,
    *(Layer(1, 512), Layer(3, 1024, pooled=True)),
    *(Layer(1, 512), Layer(3, 1024)) * 2,
)
FAST = tuple(Layer(3, width, pooled=True) for width in (16, 32, 64, 128, 256, 512))
MINI = (Layer(3, 16, 2), Layer(3, 32, 2), Layer(3, 32), Layer(3, 48, 2), Layer(3, 48), Layer(3, 48))


def _activation(layer: Layer) -> Activation:
    """A pooled layer's comes after the pool, where it gives the same for a quarter of the work."""
    return ops.linear if layer.pooled else ops.leaky


class Stack(Block):
    def __init__(self, inputs: int, layers: tuple[Layer, ...], normalised: bool) -> None:
        widths = [inputs, *(layer.width for layer in layers)]
        norm = NORM if normalised else None
        self.convs = nnx.List(
            Conv(before, layer.width, layer.size, layer.stride, activation=_activation(layer), norm=norm)
            for before, layer in zip(widths, layers, strict=False)
        )
        self.pooled = tuple(layer.pooled for layer in layers)
        self.width = widths[-1]
        self.stride = math.prod(layer.stride * (2 if layer.pooled else 1) for layer in layers)

    def __call__(self, x: Map) -> Map:
        for conv, pooled in zip(self.convs, self.pooled, strict=True):
            x = ops.leaky(max_pool(conv(x))) if pooled else conv(x)
        return x

    def initialise(self, rng: np.random.Generator) -> None:
        for conv in self.convs:
            if conv.norm is None:
                conv.kernel.set_value(he_kernel(rng, conv.kernel.shape, math.prod(conv.kernel.shape[:3])))


class Preset(NamedTuple):
    trunk: tuple[Layer, ...] | int  # a stack, or the depth of a ResNet
    added: tuple[Layer, ...]
    normalised: bool = True
    dense: tuple[int, ...] | None = None  # hidden widths of a dense head; None for a 1×1 convolution
    local: int = 0  # width of a locally connected layer before it
    boxes: int = 2


WIDE = Layer(3, 1024)
PRESETS = {
    "yolov1": Preset(PAPER, (WIDE, Layer(3, 1024, 2), WIDE, WIDE), normalised=False, dense=(4096,)),
    "yolov1-fast": Preset(FAST, (WIDE, WIDE, WIDE), normalised=False, dense=(256, 4096)),
    "yolov1-darknet": Preset(PAPER, (WIDE, Layer(3, 1024, 2), WIDE, WIDE), dense=(), local=256, boxes=3),
    "yolov1-darknet-tiny": Preset(FAST, (WIDE, Layer(3, 256)), dense=()),
    "yolov1-resnet18": Preset(18, (Layer(3, 256), Layer(3, 256))),
    "yolov1-resnet50": Preset(50, (Layer(1, 512), Layer(3, 512), Layer(3, 512))),
    "yolov1-mini": Preset(MINI, (Layer(3, 48),)),
}
CLASSIFIER = "-classifier"
MODELS = (*PRESETS, *(name + CLASSIFIER for name in PRESETS))


class Body(Block):
    def __init__(self, preset: Preset) -> None:
        depth = preset.trunk
        self.trunk = ResNet(depth) if isinstance(depth, int) else Stack(3, depth, preset.normalised)
        self.added = Stack(self.trunk.width, preset.added, preset.normalised)
        self.hub_trunk = f"timm/resnet{depth}.a1_in1k" if isinstance(depth, int) and preset.added else None

    def __call__(self, images: Map) -> list[Map]:
        return [self.added(self.trunk(images))]


def build(spec: ModelSpec) -> Network:
    preset, classifies = PRESETS[spec.name.removesuffix(CLASSIFIER)], spec.name.endswith(CLASSIFIER)
    body = Body(preset._replace(added=()) if classifies else preset)
    maps = [body.added.width], [body.trunk.stride * body.added.stride]
    if classifies:
        return Network(body, ClassifierHead(spec, *maps), stored_as={"body.": "", "head.": ""})
    GridHead.Options.parse(spec.options, "options")
    return Network(body, GridHead(spec, *maps, preset.boxes, preset.dense, preset.local), stored_as={"body.": ""})
