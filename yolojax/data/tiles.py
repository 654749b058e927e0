"""A data set as arrays of one shape: each image fitted to the input, with its objects padded."""

import copy
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from yolojax.base.threads import CORES, map_ahead
from yolojax.data.dataset import Dataset
from yolojax.data.letterbox import Letterbox
from yolojax.objects import Objects


class Tile(NamedTuple):
    pixels: UInt8[np.ndarray | Array, "*n h w 3"]
    frame: Float[np.ndarray | Array, "*n 4"]  # the box of the image within its padding
    objects: Objects


class Tiles:
    """Decodes on demand."""

    def __init__(self, dataset: Dataset, size: tuple[int, int], letterbox: bool) -> None:
        self.samples, self.size = dataset.samples, size
        self.fits = [Letterbox.of((sample.height, sample.width), size, letterbox) for sample in self.samples]
        self.counts = np.array([np.count_nonzero(sample.counted) for sample in self.samples])
        self.bytes_each = size[0] * size[1] * 3
        self._cache: dict[int, np.ndarray] = {}
        self._cache_slots = 0
        self._rough = True  # augmentation changes far more than that does

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def most_objects(self) -> int:
        return max(int(self.counts.max()), 1)

    def objects(self, index: int) -> Objects:
        """Those that are trained on, in the tile's pixels."""
        boxes, labels, valid = self.samples[index].objects
        return Objects(self.fits[index].to_input(boxes[valid]), labels[valid], valid[valid])

    def all_boxes(self) -> list[Float[np.ndarray, "_m 4"]]:
        return [self.objects(index).boxes for index in range(len(self))]

    def trimmed_size(self, stride: int) -> tuple[int, int]:
        """The least of detection's shapes that holds every image at the same scale."""
        heights, widths = zip(*(fit.trimmed(stride).size for fit in set(self.fits)), strict=True)
        return max(heights), max(widths)

    def for_detection(self, trim_to: int | None) -> Tiles:
        """With the very pixels that `predict` gives the network. Trimmed to a stride, they cannot be stacked."""
        tiles = copy.copy(self)
        tiles._rough, tiles._cache = False, {}
        tiles.fits = [fit.trimmed(trim_to) for fit in self.fits] if trim_to else self.fits
        return tiles

    def caching(self, cache_bytes: int) -> Tiles:
        """The same tiles, which keep as many images as fit, so as to decode those only once."""
        tiles = copy.copy(self)
        tiles._cache, tiles._cache_slots = {}, min(cache_bytes // self.bytes_each, len(self))
        return tiles

    def fill_cache(self) -> None:
        list(map_ahead(self.pixels, range(self._cache_slots), ahead=4 * CORES))

    def pixels(self, index: int) -> UInt8[np.ndarray, "h w 3"]:
        pixels = self._cache.get(index)
        if pixels is None:
            pixels = self.fits[index].pixels(self.samples[index].picture, self._rough)
            if self._has_room():
                self._cache[index] = pixels
        return pixels

    def _has_room(self) -> bool:
        return len(self._cache) < self._cache_slots

    def stack(self, indices: Int[np.ndarray, "..."]) -> Tile:
        """With the shape of `indices` as the leading axes."""
        slots = self.most_objects
        tiles = Tile(
            np.empty((*indices.shape, *self.size, 3), np.uint8),
            np.empty((*indices.shape, 4), np.float32),
            Objects(
                np.zeros((*indices.shape, slots, 4), np.float32),
                np.zeros((*indices.shape, slots), np.int32),
                np.arange(slots) < self.counts[indices][..., None],
            ),
        )
        places = list(np.ndindex(indices.shape))

        def fill(first: int) -> None:
            for place in places[first::CORES]:
                index = int(indices[place])
                if index in self._cache or self._has_room():
                    tiles.pixels[place] = self.pixels(index)
                else:
                    self.fits[index].draw(self.samples[index].picture, np.asarray(tiles.pixels[place]), self._rough)
                tiles.frame[place] = self.fits[index].frame
                for padded, own in zip(tiles.objects, self.objects(index), strict=True):
                    padded[place][: len(own)] = own

        list(map_ahead(fill, range(CORES), ahead=CORES))
        return tiles
