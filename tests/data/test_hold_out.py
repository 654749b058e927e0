"""The fifth that validates where the data has no split for that."""

import hashlib

import cv2
import numpy as np
import pytest

from tests.data.exports import ROW, encoded, write
from tests.support import run_capped
from yolojax.data.related import lookalikes
from yolojax.data.sources import Source, open_data, open_joined
from yolojax.data.splits import by_name


def photo(seed, size=(96, 128)):
    """Smooth, as a photograph is."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)


def footage(seed, count):
    """A slow pan."""
    panorama = np.hstack([photo([seed, part]) for part in range(2 + count // 64)])
    return [panorama[:, 2 * index : 2 * index + 128] for index in range(count)]


def labelled(root, images, empty=()):
    contents = {f"images/{name}.jpg": encoded(pixels, quality=90) for name, pixels in images.items()}
    labels = {f"labels/{name}.txt": "" if name in empty else ROW for name in images}
    return write(root, contents | labels | {"classes.txt": "cat"})


def held(root, images, **options):
    val = open_data(labelled(root, images, **options), splits=["val"]).splits["val"]
    return {sample.name.removeprefix("images/").removesuffix(".jpg") for sample in val.samples}


def by_names_alone(names):
    """As stored runs of format 1 chose."""
    draws = {name: int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48 for name in names}
    count = np.clip(
        sum(draw < 0.2 for draw in draws.values()), max(round(0.18 * len(names)), 1), np.ceil(0.22 * len(names))
    )
    return set(sorted(names, key=draws.get)[: int(count)])


@pytest.mark.parametrize("count", [2, 3, 10, 200, 3000])
def test_names_alone_choose_about_a_fifth(count):
    names = np.arange(count).astype(str)
    assert set(names[by_name(names.tolist())]) == by_names_alone(names.tolist())


def test_adding_images_moves_none_across_the_line():
    names = [f"{index}.jpg" for index in range(4000)]
    np.testing.assert_array_equal(by_name(names[:3000]), by_name(names)[:3000])


@pytest.mark.parametrize("pattern", ["IMG_{:04}", "cat ({})", "black_rot_{:03}", "img_aug_{:03}"])
def test_consecutive_names_alone_make_no_group(tmp_path, pattern):
    images = {pattern.format(index): photo(index) for index in range(60)}
    assert held(tmp_path, images) == by_names_alone(images)


def test_unrelated_objects_before_one_background_make_no_group(tmp_path):
    images = {f"{index:04}": photo(0) for index in range(60)}
    for index, pixels in enumerate(images.values()):
        y, x = np.random.default_rng(index).integers(0, 70, 2)
        pixels[y : y + 20, x : x + 20] = photo(index + 1, (20, 20))
    assert held(tmp_path, images) == by_names_alone(images)


COPIES = {
    "roboflow": lambda n, k: (f"{n}_jpg.rf.{hashlib.md5(bytes([n, k])).hexdigest()}", photo([n, k])),
    "augmented": lambda n, k: (f"p{n}" + ["", "_aug_1", "_flipped"][k], photo([n, k])),
    "identical": lambda n, k: (f"{'abc'[k]}/x{7 * n + k}", np.full((40, 40, 3), 5 * n, np.uint8)),
    "resized": lambda n, k: (f"{'abc'[k]}{7 * n + k}", cv2.resize(photo(n, (480, 640)), None, fx=0.7**k, fy=0.7**k)),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_a_photo_stay_on_one_side(tmp_path, kind):
    families = [dict(COPIES[kind](number, copy) for copy in range(3)) for number in range(40)]
    val = held(tmp_path, {name: pixels for family in families for name, pixels in family.items()})
    assert {len(val & family.keys()) for family in families} == {0, 3}
    assert 0.17 <= len(val) / 120 <= 0.23


@pytest.mark.parametrize("pattern", ["v{}.frames/{:06}", "v{}_frame_{}", "v{}_mp4-{:04}_jpg.rf.0a1b", "v{}/{:04}"])
@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_videos_frames_stay_on_one_side(tmp_path, pattern, count):
    videos = [{pattern.format(n, k): frame for k, frame in enumerate(footage(n, 12 + n))} for n in range(count)]
    val = held(tmp_path, {name: pixels for video in videos for name, pixels in video.items()})
    assert {len(val & video.keys()) / len(video) for video in videos} == {0, 1}


@pytest.mark.parametrize("pattern", ["clip.frames/{:06}", "frame{}", "{:05}"])
def test_a_lone_video_gives_one_long_block(tmp_path, pattern):
    frames = {pattern.format(index): frame for index, frame in enumerate(footage(0, 100))}
    val = held(tmp_path, frames | {"a photo": photo(1)})
    numbers = [index for index, name in enumerate(frames) if name in val]
    assert numbers == list(range(numbers[0], numbers[0] + 20))


def test_copies_of_a_lone_videos_frames_follow_their_frame(tmp_path):
    names = [[f"clip_mp4-{index:04}_jpg.rf.{copy}" for copy in "abc"] for index in range(32)]
    val = held(tmp_path, {name: photo([n, k]) for n, copies in enumerate(names) for k, name in enumerate(copies)})
    counts = [len(val & set(copies)) for copies in names]
    assert set(counts) == {0, 3} and np.count_nonzero(np.diff(counts)) <= 2


def test_each_side_gets_an_object(tmp_path):
    images = {name: photo(index) for index, name in enumerate("abcdefghij")}
    assert held(tmp_path, images, empty=by_names_alone(images)) > by_names_alone(images)


def test_copies_in_joined_sources_stay_on_one_side(tmp_path):
    sources = [labelled(tmp_path / side, {f"{side}{n}": photo(n) for n in range(20)}) for side in "xy"]
    val = open_joined([Source(path=source) for source in sources], []).splits["val"]
    x, y = ({sample.name[8:] for sample in val.samples if sample.name[7] == side} for side in "xy")
    assert x == y != set()


def test_copies_are_found_among_many_images_that_are_nearly_alike():
    rng = np.random.default_rng(0)
    originals = np.int16(photo(0, (16, 16)).ravel() // 2) + rng.integers(20, 40, (5000, 768))
    copies = originals[:500] + rng.integers(-1, 2, (500, 768))
    pairs = lookalikes(np.uint8(np.vstack([originals, copies])), among=np.arange(5500) < 5000)
    assert pairs.tolist() == [[5000 + index, index] for index in range(500)]


def test_the_search_for_duplicates_does_not_compare_every_pair():
    program = """
import numpy as np
from yolojax.data import census, dataset, images
rng, none = np.random.default_rng(0), np.zeros(0)
half_dark = np.repeat(np.uint8([0, 200]), 8)[:, None, None]
pictures = [images.ImageArray(half_dark + rng.integers(0, 30, (16, 16, 3), np.uint8)) for _ in range(16_000)]
samples = [dataset.Sample(str(n), n, each, 16, 16, *[none] * 5) for n, each in enumerate(pictures)]
splits = {"train": samples[:8001], "val": samples[8000:]}
print(census.duplicates({name: dataset.Dataset((), (), own) for name, own in splits.items()}))
"""
    assert run_capped(program) == "[[{'split': 'train', 'image': '8000'}, {'split': 'val', 'image': '8000'}]]\n"
