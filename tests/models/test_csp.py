import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.references.yolov9 import REFERENCE
from tests.weight_rule import relative_error, rule_tensors
from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.models import csp
from yolojax.nn.arrays import arrays_of, count_parameters, folded, initialised, with_arrays
from yolojax.objects import Objects
from yolojax.weights.csp_names import convert
from yolojax.weights.torch_file import TorchModel

TOLERANCE = 1e-4
BIN_VALUES = 16  # published counts include these constants, once for each head
slow = pytest.mark.slow

PARAMETERS = {
    "yolov9-t": 3_717_680,
    "yolov9-s": 9_804_512,
    "yolov9-m": 32_878_432,
    "yolov9-c": 51_182_080,
    "yolov9-e": 69_529_664,
    "gelan-t": 2_442_640,
    "gelan-s": 7_226_208,
    "gelan-m": 20_124_000,
    "gelan-c": 25_498_752,
    "gelan-e": 58_114_432,
    "yolov8-n": 3_157_200,
    "yolov8-s": 11_166_560,
    "yolov8-m": 25_902_640,
    "yolov8-l": 43_691_520,
    "yolov8-x": 68_229_648,
}
FOLDED_PARAMETERS = {"t": 2_407_632, "s": 7_105_888, "m": 19_978_672, "c": 25_288_768, "e": 57_345_920}


def build(name, classes=80, **options):
    return csp.build(ModelSpec(name, (640, 640), tuple(map(str, range(classes))), options))


def shapes_of(network):
    return {name: array.shape for name, array in arrays_of(network).items()}


def run(network, images):
    """Op by op: compiling a whole network takes longer than running it once."""
    return network(jnp.asarray(images, jnp.float32))


def rule_network(folder, variant, gain_key="gain"):
    weights = convert(TorchModel(rule_tensors(folder / f"{variant}.tensors.json", gain_key), {}, None))
    return weights.spec, with_arrays(csp.build(weights.spec), weights.arrays)


def assert_head_matches(head, expected, prefix):
    for level, edges, classes in zip((3, 4, 5), *head, strict=True):
        assert relative_error(np.concatenate([edges, classes], -1), expected[f"{prefix}_p{level}"]) <= TOLERANCE


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("ultralytics-yolov8n", "yolov8-n"),
        ("gelan-t", "gelan-t"),
        pytest.param("ultralytics-yolov9t", "gelan-t", marks=slow),
        pytest.param("gelan-c", "gelan-c", marks=slow),
        *(pytest.param(f"yolov9-{scale}", f"yolov9-{scale}", marks=slow) for scale in "tsmce"),
    ],
)
def test_outputs_match_the_reference_folded_or_not(variant, name, request):
    folder = REFERENCE
    if not (folder / f"{variant}.forward.npz").exists():
        folder = request.getfixturevalue("shared") / "reference/yolov9"
    expected = np.load(folder / f"{variant}.forward.npz")
    spec, network = rule_network(folder, variant)
    assert spec.name == name

    outputs = run(network, expected["input"])
    assert_head_matches(outputs[0], expected, "lead")
    if name.startswith("yolov9"):
        assert_head_matches(outputs[1], expected, "aux")

    inference = folded(network)
    outputs = run(inference, expected["input"])
    assert len(outputs) == 1
    assert_head_matches(outputs[0], expected, "lead")
    if not name.startswith("yolov9"):
        listing = json.loads((folder / f"{variant}.tensors.json").read_text())
        assert count_parameters(inference) + BIN_VALUES == listing["params_fused"]

    boxes, scores = jax.device_get(jax.jit(inference.decode)(outputs))
    centred = np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)
    assert relative_error(centred, expected["lead_boxes"]) <= TOLERANCE
    logits = np.concatenate([expected[f"lead_p{level}"].reshape(1, -1, 144) for level in (3, 4, 5)], 1)[..., 64:]
    assert relative_error(scores, (1 + np.tanh(logits / 2)) / 2) <= TOLERANCE


@slow
def test_the_auxiliary_head_of_e_matches_at_a_gain_where_it_depends_on_the_input(shared):
    folder = shared / "reference/yolov9"
    expected = np.load(folder / "yolov9-e.forward.npz")
    _, network = rule_network(folder, "yolov9-e", "gain_aux2")
    assert_head_matches(run(network, expected["input"])[1], expected, "aux2")


@pytest.mark.parametrize("name", csp.MODELS)
def test_parameter_counts(name):
    heads = 2 if name.startswith("yolov9") else 1
    assert count_parameters(build(name)) + heads * BIN_VALUES == PARAMETERS[name]


@pytest.mark.parametrize("scale", "tsmce")
def test_folded_parameter_counts(scale):
    assert count_parameters(folded(build(f"yolov9-{scale}"))) + BIN_VALUES == FOLDED_PARAMETERS[scale]


def test_options_give_the_head_of_ultralytics():
    assert count_parameters(build("gelan-t", class_width=80, box_groups=1)) + BIN_VALUES == 2_128_720


@pytest.mark.parametrize("scale", "tce")
def test_gelan_is_yolov9_without_the_auxiliary_branch(scale):
    options = {"box_width": 32, "class_width": 40, "aux_class_width": 48, "box_groups": 2}
    lead = {name: shape for name, shape in shapes_of(build(f"yolov9-{scale}", **options)).items() if name[:4] != "aux."}
    assert shapes_of(build(f"gelan-{scale}", **options)) == lead


@pytest.mark.parametrize(
    ("options", "message"),
    [({"box_widht": 64}, "options.box_width"), ({"box_groups": 3}, "box_groups"), ({"box_width": 30}, "width 30")],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        build("gelan-c", **options)


def test_class_columns_name_exactly_the_arrays_that_depend_on_the_classes():
    few, more = build("yolov9-c", 3), shapes_of(build("yolov9-c", 5))
    columns = few.class_columns()
    assert set(columns) == {name for name, shape in shapes_of(few).items() if shape != more[name]}
    assert all(each.tolist() == [[0], [1], [2]] for each in columns.values())


def test_heads_start_at_their_priors():
    arrays = arrays_of(initialised(build("yolov8-n", 4), seed=0))
    for level, cells in enumerate((80, 40, 20)):
        np.testing.assert_allclose(arrays[f"head.class_towers.{level}.logits.bias"], math.log(5 / 4 / cells**2), 1e-6)
        np.testing.assert_array_equal(arrays[f"head.box_towers.{level}.logits.bias"], 2)
        assert 0 < np.abs(arrays[f"head.box_towers.{level}.logits.kernel"]).max() <= 64**-0.5


def test_bfloat16_goes_through_the_network_but_not_the_loss_or_decoding():
    network = build("yolov9-c", 3)
    objects = Objects(jnp.zeros((2, 4, 4)), jnp.zeros((2, 4), int), jnp.zeros((2, 4), bool))

    def everything(images):
        outputs = network(images)
        return outputs, (network.loss(outputs, objects, network.head.LossSettings()), network.decode(outputs))

    outputs, results = jax.eval_shape(everything, jnp.zeros((2, 32, 64, 3), jnp.bfloat16))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(outputs)} == {"bfloat16"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {"float32"}


def test_the_diagnosis_counts_objects_thinner_than_a_stride():
    boxes = [np.array([[0, 0, 5, 50], [0, 0, 8, 8], [0, 0, 9, 30], [5, 5, 99, 99]], np.float32), np.zeros((0, 4))]
    diagnosis = build("yolov8-n").head.diagnose(boxes, (640, 640))
    assert diagnosis.figures == {"thinner_than_stride": 0.25}
    assert "25%" in diagnosis.notes[0]


@slow
def test_a_training_pass_reaches_the_whole_network_with_finite_gradients():
    network = initialised(build("yolov9-t", 2), seed=0)
    network.set_attributes(use_running_average=False)
    images = jnp.array(np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)), jnp.float32)
    objects = Objects(jnp.array([[[4.0, 8, 60, 50]], [[0, 0, 64, 64]]]), jnp.array([[0], [1]]), jnp.ones((2, 1), bool))

    def loss(parameters):
        trained = with_arrays(network, parameters)
        return sum(trained.loss(trained(images), objects, trained.head.LossSettings()).values())

    gradients = jax.device_get(jax.jit(jax.grad(loss))(arrays_of(network, nnx.Param)))
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    # A box tower learns nothing on a level where no position is owned.
    assert not [name for name, gradient in gradients.items() if not gradient.any() and ".box_towers." not in name]


def test_options_may_be_text_as_set_gives_them():
    assert shapes_of(build("gelan-t", box_groups="1")) == shapes_of(build("gelan-t", box_groups=1))
