"""A body made of Flax's own layers, under the point head.

python examples/own_body.py shapes
yolojax train --model examples.own_body:build --data shapes --size 64
"""

import argparse

import jax
from flax import nnx

import yolojax

WIDTHS, STRIDES = (16, 32, 48, 64), (2, 4, 8, 16)


class Stage(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), strides=2, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.silu(self.norm(self.conv(x)))


class Body(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.stages = nnx.List(Stage(i, o, rngs) for i, o in zip((3, *WIDTHS), WIDTHS, strict=False))

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        """From NHWC images in 0..1 to the two coarsest maps."""
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-2:]


def build(spec: yolojax.ModelSpec, rngs: nnx.Rngs) -> yolojax.Network:
    """`yolojax.AnchorHead` and `yolojax.GridHead` take the same arguments."""
    return yolojax.Network(Body(rngs), yolojax.PointHead(spec, WIDTHS[-2:], STRIDES[-2:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", default="runs/own-body")
    given = parser.parse_args()

    yolojax.register("four-stages", build)
    yolojax.fit(model="four-stages", data=given.data, size=64, epochs=given.epochs, out=given.out)
    print(f"AP50 {yolojax.load(given.out).evaluate(given.data)['ap50']:.3f}")
