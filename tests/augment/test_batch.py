import colorsys
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from tests.strategies import seeds
from yolojax.augment import geometry, resample
from yolojax.augment.batch import augment, object_slots, window_depth
from yolojax.augment.colour import draw_gains, scale_hsv
from yolojax.augment.recipe import AugmentSettings
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.images import ImageArray
from yolojax.data.letterbox import GREY
from yolojax.data.tiles import Tiles

SIZE, LANES = (48, 64), 2
KEEP_ALL = {"least_side": 0, "least_visible": 0, "most_aspect": 1e9}
SETTINGS = {
    "darknet": AugmentSettings(jitter=0.2, flip=0.5, **KEEP_ALL),
    "four": AugmentSettings(mosaic=0.8, zoom=(0.5, 1.5), translate=0.1, flip=0.5, vertical_flip=0.5, **KEEP_ALL),
    "nine": AugmentSettings(mosaic=1, nine_share=0.7, zoom=(0.5, 1.5), translate=0.2, flip=0.5, **KEEP_ALL),
}


def window(seed, settings, letterbox=True):
    """Black images of many shapes, each with one red box and one green."""
    rng, samples = np.random.default_rng(seed), []
    for index in range(LANES * window_depth(settings)):
        height, width = rng.integers(40, 65, 2).tolist()
        image, middle = np.zeros((height, width, 3), np.uint8), width // 2
        boxes = np.array(
            [
                [x + rng.integers(0, 6), rng.integers(0, 15), x + middle - 3, rng.integers(30, height + 1)]
                for x in (0, middle)
            ]
        )
        for channel, (x1, y1, x2, y2) in enumerate(boxes):
            image[y1:y2, x1:x2, channel] = 255
        no = np.zeros(2, bool)
        samples.append(Sample("", index, ImageArray(image), height, width, np.float32(boxes), np.arange(2), no, no, no))
    return Tiles(Dataset(("red", "green"), (0, 1), tuple(samples)), SIZE, letterbox).stack(
        np.arange(len(samples)).reshape(LANES, -1)
    )


@functools.cache
def compiled(settings, slots):
    return jax.jit(
        lambda tiles, step, seed, mosaic: augment(tiles, step, jax.random.key(seed), mosaic, settings, slots)
    )


def augmented(tiles, settings, seed=0, step=0, mosaic=True, slots=40):
    return jax.device_get(compiled(settings, slots)(tiles, step, seed, mosaic))


@pytest.mark.parametrize("name", SETTINGS)
@given(seeds)
def test_boxes_still_frame_their_pixels(name, seed):
    images, objects, _ = augmented(window(seed, SETTINGS[name], name != "darknet"), SETTINGS[name], seed, seed % 8)
    y, x = np.mgrid[: SIZE[0], : SIZE[1]] + 0.5

    def cover(boxes, margin):
        inside = [
            (x > x1 - margin) & (x < x2 + margin) & (y > y1 - margin) & (y < y2 + margin) for x1, y1, x2, y2 in boxes
        ]
        return np.any([np.zeros(SIZE, bool), *inside], axis=0)

    for image, boxes, labels, mask in zip(images, *objects, strict=True):
        for label in (0, 1):
            coloured, own = image[..., label] - image[..., 2] > 127, boxes[mask & (labels == label)]
            assert coloured[cover(own, -0.8)].all()
            assert cover(own, 0.8)[coloured].all()


def test_without_settings_nothing_changes():
    tiles = window(0, AugmentSettings())
    images, objects, _ = augmented(tiles, AugmentSettings())
    np.testing.assert_array_equal(images, tiles.pixels[:, 0])
    np.testing.assert_allclose(np.sort(objects.boxes, 1), np.sort(tiles.objects.boxes[:, 0], 1), atol=1e-5)


def test_closing_the_mosaic_leaves_each_steps_own_sample_and_compiles_nothing():
    settings = AugmentSettings(mosaic=1, mixup=1)
    tiles = window(0, settings)
    assert augmented(tiles, settings).objects.valid.sum() > 2 * LANES
    for step in (0, 3, 13):
        np.testing.assert_array_equal(
            augmented(tiles, settings, step=step, mosaic=False).images, tiles.pixels[:, step % 8]
        )
    assert compiled(settings, 40)._cache_size() == 1


def test_mixup_blends_two_images_and_keeps_the_objects_of_both():
    tiles = window(0, AugmentSettings())
    images, objects, _ = augmented(tiles, AugmentSettings(mixup=1, mixup_beta=1e6))
    np.testing.assert_allclose(images[0], tiles.pixels[:, 0].mean(0), atol=0.5)
    assert objects.valid.sum(1).tolist() == [4, 4]


def test_objects_beyond_the_slots_are_counted():
    tiles = window(1, SETTINGS["nine"])
    roomy, tight = (augmented(tiles, SETTINGS["nine"], slots=slots) for slots in (40, 2))
    assert roomy.overflow == 0
    assert tight.overflow == roomy.objects.valid.sum() - tight.objects.valid.sum() > 0
    assert (np.diff(roomy.objects.valid.astype(int)) <= 0).all(), "real objects come first"


def test_slots_follow_the_data():
    assert object_slots(np.array([1000] * 5), AugmentSettings(mosaic=1, mixup=0.1)) == 8000
    assert object_slots(np.array([1] * 100_000 + [90]), AugmentSettings()) == 96


@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_products_of_tpus_draw_what_the_gather_draws(seed):
    tiles, chosen = window(seed, SETTINGS["nine"]), np.arange(9) % 8
    draws = np.random.default_rng(seed).random(geometry.DRAWS, np.float32)
    frames, size, draws, mosaic = map(jnp.asarray, (tiles.frame[0, chosen], np.float32(SIZE[::-1]), draws, True))
    arguments = jax.device_put((tiles.pixels[0], chosen, geometry.place(frames, size, draws, mosaic, SETTINGS["nine"])))
    gathered = resample.by_gather(*arguments)
    np.testing.assert_allclose(resample.by_products(*arguments), gathered, atol=0.05)
    assert (gathered != GREY).any()


@given(seeds)
def test_hsv_matches_the_standard_library(seed):
    rng = np.random.default_rng(seed)
    pixels, gains = rng.choice([0, 10, 114, 200, 255], (30, 3)).astype(np.float32), rng.uniform(0.3, 1.7, 3)
    scaled = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in pixels / 255.0]) * gains
    wanted = [colorsys.hsv_to_rgb(h % 1, min(s, 1), min(v, 1)) for h, s, v in scaled]
    np.testing.assert_allclose(jax.jit(scale_hsv)(pixels[None], gains)[0], 255 * np.array(wanted), atol=1e-2)


def test_darknets_gains_go_as_far_down_as_up():
    gains = draw_gains(jnp.array([0.5, 0, 1]), AugmentSettings(hsv=(0, 0.5, 0.5), reciprocal_hsv=True))
    np.testing.assert_allclose(gains, [1, 1 / 1.5, 1.5], rtol=1e-6)
