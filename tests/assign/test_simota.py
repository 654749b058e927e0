"""The tiled assignment against the whole cost matrix, on scenes that span several tiles each way."""

import jax
import jax.numpy as jnp
import numpy as np

from yolojax.assign import simota
from yolojax.assign.slots import Grid, by_slot, propose
from yolojax.boxes import iou
from yolojax.models.yolov7 import TINY
from yolojax.objects import Objects


def whole_matrix_simota(logits, predicted, boxes, labels, pool):
    """Each matched candidate's position in the list, and its object."""
    overlap = np.float64(jax.jit(iou)(boxes[:, None], predicted[None]))
    scores = 1 / (1 + np.exp(-np.float64(logits[:, 4:])))
    q = np.sqrt(scores[:, :1] * scores[:, 1:])
    is_class = np.eye(q.shape[1], dtype=bool)[labels][:, None]
    cost = -np.log(np.where(is_class, q, 1 - q)).sum(axis=-1) - 3 * np.log(overlap + 1e-8)
    picked = np.zeros(cost.shape, bool)
    for owner, quota in enumerate(np.sort(overlap)[:, -pool:].sum(axis=1).astype(int).clip(1)):
        picked[owner, cost[owner].argsort(kind="stable")[:quota]] = True
    owners = np.where(picked.sum(axis=0) > 1, cost.argmin(axis=0), picked.argmax(axis=0))
    return np.flatnonzero(picked.any(axis=0)), owners[picked.any(axis=0)]


def test_tiles_give_what_the_whole_matrix_gives():
    rng, counts = np.random.default_rng(0), np.array([200, 3, 90])
    maps = [jnp.asarray(rng.normal(size=(3, 96 // stride, 160 // stride, 27)), jnp.float32) for stride in (8, 16, 32)]
    centre, size = rng.uniform(0, (160, 96), (3, 300, 2)), rng.uniform(4, 70, (3, 300, 2))
    boxes, labels = (
        np.float32(np.concatenate([centre - size / 2, centre + size / 2], -1)),
        rng.integers(4, size=(3, 300)),
    )
    boxes[0, 150:200], labels[0, 150:200] = boxes[0, :50], labels[0, :50]  # objects that tie, in different tiles
    grid = Grid(maps, TINY.anchors, (8, 16, 32))

    @jax.jit
    def run(maps, objects):
        logits, places = by_slot(maps), grid.places()
        candidates = jax.vmap(lambda objects: propose(objects, grid, 1.0))(objects)
        predicted = jax.vmap(lambda image: places.to_pixels(places.predicted(image)))(logits)
        return logits, predicted, candidates, simota.simota(logits, candidates, objects, grid, 20)

    logits, predicted, candidates, matches = jax.device_get(
        run(maps, Objects(boxes, labels, np.arange(300) < counts[:, None]))
    )
    assert counts[0] > 2 * simota.TILE_OBJECTS and candidates.valid[0].sum() > 2 * simota.TILE_CANDIDATES
    for image, count in enumerate(counts):
        slots = candidates.slots[image, candidates.valid[image]]
        truth = boxes[image, :count], labels[image, :count]
        positions, owners = whole_matrix_simota(logits[image, slots], predicted[image, slots], *truth, 20)
        assert matches.slots[image, matches.valid[image]].tolist() == slots[positions].tolist()
        assert matches.owners[image, matches.valid[image]].tolist() == owners.tolist()
