import collections
import json

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from etils import epath
from flax import nnx
from typer.testing import CliRunner

import yolojax
from tests.weight_rule import relative_error
from yolojax import export
from yolojax.base.errors import UserError
from yolojax.cli import command
from yolojax.data.letterbox import Letterbox
from yolojax.data.sources import open_data
from yolojax.exporting import onnx_primitives
from yolojax.exporting.onnx_model import onnx_model
from yolojax.exporting.program import Program
from yolojax.exporting.self_check import probe_images
from yolojax.heads.interface import ModelSpec
from yolojax.metrics.scores import score
from yolojax.models import yolov1 as yolov1
from yolojax.models.registry import build
from yolojax.models.yolov1 import Layer
from yolojax.nms import Kept, suppress
from yolojax.nn.arrays import arrays_of, folded, initialised, named_blocks, with_arrays
from yolojax.nn.layers import BatchNorm
from yolojax.objects import Detections
from yolojax.weights import native
from yolojax.weights.reading import read_weights
from yolojax.weights.stored import Weights

CLASSES = ("cat", "犬", 'a "b"')
SIZE = (64, 96)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_models(monkeypatch):
    """The paper's heads and pools, without their hundreds of millions of weights."""
    trunk = (Layer(7, 8, 2, pooled=True), Layer(1, 8), Layer(3, 8, pooled=True))
    monkeypatch.setitem(yolov1.PRESETS, "yolov1", yolov1.Preset(trunk, (Layer(3, 8, 2),), False, dense=(16, 32)))
    monkeypatch.setitem(yolov1.PRESETS, "yolov1-darknet", yolov1.Preset(trunk, (Layer(3, 8, 2),), dense=(), local=4))


def lively(name, size=SIZE):
    """Fresh weights lose the image within a few layers, which would hide errors. Batch norm fitted to it keeps it."""
    spec, rng = ModelSpec(name, size, CLASSES), np.random.default_rng(0)
    network = initialised(build(spec), 0)
    for norm in (block for block in named_blocks(network).values() if isinstance(block, BatchNorm)):
        norm.momentum = 0
        for weights, bounds in ((norm.scale, (0.3, 0.7)), (norm.bias, (0, 1.5))):
            weights.set_value(rng.uniform(*bounds, weights.shape).astype(np.float32))
    network.train()
    candidates(network, probe_images(3, size))
    network.eval()
    return spec, with_arrays(network, jax.device_get(arrays_of(network)))


def saved(folder, name):
    spec, network = lively(name)
    native.write(epath.Path(folder / "model.safetensors"), Weights(spec, arrays_of(network)))
    return network


def run(weights, kind, out, *options):
    arguments = [str(weights), "--format", kind, "--out", str(out), *options]
    outcome = CliRunner().invoke(command.application(export.main), arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


@nnx.jit
def candidates(network, images):
    return network.decode(network(images))


def run_onnx(session, images):
    return session.run(None, {"images": images.transpose(0, 3, 1, 2)})


def run_opencv(proto, images):
    network = cv2.dnn.readNetFromONNX(np.frombuffer(proto.SerializeToString(), np.uint8))
    network.setInput(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
    return network.forward([output.name for output in proto.graph.output])


def assert_opencv_4_can_read(proto):
    """Later versions have none of these needs, so running one of them does not show this."""
    for node in proto.graph.node:
        assert node.op_type != "Conv" or "kernel_shape" in {attribute.name for attribute in node.attribute}
        assert node.op_type != "Shape"  # it takes the batch size for a constant
    inferred = onnx.shape_inference.infer_shapes(proto).graph.value_info
    assert min(len(value.type.tensor_type.shape.dim) for value in inferred) > 1


def translated(name, size, counts):
    """The network's ONNX model, once it has given the network's outputs in both runtimes at these batch sizes."""
    spec, network = lively(name, size)
    network, images = folded(network), probe_images(3, spec.size)
    proto = onnx_model(Program(spec, network))
    onnx.checker.check_model(proto, full_check=True)
    assert_opencv_4_can_read(proto)
    session, expected = onnxruntime.InferenceSession(proto.SerializeToString()), candidates(network, images)
    assert relative_error(expected.scores[0], expected.scores[1]) > 1e-3
    for count in counts:
        for outputs in (run_onnx(session, images[:count]), run_opencv(proto, images[:count])):
            for found, wanted in zip(outputs, expected, strict=True):
                assert relative_error(found, wanted[:count]) < 1e-4
    return proto


@pytest.mark.parametrize(
    "name",
    [
        *("yolov1", "yolov1-darknet", "yolov1-mini-classifier", "yolov7-tiny"),
        *(pytest.param(name, marks=slow) for name in ("yolov1-resnet18", "yolov7-w6", "yolov8-n", "gelan-t")),
    ],
)
def test_onnx_gives_the_networks_outputs_at_any_batch_size(name):
    proto = translated(name, (64, 128), counts=(1, 3))
    operators = collections.Counter(node.op_type for node in proto.graph.node)
    assert operators["Transpose"] <= 8 and operators["Where"] == 0  # for the input and the decoding, not for layers


@slow
@pytest.mark.parametrize("name", ["yolov1-fast", "yolov1-resnet50", "yolov7", "gelan-m", "gelan-e"])
def test_other_blocks_translate_too(name):
    translated(name, (64, 128), counts=(3,))


def test_onnx_with_nms_and_its_metadata(tmp_path):
    network = folded(saved(tmp_path, "yolov1-mini"))
    run(tmp_path, "onnx", tmp_path / "a.onnx", "--nms", "--score", "1e-05", "--iou", "0.2", "--size", "48x64")
    session, images = onnxruntime.InferenceSession(tmp_path / "a.onnx"), probe_images(3, (48, 64))
    metadata = session.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["classes"])) == CLASSES and json.loads(metadata["size"]) == [48, 64]
    assert metadata["fitting"] == "stretch" and json.loads(metadata["nms"]) == {"score": 1e-5, "iou": 0.2, "limit": 96}
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores", "labels"]
    proposed = candidates(network, images)
    expected = jax.jit(jax.vmap(lambda *each: suppress(*each, 1e-5, 0.2, 96, multi_label=False)))(*proposed)
    assert len(np.unique(expected.labels)) > 1
    assert 3 < (expected.scores > 0).sum() < (proposed.scores.max(2) > 1e-5).sum()
    boxes, runs = jax.vmap(Kept.take)(expected, proposed.boxes), [run_onnx(session, images)]
    if cv2.getVersionMajor() >= 5:  # earlier ones have no NonMaxSuppression
        runs.append(run_opencv(onnx.load(tmp_path / "a.onnx"), images))
    for outputs in runs:
        for found, wanted in zip(outputs, (boxes, expected.scores, expected.labels), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_onnx_nms_with_nothing_to_keep(tmp_path):
    saved(tmp_path, "yolov1-mini")
    run(tmp_path, "onnx", tmp_path / "a.onnx", "--nms", "--score", "1")
    _, scores, _ = run_onnx(onnxruntime.InferenceSession(tmp_path / "a.onnx"), probe_images(1, SIZE))
    assert (scores == -1).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolov1-darknet", ["--nms", "--score", "0.01"]),
        *(pytest.param(name, [], marks=slow) for name in ("yolov7-tiny", "yolov8-n")),
    ],
)
def test_stablehlo_is_portable_and_takes_any_batch_size(tmp_path, name, options):
    network = folded(saved(tmp_path, name))
    run(tmp_path, "stablehlo", tmp_path / "a.stablehlo", *options)
    exported, images = jax.export.deserialize(bytearray((tmp_path / "a.stablehlo").read_bytes())), probe_images(3, SIZE)
    assert exported.platforms == ("cpu", "cuda", "tpu")
    found, expected = exported.call(images), candidates(network, images)
    if options:
        assert relative_error(found["scores"][:, 0], expected.scores.max((1, 2))) < 1e-4 and "labels" in found
    else:
        assert max(relative_error(found[key], array) for key, array in expected._asdict().items()) < 1e-4


def test_safetensors_are_folded_and_load_again(tmp_path):
    network, out = saved(tmp_path, "yolov1-mini"), tmp_path / "folded.safetensors"
    run(tmp_path, "safetensors", out)
    weights, images = read_weights(out), probe_images(2, SIZE)
    assert weights.folded and weights.spec.classes == CLASSES and not any("norm" in name for name in weights.arrays)
    for found, wanted in zip(candidates(yolojax.load(out).network, images), candidates(network, images), strict=True):
        assert relative_error(found, wanted) < 1e-4


def test_a_failed_check_writes_nothing(tmp_path, monkeypatch):
    saved(tmp_path, "yolov1-mini")
    monkeypatch.setitem(onnx_primitives.RULES, "sub", onnx_primitives.RULES["add"])
    with pytest.raises(UserError, match="differ from JAX's"):
        run(tmp_path, "onnx", tmp_path / "a.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_an_unknown_primitive_is_named():
    spec, network = lively("yolov1-mini")
    network.head.output.activation = jnp.sin
    with pytest.raises(UserError, match="primitive 'sin'"):
        onnx_model(Program(spec, folded(network)))


@pytest.mark.parametrize(
    ("kind", "out", "options", "message"),
    [
        ("safetensors", "model.safetensors", [], "overwrite the trained weights"),
        ("safetensors", "a.bin", [], "must end in .safetensors"),
        ("safetensors", "a.safetensors", ["--nms"], "--nms needs"),
        ("onnx", "", [], "is a folder"),
        ("onnx", "a.onnx", ["--iou", "0.5"], "only with --nms"),
        ("onnx", "a.onnx", ["--size", "128"], "dense head takes 64x96"),
    ],
)
def test_refusals(tmp_path, kind, out, options, message):
    saved(tmp_path, "yolov1")
    with pytest.raises(UserError, match=message):
        run(tmp_path, kind, tmp_path / out, *options)


@slow
def test_onnx_runtime_reproduces_the_reference_ap(shared, tmp_path):
    run(shared / "weights/yolov9t-coco.pt", "onnx", tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    dataset = open_data(str(shared / "data/coco-100"), splits=["val"]).splits["val"]
    found = []

    @jax.jit
    def best(boxes, scores):
        kept = suppress(boxes[0], scores[0], 0.001, 0.7)
        return kept.take(boxes[0]), kept.scores, kept.labels

    for sample in dataset.samples:
        fit = Letterbox.of((sample.height, sample.width), (640, 640), letterbox=True)
        boxes, scores, labels = map(np.asarray, best(*run_onnx(session, np.float32([fit.pixels(sample.picture)]))))
        found.append(Detections(fit.to_original(boxes[scores > 0]), scores[scores > 0], labels[scores > 0]))
    print(f"AP {(ap := score(dataset, found)['ap']):.4f}")
    assert ap == pytest.approx(0.4515, abs=0.002)
