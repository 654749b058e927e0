from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.references.yolov7 import REFERENCE, slot_numbers, stored_outputs
from tests.weight_rule import relative_error
from yolojax.assign.slots import Grid, by_slot
from yolojax.heads.anchor import AnchorHead, Outputs
from yolojax.heads.interface import ModelSpec
from yolojax.losses import AUXILIARY_REACH, LEAD_REACH, AnchorLoss, anchor_matches, cross_entropy
from yolojax.models.yolov7 import PRESETS, STRIDES
from yolojax.objects import Objects

CASES = ["ordinary", "crowded", "empty_image", "border", "tiny", "one_class"]
PUBLISHED, PLAIN = AnchorLoss(), AnchorLoss(simota=False)
quickly_compiled = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def load(case, rows=12, junk=0.0):
    """The stored arrays, and the loss's arguments with `rows` objects an image."""
    stored = np.load(REFERENCE / f"loss_{case}.npz")
    boxes, labels = np.full((2, rows, 4), junk, np.float32), np.full((2, rows), -7 if junk else 0)
    counts = np.bincount(stored["targets"][:, 0].astype(int), minlength=2)
    for image, count in enumerate(counts):
        _, label, centre, size = np.hsplit(stored["targets"][stored["targets"][:, 0] == image], [1, 2, 4])
        boxes[image, :count] = np.hstack([centre - size / 2, centre + size / 2]) * stored["image_size"]
        labels[image, :count] = label[:, 0]
    objects = Objects(*map(jnp.asarray, (boxes, labels, np.arange(rows) < counts[:, None])))
    anchors = tuple(tuple(map(tuple, level)) for level in stored["anchors_px"].tolist())
    return stored, (stored_outputs(stored), objects, anchors)


@partial(quickly_compiled, static_argnames=("anchors", "settings"))
def gradients_and_terms(outputs, objects, anchors, settings=PUBLISHED):
    def batch_loss(outputs):
        head = AnchorHead(ModelSpec("", (64, 64), ("a",)), [8] * len(anchors), STRIDES[: len(anchors)], anchors)
        terms = head.loss(outputs, objects, settings)
        return len(objects.valid) * sum(terms.values()), terms

    return jax.grad(batch_loss, has_aux=True)(outputs)


@partial(quickly_compiled, static_argnames=("anchors", "reach"))
def candidates_and_matches(outputs, objects, anchors, reach):
    grid = Grid(outputs.lead, anchors, STRIDES[: len(anchors)])
    return [anchor_matches(by_slot(outputs.lead), objects, grid, reach, settings) for settings in (PLAIN, PUBLISHED)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "head"), [("ota", "lead"), ("aux", "lead"), ("aux", "aux")])
def test_candidate_and_match_lists_equal_the_official_ones(kind, head, case):
    stored, arguments = load(f"{kind}_{case}")
    candidates, matches = candidates_and_matches(*arguments, LEAD_REACH if head == "lead" else AUXILIARY_REACH)
    numbers = slot_numbers([x.shape[1:3] for x in arguments[0].lead])

    def official(name, image):
        rows = stored[f"{name}_{head}"]
        return rows[rows[:, 1] == image]

    for image in range(2):
        for name, pairs in (("candidates", candidates), ("matches", matches)):
            slots, _, mask = (np.asarray(array)[image] for array in pairs)
            assert slots[mask].tolist() == [numbers[row[0]][tuple(row[2:5])] for row in official(name, image)]
        _, owners, mask = (np.asarray(array)[image] for array in matches)
        target_rows = np.flatnonzero(stored["targets"][:, 0] == image)
        assert target_rows[owners[mask]].tolist() == official("matches", image)[:, 5].tolist()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", ["ota", "aux"])
def test_terms_and_gradients_equal_the_official_ones(kind, case):
    stored, arguments = load(f"{kind}_{case}")
    gradients, terms = gradients_and_terms(*arguments)
    np.testing.assert_allclose([terms[name] for name in ("box", "obj", "cls")], stored["components_f64"], rtol=1e-5)
    assert max(jax.tree.leaves(jax.tree.map(relative_error, gradients, stored_outputs(stored, "grad_")))) < 1e-5


def assert_close(found, expected, tolerance=1e-6):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=tolerance, atol=1e-9, equal_nan=False), found, expected)


def test_padding_changes_nothing():
    expected = gradients_and_terms(*load("ota_crowded")[1])
    for junk in (np.nan, np.inf, -3.0):
        assert_close(gradients_and_terms(*load("ota_crowded", rows=70, junk=junk)[1]), expected)


@pytest.mark.parametrize("kind", ["ota", "aux"])
def test_without_objects_only_objectness_is_left(kind):
    outputs, objects, anchors = load(f"{kind}_ordinary", junk=np.nan)[1]
    gradients, terms = gradients_and_terms(outputs, objects._replace(valid=jnp.zeros_like(objects.valid)), anchors)
    assert terms["box"] == terms["cls"] == 0 < terms["obj"] < np.inf
    assert all(((np.asarray(x) > 0) == (np.arange(24) % 8 == 4)).all() for x in jax.tree.leaves(gradients))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradients))


def test_saturated_logits_stay_finite():
    outputs, *rest = load("ota_crowded")[1]
    gradients, terms = gradients_and_terms(jax.tree.map(lambda x: 20 * x, outputs), *rest)
    assert terms["box"] > 0
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((gradients, terms)))


def test_bfloat16_outputs_are_scored_in_float32():
    outputs, *rest = load("ota_ordinary")[1]
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), outputs)
    _, terms = gradients_and_terms(rounded, *rest)
    assert_close(terms, gradients_and_terms(jax.tree.map(lambda x: x.astype(jnp.float32), rounded), *rest)[1])


def test_a_sharded_batch_gives_the_same_and_moves_no_maps():
    outputs, objects, anchors = load("ota_ordinary")[1]
    by_image = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:2], "batch"), jax.P("batch"))
    sharded = jax.device_put((outputs, objects), by_image)
    compiled = gradients_and_terms.lower(*sharded, anchors).compile()
    assert_close(compiled(*sharded), gradients_and_terms(outputs, objects, anchors), 1e-5)
    assert "all-gather" not in compiled.as_text()


def test_the_plain_loss_of_a_wide_image_with_smoothed_labels():
    """One object, centred on a cell and the size of the only anchor it fits, which zero logits predict exactly."""
    anchors = (((8, 8), (900, 900), (900, 900)), ((900, 900),) * 3, ((900, 900),) * 3)
    maps = [np.zeros((1, 32 // stride, 96 // stride, 21), np.float32) for stride in (8, 16, 32)]
    maps[0][0, 1, 10, 4:7] = 2, 3, -1
    objects = Objects(jnp.array([[[80.0, 8, 88, 16]]]), jnp.array([[0]]), jnp.array([[True]]))
    settings = AnchorLoss(simota=False, label_smoothing=0.2)
    _, terms = gradients_and_terms(Outputs(list(map(jnp.asarray, maps))), objects, anchors, settings)

    def bce(logit, target):
        return np.logaddexp(0, logit) - logit * target

    assert terms["box"] == pytest.approx(0, abs=1e-7)
    assert terms["cls"] == pytest.approx(0.3 * 2 / 80 * (bce(3, 0.9) + bce(-1, 0.1)) / 2, rel=1e-5)
    finest = (143 * bce(0, 0) + bce(2, 1)) / 144
    assert terms["obj"] == pytest.approx(0.7 * 32 * 96 / 640**2 * (4 * finest + 1.4 * bce(0, 0)), rel=1e-5)


def test_with_equal_matches_a_level_counts_by_its_share_of_them():
    """Only one of the three levels has matches here, so it takes the weight of all."""
    arguments = load("ota_tiny")[1]
    published, equal = (gradients_and_terms(*arguments, AnchorLoss(equal_matches=on))[1] for on in (False, True))
    assert_close(equal, {"box": 3 * published["box"], "cls": 3 * published["cls"], "obj": published["obj"]})


def test_focal_loss_follows_its_formula_for_soft_targets():
    logits, targets = np.meshgrid(np.linspace(-4, 4, 9), [0, 0.3, 1])
    p = 1 / (1 + np.exp(-logits))
    plain = -targets * np.log(p) - (1 - targets) * np.log(1 - p)
    expected = plain * (0.25 * targets + 0.75 * (1 - targets)) * (targets * (1 - p) + (1 - targets) * p) ** 1.5
    np.testing.assert_allclose(cross_entropy(jnp.asarray(logits), jnp.asarray(targets), 1.5), expected, rtol=1e-4)


def test_focal_loss_changes_objectness_and_classes_alone_and_stays_finite():
    outputs, *rest = load("ota_ordinary")[1]
    outputs = jax.tree.map(lambda x: 20 * x, outputs)
    _, plain = gradients_and_terms(outputs, *rest)
    gradients, focal = gradients_and_terms(outputs, *rest, AnchorLoss(focal_gamma=0.5))
    assert focal["box"] == pytest.approx(plain["box"])
    assert 0 < focal["obj"] < plain["obj"] and 0 < focal["cls"] < plain["cls"]
    assert all(np.isfinite(x).all() for x in gradients.lead)


@pytest.mark.parametrize("name", [pytest.param("yolov7", marks=pytest.mark.slow), "yolov7-w6"])
def test_a_thousand_objects_an_image_take_under_two_gigabytes(name):
    preset, array = PRESETS[name], jax.ShapeDtypeStruct
    maps = [array((16, side, side, 255), jnp.float32) for side in (80, 40, 20, 10)[: len(preset.anchors)]]
    objects = Objects(array((16, 1000, 4), jnp.float32), array((16, 1000), jnp.int32), array((16, 1000), bool))
    lowered = gradients_and_terms.lower(Outputs(maps, maps if preset.auxiliary else []), objects, preset.anchors)
    memory = lowered.compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 2e9
