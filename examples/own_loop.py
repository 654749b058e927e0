"""A training loop of your own, round yolojax's model, augmentation and loss.

python examples/own_loop.py shapes --steps 400
"""

import argparse

import jax
import numpy as np
import optax
from flax import nnx

import yolojax
from yolojax.augment import AugmentSettings, augment_batch
from yolojax.data.sources import open_data
from yolojax.data.tiles import Tiles

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--model", default="yolov1-mini")
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--steps", type=int, default=400)
given = parser.parse_args()

dataset = open_data(given.data, splits=["train"]).splits["train"]
model = yolojax.create(given.model, dataset.classes, size=given.size, seed=0)
tiles = Tiles(dataset, (given.size, given.size), model.head.letterbox)
adam = optax.chain(optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(5e-3, given.steps)))
optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)


@nnx.jit
def step(
    model: yolojax.Network, optimizer: nnx.Optimizer, images: jax.Array, objects: yolojax.Objects, key: jax.Array
) -> jax.Array:
    images, objects = augment_batch(images, objects, key, AugmentSettings(flip=0.5))
    loss, gradients = nnx.value_and_grad(lambda model: sum(model.loss(model(images), objects).values()))(model)
    optimizer.update(model, gradients)
    return loss


rng = np.random.default_rng(0)
for number in range(given.steps):
    images, _, objects = tiles.stack(rng.integers(len(tiles), size=32))
    loss = step(model, optimizer, images, objects, jax.random.key(number))
    if number % 50 == 0:
        print(f"step {number}: loss {loss:.3f}")

print(f"AP50 {yolojax.load(model).evaluate(given.data)['ap50']:.3f}")
