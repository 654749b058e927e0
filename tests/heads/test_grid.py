from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import boxes, seeds
from yolojax.assign import cells
from yolojax.assign.cells import Prediction
from yolojax.losses import GridLoss, grid_loss
from yolojax.objects import Objects

SLOTS = 6
encode = jax.jit(cells.encode, static_argnums=1)


def total(found, objects):
    terms = grid_loss(found, objects, GridLoss())
    return sum(terms.values()), terms


loss_and_gradients = jax.jit(jax.value_and_grad(total, has_aux=True))


def padded(corners, labels, slots=SLOTS, junk=0.0):
    objects = Objects(np.full((slots, 4), junk, np.float32), np.full(slots, 2), np.arange(slots) < len(labels))
    objects.boxes[: len(labels)], objects.labels[: len(labels)] = np.reshape(corners, (-1, 4)), labels
    return jax.tree.map(jnp.asarray, objects)


def random_prediction(seed, cells=(4, 5)):
    rng = np.random.default_rng(seed)
    return Prediction(*(jnp.asarray(rng.normal(0.3, 0.5, cells + shape)) for shape in [(2, 4), (2,), (3,)]))


@pytest.mark.parametrize("case", ["voc", "three_boxes", "no_overlap"])
def test_terms_gradients_and_responsible_boxes_match_darknet(case):
    reference = np.load(Path(__file__).parents[1] / "references/yolov1_values" / f"loss_{case}.npz")
    sums = np.zeros(4)
    for image, responsible in enumerate(reference["responsible"]):
        rows = reference["objects"][reference["objects"][:, 0] == image]
        objects = padded(np.hstack([rows[:, 2:4] - rows[:, 4:] / 2, rows[:, 2:4] + rows[:, 4:] / 2]), rows[:, 1], 32)
        found = Prediction(*(jnp.asarray(reference[name][image]) for name in Prediction._fields))
        (_, terms), gradients = loss_and_gradients(found, objects)
        sums += [terms[name] for name in ("coord", "object", "no_object", "class")]
        for name, gradient in gradients._asdict().items():
            np.testing.assert_allclose(gradient, reference[f"grad_{name}"][image], rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal((gradients.boxes != 0).any(-1), responsible)
    np.testing.assert_allclose(sums, reference["terms"], rtol=1e-5)


@given(boxes(least=1), st.sampled_from([(7, 7), (8, 8), (3, 5)]))
def test_decoding_undoes_encoding(box, grid):
    target = encode(padded(box / 64, [1]), grid)
    ((row, column),) = np.argwhere(target.occupied)
    offsets = target.box[row, column, :2]
    assert ((offsets >= 0) & (offsets <= 1)).all()
    np.testing.assert_allclose(
        64 * cells.decode_box(jnp.array([column, row]), target.box[row, column], grid), box, atol=2e-5
    )


def test_the_worked_examples():
    assert np.argwhere(encode(padded(np.array([41.5, 14.5, 51.5, 24.5]) / 64, [0]), (8, 8)).occupied).tolist() == [
        [2, 5]
    ]
    corners = 64 * cells.decode_box(jnp.array([5, 3]), jnp.array([0.25, 0.75, 0.5, 0.5]), (8, 8))
    assert ((corners[:2] + corners[2:]) / 2).tolist() == [42, 30]


def test_a_centre_on_the_far_edge_belongs_to_the_last_cell():
    assert np.argwhere(encode(padded([0.9, 0.9, 1.1, 1.1], [0]), (7, 7)).occupied).tolist() == [[6, 6]]


@given(st.lists(boxes(least=1), max_size=SLOTS))
def test_the_loss_is_zero_at_the_target(corners):
    objects = padded(np.array(corners) / 64, np.arange(len(corners)) % 3)
    target = encode(objects, (4, 5))
    confidence = jnp.stack([target.occupied, jnp.zeros((4, 5))], -1)
    perfect = Prediction(jnp.stack([target.box, 0 * target.box], 2), confidence, jax.nn.one_hot(target.label, 3))
    assert loss_and_gradients(perfect, objects)[0][0] < 1e-8


@given(st.lists(boxes(side=1), max_size=SLOTS), seeds, st.sampled_from([0.0, 1.0, 1e4]))
def test_degenerate_boxes_give_a_finite_loss_and_gradients(corners, seed, scale):
    found = jax.tree.map(lambda x: scale * x, random_prediction(seed))
    result = loss_and_gradients(found, padded(corners, [0] * len(corners)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


@given(st.lists(boxes(), max_size=SLOTS), seeds, st.sampled_from([0.3, -5.0, np.nan]))
def test_padding_changes_nothing(corners, seed, junk):
    found, corners, labels = random_prediction(seed), np.array(corners) / 64, [1] * len(corners)
    results = (loss_and_gradients(found, padded(corners, labels, *more)) for more in [(), (2 * SLOTS, junk)])
    jax.tree.map(np.testing.assert_array_equal, *results)


@given(st.lists(boxes(), min_size=1, max_size=SLOTS))
def test_the_reported_loss_of_objects_is_what_encoding_loses(corners):
    corners = np.array(corners) / 64
    kept = encode(padded(corners, [0] * len(corners)), (4, 8)).occupied.sum()
    assert cells.lost_share([corners], (4, 8)) == pytest.approx(1 - int(kept) / len(corners), abs=1e-6)
