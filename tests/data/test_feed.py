import itertools
import tracemalloc
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import boxes, seeds
from yolojax import devices
from yolojax.data import shapes
from yolojax.data.feed import Feed, fits_on_devices, window_indices
from yolojax.data.fitting import Fit
from yolojax.data.sources import open_data
from yolojax.data.tiles import Tiles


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
        feed = Feed(Tiles(dataset, (16, 16), True), devices.batch_mesh(jax.devices()[:count]), 4, depth, seed, resident)
        return jax.device_get(list(itertools.islice(feed.windows(first), start - first, start - first + 9)))

    wanted = taken(1, True, 0)
    for count, resident in itertools.product((1, 4), (True, False)):
        jax.tree.map(np.testing.assert_array_equal, taken(count, resident, start), wanted)


def test_a_set_larger_than_memory_streams_in_bounded_memory(dataset, monkeypatch):
    memory = 16 << 20
    monkeypatch.setattr(devices, "host_memory", lambda: memory)
    tiles, mesh = Tiles(replace(dataset, samples=dataset.samples * 60), (128, 128), True), devices.batch_mesh()
    assert len(tiles) * tiles.bytes_each > 3 * memory
    assert not fits_on_devices(tiles, mesh)
    tracemalloc.start()
    for _ in itertools.islice(Feed(tiles, mesh, 4, 8, 0, resident=False).windows(0), len(tiles) // 4):
        pass
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < memory


def test_difficult_and_crowd_boxes_are_not_trained_on(dataset):
    sample = next(sample for sample in dataset.samples if len(sample.labels) == 3)
    flagged = replace(sample, difficult=np.array([True, False, False]), crowd=np.array([False, False, True]))
    tile = Tiles(replace(dataset, samples=(flagged,)), (64, 64), True).stack(np.array([0]))
    assert tile.boxes[tile.mask].tolist() == [sample.boxes[1].tolist()]


@given(boxes(), st.tuples(st.integers(64, 4000), st.integers(64, 4000)), st.booleans())
def test_boxes_come_back_from_the_input(box, original, letterbox):
    fit = Fit.of(original, (96, 160), letterbox)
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
