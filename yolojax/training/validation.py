"""Scoring the averaged weights during a run. Each host takes every n-th image."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from etils import epath

from yolojax.base import devices
from yolojax.data.tiles import Tiles
from yolojax.inference.backends import JaxBackend
from yolojax.inference.engine import Engine, Thresholds
from yolojax.metrics.scores import RUN_SCORES, classification_score, score
from yolojax.objects import Detections
from yolojax.plots.draw import draw, save_image, sheet
from yolojax.training import cluster
from yolojax.training.plan import Plan
from yolojax.weights.reading import inference_network
from yolojax.weights.stored import Weights

CACHE_SHARE = 0.15  # of `devices.host_room`
SHOWN = 16


def fitness(scores: Mapping[str, float | None]) -> float:
    """What `best.safetensors` and early stopping go by."""
    return scores.get("top1") or 0.9 * (scores.get("ap") or 0) + 0.1 * (scores.get("ap50") or 0)


def described(scores: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {scores[name]:.3f}" for name in RUN_SCORES if scores.get(name) is not None)


class Validation:
    def __init__(self, plan: Plan, step_bytes: int = 0) -> None:
        self.dataset, self.network, self.precision = plan.val, plan.network, plan.config.precision
        share = replace(plan.val, samples=plan.val.samples[jax.process_index() :: jax.process_count()])
        tiles = Tiles(share, plan.spec.size, plan.network.head.letterbox)
        tiles = tiles.for_detection(plan.network.stride if plan.spec.trims_padding else None)
        self.tiles = tiles.caching(int(CACHE_SHARE * devices.host_room(step_bytes)))
        self.tiles.fill_cache()  # so that a broken image shows before any training
        self.found: list[Detections] = []
        self.scores: dict[str, float | None] = {}
        self._backend: JaxBackend | None = None

    def __call__(self, weights: Weights) -> dict[str, float | None]:
        network, thresholds = inference_network(weights), Thresholds.for_evaluation(self.network, self.dataset)
        self._backend = self._backend or JaxBackend(network, self.precision)
        self._backend.load(network)
        (own,) = Engine(network, self._backend).detect_all(self.tiles, thresholds)
        self.found = self._from_all_hosts(own, thresholds.limit)
        scores = (classification_score if network.head.classifies else score)(self.dataset, self.found)
        self.scores = {key: scores[key] for key in RUN_SCORES if key in scores}
        return self.scores

    def _from_all_hosts(self, own: list[Detections], limit: int) -> list[Detections]:
        hosts = jax.process_count()
        table = np.zeros((-(-len(self.dataset) // hosts), limit, 6), np.float32)
        for rows, found in zip(table, own, strict=False):
            rows[: len(found)] = np.column_stack([found.boxes, found.scores, found.labels])
        in_order = cluster.gathered(table).swapaxes(0, 1).reshape(-1, limit, 6)[: len(self.dataset)]
        unpadded = (rows[rows[:, 4] > 0] for rows in in_order)
        return [Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)) for rows in unpadded]

    def save_sheet(self, path: epath.Path) -> None:
        """The latest detections on the first few images."""
        pictures = []
        for sample, found in zip(self.dataset.samples[:SHOWN], self.found, strict=False):
            sure = found[found.scores > self.network.head.prediction_score]
            image = sample.picture.read(at_least=(320, 320))
            boxes = sure.boxes * (image.shape[0] / sample.height)
            pictures.append(draw(image, boxes, sure.labels, self.dataset.classes, sure.scores, min_side=256))
        save_image(path, sheet(pictures))
