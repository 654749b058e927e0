"""Fitting anchors to a data set's boxes."""

import numpy as np
from jaxtyping import Float

from yolojax.assign.slots import Anchors, fits
from yolojax.heads.interface import Diagnosis

ENOUGH_COVERED = 0.98
FITTING_SAMPLE = 20_000
FITTING_ROUNDS = 30

Sizes = Float[np.ndarray, "_n 2"]  # widths and heights in pixels


def uncovered(sizes: Sizes, anchors: Sizes) -> float:
    """The share of boxes that fit no anchor."""
    covered = np.any([fits(sizes, anchor) for anchor in anchors], axis=0)
    return float(np.count_nonzero(~covered) / max(len(sizes), 1))


def squared_distances(points: Sizes, centres: Sizes) -> Float[np.ndarray, "n k"]:
    return (points[:, :1] - centres[:, 0]) ** 2 + (points[:, 1:] - centres[:, 1]) ** 2


def k_means(points: Sizes, count: int, rng: np.random.Generator) -> Sizes:
    """Lloyd's algorithm from k-means++ seeds. With fewer than `count` distinct points, that many centres."""
    centres = points[rng.integers(len(points), size=1)]
    while len(centres) < count and (gaps := squared_distances(points, centres).min(axis=1)).any():
        centres = np.vstack([centres, rng.choice(points, p=gaps / gaps.sum())])
    for _ in range(FITTING_ROUNDS):
        nearest = squared_distances(points, centres).argmin(axis=1)
        for cluster in np.unique(nearest):
            centres[cluster] = points[nearest == cluster].mean(axis=0)
    return centres


def refitted(sizes: Sizes, anchors: Sizes) -> Sizes:
    """As many new anchors, smallest first. If the boxes have too few shapes, the last of the old ones fill up."""
    rng = np.random.default_rng(0)
    sample = rng.choice(sizes, min(len(sizes), FITTING_SAMPLE), replace=False)
    # Fit is a matter of ratios, hence logarithms. No anchor is spent on what is less than a pixel.
    found = np.exp(k_means(np.log(np.maximum(sample, 1), dtype=np.float64), len(anchors), rng)).round(1)
    filled = np.vstack([found, anchors[len(found) :]])
    return filled[filled.prod(axis=1).argsort(kind="stable")]


def diagnose_anchors(sizes: Sizes, anchors: Anchors) -> Diagnosis:
    """Refit the anchors if they cover too few boxes and others do better."""
    given = np.reshape(anchors, (-1, 2)).astype(np.float64)
    before = after = uncovered(sizes, given)
    options, notes = {}, []
    if 1 - before < ENOUGH_COVERED:
        fitted = refitted(sizes, given)
        after = min(before, uncovered(sizes, fitted))
        finding = f"{before:.1%} of the boxes fit none of the model's anchors"
        if after < before:
            options["anchors"] = fitted.reshape(np.shape(anchors)).tolist()
            listed = " ".join(f"{width:g}×{height:g}" for width, height in fitted)
            notes.append(f"{finding}. Anchors refitted by k-means leave {after:.1%}: {listed}.")
        else:
            notes.append(f"{finding}, and refitting them is no better. If the boxes are tiny, try a larger --size.")
    return Diagnosis(options, notes, {"uncovered": after, "uncovered_before_refit": before})
