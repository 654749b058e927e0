import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.references.yolov7 import REFERENCE, build, network_of, rule_model, slot_numbers, stored_outputs
from tests.weight_rule import relative_error
from yolojax.base.errors import UserError
from yolojax.boxes import centres, sides
from yolojax.heads.anchor import Outputs
from yolojax.models import yolov7
from yolojax.nn.arrays import arrays_of, count_parameters, folded, initialised, with_arrays
from yolojax.weights.yolov7_names import convert

TRAINING_AND_FOLDED = {
    "yolov7-tiny": (6_228_762, 6_219_709),
    "yolov7-tiny-silu": (6_228_762, 6_219_709),
    "yolov7": (37_622_682, 36_905_341),
    "yolov7-x": (71_347_394, 71_311_741),
    "yolov7-w6": (82_312_436, 70_394_300),
    "yolov7-e6": (111_898_292, 97_202_940),
    "yolov7-d6": (154_709_364, 133_757_052),
    "yolov7-e6e": (166_408_884, 151_687_420),
}
OTHERS = ("tiny-deploy", "base", "base-deploy", "x", "w6", "e6", "d6", "e6e")


def forward(network, arrays, images):
    outputs = with_arrays(network, arrays)(images)
    return outputs, network.decode(outputs)


@pytest.mark.parametrize("variant", ["tiny", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)])
def test_outputs_match_the_official_ones_before_and_after_folding(variant, request):
    folder = REFERENCE if variant == "tiny" else request.getfixturevalue("shared") / "reference/yolov7"
    stored = np.load(folder / f"{variant}.forward.npz")
    network, expected = network_of(convert(rule_model(variant, folder))), stored_outputs(stored)
    official_order = np.concatenate([slots.ravel() for slots in slot_numbers([x.shape[1:3] for x in expected.lead])])

    for form, maps in ((network, expected), (folded(network), Outputs(expected.lead, []))):
        outputs, decoded = jax.jit(partial(forward, form))(arrays_of(form), np.float32(stored["input"]))
        assert max(jax.tree.leaves(jax.tree.map(relative_error, outputs, maps))) < 1e-4
        boxes = decoded.boxes[:, official_order]
        assert relative_error(np.concatenate([centres(boxes), sides(boxes)], axis=-1), stored["decoded_boxes"]) < 1e-4


@pytest.mark.parametrize("name", yolov7.MODELS)
def test_parameter_counts(name):
    network = build(name, classes=80)
    assert (count_parameters(network), count_parameters(folded(network))) == TRAINING_AND_FOLDED[name]


@pytest.mark.parametrize("variant", ["tiny", "base", "x", "w6", "e6", "d6", "e6e"])
def test_default_anchors_are_the_published_ones(variant, shared):
    listing = json.loads((shared / f"reference/yolov7/{variant}.tensors.json").read_text())
    network = build(f"yolov7-{variant}".removesuffix("-base"))
    assert np.array_equal(network.head.anchors, listing["anchors_px"])
    assert network.stride == listing["strides"][-1]


def test_folding_twice_changes_nothing():
    once = folded(initialised(build(), seed=0))
    np.testing.assert_equal(arrays_of(folded(once)), arrays_of(once))


def test_bfloat16_images_give_bfloat16_maps_and_float32_candidates():
    network = build("yolov7-w6")
    images = jax.ShapeDtypeStruct((2, 64, 128, 3), jnp.bfloat16)
    outputs, decoded = jax.eval_shape(partial(forward, network), arrays_of(network), images)
    assert [x.shape for x in outputs.auxiliary] == [(2, 8, 16, 24), (2, 4, 8, 24), (2, 2, 4, 24), (2, 1, 2, 24)]
    assert {x.dtype.name for x in jax.tree.leaves(outputs)} == {"bfloat16"}
    assert {x.dtype.name for x in decoded} == {"float32"}


@pytest.mark.parametrize(("logits", "scores"), [([0, 0, np.log(3)], [0.25, 0.375]), ([np.log(3), -9], [0.75])])
def test_a_score_is_objectness_times_class_unless_there_is_one_class(logits, scores):
    cell = np.tile(np.float32([0, 0, 0, 0, *logits]), 3)
    outputs = Outputs([jnp.asarray(np.tile(cell, (1, side, side, 1))) for side in (4, 2, 1)])
    found = jax.jit(build(classes=len(scores)).decode)(outputs).scores
    np.testing.assert_allclose(found, np.tile(scores, (1, 63, 1)), rtol=1e-6)


def test_heads_start_at_the_priors():
    network = initialised(build("yolov7-w6"), seed=0)
    for heads in (network.head.levels, network.head.auxiliary):
        for head, cells in zip(heads, (80, 40, 20, 10), strict=True):
            prior = [0] * 4 + [np.log(8 / cells**2)] + [np.log(0.6 / 2.01)] * 3
            drawn = head.predict.bias.get_value() - np.tile(prior, 3)
            assert 0.5 < np.abs(drawn).max() * np.sqrt(head.predict.kernel.shape[2]) <= 1.001
    shift, scale = network.head.levels[3].implicit.shift.get_value(), network.head.levels[3].implicit.scale.get_value()
    assert (shift.mean(), shift.std(), scale.mean()) == pytest.approx((0, 0.02, 1), abs=0.015)


@pytest.mark.parametrize("auxiliary", [True, False])
def test_class_columns_name_every_array_that_depends_on_the_classes(auxiliary):
    network = build("yolov7-w6", classes=2, auxiliary=auxiliary)
    other = arrays_of(build("yolov7-w6", classes=3, auxiliary=auxiliary))
    columns = network.class_columns()
    assert set(columns) == {name for name, array in arrays_of(network).items() if array.shape != other[name].shape}
    assert all(each.tolist() == [[5, 12, 19], [6, 13, 20]] for each in columns.values())


@pytest.mark.parametrize("anchors", [[[[1, 1]] * 3] * 4, [[[1, 1]] * 2] * 3, [[[0, 1]] * 3] * 3, []])
def test_unusable_anchors_are_refused_by_name(anchors):
    with pytest.raises(UserError, match=r"options\.anchors"):
        build(anchors=anchors)
