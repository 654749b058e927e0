"""YOLOv7 and YOLOv8, made narrow and shallow, learn from scratch to find shapes in scenes that they have not seen."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from yolojax.base import devices
from yolojax.config import configure
from yolojax.data import shapes
from yolojax.data.loader import Loader
from yolojax.data.tiles import Tiles
from yolojax.heads.interface import ModelSpec
from yolojax.inference.engine import Engine, Thresholds
from yolojax.metrics.scores import score
from yolojax.models import csp as yolov8
from yolojax.models import yolov7 as yolov7
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, folded, initialised, with_arrays
from yolojax.training.optimizer import initial_state
from yolojax.training.packing import Packing
from yolojax.training.schedule import Schedule
from yolojax.training.step import make_step

WIDTH = 16
ELAN = yolov7.ElanShape(depth=1, tap_every=1)
V7 = replace(
    yolov7.TINY,
    stem=((8, 2),),
    down_widths=(WIDTH,) * 4,
    backbone=yolov7.Stages((WIDTH,) * 4, (WIDTH,) * 4, ELAN, "pool"),
    neck=yolov7.Stages((WIDTH,) * 3, (WIDTH,) * 3, ELAN, "conv"),
)
V8 = yolov8.yolov8(0, 8, *[WIDTH] * 4)
SMALL = {
    "yolov7-tiny": (yolov7.PRESETS, V7, []),
    "yolov8-n": (yolov8.PRESETS, V8, [f"options.box_width={WIDTH}"]),
}
RECIPE = ["augment.mosaic=0", "augment.zoom=[1,1]", "augment.hsv=[0,0,0]", "augment.translate=0", "schedule.rate=0.01"]


@pytest.mark.parametrize("model", SMALL)
def test_a_small_network_learns_the_shapes(model, monkeypatch):
    presets, preset, settings = SMALL[model]
    monkeypatch.setitem(presets, model, preset)
    flags = {"model": model, "size": 64, "batch": 16, "epochs": 8, "data.source": "-"}
    config, _ = configure(None, flags, RECIPE + settings)
    tiles, unseen = Tiles(shapes.scenes("val", dense=False), config.size, True), shapes.scenes("test", dense=False)
    network = initialised(build(ModelSpec(model, config.size, shapes.CLASSES, config.options)), config.seed)
    packing, schedule = Packing(network, config), Schedule(config, len(tiles))
    mesh = devices.batch_mesh(jax.devices()[:1])

    step = make_step(network, packing, config, 3, mesh)
    state = devices.put(initial_state(arrays_of(network), packing, config), devices.whole(mesh))
    windows = Loader(tiles, mesh, config.batch, 1, config.seed, resident=True).windows(0)
    for number, window in zip(range(schedule.steps), windows, strict=False):
        state, _ = step(
            state, window, np.int32([config.seed, number]), schedule.as_array(number), np.zeros(1, np.int32)
        )

    trained = folded(with_arrays(network, packing.unpack(jax.device_get(state.average))))
    unseen = replace(unseen, samples=unseen.samples[:64])
    (found,) = Engine(trained).detect_all(Tiles(unseen, config.size, True), Thresholds.for_evaluation(trained, unseen))
    scores = score(unseen, found)
    assert scores["ap50"] > 0.9
    assert scores["ap"] > 0.65
