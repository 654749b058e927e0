import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.references.yolov9 import REFERENCE, head_outputs
from yolojax.assign.task_aligned import CHUNK, Predictions, assign, best_positions
from yolojax.boxes import ciou
from yolojax.heads.interface import ModelSpec
from yolojax.heads.point import Logits, PointHead, by_position
from yolojax.losses import PointLoss, balancing_weights
from yolojax.models.csp import STRIDES
from yolojax.objects import Objects

TOLERANCE = 2e-5
CASES = ["ordinary", "crowded", "empty_image", "no_objects", "border", "tiny"]
ROWS = 4 * CHUNK - 5  # for every test, so that those of one image size share their compiled code
detection_loss = PointHead(ModelSpec("", (64, 64), ("a",)), (8, 8, 8), STRIDES).loss


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """Compiling takes far longer than running here."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def load(case):
    arrays = np.load(REFERENCE / f"loss_{case}.npz")
    padding = (0, ROWS - arrays["labels"].shape[1])
    labels = np.pad(arrays["labels"], [(0, 0), padding], constant_values=-1).astype(np.int32)
    boxes = np.pad(arrays["boxes"], [(0, 0), padding, (0, 0)])
    objects = Objects(jnp.array(boxes), jnp.array(labels), jnp.array(labels >= 0))
    return arrays, [head_outputs(arrays, "lead"), head_outputs(arrays, "aux")], objects


@jax.jit(static_argnames="small_objects")
def targets_of(head, objects, small_objects=False):
    boxes, _, logits, points, strides = by_position(head, STRIDES)

    def of_image(boxes, logits, objects):
        return assign(Predictions(points * strides, boxes * strides, logits), objects, small_objects)

    return jax.vmap(of_image)(boxes, logits, objects)


def components_and_gradients(heads, objects):
    def total(heads):
        terms = detection_loss(heads, objects, PointLoss())
        return len(objects.valid) * sum(terms.values()), jnp.stack([terms["box"], terms["cls"], terms["dfl"]])

    return jax.grad(total, has_aux=True)(heads)[::-1]


def assert_gradients_match(found, expected):
    largest = max(np.abs(level).max() for level in jax.tree.leaves(expected))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest)


def random_batch(images, side, rows, real, seed=0):
    rng = np.random.default_rng(seed)

    def levels(width):
        return tuple(rng.normal(size=(images, side // s, side // s, width)).astype(np.float32) for s in STRIDES)

    edges = tuple(level - np.tile(np.arange(16, dtype=np.float32), 4) * 0.6 for level in levels(64))
    corners = rng.uniform(0, side * 0.8, (images, rows, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(3, side / 2, corners.shape)], -1).astype(np.float32)
    objects = Objects(boxes, rng.integers(3, size=(images, rows)), np.arange(rows) < np.array(real)[:, None])
    return jax.tree.map(jnp.array, (Logits(edges, levels(3)), objects))


@pytest.mark.parametrize("case", CASES)
def test_assignment_matches_the_reference(case):
    arrays, heads, objects = load(case)
    for name, head in zip(("lead", "aux"), heads, strict=True):
        targets = targets_of(head, objects)
        np.testing.assert_array_equal(targets.owner, arrays[f"{name}_object"])
        np.testing.assert_allclose(targets.score, arrays[f"{name}_score"], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("case", CASES)
def test_dual_loss_and_gradients_match_the_reference(case):
    arrays, heads, objects = load(case)
    components, gradients = components_and_gradients(heads, objects)
    np.testing.assert_allclose(components, arrays["dual_components"], rtol=TOLERANCE)
    assert_gradients_match(gradients[0], head_outputs(arrays, "grad_lead"))
    assert_gradients_match(gradients[1], head_outputs(arrays, "grad_aux"))


@pytest.mark.parametrize("case", CASES)
def test_single_loss_matches_the_reference(case):
    arrays, heads, objects = load(case)
    for head, expected in zip(heads, ("single_components", "aux_components"), strict=True):
        np.testing.assert_allclose(components_and_gradients([head], objects)[0], arrays[expected], rtol=TOLERANCE)


@pytest.mark.parametrize("case", CASES)
def test_small_objects_match_ultralytics(case):
    arrays, (lead, _), objects = load(case)
    scores = targets_of(lead, objects, small_objects=True).score
    np.testing.assert_allclose(scores, arrays["ultralytics_score"], rtol=0, atol=TOLERANCE)
    terms = detection_loss([lead], objects, PointLoss(small_objects=True))
    components = [terms["box"], terms["cls"], terms["dfl"]]
    np.testing.assert_allclose(components, arrays["ultralytics_components"], rtol=TOLERANCE)


def test_padding_changes_nothing_whatever_it_holds():
    arrays, heads, objects = load("crowded")
    rubbish = jnp.resize(jnp.array([[jnp.nan] * 4, [0, 0, 64, 64], [9, jnp.inf, -3, 0]]), objects.boxes.shape)
    boxes = jnp.where(objects.valid[..., None], objects.boxes, rubbish)
    objects = Objects(boxes, jnp.where(objects.valid, objects.labels, 999), objects.valid)
    components, gradients = components_and_gradients(heads[:1], objects)
    np.testing.assert_allclose(components, arrays["single_components"], rtol=TOLERANCE)
    assert_gradients_match(gradients[0], head_outputs(arrays, "grad_lead"))


def test_padding_may_come_before_the_objects():
    arrays, heads, objects = load("crowded")
    late = jax.tree.map(lambda array: jnp.roll(array, 2 * CHUNK, axis=1), objects)
    assert not late.valid[:, 0].any()
    np.testing.assert_allclose(
        components_and_gradients(heads[:1], late)[0], arrays["single_components"], rtol=TOLERANCE
    )


def plain_assignment(points, predicted, scores, boxes, labels):
    """The rule with all pairs at once, as NumPy would have it."""
    overlap = np.maximum(np.asarray(jax.jit(ciou)(predicted[None], boxes[:, None])), 0)
    alignment = np.sqrt(scores.T[labels]) * overlap**6
    inside = ((points > boxes[:, None, :2]) & (points < boxes[:, None, 2:])).all(-1)
    ranks = np.argsort(np.argsort(-alignment * inside, axis=1), axis=1)
    claimed = (ranks < 10) & (alignment * inside > 0)
    owner = np.select([claimed.sum(0) > 1, claimed.any(0)], [overlap.argmax(0), claimed.argmax(0)], -1)
    owns = owner == np.arange(len(boxes))[:, None]
    scale = (overlap * owns).max(1) / ((alignment * owns).max(1) + 1e-9)
    return owner, (alignment * owns * scale[:, None]).sum(0)


def test_crowds_are_assigned_as_if_there_were_no_chunks():
    real = [2 * CHUNK + 7, CHUNK + 1]
    head, objects = random_batch(2, 160, ROWS, real)
    # A copy in a later chunk ties with the first object in every contest, and must lose them all.
    objects = objects._replace(boxes=objects.boxes.at[:, CHUNK].set(objects.boxes[:, 0]))
    targets = jax.device_get(targets_of(head, objects))
    boxes, _, logits, points, strides = jax.device_get(jax.jit(by_position, static_argnums=1)(head, STRIDES))
    for image, count in enumerate(real):
        truth, labels = np.asarray(objects.boxes)[image, :count], np.asarray(objects.labels)[image, :count]
        scores = 1 / (1 + np.exp(-logits[image]))
        owner, score = plain_assignment(points * strides, boxes[image] * strides, scores, truth, labels)
        np.testing.assert_array_equal(targets.owner[image], owner)
        np.testing.assert_allclose(targets.score[image], score, rtol=0, atol=TOLERANCE)
        np.testing.assert_array_equal(targets.box[image][owner >= 0], truth[owner[owner >= 0]])
        np.testing.assert_array_equal(targets.label[image][owner >= 0], labels[owner[owner >= 0]])


def test_ties_never_give_more_than_ten_claims():
    values = np.zeros((3, 2100), np.float32)
    values[0], values[1, -2:] = 0.5, 0.5
    claimed = np.asarray(jax.jit(jax.vmap(best_positions))(values))
    assert claimed.sum(1).tolist() == [10, 2, 0]
    assert (values[claimed] > 0).all()


def test_bfloat16_outputs_are_scored_in_float32():
    _, (lead, _), objects = load("tiny")
    settings = PointLoss(small_objects=True)
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), lead)
    terms = detection_loss([rounded], objects, settings)
    expected = detection_loss([jax.tree.map(lambda x: x.astype(jnp.float32), rounded)], objects, settings)
    for name, value in terms.items():
        assert value.dtype == jnp.float32
        np.testing.assert_allclose(value, expected[name], rtol=1e-6)


def test_a_sharded_batch_stays_on_its_devices():
    head, objects = random_batch(4, 128, 2 * CHUNK, [3, 0, CHUNK + 9, 12])
    sharding = NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec("batch"))
    sharded = jax.device_put(([head], objects), sharding)
    compiled = jax.jit(components_and_gradients).lower(*sharded).compile()
    assert "all-gather" not in compiled.as_text()
    whole = detection_loss([head], objects, PointLoss())
    np.testing.assert_allclose(compiled(*sharded)[0], [whole["box"], whole["cls"], whole["dfl"]], rtol=TOLERANCE)


def test_a_thousand_objects_an_image_need_under_two_gigabytes():
    def levels(width):
        return tuple(jax.ShapeDtypeStruct((16, 640 // s, 640 // s, width), jnp.float32) for s in STRIDES)

    head = Logits(levels(64), levels(80))
    objects = Objects(jnp.zeros((16, 1000, 4)), jnp.zeros((16, 1000), int), jnp.ones((16, 1000), bool))
    memory = jax.jit(components_and_gradients).lower([head, head], objects).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2e9


def test_class_weights_shift_the_loss_between_classes_and_leave_its_scale():
    logits, objects = random_batch(2, 64, 8, [8, 5])
    plain, even, first = (
        detection_loss([logits], objects, PointLoss(class_weights=weights)) for weights in ((), (3, 3, 3), (1, 0, 0))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), plain, even)
    targets = targets_of(logits, objects)
    boxes, _, _, _, strides = by_position(logits, STRIDES)
    scores, misses = targets.score * (targets.label == 0), 1 - ciou(boxes, targets.box / strides[None])
    np.testing.assert_allclose(first["box"], 7.5 * (scores * misses).sum() / max(scores.sum(), 1), rtol=1e-4)


def test_rare_classes_weigh_more_and_the_average_object_one():
    counts = np.array([1980, 480, 0])
    weights = balancing_weights(counts, 0.5)
    assert np.divide(weights, weights[0]) == pytest.approx([1, 2, 10], rel=1e-3)
    assert np.average(weights, weights=counts) == pytest.approx(1, abs=1e-3)
