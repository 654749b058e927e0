import itertools
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import boxes, seeds
from yolojax.base import devices
from yolojax.data import shapes
from yolojax.data.letterbox import Letterbox
from yolojax.data.loader import Loader, fits_on_devices, window_indices, window_shapes
from yolojax.data.sources import open_data
from yolojax.data.tiles import Tiles
from yolojax.training.validation import CACHE_SHARE


@pytest.fixture(scope="module")
def dataset(scenes):
    return open_data(str(scenes), splits=["train"]).splits["train"]


@given(st.integers(1, 40), st.integers(1, 12), st.sampled_from([1, 8]), seeds)
def test_every_epoch_holds_every_image_once(images, batch, depth, seed):
    order = np.concatenate(
        [window_indices(images, batch, depth, seed, window).T.ravel() for window in range(3 * images)]
    )
    assert (np.sort(order[: 3 * images].reshape(3, images)) == np.arange(images)).all()


@settings(max_examples=8)
@given(seed=seeds, start=st.integers(0, 20), depth=st.sampled_from([1, 8]))
def test_resident_streamed_and_resumed_feeds_agree_on_one_and_four_devices(dataset, seed, start, depth):
    def taken(count, resident, first):
        feed = Loader(
            Tiles(dataset, (16, 16), True), devices.batch_mesh(jax.devices()[:count]), 4, depth, seed, resident
        )
        return jax.device_get(list(itertools.islice(feed.windows(first), start - first, start - first + 9)))

    wanted = taken(1, True, 0)
    for count, resident in itertools.product((1, 4), (True, False)):
        jax.tree.map(np.testing.assert_array_equal, taken(count, resident, start), wanted)


@pytest.mark.parametrize(("images", "count"), [(1, 4), (22, 3), (22, 1)])
def test_resident_windows_are_the_sets_own_tiles_whatever_divides_by_the_devices(dataset, images, count):
    tiles = Tiles(replace(dataset, samples=dataset.samples[:images]), (7, 11), True)
    mesh = devices.batch_mesh(jax.devices()[:count])
    window = next(Loader(tiles, mesh, 12, 8, 0, resident=True).windows(8))
    wanted = tiles.stack(window_indices(images, 12, 8, 0, 1))
    parts = map(jax.tree.leaves, (window, wanted, window_shapes(tiles, mesh, 12, 8)))
    for ours, theirs, announced in zip(*parts, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert (ours.shape, ours.dtype, ours.sharding) == (announced.shape, announced.dtype, announced.sharding)


TEMPORARIES = """
import jax
from yolojax.base import devices
from yolojax.data import shapes
from yolojax.data.loader import Loader, window_indices
from yolojax.data.tiles import Tiles
from dataclasses import replace

scenes = shapes.scenes("val", False)
tiles = Tiles(replace(scenes, samples=scenes.samples[:16]), (64, 64), True)
for count in (2, 16):
    feed = Loader(tiles, devices.batch_mesh(jax.devices()[:count]), 4 * count, 8, 0, resident=True)
    select = feed._select.lower(feed._resident, window_indices(16, 4 * count, 8, 0, 0)).compile()
    print(select.memory_analysis().temp_size_in_bytes / select.memory_analysis().output_size_in_bytes)
"""


def test_picking_resident_images_needs_no_more_memory_on_more_devices():
    environment, checkout = os.environ | {"JAX_NUM_CPU_DEVICES": "16"}, Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", TEMPORARIES], env=environment, cwd=checkout)
    assert max(map(float, output.split())) < 2.5, "times a device's own part of the window: sent, and received"


def test_a_set_that_fits_stays_resident_under_a_small_limit(dataset, monkeypatch):
    monkeypatch.setattr(devices, "host_memory", lambda: 200 << 20)
    assert fits_on_devices(Tiles(dataset, (640, 640), True), devices.batch_mesh())


def test_a_large_device_takes_a_set_that_its_host_could_not_hold(dataset, monkeypatch):
    tiles = Tiles(dataset, (640, 640), True)
    monkeypatch.setattr(devices, "host_memory", lambda: len(tiles) * tiles.bytes_each)
    monkeypatch.setattr(devices, "device_memory", lambda: 16 << 30)
    assert fits_on_devices(tiles, devices.batch_mesh())


@pytest.mark.parametrize("step_share", [0, 0.4, 0.7, 0.95, 1])
@pytest.mark.parametrize("copies", [1, 10, 30, 100])
def test_the_caches_together_leave_room_for_the_step(dataset, monkeypatch, step_share, copies):
    memory, mesh = 100 << 20, devices.batch_mesh()
    monkeypatch.setattr(devices, "host_memory", lambda: memory)
    tiles = Tiles(replace(dataset, samples=dataset.samples * copies), (128, 128), True)
    step_bytes = int(step_share * memory / mesh.size)
    kept = len(tiles)
    if not fits_on_devices(tiles, mesh, step_bytes):
        kept = Loader(tiles, mesh, 4, 8, 0, False, step_bytes).tiles._cache_slots
    assert kept * tiles.bytes_each + CACHE_SHARE * devices.host_room(step_bytes) <= (1 - step_share) * memory


def test_a_set_larger_than_memory_streams_in_bounded_memory(dataset, monkeypatch):
    memory = 16 << 20
    monkeypatch.setattr(devices, "host_memory", lambda: memory)
    tiles, mesh = Tiles(replace(dataset, samples=dataset.samples * 60), (128, 128), True), devices.batch_mesh()
    assert len(tiles) * tiles.bytes_each > 3 * memory
    assert not fits_on_devices(tiles, mesh)
    tracemalloc.start()
    for _ in itertools.islice(Loader(tiles, mesh, 4, 8, 0, resident=False).windows(0), len(tiles) // 4):
        pass
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < memory


def test_difficult_and_crowd_boxes_are_not_trained_on(dataset):
    sample = next(sample for sample in dataset.samples if len(sample.labels) == 3)
    flagged = replace(sample, difficult=np.array([True, False, False]), crowd=np.array([False, False, True]))
    tile = Tiles(replace(dataset, samples=(flagged,)), (64, 64), True).stack(np.array([0]))
    assert tile.objects.boxes[tile.objects.valid].tolist() == [sample.boxes[1].tolist()]


@given(boxes(), st.tuples(st.integers(64, 4000), st.integers(64, 4000)), st.booleans())
def test_boxes_come_back_from_the_input(box, original, letterbox):
    fit = Letterbox.of(original, (96, 160), letterbox)
    np.testing.assert_allclose(fit.to_original(fit.to_input(box[None]))[0], box, atol=0.01)


@pytest.mark.parametrize("dense", [False, True])
def test_shapes_scenes_are_tightly_labelled_and_no_split_repeats_another(dense):
    val, test = shapes.scenes("val", dense), shapes.scenes("test", dense)
    assert len({sample.picture.read().tobytes() for sample in val.samples + test.samples}) == len(val) + len(test)
    assert {len(sample.labels) for sample in val.samples} == ({4, 5, 6} if dense else {1, 2, 3})
    for sample in val.samples[:50]:
        painted = np.abs(sample.picture.read() - np.median(sample.picture.read(), (0, 1))).max(-1) > 0
        for x1, y1, x2, y2 in sample.boxes.astype(int):
            rows, columns = np.nonzero(painted[y1:y2, x1:x2])
            assert min(np.ptp(rows), np.ptp(columns)) >= x2 - x1 - 3
