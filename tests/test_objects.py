from dataclasses import dataclass

import numpy as np
import pytest

from yolojax.objects import Detections


@dataclass(frozen=True)
class Tracked(Detections):
    track_ids: np.ndarray
    classes: tuple[str, ...]
    masks: np.ndarray | None = None


FOUND = Tracked(np.arange(12.0).reshape(3, 4), np.array([0.9, 0.5, 0.1]), np.arange(3), np.arange(3) + 7, tuple("abc"))


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (FOUND.scores > 0.3, [0, 1]),
        (np.array([2, 0]), [2, 0]),
        ([], []),
        (slice(1, None), [1, 2]),
        (-1, [2]),
        (FOUND.scores.argmin(), [2]),
    ],
)
def test_indexing_selects_from_every_array_and_keeps_the_other_fields(rows, kept):
    chosen = FOUND[rows]
    assert (type(chosen), len(chosen), chosen.classes, chosen.masks) == (Tracked, len(kept), FOUND.classes, None)
    for name in ("boxes", "scores", "labels", "track_ids"):
        np.testing.assert_array_equal(getattr(chosen, name), getattr(FOUND, name)[kept], strict=True)


@pytest.mark.parametrize("rows", [3, np.array([True, False])])
def test_rows_that_do_not_exist_are_refused(rows):
    with pytest.raises(IndexError):
        FOUND[rows]
